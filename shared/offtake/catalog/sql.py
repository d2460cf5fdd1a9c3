"""Statements that SQLAlchemy writes, run on a driver itself.

A small job is dozens of statements, and SQLAlchemy's asyncio layers cost several times what the
database does for each. Keep a statement that every job runs in a constant: it is compiled once.
"""

from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, cast

from sqlalchemy import Boolean, ClauseElement, Dialect, Table
from sqlalchemy.sql import visitors
from sqlalchemy.sql.compiler import SQLCompiler

from offtake.catalog.tables import Json

Values = Mapping[str, Any]


class Rows(list[Any]):
    """Named tuples, each with its `_mapping`."""

    rowcount = 0  # that a write changed

    def first(self) -> Any:
        return self[0] if self else None

    def one(self) -> Any:
        [row] = self
        return row


class _Compiled:
    def __init__(self, statement: ClauseElement, dialect: Dialect, keys: tuple[str, ...]) -> None:
        compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(keys)))
        self.is_read: bool = getattr(statement, "is_select", False)
        parts = (getattr(part, "table", part) for part in visitors.iterate(statement))
        self.tables = frozenset(part.name for part in parts if isinstance(part, Table))
        self._compiled = compiled
        binds = compiled.binds.items()
        self._fixed = {name: bind.effective_value for name, bind in binds if not bind.required}
        self._writers = [
            (name, partial(bind.type.process_bind_param, dialect=dialect))
            for name, bind in binds
            if isinstance(bind.type, Json)
        ]
        columns = getattr(statement, "exported_columns", {})
        self.has_rows = len(columns) > 0
        self._row = _row_type(tuple(map(str, columns.keys())))
        self._readers: list[tuple[int, Callable[[Any], Any]]] = []
        for place, column in enumerate(columns.values()):
            if isinstance(column.type, Json):
                read = partial(column.type.process_result_value, dialect=dialect)
                self._readers.append((place, read))
            elif isinstance(column.type, Boolean):
                self._readers.append((place, bool))

    def bound(self, values: Values) -> tuple[str, list[Any]]:
        compiled, given = self._compiled, {**self._fixed, **values}
        for name, write in self._writers:
            given[name] = write(given.get(name))
        if compiled.post_compile_params:  # a list after IN takes a place for each item
            expanded = compiled.construct_expanded_state(given)
            return expanded.statement, list(expanded.positional_parameters)
        return compiled.string, [given[name] for name in compiled.positiontup or ()]

    def row(self, stored: Iterable[Any]) -> Any:
        values = list(stored)
        for place, read in self._readers:
            if values[place] is not None:
                values[place] = read(values[place])
        return self._row(values)


_compiled = lru_cache(maxsize=512)(_Compiled)


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    row: Any = namedtuple("Row", names, rename=True)  # type: ignore[misc]
    row._mapping = property(row._asdict)  # type: ignore[attr-defined]
    return row._make


class _Write(NamedTuple):
    number: int
    tables: frozenset[str]
    text: str
    arguments: list[Any]


class CatalogSql(ABC):
    """One connection, for the length of one read or one transaction."""

    dialect: ClassVar[Dialect]

    def __init__(self) -> None:
        self.locks: set[str] = set()  # the named ones that its transaction holds
        self.writes = 0
        self.wrote_at_once = False
        self._last_sent = 0
        self._waiting: list[_Write] = []

    @abstractmethod
    async def _fetch(self, text: str, arguments: Sequence[Any]) -> Iterable[Iterable[Any]]: ...

    @abstractmethod
    async def _change(self, text: str, arguments: Sequence[Any]) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    async def _change_each(self, text: str, each: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def _check(self, arguments: Sequence[Any]) -> None:
        """Raise ValueError now for what the database would refuse later, beside others' writes."""

    async def execute(
        self, statement: ClauseElement, values: Values | Sequence[Values] | None = None
    ) -> Rows:
        """It sees every earlier write. With a list of values it is `later` for each."""
        if isinstance(values, Sequence):
            for each in values:
                self.later(statement, each)
            return Rows()
        values = values or {}
        compiled = _compiled(statement, self.dialect, tuple(values))
        text, arguments = compiled.bound(values)
        if self._waiting:
            await self.flush(compiled.tables or None)
        if not compiled.is_read:
            self._last_sent = self.writes = self.writes + 1
            self.wrote_at_once = True
        if compiled.has_rows:
            return Rows(map(compiled.row, await self._fetch(text, arguments)))
        rows = Rows()
        rows.rowcount = await self._change(text, arguments)
        return rows

    async def scalars(self, statement: ClauseElement, values: Values | None = None) -> Rows:
        return Rows(row[0] for row in await self.execute(statement, values))

    async def scalar(self, statement: ClauseElement, values: Values | None = None) -> Any:
        return (await self.scalars(statement, values)).first()

    def later(self, statement: ClauseElement, values: Values) -> None:
        """Write before the table is next used, or at the commit, batched with like writes.

        Only for a statement on one table, which waits for no lock: an insert, or a change to rows
        that the transaction has locked.
        """
        compiled = _compiled(statement, self.dialect, tuple(values))
        text, arguments = compiled.bound(values)
        self._check(arguments)
        self.writes += 1
        self._waiting.append(_Write(self.writes, compiled.tables, text, arguments))

    async def flush(self, tables: frozenset[str] | None = None) -> None:
        due = [each for each in self._waiting if tables is None or each.tables & tables]
        self._waiting = [each for each in self._waiting if tables and not each.tables & tables]
        self._last_sent = max([self._last_sent, *(each.number for each in due)])
        # The sort is stable, so each table's writes keep their order.
        due.sort(key=lambda each: min(each.tables))
        for text, alike in groupby(due, lambda each: each.text):
            await self._change_each(text, [each.arguments for each in alike])

    def take_back(self, writes: int) -> bool:
        """Drop the writes made since there were that many. False if one was sent already."""
        self._waiting = [each for each in self._waiting if each.number <= writes]
        return self._last_sent <= writes
