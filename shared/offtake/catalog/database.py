"""Transactions and locks that mean the same on SQLite and on PostgreSQL."""

import hashlib
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

import anyio
from sqlalchemy import ARRAY, BigInteger, Insert, Table, bindparam, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from offtake.catalog.postgres import MAX_CONNECTIONS, PostgresCatalogServer
from offtake.catalog.sql import CatalogSql
from offtake.catalog.sqlite import SqliteCatalogFile
from offtake.engine.waits import awaiting
from offtake.model.errors import Unavailable

# Keep every connection: a busy process that closed spare ones would log in for every other job.
IDLE_CONNECTIONS = MAX_CONNECTIONS

_LOCK = select(func.pg_advisory_xact_lock(bindparam("number", type_=BigInteger)))
_WANTED = func.unnest(bindparam("numbers", type_=ARRAY(BigInteger))).column_valued("number")
_LOCK_FREE = select(_WANTED).where(func.pg_try_advisory_xact_lock(_WANTED))


class Database:
    """Work on it is short, and is shielded so that cancelling never strands a transaction."""

    def __init__(self, url: str, idle_connections: int = IDLE_CONNECTIONS) -> None:
        self._place = (
            SqliteCatalogFile(url.removeprefix("sqlite:///"))
            if url.startswith("sqlite:///")
            else PostgresCatalogServer(url, idle_connections)
        )

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._place.close()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[CatalogSql]:
        with _visiting():
            async with self._place.read() as sql:
                yield sql

    @asynccontextmanager
    async def write(self) -> AsyncIterator[CatalogSql]:
        with _visiting():
            async with self._place.write() as sql:
                yield sql

    @asynccontextmanager
    async def schema(self, *, slow: bool = False) -> AsyncIterator[AsyncConnection]:
        """For looking at the tables or changing them, which one process at a time may do.

        With `slow` a statement may take as long as indexing years of jobs does.
        """
        with _visiting():
            async with self._place.schema(slow) as connection:
                if connection.dialect.name == "postgresql":
                    await connection.execute(_LOCK, {"number": _number("migrate")})
                yield connection


async def lock(sql: CatalogSql, name: str) -> None:
    """Hold a named lock until the transaction ends. SQLite's one writer already holds them all."""
    if sql.dialect.name == "postgresql" and name not in sql.locks:
        await sql.execute(_LOCK, {"number": _number(name)})
    sql.locks.add(name)


async def lock_free(sql: CatalogSql, names: Collection[str]) -> None:
    """Take those of the named locks that no other transaction holds. `sql.locks` says which."""
    if sql.dialect.name == "postgresql" and names:
        taken = await sql.scalars(_LOCK_FREE, {"numbers": [*map(_number, names)]})
        names = [name for name in names if _number(name) in taken]
    sql.locks.update(names)


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


async def insert_new(sql: CatalogSql, table: Table, **values: Any) -> bool:
    """False if the primary key is taken."""
    return (await sql.execute(insert_unless_taken(sql, table), values)).rowcount == 1


def insert_unless_taken(sql: CatalogSql, table: Table) -> Insert:
    return _insert_unless_taken(sql.dialect.name, table)


@cache
def _insert_unless_taken(dialect: str, table: Table) -> Insert:
    insert = postgresql.insert if dialect == "postgresql" else sqlite.insert
    return insert(table).on_conflict_do_nothing()


@contextmanager
def _visiting() -> Iterator[None]:
    with awaiting(), anyio.CancelScope(shield=True), outages():
        yield


def is_outage(error: BaseException) -> bool:
    from_driver = type(error).__module__.startswith(("asyncpg", "sqlite3"))
    return from_driver or isinstance(error, DBAPIError | OSError)


@contextmanager
def outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_outage(error):
            raise
        cause = error.orig if isinstance(error, DBAPIError) else error
        detail = str(cause).partition("\n")[0] or type(cause).__name__
        raise Unavailable(
            f"The catalog cannot be used: {detail}.",
            fix="Check that its database is up, has room, and matches OFFTAKE_CATALOG.",
        ) from error
