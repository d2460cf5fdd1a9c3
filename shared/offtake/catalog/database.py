"""Transactions and locks that mean the same on SQLite and on PostgreSQL."""

import hashlib
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import cache, partial
from typing import Any
from urllib.parse import parse_qs, urlsplit

import anyio
import asyncpg
from sqlalchemy import BigInteger, Executable, Table, bindparam, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import DBAPIError, DisconnectionError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry

from offtake.connectors import addresses
from offtake.connectors.access import system_resolver
from offtake.engine.waits import awaiting
from offtake.model.errors import InvalidInput, Unavailable

_MAX_CONNECTIONS = 10
# All of them: a busy process that closed its spare ones would log in again for every other job.
IDLE_CONNECTIONS = _MAX_CONNECTIONS
_CONNECT_SECONDS = 10
_TIMEOUT_SECONDS = 30
_WAL_ATTEMPTS = 10
# A frozen process must not hold a job's lock for longer than this.
_IDLE_TRANSACTION_SECONDS = 10

_LOCK = select(func.pg_advisory_xact_lock(bindparam("number", type_=BigInteger)))


class Database:
    """Work on it is short, and is shielded so that cancelling never strands a transaction."""

    def __init__(self, url: str, idle_connections: int = IDLE_CONNECTIONS) -> None:
        self._engine = _engine(url, idle_connections)
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        self._reader = self._engine
        if not self._is_sqlite:  # whose driver opens no transaction for a read anyway
            self._reader = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        # SQLite has one writer, and a queue here is fairer and quicker than its busy handler.
        self._writer = anyio.Lock()

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._engine.dispose()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[AsyncConnection]:
        with awaiting(), anyio.CancelScope(shield=True), _outages():
            async with self._reader.connect() as connection:
                yield connection

    @asynccontextmanager
    async def write(self) -> AsyncIterator[AsyncConnection]:
        async with AsyncExitStack() as stack:
            stack.enter_context(awaiting())
            if self._is_sqlite:
                await stack.enter_async_context(self._writer)
            with anyio.CancelScope(shield=True), _outages():
                async with self._engine.begin() as connection:
                    if self._is_sqlite:
                        await connection.exec_driver_sql("BEGIN IMMEDIATE")
                    yield connection


async def lock(connection: AsyncConnection, name: str) -> None:
    """Hold a named lock until the transaction ends. SQLite's one writer already holds them all."""
    if connection.dialect.name == "postgresql":
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        await connection.execute(_LOCK, {"number": number})


async def insert_new(connection: AsyncConnection, table: Table, **values: Any) -> bool:
    """False if the primary key is taken."""
    result = await connection.execute(_insert_new(connection.dialect.name, table), values)
    return result.rowcount == 1


@cache
def _insert_new(dialect: str, table: Table) -> Executable:
    insert = postgresql.insert if dialect == "postgresql" else sqlite.insert
    return insert(table).on_conflict_do_nothing()


def _engine(url: str, keep: int) -> AsyncEngine:
    pool = {"pool_size": keep, "max_overflow": _MAX_CONNECTIONS - keep}
    if url.startswith("sqlite:///"):
        location = make_url("sqlite+aiosqlite://").set(database=url.removeprefix("sqlite:///"))
        engine = create_async_engine(
            location, hide_parameters=True, connect_args={"timeout": _TIMEOUT_SECONDS}, **pool
        )
        event.listen(engine.sync_engine, "connect", _configure_sqlite)
        return engine
    try:
        parts = urlsplit(url)
        # A raw @ / ? or # in a password would put part of it in names that errors show.
        stray = "@" in parts.path + parts.fragment or parts.netloc.count("@") > 1
        if parts.scheme not in ("postgresql", "postgres") or parts.port == 0 or stray:
            raise ValueError
    except ValueError:
        raise InvalidInput(
            "The catalog's URL is not valid.",
            fix="Write postgresql://user:password@host:port/database, and percent-encode any of"
            " @ : / ? # in the password.",
        ) from None
    engine = create_async_engine(
        "postgresql+asyncpg://",
        hide_parameters=True,
        **pool,
        isolation_level="READ COMMITTED",
        async_creator=partial(_connect, url),
    )
    event.listen(engine.sync_engine, "checkout", _replace_if_closed)
    return engine


async def _connect(url: str) -> "asyncpg.Connection[Any]":
    idle = {"idle_in_transaction_session_timeout": f"{_IDLE_TRANSACTION_SECONDS}s"}
    # asyncpg reads the URL itself, so that libpq's `sslmode` and the like work.
    return await asyncpg.connect(
        url,
        ssl="require" if await _needs_tls(url) else None,
        timeout=_CONNECT_SECONDS,
        command_timeout=_TIMEOUT_SECONDS,
        server_settings={"application_name": "offtake-catalog", **idle},
    )


async def _needs_tls(url: str) -> bool:
    """With no mode given, a public address gets no plaintext, which libpq would fall back to."""
    parts = urlsplit(url)
    if not parts.hostname or "sslmode" in parse_qs(parts.query) or os.environ.get("PGSSLMODE"):
        return False
    found = []
    with suppress(OSError, UnicodeError):  # a socket's folder, or a name that asyncpg reports
        found = await system_resolver(parts.hostname, 0)
    return any(addresses.reach(address) == "public" for address in found)


def _replace_if_closed(connection: object, entry: ConnectionPoolEntry, proxy: object) -> None:
    """After the server restarts. The driver has seen the socket close, so this needs no ping."""
    if entry.driver_connection is None or entry.driver_connection.is_closed():
        raise DisconnectionError


def _configure_sqlite(connection: DBAPIConnection, record: object) -> None:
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


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # asyncpg's errors while connecting reach us unwrapped.
        from_driver = type(error).__module__.startswith(("asyncpg", "sqlite3"))
        if not from_driver and not isinstance(error, DBAPIError | PoolTimeout | OSError):
            raise
        cause = error.orig if isinstance(error, DBAPIError) else error
        detail = str(cause).partition("\n")[0] or type(cause).__name__
        raise Unavailable(
            f"The catalog cannot be used: {detail}.",
            fix="Check that its database is up, has room, and matches OFFTAKE_CATALOG.",
        ) from error
