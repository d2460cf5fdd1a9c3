"""One connection to the server, whose methods raise only our errors."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from offtake.connectors.access import Access
from offtake.connectors.postgres.connection import PostgresConnection
from offtake.connectors.postgres.errors import DRIVER_ERRORS, reading_error, sqlstate
from offtake.connectors.postgres.login import logged_in
from offtake.engine.deadline import hang_up
from offtake.engine.waits import heard
from offtake.model.errors import ReadInterrupted

_CLOSE_SECONDS = 3
# A copy that is stopped between two reads may have ended already, and then asyncpg waits in vain
# for its cancellation. One that has not ended also stops when it next writes to the closed socket.
_CLOSE_BETWEEN_READS_SECONDS = 0.3

LOCK_WAIT = "10min"
# A lost connection, a conflict with recovery, a session ended by the server, a snapshot too old.
_LOSSES = ("08", "25P03", "40", "57P", "72")

# Whatever a role's defaults could change. They last one transaction, so a pooler passes none on.
_SETTINGS = {
    "statement_timeout": "0",
    "lock_timeout": LOCK_WAIT,
    "search_path": "pg_catalog",
    "timezone": "UTC",
    "datestyle": "ISO, YMD",
    "intervalstyle": "iso_8601",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "quote_all_identifiers": "off",
    "gin_fuzzy_search_limit": "0",
    "synchronize_seqscans": "off",
    "enable_tidscan": "on",
    # asyncpg loses the rows that arrive just before a notice.
    "client_min_messages": "error",
}
_SETTINGS_SINCE = {11: {"jit": "off"}, 17: {"transaction_timeout": "0"}}
# With these the server itself ends a reader that has frozen, and frees its snapshot and locks: the
# first between statements, and the second while it waits to send rows.
_STALL_LIMITS_SINCE = {10: "idle_in_transaction_session_timeout", 12: "tcp_user_timeout"}
# Otherwise a query that has sent nothing yet would run on, with its locks, after we were killed.
_NOTICES_A_LOST_CLIENT_SINCE = 14
_IS_LINUX = "SELECT pg_catalog.version() ~ 'linux'"


class SessionLost(ReadInterrupted):
    """Its connection or its snapshot is gone."""


class PostgresSession:
    def __init__(
        self,
        driver: "asyncpg.Connection[Any]",
        subject: str,
        row_security: bool,
        stall_seconds: int,
    ) -> None:
        self.version = driver.get_server_version().major
        # How long to wait for a cancellation. Until a transaction starts there is nothing to
        # cancel, and a pooler may be slow to say so.
        self._patience: float = 0
        self._driver = driver
        self._token: str | None = None
        self._constants: dict[str, Any] = {}
        self._prepared: dict[str, PreparedStatement[Any]] | None = None
        self._untouched = False  # since it went back to the shared snapshot
        self.built_in_types: dict[int, Any] = {}
        self.subject = subject
        self.stall_seconds = stall_seconds
        # Set while its transaction is to last from one read to the next.
        self.shares_snapshot = False
        # Off does not get round a policy. It makes a query that one would filter fail.
        self._settings = _SETTINGS | {"row_security": "on" if row_security else "off"}
        for version, more in _SETTINGS_SINCE.items():
            self._settings |= more if self.version >= version else {}
        for version, name in _STALL_LIMITS_SINCE.items():
            self._settings |= {name: f"{stall_seconds}s"} if self.version >= version else {}

    async def begin(self, snapshot: str | None = None) -> None:
        """Start a read-only transaction, ending any other. It takes no snapshot of its own yet.

        Under a shared snapshot it only goes back to the start, which frees locks and settings.
        """
        if self.shares_snapshot:
            await self.release()
            return
        if self.version >= _NOTICES_A_LOST_CLIENT_SINCE and await self.constant(_IS_LINUX):
            self._settings["client_connection_check_interval"] = "1s"
        statements = [
            *["ROLLBACK"] * self._driver.is_in_transaction(),
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            *(f"SET LOCAL {name} = '{value}'" for name, value in self._settings.items()),
        ]
        if snapshot is not None:
            # A token is hexadecimal digits and dashes. It may have come through a catalog.
            statements.append(f"SET TRANSACTION SNAPSHOT '{re.sub('[^0-9A-F-]', '', snapshot)}'")
        await self.execute("; ".join(statements))
        self._patience = _CLOSE_SECONDS

    async def share(self, snapshot: str | None) -> None:
        """Keep one snapshot until the session ends: that of this token, or else a new one."""
        await self.begin(snapshot)
        # It cannot be exported from within a savepoint. Some servers withhold the function, and
        # then this session reads alone.
        if await self.value("SELECT has_function_privilege('pg_export_snapshot()', 'EXECUTE')"):
            self._token = await self.value("SELECT pg_export_snapshot()")
        await self.execute("SAVEPOINT shared")
        self.shares_snapshot = True

    async def token(self) -> str | None:
        """By which another session joins this transaction's snapshot, for as long as it lasts."""
        if not self.shares_snapshot:
            self._token = await self.value("SELECT pg_export_snapshot()")
        return self._token

    async def release(self) -> None:
        """Free the locks, and the snapshot unless it is shared."""
        if self._driver.is_in_transaction() and not self._untouched:
            await self.execute("ROLLBACK TO shared" if self.shares_snapshot else "ROLLBACK")
            self._untouched = self.shares_snapshot

    async def reset(self) -> None:
        """A rollback has undone all else. Behind a pooler, the locks might be another client's."""
        if self._prepared is not None:
            await self.execute("SELECT pg_catalog.pg_advisory_unlock_all()")

    async def expect_many(self) -> None:
        """Have the server keep its plans for our queries of its catalogs, which each table needs.

        Not behind a pooler, which would pass them on to others. It gives its own process id.
        """
        if await self.value("SELECT pg_catalog.pg_backend_pid()") == self._driver.get_server_pid():
            self._prepared = {}

    async def execute(self, statement: str) -> None:
        with self._translated():
            await self._driver.execute(statement)

    async def attempt(self, statement: str, *arguments: object, unless: tuple[str, ...]) -> bool:
        """False if it fails with a SQLSTATE that starts with one of `unless`."""
        with self._translated():
            try:
                await self._driver.execute(statement, *arguments)
            except asyncpg.PostgresError as error:
                if sqlstate(error).startswith(unless):
                    return False
                raise
        return True

    async def fetch(self, query: str, *arguments: object) -> list[Any]:
        rows = await self._fetch(query, *arguments)
        heard()  # and not in `execute`, by which a leader stays alive beside a silent helper
        return rows

    async def _fetch(self, query: str, *arguments: object) -> list[Any]:
        with self._translated():
            if self._prepared is None or not arguments:
                return await self._driver.fetch(query, *arguments)
            if query not in self._prepared:
                self._prepared[query] = await self._driver.prepare(
                    query, name=f"offtake_{len(self._prepared)}"
                )
            return await self._prepared[query].fetch(*arguments)

    async def constant(self, query: str) -> Any:
        """A value that stays the same while the login lasts."""
        if query not in self._constants:
            self._constants[query] = await self.value(query)
        return self._constants[query]

    async def value(self, query: str, *arguments: object) -> Any:
        return (await self.fetch(query, *arguments))[0][0]

    async def copy(
        self, query: str, csv: Mapping[str, Any], take: Callable[[bytes], Awaitable[None]]
    ) -> int:
        """Pass the query's rows to `take`, each whole, as that CSV. Returns the row count."""
        failures: list[Exception] = []

        async def output(data: bytes) -> None:
            heard()
            self._patience = _CLOSE_BETWEEN_READS_SECONDS
            try:
                await take(data)
            except Exception as error:
                failures.append(error)
                raise
            # asyncpg would wait for ever on a connection that was lost meanwhile.
            if self._driver.is_closed():
                raise ConnectionResetError
            self._patience = _CLOSE_SECONDS

        with self._translated():
            try:
                # Never pass arguments here: asyncpg pastes them in, even inside quoted names.
                status = await self._driver.copy_from_query(
                    query, output=output, format="csv", **csv
                )
                return int(status.removeprefix("COPY "))
            except Exception:
                if not failures:
                    raise
        raise failures[0]  # the consumer's own, which must not be taken for the driver's

    @contextmanager
    def driver(self) -> Iterator["asyncpg.Connection[Any]"]:
        """For a caller that must see the server's own errors. Those that it lets go become ours."""
        with self._translated():
            yield self._driver

    async def close(self, *, clean: bool) -> None:
        """Closing waits for asyncpg to cancel a query that was left running."""
        try:
            with hang_up(self._patience), suppress(*DRIVER_ERRORS):
                if clean and self._driver.is_in_transaction():
                    # A pooler would discard a server connection left in a transaction.
                    await self._driver.execute("ROLLBACK")
                await self._driver.close()
        finally:
            self._driver.terminate()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        self._untouched = False
        try:
            yield
        except DRIVER_ERRORS as error:
            explained = reading_error(error, self.subject)
            if sqlstate(error).startswith(_LOSSES):
                raise SessionLost(explained.message, fix=explained.fix) from None
            raise explained from None


@asynccontextmanager
async def connect(
    connection: PostgresConnection, access: Access, subject: str, stall_seconds: int
) -> AsyncIterator[PostgresSession]:
    """`subject` is what errors say was being read."""
    async with logged_in(connection, access) as driver:
        session = PostgresSession(driver, subject, connection.options.row_security, stall_seconds)
        clean = False
        try:
            yield session
            clean = True
        finally:
            await session.close(clean=clean)
