"""Work in threads, with its results in order."""

import threading

import anyio
import pytest

from offtake.engine.threads import Threads
from offtake.engine.workers import WORKERS, compute, in_order
from tests.waiting import eventually


async def test_results_and_a_failure_keep_their_order():
    second_ended, results = threading.Event(), []

    def work(number):
        if number == 1:
            second_ended.set()
            raise ZeroDivisionError
        return second_ended.wait(10) and "first"

    async def keep(result):
        results.append(result)

    async def both():
        async with in_order(work, keep) as put:
            await put(0)
            await put(1)

    with pytest.raises(ZeroDivisionError):
        await both()
    assert results == ["first"]


async def test_cancelling_waits_for_the_work_that_has_started_and_drops_the_rest(monkeypatch):
    started, may_end, ended = threading.Semaphore(0), threading.Event(), []
    calls, submit = [], Threads.submit

    def noted(threads, work):
        calls.append(submit(threads, work))
        return calls[-1]

    monkeypatch.setattr(Threads, "submit", noted)

    def work(number):
        started.release()
        may_end.wait(10)
        ended.append(number)

    async def cancelled():
        with scope:
            async with in_order(work, None, at_once=WORKERS + 2) as put:
                for number in range(WORKERS + 2):
                    await put(number)
        assert sorted(ended) == [*range(WORKERS)]

    scope = anyio.CancelScope()
    async with anyio.create_task_group() as group:
        group.start_soon(cancelled)
        for _ in range(WORKERS):
            await anyio.to_thread.run_sync(started.acquire)
        scope.cancel()
        await eventually(lambda: all(call.cancelled() for call in calls[WORKERS:]))
        may_end.set()
    assert await compute(len, ended) == WORKERS
