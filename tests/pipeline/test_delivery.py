"""Each job has one outcome and one whole result, whatever happens to messages and workers."""

import base64
import math
import random
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import pytest
from structlog.testing import capture_logs

from offtake.bus.port import Topic
from offtake.engine.workers import AHEAD
from offtake.model.errors import Conflict, LoginRefused, ReadInterrupted, Unavailable, WriteFailed
from offtake.model.ids import new_id
from offtake.model.limits import Limits
from offtake.pipeline.cipher import WINDOW_CHUNKS
from offtake.pipeline.messages import JobPointer
from offtake.pipeline.runtime import running
from offtake.store.port import write_all
from offtake_extractor.attempt import Attempt
from offtake_planner.service import Planner
from offtake_sink.service import SinkService
from tests.pipeline.faults import MeddlingBus, MeddlingStore, ScriptedSource, Wrapper
from tests.pipeline.harness import TENANT, job
from tests.waiting import eventually

LINES = [b'{"n":%d}\n' % n for n in range(5)]
ROWS = b"".join(LINES)


async def five_rows(step, out, nth):
    for line in LINES:
        await out.write(line)


def with_timings(pipeline, **timings):
    return pipeline.using(timings=pipeline.platform.timings.model_copy(update=timings))


async def test_a_read_cut_short_is_tried_again_and_no_row_doubles(pipeline):
    async def script(step, out, nth):
        await out.write(LINES[0])
        if nth < 3:
            raise ReadInterrupted("Cut.")
        await out.write(b"".join(LINES[1:]))

    ScriptedSource(pipeline, script)
    view = await pipeline.run(job(["orders"]))

    assert await pipeline.objects(view.job_id) == {"orders": ROWS}
    assert (await pipeline.story(view.job_id)).count("task.retried") == 2
    await eventually(lambda: len(pipeline.stored_files()) == 2)


@pytest.mark.parametrize(
    ("error", "reads", "code"),
    [
        (ReadInterrupted("Cut."), 5, "read_interrupted"),
        (LoginRefused("No."), 1, "login_refused"),
        (KeyError("hunter2"), 1, "internal_error"),
    ],
)
async def test_a_failed_task_fails_the_job_and_leaves_no_result(pipeline, error, reads, code):
    async def script(step, out, nth):
        if step.table == "orders":
            await eventually(pipeline.stored_files)
            raise error

    source = ScriptedSource(pipeline, script)
    view = await pipeline.run(job(["orders", "empty"]))

    assert (view.status, view.error.code, source.reads["orders"]) == ("failed", code, reads)
    assert "hunter2" not in view.error.message
    assert (await pipeline.story(view.job_id, "job.failed"))[-2:] == ["task.failed", "job.failed"]
    await eventually(lambda: not pipeline.stored_files())


def flipped(message):
    return replace(message, value=message.value[:-1] + bytes([message.value[-1] ^ 1]))


@pytest.mark.parametrize(
    ("meddle", "reads"),
    [
        pytest.param(lambda m, n: [m, m], 1, id="all repeated"),
        pytest.param(lambda m, n: [] if n == 6 else [m], 1, id="closing message lost"),
        pytest.param(lambda m, n: [] if n == 3 else [m], 2, id="one lost"),
        pytest.param(lambda m, n: [] if n == 5 else [m], 2, id="last lost"),
        pytest.param(lambda m, n: [] if n <= 6 else [m], 2, id="all lost"),
        pytest.param(lambda m, n: [flipped(m) if n == 2 else m], 2, id="altered"),
    ],
)
async def test_whatever_the_bus_does_to_chunks_each_row_lands_once(idle, meddle, reads):
    source = ScriptedSource(idle, five_rows)
    pipeline = with_timings(idle, lease_seconds=1.5).using(
        bus=MeddlingBus(idle.platform.bus, meddle)
    )
    async with pipeline.roles():
        view = await pipeline.run(job(["orders"]))

    assert await pipeline.objects(view.job_id) == {"orders": ROWS}
    assert source.reads["orders"] == reads


@pytest.mark.parametrize("topic", [Topic.JOBS, Topic.TASKS])
async def test_a_lost_pointer_or_task_is_sent_again(idle, topic):
    bus = MeddlingBus(idle.platform.bus, lambda message, n: [] if n == 1 else [message], topic)
    pipeline = with_timings(idle, lease_seconds=1).using(bus=bus)
    async with pipeline.roles():
        assert (await pipeline.run(job(["orders"]))).status == "completed"


