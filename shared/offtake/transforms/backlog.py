"""Rows that may not go on yet."""

import pickle
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import IO

from anyio import to_thread

from offtake.engine.batch import Batch, Take
from offtake.formats.arrow.spool import temporary_writes
from offtake.store.scratch import scratch_file


class Backlog:
    """Batches in an encrypted temporary file, which is made for the first."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._count = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._stack.enter_context(scratch_file())

    async def add(self, batch: Batch) -> None:
        def write() -> None:
            with temporary_writes():
                pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()

        await to_thread.run_sync(write)
        self._count += 1

    async def release(self, take: Take) -> None:
        """In the order that they came. It is then empty, and can be used again."""
        if not self._count:
            return
        self._file.seek(0)
        for _ in range(self._count):
            await take(await to_thread.run_sync(pickle.load, self._file))
        self.close()
        self._count = 0
        del self._file

    def close(self) -> None:
        with suppress(OSError):  # a full disk was reported by the write
            self._stack.close()
