"""Four extractors against one, on sources that are silent before they send.

A read that only waits gives up its room, so the connections' slots set the pace, and no ratio is
aimed for. `parts` has the case in which extractors do.
"""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import FULL_ROWS, Bench, scratch
from benchmarks.checks import WrongOutput
from benchmarks.results import Result, Sample, Timing
from offtake.engine.slots import DEFAULT_SLOTS
from tests.cluster.harness import WORKERS, Cluster
from tests.pipeline.harness import job
from tests.servers.database import Database

# By default one extractor can fill the slots of two connections, so four need eight.
CONNECTIONS = [f"db{number}" for number in range(8)]
TABLES = [f"slow{number}" for number in range(2 * DEFAULT_SLOTS)]
TABLE_SECONDS = 5
TABLE_ROWS = 1000


def run(bench: Bench) -> Iterator[Result]:
    seconds = TABLE_SECONDS * bench.rows / FULL_ROWS
    rows = f"SELECT id FROM generate_series(1, {TABLE_ROWS}) id"
    with (
        scratch() as folder,
        bench.catalog_server.database() as catalog,
        bench.sources.postgres.server.database() as source,
        Cluster(Path(folder), bench.kafka, catalog.url, {}) as cluster,
    ):
        source.sql(
            "".join(f"CREATE VIEW {name} AS {rows}, pg_sleep({seconds});" for name in TABLES)
        )
        source.sql(f"CREATE TABLE quick AS {rows}")
        timings = asyncio.run(_compare(cluster, source))
    title = f"{len(CONNECTIONS) * len(TABLES)} tables that take {seconds:g} seconds each, on Kafka"
    yield Result(title, timings, [])


async def _compare(cluster: Cluster, source: Database) -> list[Timing]:
    await cluster.start("intake", *WORKERS)
    for name in CONNECTIONS:
        cluster.api.connect(source.connection(name))
    await _batch(cluster, "warm-one", ["quick"])
    one = await _batch(cluster, "one", TABLES)
    await cluster.start(*["extractor"] * 3)
    await _batch(cluster, "warm-four", ["quick"])
    four = await _batch(cluster, "four", TABLES)
    return [Timing("One extractor", [one]), Timing("Four extractors", [four])]


async def _batch(cluster: Cluster, name: str, tables: list[str]) -> Sample:
    requests = [job(tables, each, requestId=f"{name}-{each}") for each in CONNECTIONS]
    start = time.perf_counter()
    await cluster.publish(*requests)
    jobs = [await cluster.completed(request["requestId"], timeout=3600) for request in requests]
    seconds = time.perf_counter() - start
    whole = {table: list(range(1, TABLE_ROWS + 1)) for table in tables}
    if any(cluster.api.ids(job_id) != whole for job_id in jobs):
        raise WrongOutput("A job has the wrong rows.")
    return Sample(seconds, max(process.peak_memory() for _, process in cluster.processes))
