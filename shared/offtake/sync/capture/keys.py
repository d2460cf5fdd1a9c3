"""The keys that a log names, each once, in bounded memory.

Those that do not fit go to a nameless temporary file, as sorted runs that are merged when read.
A key may be a value that is to be masked, so the runs are sealed, under a secret that only this
process ever holds.
"""

import heapq
import os
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import IO

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from offtake.engine.capture import Key
from offtake.model.errors import WriteFailed
from offtake.model.limits import MIB

# For all of a sync's tables together.
MEMORY_BYTES = 32 * MIB
BATCH_KEYS = 20_000
# What Python spends on a key in a set, beside its bytes.
_OVERHEAD = 100
# A merge holds one piece of each run.
_PIECE_KEYS = 1000

Piece = tuple[int, int]  # where it starts in the file, and its size


class KeyFile:
    """The memory and the file that a sync's `ChangedKeys`s share."""

    def __init__(self) -> None:
        self.sets: list[ChangedKeys] = []
        self._held_bytes = 0
        self._file: IO[bytes] | None = None

    def count(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > MEMORY_BYTES:
            self._held_bytes = 0
            for each in self.sets:
                each.spill()

    def write(self, keys: tuple[Key, ...]) -> Piece:
        try:
            self._file = file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            start = file.tell()
            file.write(self._cipher.encrypt(start.to_bytes(12), msgspec.msgpack.encode(keys), None))
            file.flush()
        except OSError as error:
            raise WriteFailed(
                f"The keys that changed could not be kept in a temporary file: {error.strerror}.",
                fix="Make room, or set TMPDIR to a folder that has some.",
            ) from None
        return start, file.tell() - start

    def read(self, run: Iterable[Piece]) -> Iterator[Key]:
        assert self._file is not None
        for start, size in run:
            sealed = os.pread(self._file.fileno(), size, start)
            yield from msgspec.msgpack.decode(
                self._cipher.decrypt(start.to_bytes(12), sealed, None)
            )

    def close(self) -> None:
        if self._file:
            self._file.close()

    @cached_property
    def _cipher(self) -> AESGCM:
        return AESGCM(os.urandom(32))


class ChangedKeys:
    def __init__(self, file: KeyFile) -> None:
        self._file = file
        file.sets.append(self)
        self.clear()

    def __len__(self) -> int:
        """A key that is in several runs counts several times."""
        return self._spilled + len(self._held)

    def clear(self) -> None:
        self._held = set[Key]()
        self._runs: list[list[Piece]] = []
        self._spilled = 0

    def add(self, keys: Iterable[Key]) -> None:
        new = set(keys) - self._held
        self._held |= new
        self._file.count(sum(map(len, new)) + _OVERHEAD * len(new))

    def spill(self) -> None:
        if self._held:
            pieces = _batched(sorted(self._held), _PIECE_KEYS, MIB // 16)
            self._runs.append([*map(self._file.write, pieces)])
            self._spilled += len(self._held)
            self._held = set()

    def batches(self) -> Iterator[tuple[Key, ...]]:
        merged = heapq.merge(sorted(self._held), *map(self._file.read, self._runs))
        return _batched((key for key, _ in groupby(merged)), BATCH_KEYS, MIB)


def _batched(keys: Iterable[Key], most_keys: int, most_bytes: int) -> Iterator[tuple[Key, ...]]:
    batch, size = [], 0
    for key in keys:
        batch.append(key)
        size += len(key)
        if size >= most_bytes or len(batch) == most_keys:
            yield tuple(batch)
            batch, size = [], 0
    if batch:
        yield tuple(batch)
