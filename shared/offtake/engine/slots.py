"""Sharing a source's connections: those that we allow ourselves, and those that it allows us."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Protocol, TypeVar

import anyio

from offtake.engine.read import BorrowSlots
from offtake.model.errors import SourceFull

T = TypeVar("T")

# How many reads may use one connection at once.
DEFAULT_SLOTS = 4
# A server counts a session for a moment after it was closed, so a refusal is not believed at once.
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


class Slots:
    """One job's allowance on one connection."""

    def __init__(self, count: int) -> None:
        self._free = anyio.Semaphore(count)

    def take(self) -> AbstractAsyncContextManager[object]:
        return self._free

    @contextmanager
    def lending(self) -> Iterator[BorrowSlots]:
        """For one read by a slot's holder, which may borrow those that are free."""
        borrowed = 0

        async def borrow(wanted: int) -> int:
            nonlocal borrowed
            before = borrowed
            with suppress(anyio.WouldBlock):
                for _ in range(wanted):
                    self._free.acquire_nowait()
                    borrowed += 1
            return borrowed - before

        try:
            yield borrow
        finally:
            for _ in range(borrowed):
                self._free.release()


class Turns(Protocol):
    """How a host waits when a source has fewer connections than we have slots."""

    async def take(self, tenant: str, visit: Callable[[], Awaitable[T]]) -> T:
        """Call `visit`, and again after SourceFull for as long as that may help."""


async def when_free(
    visit: Callable[[], Awaitable[T]], stand_aside: Callable[[], Awaitable[bool]] | None = None
) -> T:
    """`stand_aside` waits until another of our visits ends. It is False at once if there is none.

    So the last visit to be turned away never waits. If the connections are not ours, it fails.
    """
    pauses = iter(_PAUSES)
    while True:
        try:
            return await visit()
        except SourceFull:
            if stand_aside and await stand_aside():
                pauses = iter(_PAUSES)
            if (pause := next(pauses, None)) is None:
                raise
        await anyio.sleep(pause)


class BriefTurns:
    """For callers that cannot wait for a read to end, such as a request to the API."""

    async def take(self, tenant: str, visit: Callable[[], Awaitable[T]]) -> T:
        return await when_free(visit)


# A visit within another, as a read is within its lane, is the same visit.
_visiting = ContextVar[tuple[object, str] | None]("visiting", default=None)


class LocalTurns:
    """Among one engine's visits. They are counted by tenant, as connections may share a login."""

    def __init__(self) -> None:
        self._inside = Counter[str]()
        self._ended: dict[str, anyio.Event] = {}

    async def take(self, tenant: str, visit: Callable[[], Awaitable[T]]) -> T:
        async def stand_aside() -> bool:
            if self._inside[tenant] <= 1:
                return False
            self._inside[tenant] -= 1
            try:
                await self._ended.setdefault(tenant, anyio.Event()).wait()
            finally:
                self._inside[tenant] += 1
            return True

        if _visiting.get() == (self, tenant):
            return await when_free(visit, stand_aside)
        mark = _visiting.set((self, tenant))
        self._inside[tenant] += 1
        try:
            return await when_free(visit, stand_aside)
        finally:
            _visiting.reset(mark)
            self._inside[tenant] -= 1
            if ended := self._ended.pop(tenant, None):
                ended.set()
