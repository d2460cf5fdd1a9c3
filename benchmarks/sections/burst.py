"""Many two-row jobs at once, on a new catalog, on one with a long history, and as released."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Text, cast, insert, literal, select, text, true

from benchmarks.bench import Bench
from benchmarks.checks import WrongOutput
from benchmarks.results import Result, Sample, Target, Timing, figure
from benchmarks.services import Service
from benchmarks.sources import Origin
from offtake.catalog.catalog import open_catalog
from offtake.catalog.tables import jobs, metadata
from offtake.model.ids import DEFAULT_TENANT

CLIENTS = 50
# Two single runs differ by this much for no reason.
NOISE = 0.1

_UNIQUE = ("id", "job_id", "request_id", "request_hash")


def run(bench: Bench) -> Iterator[Result]:
    count, old, tiny = max(bench.rows // 2000, 10), bench.rows // 20, bench.tiny
    timings, targets, costs = [], [], []
    for service, earlier in zip((bench.embedded, bench.on_kafka), bench.earlier, strict=True):
        first = service.completed(service.submit(tiny))["jobId"]
        # Both are warmed before either is timed, as they share a broker that is slow when new.
        for each in (service, earlier):
            each.connect(tiny)
            _burst(each, tiny, count // 5)
        (new, used), (before, used_before) = (
            _costed(each, tiny, count) for each in (service, earlier)
        )
        asyncio.run(_copy_job(service.catalog_url, first, old))
        aged = _burst(service, tiny, count)
        for name, sample in (
            (f"{service.name}, new catalog", new),
            (f"{service.name}, {old:,} old jobs", aged),
            (earlier.name, before),
        ):
            timings.append(Timing(f"{name}: {count / sample.seconds:.0f} jobs a second", [sample]))
        what = f"Jobs a second / the earlier build's, {service.name}"
        targets.append(Target(what, before.seconds / new.seconds, "at least", 2.5))
        what = f"Jobs a second with old jobs / without, {service.name}"
        targets.append(Target(what, new.seconds / aged.seconds, "at least", 1 - NOISE))
        rows = [
            (name, *(figure(seconds * 1000 / count) for seconds in (*cpu.values(), cpu.total())))
            for name, cpu in ((service.name, used), (earlier.name, used_before))
        ]
        costs.append([("CPU ms a job", *used, "all"), *rows])
    yield Result(f"{count:,} two-row jobs at once", timings, targets, costs)


def _costed(service: Service, tiny: Origin, count: int) -> tuple[Sample, Counter[str]]:
    before = service.cpu_seconds(tiny)
    sample = _burst(service, tiny, count)
    used = service.cpu_seconds(tiny)
    used.subtract(before)
    return sample, used


def _burst(service: Service, tiny: Origin, count: int) -> Sample:
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        ids = set(clients.map(service.submit, [tiny] * count))
    for status in ("pending", "running"):
        while unfinished := _page(service, f"limit=1&status={status}")["jobs"]:
            service.completed(unfinished[0]["jobId"])
    seconds = time.perf_counter() - start
    page = _page(service, "limit=500&status=completed")
    while True:
        ids -= {job["jobId"] for job in page["jobs"] if job["result"]["rowCount"] == 2}
        if not ids:
            return Sample(seconds, service.peak_bytes())
        if not page.get("nextCursor"):
            raise WrongOutput(f"{len(ids):,} jobs on {service.name} did not give their two rows.")
        page = _page(service, f"limit=500&status=completed&cursor={page['nextCursor']}")


def _page(service: Service, query: str) -> dict:
    return service.api.call("GET", f"/v1/jobs?{query}").json()


async def _copy_job(url: str, job_id: str, copies: int) -> None:
    """Repeat every row that one completed job left in the catalog, under older ids."""
    first = select(literal(1).label("n")).cte(recursive=True)
    numbers = first.union_all(select(first.c.n + 1).where(first.c.n < copies))
    older = "00000000-" + cast(numbers.c.n, Text) + "-"
    async with open_catalog(url, DEFAULT_TENANT) as catalog:
        for table in metadata.tables.values():
            owner = jobs.c.id if table is jobs else table.c.get("job_id")
            if owner is None:
                continue
            columns = [older + c if c.name in _UNIQUE else c for c in table.c]
            rows = select(*columns).select_from(table.join(numbers, true())).where(owner == job_id)
            async with catalog.write() as session:
                await session.sql.execute(insert(table).from_select(table.c.keys(), rows))
        if url.startswith("postgresql"):
            async with catalog.read() as session:
                # Or the server would do both in the middle of the measurement.
                await session.sql.execute(text("VACUUM ANALYZE"))
                await session.sql.execute(text("CHECKPOINT"))
