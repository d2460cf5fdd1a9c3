"""A step's values out of SQLite, column by column, in bounded batches.

A whole table is read in ranges of its rowid, so that most of its columns can be gathered. The other
columns come row by row, as does any other query.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from offtake.connectors.sql.rows import inexact
from offtake.connectors.sqlite.dialect import SqliteDialect
from offtake.connectors.sqlite.gather import Gatherer, Joined, Stored
from offtake.connectors.sqlite.parts import rowid_name, rowids
from offtake.formats.arrow.columns import batch_bytes
from offtake.model.errors import ReadFailed
from offtake.model.plan import Step
from offtake.model.schema import Field, Table

# Earlier ones may cut a gathered string at its first NUL, or lack `pragma_table_list`.
_GATHERS_SINCE = (3, 40)
_FIRST_ROWS = 200
# A range is sized by the one before. Its rows may be this many times larger and still be gathered.
_HEADROOM = 16
# About what Python takes to hold a value, beyond its content.
_VALUE_BYTES = 16
_NOT_UTF8 = "Could not decode to UTF-8 column '"

_pack = msgspec.msgpack.Encoder().encode


class TableScan:
    def __init__(
        self, database: sqlite3.Connection, dialect: SqliteDialect, step: Step, table: Table
    ) -> None:
        self._database = database
        self._dialect = dialect
        self._step = step
        self._table = table
        self._fields = step.selected(table)
        self._batch_bytes = batch_bytes(len(self._fields), most=2)
        self._part = rowids(database, step, table)
        self._bytes = 0  # of the range being read

    def batches(self, statement: str) -> Iterator[list[Stored]]:
        """Of the step's statement, in its order."""
        if rowid := self._rowid(statement):
            return self._ranges(rowid)
        return self._by_row(statement, self._dialect.parameters, self._fields)

    def _rowid(self, statement: str) -> str | None:
        """Its name, if the statement would read the whole table, or a range of it, in its order."""
        step, ask = self._step, self._database.execute
        if step.conditions or step.limit is not None or (step.bounds and self._part is None):
            return None
        if sqlite3.sqlite_version_info < _GATHERS_SINCE:
            return None
        kind = "SELECT type, wr, encoding FROM pragma_table_list(?), pragma_encoding"
        if ask(kind, [self._table.relation]).fetchall() != [("table", 0, "UTF-8")]:
            return None
        # An index that holds all the fields gives another order.
        plan = [row[-1] for row in ask(f"EXPLAIN QUERY PLAN {statement}")]
        return rowid_name(self._table) if step.bounds or plan == ["SCAN t"] else None

    def _ranges(self, rowid: str) -> Iterator[list[Stored]]:
        source = f"FROM {self._dialect.table(self._table)} t NOT INDEXED WHERE {rowid} >= ?"
        part = range(-(2**63), 2**63) if self._part is None else self._part
        rest = f"{source} AND {rowid} <= {part.stop - 1}"
        after = f"SELECT {rowid} {rest} LIMIT 1 OFFSET ?"
        start, rows = part.start, _FIRST_ROWS
        columns = [*map(self._dialect.column, self._fields)]
        gatherer = Gatherer(self._database, columns, _HEADROOM * self._batch_bytes)
        while end := self._database.execute(after, [start, rows]).fetchone():
            within, bounds = f"{source} AND {rowid} < ?", [start, *end]
            gathered = gatherer.gather(within, bounds, rows)
            self._bytes = sum(map(_size, gathered.values()))
            for batch in self._complete(gathered, within, bounds, rows):
                yield batch
            gatherer.learn(batch)
            start, rows = end[0], min(rows * self._batch_bytes // self._bytes + 1, rows * 8)
        outputs = self._dialect.outputs(self._fields)
        yield from self._by_row(f"SELECT {outputs} {rest}", [start], self._fields)

    def _complete(
        self, gathered: Mapping[int, Stored], source: str, bounds: list[int], rows: int
    ) -> Iterator[list[Stored]]:
        """The range's rows, with the fields that were not gathered."""
        others = [field for at, field in enumerate(self._fields) if at not in gathered]
        if not others:
            yield [*gathered.values()]
            return
        done = 0
        statement = f"SELECT {self._dialect.outputs(others)} {source}"
        for columns in self._by_row(statement, bounds, others):
            count = len(columns[0])
            for at, values in gathered.items():
                columns.insert(at, values[done : done + count])
            done += count
            yield columns
        if done != rows:  # its rowids are out of order
            raise ReadFailed(
                f"{self._step.label} is damaged.", fix="Run PRAGMA integrity_check on its file."
            )

    def _by_row(
        self, statement: str, parameters: Sequence[object], fields: Sequence[Field]
    ) -> Iterator[list[Any]]:
        rows: list[Any] = []
        add, size, most = rows.append, 0, self._batch_bytes
        overhead = _VALUE_BYTES * len(fields)
        try:
            # Each row is measured, so that memory stays flat however their sizes vary.
            for row in self._database.execute(statement, parameters):
                add(row)
                size += len(_pack(row)) + overhead
                if size >= most:
                    self._bytes += size
                    yield [*zip(*rows, strict=True)]
                    rows.clear()
                    size = 0
        except sqlite3.OperationalError as error:
            if not str(error).startswith(_NOT_UTF8):
                raise
            position = int(str(error).split("'")[1])
            raise inexact(self._step, fields[position].name, "is not valid UTF-8") from None
        if rows:
            self._bytes += size
            yield [*zip(*rows, strict=True)]


def _size(values: Stored) -> int:
    return values.size_bytes if isinstance(values, Joined) else _VALUE_BYTES * len(values)
