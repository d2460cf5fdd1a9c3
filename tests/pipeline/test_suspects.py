"""A job that kills its worker fails, and no other does."""

import itertools
import sys

import anyio
import pytest

from offtake.model.errors import WorkerLost
from offtake.pipeline.kinds.extraction import ExtractionKind
from tests.pipeline.faults import Wrapper
from tests.pipeline.harness import TENANT, job, open_pipeline, sqlite_connection

ORDERS = "CREATE TABLE orders AS SELECT 1 AS id"


@pytest.mark.parametrize("stage", ["plan", "read", "commit"])
async def test_a_job_that_kills_the_process_fails_alone(tmp_path, stage):
    async with open_pipeline(tmp_path) as pipeline:
        for name in ("bad", "good"):
            await pipeline.connect(sqlite_connection(tmp_path, ORDERS, name))
        bad, good = [await pipeline.submit(job(["orders"], name)) for name in ("bad", "good")]

    loop = [sys.executable, "-m", "tests.pipeline.crash_loop", tmp_path, stage, bad, good]
    deaths = (await anyio.run_process(loop)).stdout.splitlines()[-1]

    async with open_pipeline(tmp_path) as pipeline:
        error = (await pipeline.view(bad)).error
        assert (deaths, error.code) == (b"5", "worker_lost")
        assert "5 times in a row" in error.message
        assert await pipeline.objects(good) == {"orders": b'{"id":1}\n'}
        async with (await pipeline.platform.catalogs.of(TENANT)).read() as session:
            [task] = await session.tasks.of_job(good)
        assert (task.failures, task.losses) == (0, 0)


async def test_a_job_fails_if_its_worker_never_lives_to_finish_a_shared_snapshot(
    tmp_path, monkeypatch
):
    """Each table in turn is read whole, and then read again because the other was lost."""
    read, reads = ExtractionKind.read, itertools.count(1)

    async def lose_every_second(*arguments):
        if next(reads) % 2 == 0:
            raise WorkerLost("It died.")
        return await read(*arguments)

    monkeypatch.setattr(ExtractionKind, "read", lose_every_second)
    async with open_pipeline(tmp_path, backoff_seconds=0.001) as pipeline, pipeline.roles():
        await pipeline.connect(sqlite_connection(tmp_path, f"{ORDERS}; CREATE TABLE more (id)"))
        job_id = await pipeline.submit(job(["orders", "more"], consistency="job"))
        assert (await pipeline.outcome(job_id)).error.code == "worker_lost"


async def test_clean_shutdowns_while_planning_are_not_counted(idle):
    class Hanging(Wrapper):
        def open(self, tenant, connection):
            asked.set()
            connector = Wrapper(self.inner.open(tenant, connection))
            connector.discover = lambda sample: anyio.sleep_forever()
            return connector

    discovery = idle.platform.engine._discovery
    connectors = discovery._connectors
    discovery._connectors = Hanging(connectors)
    job_id = await idle.submit(job(["orders"]))
    for _ in range(6):
        asked = anyio.Event()
        async with idle.roles("planner"):
            with anyio.fail_after(30):
                await asked.wait()

    discovery._connectors = connectors
    async with idle.roles():
        assert (await idle.outcome(job_id)).status == "completed"
