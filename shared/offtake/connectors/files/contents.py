"""Digests of files' bytes, taken as a read fetches them, so that few are fetched twice."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from offtake.connectors.files.pattern import Pattern
from offtake.connectors.files.place import FileObject, Place, changed
from offtake.engine.waits import heard
from offtake.model.limits import MIB

_PIECE_BYTES = 4 * MIB


class Contents:
    def __init__(self) -> None:
        self._hashes: dict[FileObject, hashlib._Hash] = defaultdict(hashlib.sha256)
        self._hashed: Counter[FileObject] = Counter()

    def see(self, file: FileObject, start: int, data: bytes) -> None:
        """Takes what carries on from the bytes seen so far. A parser may jump, or go back."""
        done = self._hashed[file]
        if start <= done < start + len(data):
            self._hashes[file].update(memoryview(data)[done - start :])
            self._hashed[file] = start + len(data)

    async def digest(self, place: Place, file: FileObject) -> bytes:
        """The file's SHA-256, after fetching whatever has not been seen."""
        for start in range(self._hashed[file], file.size, _PIECE_BYTES):
            length = min(_PIECE_BYTES, file.size - start)
            self.see(file, start, await place.fetch(file, start, length))
            heard()
        if self._hashed[file] != file.size:
            raise changed(file)
        return self._hashes[file].digest()


@dataclass(frozen=True)
class WatchedPlace:
    place: Place
    contents: Contents

    async def ping(self) -> None:
        await self.place.ping()

    async def list(self, pattern: Pattern) -> list[FileObject]:
        return await self.place.list(pattern)

    async def fetch(self, file: FileObject, start: int, length: int) -> bytes:
        data = await self.place.fetch(file, start, length)
        self.contents.see(file, start, data)
        return data
