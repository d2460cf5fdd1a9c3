"""Reading a SQLite file: one thread steps through the table, while others finish its values."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from offtake.connectors.access import Access
from offtake.connectors.sql.kept import KeptSession
from offtake.connectors.sql.query import reading, select, table_gone
from offtake.connectors.sqlite.catalog import find_schema, find_table, with_declared_sizes
from offtake.connectors.sqlite.connection import SqliteConnection
from offtake.connectors.sqlite.dialect import SqliteDialect
from offtake.connectors.sqlite.file import File, opened
from offtake.connectors.sqlite.gather import Stored
from offtake.connectors.sqlite.parts import conditions, split
from offtake.connectors.sqlite.scan import TableScan
from offtake.connectors.sqlite.statement import describe_query, unrounded
from offtake.connectors.sqlite.values import batch_of
from offtake.engine.ports import Outlet
from offtake.engine.workers import in_order
from offtake.model.consistency import Consistency
from offtake.model.errors import ReadFailed
from offtake.model.manifest import Reading
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind, Schema, Table
from offtake.model.values import Unconvertible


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
            if table is None:
                raise table_gone(step)
            found = await split(file, partial(_first_row, step), step, _as_stored(table), parts)
            if not self.holds_snapshot:
                await file.run(lambda database: database.execute("ROLLBACK"))
        return found

    async def read(self, step: Step, out: Outlet) -> Reading:
        async with self._open() as file:
            table = await file.run(partial(_find, step))
            if table is None:
                raise table_gone(step)
            declared = out.declare(with_declared_sizes(table) if step.encoding.is_typed else table)
            batches = await file.run(partial(self._batches, step, table))
            async with in_order(partial(batch_of, step, declared), out.write, at_once=2) as put:
                while columns := await file.run(lambda database: next(batches, None)):
                    await put(columns)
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
        self, step: Step, table: Table, database: sqlite3.Connection
    ) -> Iterator[list[Stored]]:
        yield from _batches(database, step, table)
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


def _find(step: Step, database: sqlite3.Connection) -> Table | None:
    if step.query:
        return unrounded(database, describe_query(database, step.table, step.query), step.query)
    return find_table(database, step.relation)


def _batches(database: sqlite3.Connection, step: Step, table: Table) -> Iterator[list[Stored]]:
    dialect = SqliteDialect(_code_point_order(database))
    statement = select(dialect, step, _as_stored(table), conditions(database, step, table))
    with _calling(database, dialect, step):
        yield from TableScan(database, dialect, step, table).batches(statement)


def _first_row(
    step: Step, database: sqlite3.Connection, write: Callable[[SqliteDialect], str]
) -> Any:
    dialect = SqliteDialect(_code_point_order(database))
    statement = write(dialect)
    with _calling(database, dialect, step):
        return next(iter(database.execute(statement, dialect.parameters).fetchall()), None)


@contextmanager
def _calling(database: sqlite3.Connection, dialect: SqliteDialect, step: Step) -> Iterator[None]:
    """Gives a statement the functions that its filters call."""
    unreadable: list[Field] = []
    for name, (field, function) in dialect.functions.items():
        database.create_function(name, -1, _noting(unreadable, field, function), deterministic=True)
    try:
        yield
    except sqlite3.OperationalError:
        if unreadable:
            field = unreadable[0]
            wanted = "true or false" if field.kind is Kind.BOOLEAN else "ISO 8601 text"
            raise ReadFailed(
                f"The field {field.name!r} of {step.label} cannot be filtered as"
                f" {field.type}, because it holds a value that is not {wanted}.",
                fix="Correct the value, or filter a view that converts the field.",
            ) from None
        raise


def _code_point_order(database: sqlite3.Connection) -> str:
    """BINARY compares the file's own bytes, which are in that order only in UTF-8."""
    if database.execute("PRAGMA encoding").fetchone() == ("UTF-8",):
        return "BINARY"
    database.create_collation("code_points", lambda a, b: (a > b) - (a < b))
    return "code_points"


def _as_stored(table: Table) -> Table:
    """An INTEGER column can hold 1.5, so a filter's fraction must not be rounded away."""
    fields = (
        field.model_copy(update={"kind": Kind.DECIMAL}) if field.kind is Kind.INTEGER else field
        for field in table.fields
    )
    return Table(
        name=table.name,
        relation=table.relation,
        fields=tuple(fields),
        primary_key=table.primary_key,
    )


def _noting(failed: list[Field], field: Field, function: Callable[..., Any]) -> Callable[..., Any]:
    """sqlite3 drops the exception that a function raises."""

    def call(*arguments: object) -> Any:
        try:
            return function(*arguments)
        except Unconvertible:
            failed.append(field)
            raise

    return call
