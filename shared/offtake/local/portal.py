"""Asynchronous work for a caller that blocks.

The work has a loop and a thread of its own, so the caller's thread may be running another loop, as
a notebook's is. Whatever interrupts the caller, such as Ctrl-C, cancels the work and waits for it.
"""

import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Generic, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from offtake.engine.streams import stream_stopped
from offtake.library import Engine

T = TypeVar("T")
R = TypeVar("R")


def wait_for(work: Callable[[], Awaitable[T]]) -> T:
    with start_blocking_portal() as portal:
        return portal.call(work)


class BlockingStream(Generic[T]):
    """One stream of an engine, as an iterator. Dropping it cancels the read."""

    def __init__(
        self, start: Callable[[], Awaitable[tuple[Engine, AsyncGenerator[T, None]]]]
    ) -> None:
        self._stack = stack = ExitStack()
        self._ending: BaseException | None = None
        weakref.finalize(self, _close, stack)  # which is also called at exit
        self._portal = portal = stack.enter_context(start_blocking_portal())
        stack.callback(portal.call, portal.stop, True)
        engine, self._items = self._call(start)
        stack.callback(portal.call, _stop, engine, self._items)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if self._ending:
            raise self._ending
        if (item := self._call(self._next)) is None:
            self._end(StopIteration())
            raise StopIteration
        return item

    async def _next(self) -> T | None:
        return await anext(self._items, None)

    def _call(self, work: Callable[[], Awaitable[R]]) -> R:
        try:
            return self._portal.call(work)
        except BaseException:
            # Asked again, it must not look like a table that was read to its end.
            self._end(stream_stopped())
            raise

    def _end(self, ending: BaseException) -> None:
        self._ending = ending
        self._stack.close()


async def _stop(engine: Engine, items: AsyncGenerator[T, None]) -> None:
    await engine.__aexit__()
    with suppress(RuntimeError):  # an interrupted call is still in it, and ends with the portal
        await items.aclose()


def _close(stack: ExitStack) -> None:
    # The collector may run in any thread, even one that closing would have to wait for.
    if threading.current_thread() is threading.main_thread():
        stack.close()
    else:
        threading.Thread(target=stack.close).start()