async def test_a_job_admitted_while_the_bus_is_down_is_not_lost(idle):
    def down(message, n):
        raise Unavailable("Down.")

    job_id = await idle.using(bus=MeddlingBus(idle.platform.bus, down, Topic.JOBS)).submit(
        job(["orders"])
    )

    async with idle.roles():
        assert (await idle.story(job_id))[0] == "job.accepted"


async def test_a_row_far_larger_than_a_message_arrives_whole(pipeline):
    row = b'{"blob":"%b"}\n' % base64.b64encode(random.Random(1).randbytes(4_000_000))
    ScriptedSource(pipeline, lambda step, out, nth: out.write(row))

    view = await pipeline.run(job(["orders"]))

    assert await pipeline.objects(view.job_id) == {"orders": row}


async def test_an_absent_sink_holds_the_extractor_back_but_causes_no_second_read(idle):
    written = 0

    async def script(step, out, nth):
        nonlocal written
        for _ in range(WINDOW_CHUNKS * 2):
            await out.write(LINES[0])
            written += 1

    source = ScriptedSource(idle, script)
    bus = MeddlingBus(idle.platform.bus, lambda message, n: [message])
    pipeline = with_timings(idle, lease_seconds=1.5).using(bus=bus)
    async with pipeline.roles("planner", "extractor"):
        job_id = await pipeline.submit(job(["orders"]))
        # The message after a full window asks the sink where it is, a whole lease later.
        await eventually(lambda: bus.seen > WINDOW_CHUNKS)
        assert written < WINDOW_CHUNKS + AHEAD
        async with running([SinkService(pipeline.platform)]):
            view = await pipeline.outcome(job_id)

    assert (view.result.row_count, source.reads["orders"]) == (WINDOW_CHUNKS * 2, 1)


async def test_an_extractor_that_lost_its_lease_cannot_affect_the_result(idle, monkeypatch):
    thaw = anyio.Event()
    renew = Attempt.renew

    async def frozen_renew(attempt):
        if source.reads["orders"] > 1:
            await renew(attempt)

    async def script(step, out, nth):
        if nth == 1:
            await out.write(b'{"stale":1}\n')
            await thaw.wait()
        else:
            thaw.set()
            await five_rows(step, out, nth)

    monkeypatch.setattr(Attempt, "renew", frozen_renew)
    source = ScriptedSource(idle, script)
    pipeline = with_timings(idle, lease_seconds=1)
    async with pipeline.roles():
        view = await pipeline.run(job(["orders"]))
        await eventually(lambda: len(pipeline.stored_files()) == 2)

    assert await pipeline.objects(view.job_id) == {"orders": ROWS}
    [retried] = [e for e in await pipeline.events() if e.type == "offtake.task.retried"]
    assert retried.data["error"]["code"] == "worker_lost"


async def test_a_sink_that_stops_midway_is_replaced_without_a_second_read(idle):
    source = ScriptedSource(idle, five_rows)
    stuck = anyio.Event()

    async def hang(key):
        stuck.set()
        await anyio.sleep_forever()

    async with idle.roles("planner", "extractor"):
        job_id = await idle.submit(job(["orders"]))
        async with running(
            [SinkService(idle.using(store=MeddlingStore(idle.platform.store, hang)).platform)]
        ):
            await stuck.wait()
        async with running([SinkService(idle.platform)]):
            await idle.outcome(job_id)

    assert await idle.objects(job_id) == {"orders": ROWS}
    assert source.reads["orders"] == 1


async def test_clean_shutdowns_use_up_no_attempts(idle):
    async def script(step, out, nth):
        await (anyio.sleep_forever() if nth <= 5 else five_rows(step, out, nth))

    source = ScriptedSource(idle, script)
    job_id = await idle.submit(job(["orders"]))
    for nth in range(1, 6):
        async with idle.roles():
            await eventually(lambda nth=nth: source.reads["orders"] == nth)

    async with idle.roles():
        view = await idle.outcome(job_id)
    assert (view.status, view.tasks[0].attempt) == ("completed", 6)


async def test_cancelling_stops_the_read_and_leaves_nothing(pipeline):
    stopped = anyio.Event()

    async def script(step, out, nth):
        try:
            await out.write(ROWS)
            await anyio.sleep_forever()
        finally:
            stopped.set()

    ScriptedSource(pipeline, script)
    job_id = await pipeline.submit(job(["orders"]))
    await eventually(pipeline.stored_files)

    assert (await pipeline.jobs.cancel(TENANT, job_id)).status == "cancelled"
    await stopped.wait()
    await eventually(lambda: not pipeline.stored_files())
    assert (await pipeline.story(job_id, "job.cancelled"))[-1] == "job.cancelled"


