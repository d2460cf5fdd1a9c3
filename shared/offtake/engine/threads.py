"""Threads that take call after call, with no wait for the event loop in between.

anyio's threads have that wait. A ThreadPoolExecutor refuses work once the main thread has returned,
though the program's other threads may still be reading.
"""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")
_Calls = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class Threads:
    """They start with the first calls, and end once this object is dropped."""

    def __init__(self, count: int) -> None:
        self._unstarted = count
        self._calls = _Calls()
        # Not at exit, when a stream that was left open still needs them to close its source.
        weakref.finalize(self, self._calls.put, None).atexit = False

    def submit(self, work: Callable[[], T]) -> Future[T]:
        if self._unstarted:
            Thread(target=_serve, args=[self._calls], daemon=True).start()
            self._unstarted -= 1
        call = Future[T]()
        self._calls.put((call, work))
        return call


async def ended(call: Future[Any]) -> None:
    """Wait for the call, however it ends. Cancelling the wait leaves the call be."""
    if call.done():
        return
    loop, event = asyncio.get_running_loop(), asyncio.Event()

    def wake(call: Future[Any]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(event.set)

    call.add_done_callback(wake)
    await event.wait()


def _serve(calls: _Calls) -> None:
    while taken := calls.get():
        _run(*taken)
        del taken  # or an idle thread would keep its last batch
    calls.put(None)  # for the next thread


def _run(call: Future[T], work: Callable[[], T]) -> None:
    if call.set_running_or_notify_cancel():
        try:
            call.set_result(work())
        except BaseException as error:
            call.set_exception(error)
