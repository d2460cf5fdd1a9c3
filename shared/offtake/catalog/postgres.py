"""A catalog in PostgreSQL."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import parse_qs, urlsplit

import anyio
import asyncpg
from sqlalchemy import NullPool
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from offtake.catalog.sql import CatalogSql
from offtake.connectors import addresses
from offtake.connectors.access import system_resolver
from offtake.model.errors import InvalidInput

Login: TypeAlias = "asyncpg.Connection[Any]"

MAX_CONNECTIONS = 10
_CONNECT_SECONDS = 10
_TIMEOUT_SECONDS = 30
_SLOW_SECONDS = 3600
# A frozen process must not hold a job's lock for longer than this.
_IDLE_TRANSACTION_SECONDS = 10
# A statement with a list after IN is prepared once for each length.
_PREPARED_STATEMENTS = 400


class PostgresSql(CatalogSql):
    dialect = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]

    def __init__(self, login: Login) -> None:
        super().__init__()
        self._login = login

    async def _fetch(self, text: str, arguments: Sequence[Any]) -> list[Any]:
        return await self._login.fetch(text, *arguments)

    async def _change(self, text: str, arguments: Sequence[Any]) -> int:
        count = (await self._login.execute(text, *arguments)).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def _change_each(self, text: str, each: Sequence[Sequence[Any]]) -> None:
        await self._login.executemany(text, each)

    def _check(self, arguments: Sequence[Any]) -> None:
        if any(isinstance(each, str) and b"\0" in each.encode() for each in arguments):
            raise ValueError("PostgreSQL's text cannot hold NUL.")


class PostgresCatalogServer:
    """asyncpg's own pool would reset each connection that comes back, a round trip for each use."""

    def __init__(self, url: str, idle_connections: int) -> None:
        _check_url(url)
        self._url = url
        self._keep = idle_connections
        self._idle: list[Login] = []
        self._free = anyio.Semaphore(MAX_CONNECTIONS, fast_acquire=True)

    async def close(self) -> None:
        self._keep = 0
        while self._idle:
            self._idle.pop().terminate()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[CatalogSql]:
        async with self._login() as login:
            yield PostgresSql(login)

    @asynccontextmanager
    async def write(self) -> AsyncIterator[CatalogSql]:
        async with self._login() as login:
            await login.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            yield (sql := PostgresSql(login))
            await sql.flush()
            # After an error that a caller caught, the server rolls back and says only that.
            if await login.execute("COMMIT") != "COMMIT":
                raise asyncpg.InterfaceError("The transaction was rolled back")

    @asynccontextmanager
    async def schema(self, slow: bool) -> AsyncIterator[AsyncConnection]:
        engine = create_async_engine(
            "postgresql+asyncpg://",
            hide_parameters=True,
            poolclass=NullPool,
            isolation_level="READ COMMITTED",
            async_creator=partial(self._connect, slow),
        )
        async with engine.begin() as connection:
            yield connection

    @asynccontextmanager
    async def _login(self) -> AsyncIterator[Login]:
        try:
            self._free.acquire_nowait()
        except anyio.WouldBlock:
            with anyio.fail_after(_TIMEOUT_SECONDS):
                await self._free.acquire()
        login, is_sound = None, False
        try:
            # After the server restarts. The driver saw the socket close, so this needs no ping.
            while self._idle and self._idle[-1].is_closed():
                self._idle.pop()
            login = self._idle.pop() if self._idle else await self._connect()
            try:
                yield login
            except Exception as error:
                # A server that has not answered would not answer a rollback either.
                if not isinstance(error, OSError | asyncpg.InterfaceError):
                    with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                        if login.is_in_transaction():
                            await login.execute("ROLLBACK")
                        is_sound = True
                raise
            is_sound = True
        finally:
            if login and is_sound and len(self._idle) < self._keep:
                self._idle.append(login)
            elif login:
                login.terminate()
            self._free.release()

    async def _connect(self, slow: bool = False) -> Login:
        idle = {"idle_in_transaction_session_timeout": f"{_IDLE_TRANSACTION_SECONDS}s"}
        # asyncpg reads the URL itself, so that libpq's `sslmode` and the like work.
        return await asyncpg.connect(
            self._url,
            ssl="require" if await _needs_tls(self._url) else None,
            timeout=_CONNECT_SECONDS,
            command_timeout=_SLOW_SECONDS if slow else _TIMEOUT_SECONDS,
            statement_cache_size=_PREPARED_STATEMENTS,
            server_settings={"application_name": "offtake-catalog", **idle},
        )


def _check_url(url: str) -> None:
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


async def _needs_tls(url: str) -> bool:
    """With no mode given, a public address gets no plaintext, which libpq would fall back to."""
    parts = urlsplit(url)
    if not parts.hostname or "sslmode" in parse_qs(parts.query) or os.environ.get("PGSSLMODE"):
        return False
    found = []
    with suppress(OSError, UnicodeError):  # a socket's folder, or a name that asyncpg reports
        found = await system_resolver(parts.hostname, 0)
    return any(addresses.reach(address) == "public" for address in found)
