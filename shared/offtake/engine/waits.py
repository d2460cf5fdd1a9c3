"""What running work waits for: so that no wait lasts for ever, and none takes another job's room.

A job reaches its source from wherever it likes, so both belong to the running task, and to the
tasks and threads that it starts.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import anyio

from offtake.model.errors import ReadInterrupted

# Work that has waited this long is using neither the processor nor more memory.
IDLE_SECONDS = 2


class Wait:
    def __init__(self) -> None:
        self.since = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since


class Activity:
    """One piece of a worker's work. It is idle while any part of it has been waiting for long."""

    def __init__(self) -> None:
        self.waits: set[Wait] = set()

    def adopt(self) -> None:
        """From now on, the running task's waits are this activity's."""
        _activity.set(self)

    @property
    def is_idle(self) -> bool:
        return any(wait.seconds >= IDLE_SECONDS for wait in self.waits)


class Silence(Wait):
    """How long a source has sent nothing, while we were ready for more."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.scope = anyio.CancelScope()
        self.excuses = 0
        self._limit = limit
        # A timer and not the scope's deadline, which a thread that hears rows could not move.
        self._timer = asyncio.get_running_loop().call_later(limit, self._look)

    @property
    def seconds(self) -> float:
        return 0 if self.excuses else super().seconds

    def end(self) -> None:
        self.excuses += 1
        self._timer.cancel()

    def _look(self) -> None:
        if (left := self._limit - self.seconds) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._look)
        else:
            self.scope.cancel()


_activity = ContextVar[Activity | None]("activity", default=None)
_silence = ContextVar[Silence | None]("silence", default=None)


@contextmanager
def awaiting(wait: Wait | None = None) -> Iterator[None]:
    """The block only waits for something outside this process."""
    activity, wait = _activity.get(), wait or Wait()
    waits = activity.waits if activity else set()
    waits.add(wait)
    try:
        yield
    finally:
        waits.remove(wait)


@contextmanager
def listening(subject: str, seconds: float) -> Iterator[Silence]:
    """Cancel the block and raise ReadInterrupted, once its source has been silent for that long."""
    silence = Silence(seconds)
    mark = _silence.set(silence)
    try:
        with awaiting(silence), silence.scope:
            yield silence
    finally:
        silence.end()
        _silence.reset(mark)
    if silence.scope.cancelled_caught:
        raise ReadInterrupted(
            f"Reading {subject} stopped: the source sent nothing for {seconds:g} seconds.",
            fix="Look for a lock or a slow query there, or raise OFFTAKE_STALL_SECONDS.",
        )


def heard() -> None:
    """The source has sent something. For a connector that may go long without writing a row."""
    if silence := _silence.get():
        silence.since = time.monotonic()


@contextmanager
def excused() -> Iterator[None]:
    """Within the block, the source is silent because we are not asking."""
    if (silence := _silence.get()) is None:
        yield
        return
    silence.excuses += 1
    try:
        yield
    finally:
        heard()
        silence.excuses -= 1