async def test_a_half_finalised_job_cannot_be_cancelled_and_is_finished(idle):
    tries = 0

    async def refuse_the_first_manifest(key):
        nonlocal tries
        if key.endswith("manifest.json") and (tries := tries + 1) == 1:
            try:
                await idle.jobs.cancel(TENANT, job_id)
            except Conflict:
                raise Unavailable("Down.") from None

    job_id = await idle.submit(job(["orders"], mode="direct"))
    pipeline = idle.using(store=MeddlingStore(idle.platform.store, refuse_the_first_manifest))
    async with pipeline.roles():
        view = await pipeline.outcome(job_id)
        await eventually(lambda: len(pipeline.stored_files()) == 3)

    assert (view.status, tries) == ("completed", 2)


async def test_a_full_store_fails_the_job_with_its_cause(idle):
    async def full(key):
        raise WriteFailed("No space left on device.")

    pipeline = idle.using(store=MeddlingStore(idle.platform.store, full))
    async with pipeline.roles():
        view = await pipeline.run(job(["orders"]))

    assert (view.status, view.error.message) == ("failed", "No space left on device.")
    assert pipeline.stored_files() == []


async def test_slots_bound_the_reads_and_a_small_job_passes_a_big_one(idle):
    started, release = [], anyio.Semaphore(0)

    async def script(step, out, nth):
        started.append((step.table, step.fields))
        await release.acquire()

    ScriptedSource(idle, script)
    idle.platform.engine.slots = 2
    async with idle.roles():
        big = await idle.submit(job(["empty", "orders", "refunds"]))
        await eventually(lambda: len(started) == 2)
        small = await idle.submit(job({"orders": ["id"]}))
        await idle.reaches(small, "waiting")
        assert len(started) == 2
        release.release()
        await eventually(lambda: len(started) > 2)
        assert started[2] == ("orders", ("id",))
        for _ in range(3):
            release.release()
        assert (await idle.outcome(big)).status == "completed"


async def test_the_deadline_counts_reading_but_not_queueing(idle):
    async def script(step, out, nth):
        if step.table == "orders":
            await anyio.sleep_forever()

    ScriptedSource(idle, script)
    idle.platform.engine.slots = 1
    idle.platform.engine.limits = Limits(deadline_seconds=1.5)
    async with idle.roles():
        slow = await idle.submit(job(["orders"]))
        await idle.reaches(slow, "reading")
        queued = await idle.submit(job(["empty"]))

        assert (await idle.outcome(slow)).error.code == "deadline_exceeded"
        assert (await idle.outcome(queued)).status == "completed"


async def test_a_job_that_nobody_works_on_fails_in_the_end(idle):
    pipeline = with_timings(idle, patience_seconds=0.3)
    async with running([Planner(pipeline.platform)]):
        view = await pipeline.run(job(["orders"]))

    assert view.error.code == "stalled"


async def test_a_planner_says_when_a_job_is_in_another_catalog(pipeline):
    with capture_logs() as lines:
        await pipeline.platform.bus.publish([JobPointer(tenant=TENANT, job_id=new_id()).outgoing()])
        await eventually(lambda: any("OFFTAKE_CATALOG" in each["event"] for each in lines))


async def test_a_direct_result_past_its_limit_fails(pipeline):
    # The NDJSON fits, and only the indented document does not.
    pipeline.platform.engine.limits = Limits(max_result_bytes=120)

    view = await pipeline.run(job(["orders"], mode="direct"))

    assert view.error.code == "limit_exceeded"
    await eventually(lambda: not pipeline.stored_files())


async def test_an_object_written_after_its_jobs_leftovers_went_is_removed(idle):
    frozen, thaw = anyio.Event(), anyio.Event()

    class LateStore(Wrapper):
        @asynccontextmanager
        async def create(self, key, **options):
            async with self.inner.create(f"elsewhere/{key}", **options) as out:
                yield out
            await self.inner.remove(f"elsewhere/{key}")
            frozen.set()
            await thaw.wait()
            await write_all(self.inner, key, b"late")
            raise Unavailable("The answer was lost.")

    async def uploads():
        async with (await idle.platform.catalogs.of(TENANT)).read() as session:
            return await session.uploads.due(math.inf)

    async def all_swept():
        return not await uploads()

    pipeline = with_timings(idle, lease_seconds=1).using(store=LateStore(idle.platform.store))
    async with pipeline.roles():
        job_id = await pipeline.submit(job(["orders"]))
        await frozen.wait()
        await pipeline.jobs.cancel(TENANT, job_id)
        await eventually(all_swept)
        thaw.set()
        await eventually(uploads)
        await eventually(all_swept)

    assert pipeline.stored_files() == []
