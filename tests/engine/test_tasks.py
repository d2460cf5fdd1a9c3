"""A group whose task was cancelled never ends as if its work were done."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

from offtake.engine.deadline import Deadline, clean_up
from offtake.engine.streams import Streams
from offtake.engine.tasks import task_group
from offtake.model.errors import DeadlineExceeded
from offtake.testing.client import MemorySink
from tests.files.reading import TENANT, engine_with, folder, job


async def awaits_a_cancelled_future():
    future = asyncio.Future()
    future.cancel()
    await future


async def test_a_deadline_that_only_a_task_noticed_still_fails_the_work():
    ended = anyio.Event()

    async def unfinished():
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    async def work():
        async with task_group() as group:
            group.start_soon(unfinished)
            with clean_up():  # as a read does while it closes its source
                await ended.wait()
                await anyio.sleep(0.01)

    with pytest.raises(DeadlineExceeded), Deadline(0.01).enforced():
        await work()


async def test_a_group_may_cancel_its_own_tasks():
    started = anyio.Event()

    async def keep_alive():
        started.set()
        await anyio.sleep_forever()

    async with task_group() as group:
        group.start_soon(keep_alive)
        await started.wait()
        group.cancel_scope.cancel()
    assert asyncio.current_task().cancelling() == 0


async def test_a_task_that_nobody_cancelled_fails_its_group():
    with pytest.raises(RuntimeError, match="had been cancelled"):
        async with task_group() as group:
            group.start_soon(awaits_a_cancelled_future)


async def test_a_sink_that_is_cancelled_from_within_gets_no_commit(tmp_path):
    class Broken(MemorySink):
        @asynccontextmanager
        async def open(self, path):
            yield self

        async def write(self, data):
            if b"last" in data:
                await anyio.sleep(0.05)  # until the read has ended
                await awaits_a_cancelled_future()

        async def commit(self, manifest):
            pytest.fail("The result lacks its last rows.")

    rows = "n\n" + f"{'x' * 99}\n" * 30_000 + "last\n"
    async with await engine_with(folder(tmp_path, {"a.csv": rows})) as engine:
        with pytest.raises(RuntimeError, match="had been cancelled"):
            await engine.extract(TENANT, job(), sink=Broken())


async def test_a_task_that_asyncio_cancelled_fails_its_group():
    async def work():
        others = asyncio.all_tasks()
        async with task_group() as group:
            group.start_soon(anyio.sleep_forever)
            (task,) = asyncio.all_tasks() - others
            await anyio.lowlevel.checkpoint()
            task.cancel()

    with pytest.raises(RuntimeError, match="cancelled"):
        await work()


async def test_a_block_that_meets_the_cancellation_of_another_task_fails():
    shared = asyncio.Future()

    async def impatient():
        with anyio.move_on_after(0):
            await shared  # which cancels it for all who wait

    await asyncio.create_task(impatient())
    with pytest.raises(RuntimeError, match="cancelled"):
        async with task_group():
            await shared


async def test_a_stream_whose_task_never_started_does_not_hang():
    others = asyncio.all_tasks()
    first = asyncio.ensure_future(anext(Streams().pull(lambda take: take(1))))
    await asyncio.sleep(0)
    (pump,) = asyncio.all_tasks() - others - {first}
    pump.cancel()
    await asyncio.wait([first], timeout=10)
    assert first.cancelled()
