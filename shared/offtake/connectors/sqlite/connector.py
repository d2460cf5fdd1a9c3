"""Reading a SQLite file: one thread steps through the table, while others finish its values."""

import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from offtake.connectors.access import Access
from offtake.connectors.sql.kept import KeptSession
from offtake.connectors.sql.query import reading, select, table_gone
from offtake.connectors.sqlite.catalog import find_schema, find_table, with_declared_sizes
from offtake.connectors.sqlite.connection import SqliteConnection
from offtake.connectors.sqlite.dialect import SqliteDialect
from offtake.connectors.sqlite.file import File, opened
from offtake.connectors.sqlite.filters import as_stored, code_point_order, functions_of
from offtake.connectors.sqlite.gather import Stored
from offtake.connectors.sqlite.parts import conditions, split
from offtake.connectors.sqlite.scan import TableScan
from offtake.connectors.sqlite.statement import describe_query, unrounded
from offtake.connectors.sqlite.values import batch_of
from offtake.engine.ports import Outlet
from offtake.engine.workers import in_order
from offtake.model.consistency import Consistency
from offtake.model.manifest import Reading
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Schema, Table


class SqliteConnector:
    consistency: Consistency = "table"
    holds_snapshot = False

    def __init__(self, connection: SqliteConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    async def ping(self) -> None:
        async with self._open() as file:
            await file.run(lambda database: None)

    async def discover(self, *, sample: bool) -> Schema:
        async with self._open() as file:
            return await file.run(find_schema)

    async def describe(self, name: str, sql: str) -> Table:
        async with self._open() as file:
            return await file.run(partial(describe_query, name=name, sql=sql))

    async def split(self, step: Step, parts: Parts) -> Sequence[TablePart]:
        async with self._open() as file:
            table = await file.run(partial(_find, step))
            found = await split(file, step, as_stored(table), parts)
            if not self.holds_snapshot:
                await file.run(lambda database: database.execute("ROLLBACK"))
        return found

    async def read(self, step: Step, out: Outlet) -> Reading:
        async with self._open() as file:
            table = await file.run(partial(_find, step))
            declared = out.declare(with_declared_sizes(table) if step.encoding.is_typed else table)
            batches = await file.run(partial(self._batches, file, step, table))
            async with in_order(partial(batch_of, step, declared), out.write, at_once=2) as put:
                await file.each(batches, put)
        return reading(step, table)

    @asynccontextmanager
    async def lane(
        self, shared: Sequence[Step], join: str | None, stall_seconds: float
    ) -> AsyncIterator["SqliteLane"]:
        async with SqliteLane(self._connection, self._access).keeping(self._open) as lane:
            async with lane.use():
                lane.holds_snapshot = bool(shared)
            yield lane

    def _batches(
        self, file: File, step: Step, table: Table, database: sqlite3.Connection
    ) -> Iterator[list[Stored]]:
        yield from _batches(database, step, table)
        file.check_unchanged()
        if not self.holds_snapshot:
            database.execute("ROLLBACK")  # so that no writer waits while the last rows are taken

    def _open(self) -> AbstractAsyncContextManager[File]:
        return opened(self._access.path(self._connection.path), self._connection.path)


class SqliteLane(SqliteConnector, KeptSession[File]):
    @asynccontextmanager
    async def _open(self) -> AsyncIterator[File]:
        async with self.use() as file:
            file.begin()
            yield file


def _find(step: Step, database: sqlite3.Connection) -> Table:
    if step.query:
        return unrounded(database, describe_query(database, step.table, step.query), step.query)
    table = find_table(database, step.relation)
    if table is None:
        raise table_gone(step)
    return table


def _batches(database: sqlite3.Connection, step: Step, table: Table) -> Iterator[list[Stored]]:
    dialect = SqliteDialect(code_point_order(database))
    statement = select(dialect, step, as_stored(table), conditions(database, step, table))
    with functions_of(database, dialect, step):
        yield from TableScan(database, dialect, step, table).batches(statement)
