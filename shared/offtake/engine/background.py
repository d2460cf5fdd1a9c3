"""Hashing and writing in a thread of their own, while the caller fetches the next block."""

import hashlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from anyio import lowlevel

from offtake.engine.threads import Threads, ended
from offtake.model.limits import KIB

# One call runs and one waits, so the thread is never idle and little is held in memory.
_QUEUED = 2
# Less than this is hashed sooner than it is handed over.
_INLINE_BYTES = 64 * KIB


class Background:
    """Runs calls in order. One that fails raises from every `finish`, and from a later `add`."""

    def __init__(self) -> None:
        self._thread = Threads(1)
        self._calls: deque[Future[object]] = deque()

    @property
    def is_idle(self) -> bool:
        return not self._calls or self._calls[-1].done()

    async def add(self, work: Callable[[bytes], object], data: bytes) -> None:
        await self._wait(leaving=_QUEUED - 1)
        # Copies only a buffer that the caller could still change.
        self._calls.append(self._thread.submit(partial(work, bytes(data))))

    async def finish(self) -> None:
        await self._wait(leaving=0)

    def join(self) -> None:
        """`finish` for a caller that cannot wait on the loop."""
        for call in self._calls:
            call.result()

    def end_with(self, work: Callable[[], object]) -> None:
        """Run this after the other calls, whatever became of them, and without waiting for it."""
        if self.is_idle:
            work()
        else:
            self._thread.submit(work)

    async def _wait(self, leaving: int) -> None:
        await lowlevel.checkpoint()
        while len(self._calls) > leaving:
            await ended(self._calls[0])
            self._calls[0].result()
            self._calls.popleft()


class StreamDigest:
    """The size and SHA-256 of a stream."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._hash = hashlib.sha256()
        self._background = Background()

    @property
    def sha256(self) -> str:
        self._background.join()
        return self._hash.hexdigest()

    async def update(self, data: bytes) -> None:
        if len(data) < _INLINE_BYTES and self._background.is_idle:
            self._hash.update(data)
        else:
            await self._background.add(self._hash.update, data)
        self.size_bytes += len(data)
