"""One read-only transaction on a file, worked from a thread of its own."""

import os
import sqlite3
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from offtake.engine.threads import Threads, ended
from offtake.model.errors import DatabaseNotFound, OfftakeError, ReadFailed, ReadInterrupted

T = TypeVar("T")

_BUSY_SECONDS = 5
_STEPS_BETWEEN_CHECKS = 100_000


class File:
    def __init__(self, path: Path, shown: str) -> None:
        self._path = path
        self._shown = shown
        self._database: sqlite3.Connection | None = None
        self._closing = threading.Event()
        self._thread = Threads(1)
        self._begin = False
        # The file when the transaction began. None in WAL mode, where writers may change it.
        self._locked: os.stat_result | None = None

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """If cancelled, the work goes on only until `close` interrupts it."""
        return await _result(self._thread.submit(partial(self._run, work)))

    async def each(self, items: Iterator[T], take: Callable[[T], Awaitable[None]]) -> None:
        """The thread sets the pace of a read, so it is kept an item ahead."""
        step = partial(self._run, lambda database: next(items, None))
        calls = deque(self._thread.submit(step) for _ in range(2))
        while calls:
            if (item := await _result(calls.popleft())) is not None:
                await take(item)
                calls.append(self._thread.submit(step))

    def begin(self) -> None:
        """Have the next work start a transaction, if an earlier read has ended the last."""
        self._begin = True

    def check_unchanged(self) -> None:
        """Call within the transaction. A program such as `cp` heeds none of SQLite's locks."""
        with suppress(OSError):  # a file that was removed or renamed is still open, and whole
            was, now = self._locked, self._path.stat()
            if was and os.path.samestat(was, now) and _version(was) != _version(now):
                raise ReadInterrupted(
                    f"{self._shown!r} was written over while it was being read.",
                    fix="Try again. To replace it safely, rename a new file into its place.",
                )

    async def close(self) -> None:
        self._closing.set()
        with anyio.CancelScope(shield=True):
            await _result(self._thread.submit(self._close))

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._closing.is_set():
            raise ReadInterrupted(f"{self._shown!r} was closed.")
        try:
            database = self._database or self._open()
            if self._begin and not database.in_transaction:
                self._lock(database)
            self._begin = False
            return work(database)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _open(self) -> sqlite3.Connection:
        self._database = database = sqlite3.connect(
            f"{self._path.as_uri()}?mode=ro",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        # Unlike `interrupt`, this also stops a statement that has yet to start.
        database.set_progress_handler(self._closing.is_set, _STEPS_BETWEEN_CHECKS)
        self._lock(database)
        return database

    def _lock(self, database: sqlite3.Connection) -> None:
        database.execute("BEGIN")
        database.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
        self._locked = None
        if database.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            with suppress(OSError):
                self._locked = self._path.stat()

    def _close(self) -> None:
        if self._database:
            self._database.close()

    def _explain(self, error: sqlite3.Error) -> OfftakeError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        name = repr(self._shown)
        match code:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return ReadInterrupted(
                    f"{name} is locked by a writer.", fix="Try again, or put it in WAL mode."
                )
            case sqlite3.SQLITE_NOTADB:
                return DatabaseNotFound(
                    f"{name} is not a SQLite database, or is encrypted.", fix="Check the path."
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return DatabaseNotFound(
                    f"{name} could not be opened.",
                    fix="Check its permissions. A file in WAL mode also needs a writable folder.",
                )
            case sqlite3.SQLITE_CORRUPT:
                return ReadFailed(f"{name} is damaged.", fix="Run PRAGMA integrity_check on it.")
        # Only what comes before a colon or a quote is sure to hold no value.
        reason = str(error).partition(":")[0].partition("'")[0].strip()
        return ReadFailed(
            f"SQLite could not read {name}: {reason}.",
            fix="Check that the table can be read with the sqlite3 program.",
        )


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


async def _result(call: Future[T]) -> T:
    await ended(call)
    return call.result()


@asynccontextmanager
async def opened(path: Path, shown: str) -> AsyncIterator[File]:
    try:
        found = path.is_file()
    except OSError:
        found = False
    if not found:
        fix = "Check the path."
        if not shown.startswith(("/", "~")):
            fix += " In a URL, an absolute one takes four slashes, and no parameters follow."
        raise DatabaseNotFound(f"There is no file at {shown!r}.", fix=fix)
    file = File(path, shown)
    try:
        yield file
    finally:
        await file.close()
