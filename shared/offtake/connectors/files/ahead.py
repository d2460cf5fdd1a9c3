"""Having a range before a parser asks for it.

A long file's next ranges are fetched while this one is parsed. A small file is opened twice, for
its columns and then for its rows, so its bytes are kept in between.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from offtake.connectors.files.pattern import Pattern
from offtake.connectors.files.place import FileObject, Place
from offtake.engine.tasks import Subtasks, task_group
from offtake.model.errors import OfftakeError
from offtake.model.limits import KIB, MIB

# A reader asks for ranges of this size only once it has been going straight on for a while.
LARGEST_RANGE = 4 * MIB
SMALL_FILE_BYTES = 32 * KIB
_RANGES_AHEAD = 2
_KEPT_BYTES = 8 * MIB


@asynccontextmanager
async def reading_ahead(place: Place) -> AsyncIterator[Place]:
    async with task_group() as group:
        yield _AheadPlace(place, group)
        group.cancel_scope.cancel()


class _Fetch:
    result: bytes | OfftakeError

    def __init__(self) -> None:
        self.done = anyio.Event()


class _AheadPlace:
    def __init__(self, place: Place, group: Subtasks) -> None:
        self._place = place
        self._group = group
        self._ahead: dict[tuple[FileObject, int, int], _Fetch] = {}
        self._next: tuple[FileObject, int, int] | None = None
        self._small: dict[FileObject, bytes] = {}
        self._room = _KEPT_BYTES

    async def ping(self) -> None:
        await self._place.ping()

    async def list(self, pattern: Pattern) -> list[FileObject]:
        return await self._place.list(pattern)

    async def fetch(self, file: FileObject, start: int, length: int) -> bytes:
        if length == file.size <= SMALL_FILE_BYTES:
            return self._small.pop(file, None) or await self._keep(file)
        started = self._ahead.pop((file, start, length), None)
        goes_on, self._next = self._next == (file, start, length), (file, start + length, length)
        if goes_on and length == LARGEST_RANGE:
            starts = range(start + length, file.size, length)[:_RANGES_AHEAD]
            wanted = [(file, at, min(length, file.size - at)) for at in starts]
            self._ahead = {each: self._ahead.get(each) or self._start(*each) for each in wanted}
        if started is None:
            return await self._place.fetch(file, start, length)
        await started.done.wait()
        if isinstance(started.result, OfftakeError):
            raise started.result
        return started.result

    async def _keep(self, file: FileObject) -> bytes:
        data = await self._place.fetch(file, 0, file.size)
        if len(data) <= self._room:
            self._small[file], self._room = data, self._room - len(data)
        return data

    def _start(self, file: FileObject, start: int, length: int) -> _Fetch:
        fetch = _Fetch()

        async def run() -> None:
            try:
                fetch.result = await self._place.fetch(file, start, length)
            except OfftakeError as error:  # a failure only if the range is asked for
                fetch.result = error
            fetch.done.set()

        self._group.start_soon(run)
        return fetch
