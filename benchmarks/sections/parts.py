"""Four extractors against one, on one table whose source is slow rather than CPU-bound."""

import asyncio
import json
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import FULL_ROWS, Bench, scratch
from benchmarks.checks import WrongOutput
from benchmarks.results import Result, Sample, Target, Timing
from tests.cluster.harness import WORKERS, Cluster
from tests.pipeline.harness import job
from tests.servers.database import Database
from tests.servers.server import unique_name

TABLE_SECONDS = 80
TABLE_ROWS = 64_000
PARTS = 64
NAPS = 640
# One read fills an extractor, as it does once its network or its CPU is the limit.
SETTINGS = {"OFFTAKE_EXTRACTOR_TASKS": 1}
# The policy slows the rows that are sent, as a distant server would, and not the plan's sample.
_TABLES = """
    CREATE TABLE slow (id int PRIMARY KEY, name text);
    INSERT INTO slow SELECT n, md5(n::text) FROM generate_series(1, {rows}) n;
    CREATE TABLE quick AS TABLE slow;
    ALTER TABLE slow ENABLE ROW LEVEL SECURITY;
    CREATE POLICY slow ON slow USING (CASE WHEN id % {every} = 0 AND current_query() LIKE 'COPY%'
        THEN pg_sleep({nap})::text = '' ELSE true END);
    CREATE ROLE {role} LOGIN PASSWORD 'slow' IN ROLE pg_read_all_data;
"""


def run(bench: Bench) -> Iterator[Result]:
    seconds, role = TABLE_SECONDS * bench.rows / FULL_ROWS, unique_name()
    with (
        scratch() as folder,
        bench.catalog_server.database() as catalog,
        bench.sources.postgres.server.database() as source,
        Cluster(Path(folder), bench.kafka, catalog.url, SETTINGS) as cluster,
    ):
        every = TABLE_ROWS // NAPS
        source.sql(_TABLES.format(rows=TABLE_ROWS, every=every, nap=seconds / NAPS, role=role))
        timings = one, four = asyncio.run(_compare(cluster, source, role))
    title = f"One table that takes {seconds:g} seconds, in {PARTS} parts under one snapshot"
    target = Target("Four extractors' time / one's", four.seconds / one.seconds, "at most", 0.3)
    yield Result(title, timings, [target])


async def _compare(cluster: Cluster, source: Database, role: str) -> list[Timing]:
    await cluster.start("intake", *WORKERS)
    login = {"userName": role, "password": "slow", "options": {"rowSecurity": True}}
    cluster.api.connect(source.connection() | login)
    await _export(cluster, "warm-one", "quick")
    one = await _export(cluster, "one", "slow")
    await cluster.start(*["extractor"] * 3)
    await _export(cluster, "warm-four", "quick")
    four = await _export(cluster, "four", "slow")
    return [Timing("One extractor", [one]), Timing("Four extractors", [four])]


async def _export(cluster: Cluster, name: str, table: str) -> Sample:
    start = time.perf_counter()
    await cluster.publish(job([table], parts=PARTS, requestId=name))
    job_id = await cluster.completed(name, timeout=3600)
    seconds = time.perf_counter() - start
    objects = cluster.api.job(job_id)["manifest"]["objects"]
    lines = b"".join(cluster.api.read(job_id, entry["path"]) for entry in objects).splitlines()
    if sorted(json.loads(line)["id"] for line in lines) != [*range(1, TABLE_ROWS + 1)]:
        raise WrongOutput("The parts have the wrong rows.")
    return Sample(seconds, max(process.peak_memory() for _, process in cluster.processes))
