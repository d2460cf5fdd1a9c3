"""A catalog in a SQLite file.

Statements run in the event loop, where each takes microseconds and, in WAL mode, waits for no
writer. Beginning a write may wait for another process and a commit waits for the disk, so those
two run in a thread.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
from sqlalchemy import NullPool, event, make_url
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from offtake.catalog.sql import CatalogSql

T = TypeVar("T")

_TIMEOUT_SECONDS = 30
_WAL_ATTEMPTS = 10


class SqliteSql(CatalogSql):
    dialect = sqlite.dialect(paramstyle="qmark")

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    async def _fetch(self, text: str, arguments: Sequence[Any]) -> list[Any]:
        return self._connection.execute(text, arguments).fetchall()

    async def _change(self, text: str, arguments: Sequence[Any]) -> int:
        return self._connection.execute(text, arguments).rowcount

    async def _change_each(self, text: str, each: Sequence[Sequence[Any]]) -> None:
        self._connection.executemany(text, each)

    def _check(self, arguments: Sequence[Any]) -> None:
        for argument in arguments:
            if isinstance(argument, str):
                argument.encode()


class SqliteCatalogFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "offtake-catalog")
        self._connections: dict[str, sqlite3.Connection] = {}
        # SQLite has one writer, and a queue here is fairer and quicker than its busy handler.
        self._writer = anyio.Lock(fast_acquire=True)
        self._opening = anyio.Lock()

    async def close(self) -> None:
        async with self._writer:
            while self._connections:
                await self._in_thread(self._connections.popitem()[1].close)
        self._thread.shutdown(wait=False)

    @asynccontextmanager
    async def read(self) -> AsyncIterator[CatalogSql]:
        yield SqliteSql(await self._connection("reader"))

    @asynccontextmanager
    async def write(self) -> AsyncIterator[CatalogSql]:
        async with self._writer:
            connection = await self._connection("writer")
            try:
                await self._in_thread(connection.execute, "BEGIN IMMEDIATE")
                yield (sql := SqliteSql(connection))
                await sql.flush()
                await self._in_thread(connection.commit)
            except BaseException:
                await self._in_thread(connection.rollback)
                raise

    @asynccontextmanager
    async def schema(self, slow: bool) -> AsyncIterator[AsyncConnection]:
        """SQLite puts no limit on a statement, slow or not."""
        location = make_url("sqlite+aiosqlite://").set(database=self._path)
        engine = create_async_engine(
            location,
            hide_parameters=True,
            connect_args={"timeout": _TIMEOUT_SECONDS},
            poolclass=NullPool,
        )
        event.listen(engine.sync_engine, "connect", lambda opened, record: _configure(opened))
        async with engine.begin() as connection:
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    async def _connection(self, use: str) -> sqlite3.Connection:
        if use not in self._connections:
            async with self._opening:
                if use not in self._connections:
                    self._connections[use] = await self._in_thread(self._connect)
        return self._connections[use]

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, _TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            _configure(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


def _configure(connection: sqlite3.Connection) -> None:
    cursor = connection.cursor()
    for attempts_left in reversed(range(_WAL_ATTEMPTS)):
        try:
            cursor.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
        # That pragma does not wait for another process that is making the file. This does.
        cursor.execute("BEGIN IMMEDIATE")
        cursor.execute("COMMIT")
    for pragma in ("synchronous = FULL", "secure_delete = ON"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()
