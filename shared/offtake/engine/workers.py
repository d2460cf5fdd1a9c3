"""Heavy work in threads, beside the read, with its results kept in order."""

import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import anyio
from anyio import from_thread
from anyio.lowlevel import RunVar

from offtake.engine.tasks import task_group
from offtake.engine.threads import Threads, ended

A = TypeVar("A")
B = TypeVar("B")

# Arrow's kernels let go of the interpreter's lock, but the calls between them do not, so more
# threads than this would only wait for it. Each would also keep a heap of its own.
WORKERS = min(max(os.cpu_count() or 1, 2), 4)

# Enough to keep them busy while a result is passed on.
AHEAD = WORKERS + 1

_workers = RunVar[Threads]("workers")


async def compute(work: Callable[[A], B], item: A) -> B:
    """In one of the few threads that all reads share, so `work` must never wait for anything."""
    call = _start(work, item)
    try:
        await ended(call)
    finally:
        await _give_up([call])
    return call.result()


@asynccontextmanager
async def in_order(
    work: Callable[[A], B], then: Callable[[B], Awaitable[None]], at_once: int = AHEAD
) -> AsyncIterator[Callable[[A], Awaitable[None]]]:
    """Gives `put`, which has `work` computed, and waits only while `at_once` are under way.

    With `at_once=1`, `work` may keep state. On a clean exit, `then` has had every result.
    """
    calls = deque[Future[B]]()
    room = anyio.Semaphore(at_once, fast_acquire=True)
    send, receive = anyio.create_memory_object_stream[None](at_once)

    async def put(item: A) -> None:
        await room.acquire()
        calls.append(_start(work, item))
        send.send_nowait(None)

    async def pass_on() -> None:
        async for _ in receive:
            await ended(calls[0])
            await then(calls.popleft().result())
            room.release()

    with send, receive:
        try:
            async with task_group() as group:
                group.start_soon(pass_on)
                yield put
                send.close()
        finally:
            await _give_up(calls)


def on_loop(work: Callable[[], Awaitable[B]]) -> B:
    """From a thread of `to_thread.run_sync`. It raises the cancellation of the task that waits."""

    async def cancellable() -> B:
        # anyio does not pass a cancellation on to a call that starts after it, which then spins
        # for ever at its first lock. Leaving a scope makes it look again.
        with anyio.CancelScope():  # noqa: ASYNC100
            pass
        return await work()

    return from_thread.run(cancellable)  # noqa: TID251


def _start(work: Callable[[A], B], item: A) -> Future[B]:
    if (workers := _workers.get(None)) is None:
        _workers.set(workers := Threads(WORKERS))
    return workers.submit(partial(copy_context().run, work, item))


async def _give_up(calls: Iterable[Future[B]]) -> None:
    """Those that have started are waited for, since what they use is about to be closed."""
    for call in [call for call in calls if not (call.cancel() or call.done())]:
        with anyio.CancelScope(shield=True):
            await ended(call)
