"""One connection to the server, whose methods raise only our errors."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from offtake.connectors.access import Access
from offtake.connectors.mysql.connection import MysqlConnection
from offtake.connectors.mysql.driver import Driver, log_in
from offtake.connectors.mysql.errors import DRIVER_ERRORS, code_of, reading_error
from offtake.connectors.mysql.packets import Packets, WireRows
from offtake.connectors.network.dial import dial, require_user
from offtake.engine.deadline import hang_up
from offtake.engine.waits import heard
from offtake.formats.arrow.text import Array
from offtake.model.errors import OfftakeError

_CLOSE_SECONDS = 3

# Whatever the defaults of the server or the login could change.
_SETTINGS = {
    # Not empty, which one of MariaDB's modes would read as NULL.
    "sql_mode": "'NO_ENGINE_SUBSTITUTION'",
    "time_zone": "'+00:00'",
    "sql_select_limit": 2**64 - 1,
    "sql_big_selects": 1,
    "sql_auto_is_null": 0,
    "sql_buffer_result": 0,
    "sql_notes": 0,
    "lock_wait_timeout": 600,
    # These reach the values of views.
    "group_concat_max_len": 2**30,
    "div_precision_increment": 4,
    "lc_time_names": "'en_US'",
}
_MARIADB = {"max_statement_time": 0, "max_error_count": 65535, "idle_transaction_timeout": 0}
_MYSQL = {"max_execution_time": 0}


class MysqlSession:
    def __init__(self, driver: Driver, connection: MysqlConnection, subject: str) -> None:
        self.mariadb = False
        self.database = ""  # as the server spells it
        self.max_packet = 0
        self._driver = driver
        self._connection = connection
        self.subject = subject
        # Behind a load balancer, a connection's number could be another server's.
        self._mark = f"/* offtake {secrets.token_hex(8)} */ "
        self._working = False
        self._settings = ""

    async def begin(self, stall_seconds: int) -> None:
        """Start a read-only transaction. Its snapshot is taken by the first query to read rows."""
        self._stall_seconds = stall_seconds
        facts = "SELECT VERSION(), DATABASE(), @@max_allowed_packet LIMIT 1"
        await self.fetch("SET NAMES utf8mb4")
        [(version, database, packet)] = await self.fetch(facts)
        self.mariadb, self.database, self.max_packet = "MariaDB" in version, database, int(packet)
        settings = _SETTINGS | (_MARIADB if self.mariadb else _MYSQL)
        # A slow sink must not look like a dead client, nor a frozen one keep its locks for long.
        settings |= {"net_write_timeout": stall_seconds, "wait_timeout": stall_seconds}
        self._settings = "SET " + ", ".join(f"{key} = {value}" for key, value in settings.items())
        await self.fetch(self._settings)
        await self.fetch("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        await self.fetch("START TRANSACTION READ ONLY")

    async def begin_afresh(self) -> None:
        """As after a new login: with no user variable or named lock that a function has left."""
        with self._translated():
            await self._driver.reset()
        await self.begin(self._stall_seconds)

    async def reset(self, *, keep_snapshot: bool) -> None:
        """After a read, in which a view's function may have changed a setting."""
        if not keep_snapshot:
            await self.fetch("START TRANSACTION READ ONLY")
        await self.fetch(self._settings)

    async def fetch(self, query: str) -> list[tuple[Any, ...]]:
        """Each value is text or None."""
        return await self.attempt(query, unless=()) or []

    async def attempt(self, query: str, unless: tuple[int, ...]) -> list[tuple[Any, ...]] | None:
        """None if it fails with one of the codes in `unless`."""
        self._working = True
        with self._translated():
            try:
                rows = await self._driver.rows(self._mark + query)
            except DRIVER_ERRORS as error:
                if code_of(error) not in unless:
                    raise
                rows = None
        self._working = False
        return rows and [tuple(map(_text, row)) for row in rows]

    async def fetch_bytes(self, query: str) -> list[tuple[Any, ...]]:
        with self._translated():
            return await self._driver.rows(self._mark + query)

    async def describe(self, query: str) -> list[Any]:
        """The fields of a query that gives no rows, each with its own character set."""
        await self.fetch("SET character_set_results = NULL")
        self._working = True
        with self._translated():
            fields = await self._driver.fields(self._mark + query)
        await self.fetch("SET character_set_results = utf8mb4")
        return fields

    async def start(self, query: str) -> None:
        self._working = True
        with self._translated():
            await self._driver.start(self._mark + query)

    async def receive(self, packets: Packets) -> None:
        """More of the query that was started. Call it until `packets.ended`."""
        with self._translated():
            packets.feed(await self._driver.receive())
        self._working = not packets.ended

    async def dump(self, file: str, offset: int, take: Callable[[bytes], Awaitable[bool]]) -> None:
        """Give `take` the binary log's packets until it returns true. The session is then spent."""
        with self._translated():
            await self._driver.dump(file, offset)
            while not await take(await self._driver.receive()):
                pass

    def columns(self, rows: WireRows, count: int) -> list[Array]:
        with self._translated():
            return rows.columns(count)

    async def close(self) -> None:
        try:
            with (
                hang_up(_CLOSE_SECONDS),
                suppress(OfftakeError, *DRIVER_ERRORS),
            ):
                await (self._cancel() if self._working else self._driver.quit())
        finally:
            self._driver.close()

    async def _cancel(self) -> None:
        # The server notices a closed connection only when it next writes to it.
        self._driver.close()
        other = await log_in(self._connection, self._driver.address)
        try:
            for process in await other.rows("SHOW PROCESSLIST"):
                if (_text(process[7]) or "").startswith(self._mark):
                    await other.rows(f"KILL {int(process[0])}")
            await other.quit()
        finally:
            other.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DRIVER_ERRORS as error:
            raise reading_error(error, self.subject) from None
        heard()


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="replace")


@asynccontextmanager
async def connect(
    connection: MysqlConnection, access: Access, subject: str, stall_seconds: int
) -> AsyncIterator[MysqlSession]:
    """`subject` is what errors say was being read."""
    require_user(connection, access)
    driver = await dial(connection, access, lambda address: log_in(connection, address))
    session = MysqlSession(driver, connection, subject)
    try:
        await session.begin(stall_seconds)
        yield session
    finally:
        await session.close()
