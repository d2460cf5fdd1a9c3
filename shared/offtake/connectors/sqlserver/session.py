"""One connection to the server, whose methods raise only our errors."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio

from offtake.connectors.access import Access
from offtake.connectors.sql.rows import RowEncoder
from offtake.connectors.sqlserver.connection import SqlServerConnection
from offtake.connectors.sqlserver.errors import missing_driver, reading_error
from offtake.connectors.sqlserver.login import log_in
from offtake.connectors.sqlserver.relay import relayed
from offtake.engine.ports import CONNECT_SECONDS, Outlet
from offtake.engine.waits import heard

try:
    import aioodbc
    import pyodbc
except ModuleNotFoundError:
    raise
except ImportError:
    raise missing_driver("the ODBC driver manager (libodbc)") from None

T = TypeVar("T")

# No connection string is ever used twice, so a pool could only keep dead connections.
pyodbc.pooling = False

_OLDEST_DRIVER = 18
_PARAMETER_SIZE = 4000
# A session that the driver restored by itself would have lost its temporary tables.
_KEYWORDS = "ConnectRetryCount=0;LongAsMax=yes"
# Whatever the defaults of the server or the login could change. In a deadlock, a writer wins.
_SETTINGS = """
    SET NOCOUNT ON; SET ROWCOUNT 0; SET DATEFORMAT ymd; SET LOCK_TIMEOUT 600000;
    SET ANSI_NULLS, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, CONCAT_NULL_YIELDS_NULL ON;
    SET QUOTED_IDENTIFIER ON; SET NUMERIC_ROUNDABORT OFF; SET IMPLICIT_TRANSACTIONS OFF;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET DEADLOCK_PRIORITY LOW;
"""


class SqlServerSession:
    """It uses the pyodbc connection inside aioodbc's, so that rows are encoded off the loop."""

    def __init__(self, thread: Executor, subject: str) -> None:
        self._thread = thread
        self.subject = subject
        self._driver: Any = None
        self._cursor: Any = None

    async def open(self, keywords: str) -> None:
        async def adopt(inner: Any) -> None:
            for wide in (pyodbc.SQL_WCHAR, pyodbc.SQL_WVARCHAR, pyodbc.SQL_WLONGVARCHAR):
                inner.add_output_converter(wide, _text)
            self._cursor = inner.cursor()

        try:
            self._driver = await aioodbc.connect(
                dsn=keywords,
                autocommit=True,
                timeout=CONNECT_SECONDS,
                executor=self._thread,
                after_created=adopt,
            )
        except pyodbc.Error as error:
            raise reading_error(error, self.subject) from None

    async def execute(self, statement: str, *parameters: object) -> None:
        def work() -> None:
            self._start(statement, parameters)
            self._finish()

        await self._run(work)

    async def fetch(self, query: str, *parameters: object) -> list[Any]:
        return await self._run(lambda: list(self._rows(query, parameters)))

    async def stream(
        self, query: str, parameters: Sequence[object], encoder: RowEncoder, out: Outlet
    ) -> None:
        # A row at a time, so that memory stays flat however the rows' sizes vary.
        blocks = encoder.blocks(self._rows(query, parameters))
        while block := await self._run(lambda: next(blocks, b"")):
            await out.write(block)
        await out.write(encoder.rest())

    async def close(self) -> None:
        """Waits for a call that is still running, so cut the driver off first."""
        if self._driver is not None:
            with anyio.CancelScope(shield=True), suppress(pyodbc.Error):
                await self._driver.close()

    def _start(self, statement: str, parameters: Sequence[object]) -> None:
        # Left to itself, pyodbc gives a long value a length that the driver refuses.
        self._cursor.setinputsizes([_declared(value) for value in parameters])
        self._cursor.execute(statement, *parameters)

    def _rows(self, query: str, parameters: Sequence[object]) -> Iterator[Any]:
        self._start(query, parameters)
        for row in iter(self._cursor.fetchone, None):
            heard()
            yield row
        self._finish()

    def _finish(self) -> None:
        """An error can follow the last row."""
        while self._cursor.nextset():
            pass

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except pyodbc.Error as error:
            raise reading_error(error, self.subject) from None


def _declared(value: object) -> tuple[int, int, int] | None:
    if not isinstance(value, str | bytes):
        return None
    # A character may take two places. A size of 0 is max.
    size = _PARAMETER_SIZE if 2 * len(value) <= _PARAMETER_SIZE else 0
    return pyodbc.SQL_WVARCHAR if isinstance(value, str) else pyodbc.SQL_VARBINARY, size, 0


def _text(data: bytes | None) -> str | None:
    # Half a surrogate pair is left for the encoder to refuse, which can name the field.
    return None if data is None else data.decode("utf-16-le", "surrogatepass")


def installed_driver() -> str:
    found = (re.fullmatch(r"ODBC Driver (\d+) for SQL Server", name) for name in pyodbc.drivers())
    version = max((int(match[1]) for match in found if match), default=0)
    if version < _OLDEST_DRIVER:
        raise missing_driver(f"Microsoft's ODBC driver, version {_OLDEST_DRIVER} or later")
    return f"ODBC Driver {version} for SQL Server"


@asynccontextmanager
async def connect(
    connection: SqlServerConnection, access: Access, subject: str
) -> AsyncIterator[SqlServerSession]:
    """`subject` is what errors say was being read."""
    driver = installed_driver()
    thread = ThreadPoolExecutor(1, "offtake-odbc")
    session = SqlServerSession(thread, subject)
    try:
        async with relayed(await log_in(connection, access)) as keywords:
            await session.open(f"Driver={{{driver}}};{keywords};{_KEYWORDS}")
            await session.execute(_SETTINGS)
            yield session
    finally:
        await session.close()
        thread.shutdown(wait=False)
