"""Whatever one source or tenant does, the others go on."""

from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import asyncpg
import pytest
from structlog.contextvars import merge_contextvars
from structlog.testing import capture_logs

from offtake.bus.port import Topic
from offtake.engine.waits import awaiting
from offtake.model.errors import Unavailable
from offtake.pipeline.runtime import running
from offtake_extractor.service import Extractor
from offtake_planner.service import Planner
from offtake_sink.service import SinkService
from tests.pipeline.faults import ScriptedSource, Wrapper
from tests.pipeline.harness import in_background, job, open_pipeline, sqlite_connection
from tests.waiting import eventually

ORDERS = "CREATE TABLE orders AS SELECT 1 AS id"


@pytest.fixture(autouse=True)
def soon_idle(monkeypatch):
    monkeypatch.setattr("offtake.engine.waits.IDLE_SECONDS", 0.2)


async def test_reads_that_wait_on_locks_do_not_fill_an_extractor(tmp_path, postgres_db):
    tables = [f"t{n}" for n in range(4)]
    postgres_db.sql("".join(f"CREATE TABLE {name} AS SELECT 1 AS id;" for name in tables))
    waiting = "SELECT count(*) = 8 FROM pg_locks WHERE NOT granted AND database = $1"
    async with open_pipeline(tmp_path) as pipeline, pipeline.roles(), AsyncExitStack() as stack:
        await pipeline.connect(sqlite_connection(tmp_path, ORDERS))
        locker = await asyncpg.connect(postgres_db.url)
        stack.push_async_callback(locker.close)
        here = await locker.fetchval(
            "SELECT oid FROM pg_database WHERE datname = current_database()"
        )
        await locker.execute(f"BEGIN; LOCK {', '.join(tables)}")
        stuck = []
        for name in ("a", "b"):
            await pipeline.connect(postgres_db.connection() | {"configName": name})
            stuck.append(await pipeline.submit(job(tables, name, consistency="table")))
        await eventually(lambda: locker.fetchval(waiting, here), timeout=60)

        assert (await pipeline.run(job(["orders"]))).status == "completed"

        await locker.execute("ROLLBACK")
        for job_id in stuck:
            view = await pipeline.outcome(job_id)
            assert [(task.attempt, task.row_count) for task in view.tasks] == [(1, 1)] * 4


class Outage(Wrapper):
    """The catalogs, of which the tenant `down`'s is silent or refuses until `over` is set."""

    def __init__(self, inner, *, silent):
        super().__init__(inner)
        self.over = anyio.Event()
        self._silent = silent

    async def of(self, tenant):
        if tenant == "down" and not self.over.is_set():
            if not self._silent:
                raise Unavailable(f"The catalog {id(self)} cannot be used.")
            with awaiting():
                await self.over.wait()
        return await self.inner.of(tenant)


@asynccontextmanager
async def two_tenants(folder):
    async with open_pipeline(folder, multi_tenant=True, jwt_key="k" * 64) as pipeline:
        for tenant in ("down", "up"):
            (folder / tenant).mkdir()
            await pipeline.platform.catalogs.add(tenant, f"sqlite:///{folder}/home/{tenant}.db")
            connection = sqlite_connection(folder / tenant, ORDERS)
            await pipeline.platform.engine.connections.create(tenant, connection)
        yield pipeline


@pytest.fixture
async def tenants(tmp_path):
    async with in_background(two_tenants(tmp_path)) as pipeline:
        yield pipeline


@pytest.mark.parametrize("silent", [True, False])
async def test_requests_that_wait_for_one_catalog_hold_up_no_other_tenant(tenants, silent):
    outage = Outage(tenants.platform.catalogs, silent=silent)
    for n in range(300):
        await tenants.publish({"requestId": str(n)}, tenant=b"down")
    await tenants.publish(job(["orders"]), tenant=b"up")

    async def answers():
        events = [each for each in await tenants.events() if each.data["tenantId"] == "down"]
        return len(events) == 300 and sorted(events, key=lambda event: event.time)

    platform = tenants.using(catalogs=outage).platform
    with capture_logs([merge_contextvars]) as lines:
        async with running([Planner(platform), Extractor(platform, 8), SinkService(platform)]):
            events = await tenants.events(until="job.completed")
            assert {event.data["tenantId"] for event in events} == {"up"}
            outage.over.set()
            answered = await eventually(answers, timeout=60)

    assert [event.data["requestId"] for event in answered] == [str(n) for n in range(300)]
    warned = [line["tenant"] for line in lines if line["log_level"] == "warning"]
    assert warned == ([] if silent else ["down"])


@pytest.mark.parametrize(("room", "reads"), [(10**6, 1), (1, 2)])
async def test_chunks_that_wait_for_one_catalog_hold_up_no_other_tenant(
    tenants, monkeypatch, room, reads
):
    async def twenty_chunks(step, out, nth):
        for _ in range(20):
            await out.write(b'{"id":1}\n')

    async def streamed(tenant):
        view, _ = await tenants.jobs.submit(tenant, job(["orders"]))
        sent = len(await tenants.messages(Topic.CHUNKS))

        async def is_sent():
            return len(await tenants.messages(Topic.CHUNKS)) > sent + 20

        await eventually(is_sent, timeout=60)
        return view.job_id

    monkeypatch.setattr("offtake_sink.service.PARKED_BYTES", room)
    tenants = tenants.using(
        timings=tenants.platform.timings.model_copy(update={"lease_seconds": 3})
    )
    outage = Outage(tenants.platform.catalogs, silent=True)
    ScriptedSource(tenants, twenty_chunks)
    async with tenants.roles("planner", "extractor"):
        first, second = await streamed("down"), await streamed("up")
        async with running([SinkService(tenants.using(catalogs=outage).platform)]):
            assert (await tenants.jobs.get("up", second, wait=60)).status == "completed"
            outage.over.set()
            view = await tenants.jobs.get("down", first, wait=60)

    assert (view.result.row_count, view.tasks[0].attempt) == (20, reads)
