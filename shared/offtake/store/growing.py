"""A new file that goes to the disk as it grows, so that little is left for the closing fsync."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from anyio.to_thread import run_sync

from offtake.engine.background import Background
from offtake.model.limits import KIB, MIB
from offtake.store.disk import writing_in

_WRITE_BACK_BYTES = 8 * MIB
# Writing back fills the disk's own cache, which only a sync empties.
_SYNC_BYTES = 32 * MIB
_SMALL_BYTES = 64 * KIB


class GrowingFile:
    """A Writer whose thread writes one block while the caller makes the next.

    `root` is the folder that its errors name.
    """

    def __init__(self, path: Path, root: Path) -> None:
        self.path = path
        self.size = 0
        self._written_back = self._synced = 0
        self._root = root
        # The first bytes are kept back: if they are all, the file needs no thread of its own.
        self._start: bytearray | None = bytearray()
        self._background = Background()
        self._stream = path.open("xb", buffering=0)

    async def write(self, data: bytes) -> None:
        if self._start is not None and len(self._start) + len(data) < _SMALL_BYTES:
            self._start += data
            return
        with writing_in(self._root):
            for block in filter(None, (bytes(self._start or b""), data)):
                await self._background.add(self._write, block)
        self._start = None

    async def finish(self, then: Callable[[], object] = lambda: None) -> None:
        """Put every byte on the disk and close the file. `then` follows in the same thread."""
        with writing_in(self._root):
            await self._background.finish()
            await run_sync(self._finish, then)

    def close(self) -> None:
        """Give the file up. A write that is under way keeps its descriptor until it ends."""
        self._background.end_with(self._close)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._stream.write(rest) :]
        self.size += len(data)
        waiting = self.size - self._written_back
        if waiting >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
            # This starts the new pages on their way, and frees those that have arrived. So a large
            # file uses the same memory again, and does not push the source out of the cache.
            start = max(0, self._synced - _SYNC_BYTES)
            os.posix_fadvise(self._stream.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size
        if self.size - self._synced >= _SYNC_BYTES:
            self._sync()

    def _finish(self, then: Callable[[], object]) -> None:
        self._write(bytes(self._start or b""))
        self._sync()
        self._stream.close()
        then()

    def _sync(self) -> None:
        os.fsync(self._stream.fileno())
        self._synced = self.size

    def _close(self) -> None:
        with suppress(OSError):  # only a file that was given up has anything left to report
            self._stream.close()
