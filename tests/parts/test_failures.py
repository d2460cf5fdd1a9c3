"""A part that fails is read again alone, in one process and among extractors."""

import asyncio
import json
from datetime import timedelta

import pytest

import offtake
from offtake.history.audit import audit
from tests.cluster.harness import QUICK, Cluster, kind
from tests.cluster.process import PATIENCE
from tests.parts.slow import PARTS, SlowTable, is_one_moment
from tests.pipeline.harness import TENANT, job, open_pipeline
from tests.snapshots.test_local import Reopening
from tests.waiting import eventually

LAST_FOUR = range(PARTS - 4, PARTS)
# Which parts wait at the gate, and which of their sessions ends.
VICTIMS = {"leader": (LAST_FOUR, 0), "helper": (LAST_FOUR, 2), "last": ([PARTS - 1], 0)}


async def data_of(pipeline, job_id):
    result, manifest = await pipeline.jobs.result(TENANT, job_id)
    return b"".join([piece for entry in manifest.objects async for piece in result.read(entry)])


@pytest.mark.parametrize(
    ("victim", "consistency"), [("leader", None), ("last", "table"), ("helper", "part")]
)
async def test_in_one_process(postgres_db, proxy, victim, consistency):
    held, age = VICTIMS[victim]
    table, sink, done = SlowTable(postgres_db, proxy, held), Reopening(), []
    async with offtake.Engine() as engine, table.busy():
        await engine.connections.create("t", table.connection)
        request = job(["account"], parts=PARTS, consistency=consistency)
        reading = asyncio.create_task(
            engine.extract("t", request, sink=sink, on_progress=lambda it: done.append(it.done))
        )
        await eventually(lambda: sum(done) == PARTS - len(held), PATIENCE)
        await table.gate.holds(len(held))
        table.end_session(age)
        table.gate.open()
        manifest = (await reading).manifest
    assert {entry.consistency for entry in manifest.objects} == {consistency or "job"}
    assert is_one_moment(sink.data) == (consistency != "part")
    assert 1 < table.times_sent < 1.2


@pytest.mark.parametrize("victim", VICTIMS)
async def test_the_snapshot_outlives_any_one_session(tmp_path, postgres_db, proxy, victim):
    held, age = VICTIMS[victim]
    table = SlowTable(postgres_db, proxy, held)
    async with open_pipeline(tmp_path) as pipeline, pipeline.roles(), table.busy():
        await pipeline.connect(table.connection)
        job_id = await pipeline.submit(job(["account"], parts=PARTS))

        async def the_rest_are_stored():
            states = [task.state for task in (await pipeline.view(job_id)).tasks]
            return states.count("stored") == PARTS - len(held)

        await eventually(the_rest_are_stored, PATIENCE)
        await table.gate.holds(len(held))
        table.end_session(age)
        table.gate.open()
        view = await pipeline.outcome(job_id)
        assert view.status == "completed", view.error
        assert [task.part for task in view.tasks] == [*range(PARTS)]
        assert sorted(task.attempt for task in view.tasks) == [1] * (PARTS - 1) + [2]
        assert is_one_moment(await data_of(pipeline, job_id))
        assert table.times_sent < 1.2

        events = await pipeline.events(job_id, until="job.completed")
        stored = [it.data["part"] for it in events if it.type == "offtake.task.completed"]
        assert sorted(stored) == [*range(PARTS)]
        ports = pipeline.platform.bus, pipeline.platform.store, pipeline.platform.keys
        assert (await audit(*ports, since=None, grace=timedelta())).findings == []


async def test_with_no_session_left_every_part_is_read_again(tmp_path, postgres_db, proxy):
    table = SlowTable(postgres_db, proxy, LAST_FOUR)
    async with open_pipeline(tmp_path) as pipeline, pipeline.roles(), table.busy():
        await pipeline.connect(table.connection)
        job_id = await pipeline.submit(job(["account"], parts=PARTS))
        await table.gate.holds(4)
        proxy.cut()
        table.gate.open()
        view = await pipeline.outcome(job_id)
        assert view.status == "completed", view.error
        assert min(task.attempt for task in view.tasks) == 2
        assert is_one_moment(await data_of(pipeline, job_id))


async def test_four_extractors_share_a_table_and_the_leader_is_killed(
    tmp_path, kafka, postgres, postgres_db, proxy
):
    table = SlowTable(postgres_db, proxy, LAST_FOUR)
    settings = QUICK | {"OFFTAKE_LEASE_SECONDS": 4, "OFFTAKE_EXTRACTOR_TASKS": 1}
    with postgres.database() as catalog, Cluster(tmp_path, kafka, catalog.url, settings) as cluster:
        await cluster.start("intake", "planner", "sink", *["extractor"] * 4)
        cluster.api.connect(table.connection)
        async with table.busy():
            await cluster.publish(job(["account"], parts=PARTS, requestId="one"))
            # Each reads one task at a time, so all four are at work.
            await table.gate.holds(4)
            first = {
                process.logged("offtake.task.started")[0]["seq"]: process
                for process in cluster.running("extractor")
            }
            first[min(first)].kill()
            table.gate.open()
            job_id = await cluster.completed("one")
        objects = cluster.api.job(job_id)["manifest"]["objects"]
        assert is_one_moment(b"".join(cluster.api.read(job_id, it["path"]) for it in objects))
        assert "task.retried" in map(kind, cluster.events())
        assert table.times_sent < 1.2, json.dumps(cluster.story("one"))
