"""Many rows' values out of SQLite in one step, where a column holds values of only one kind.

Fetching a row makes a Python object of each value, which costs more than all the rest of a read.
So SQLite joins a column's texts, or its integers, into one string for Arrow to split:

    'paid', NULL, '', 'new'    gives    paid SEPARATOR NULL SEPARATOR SEPARATOR new

A value that could be mistaken there, or is of another kind, adds a separator. That makes the count
wrong, and the column is then not gathered. SQLite's text for a real is not exact, so it hands
those to a list's `append`.
"""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offtake.formats.arrow.text import Array

_NULL, _SEPARATOR = "\x01", "\x02"
_OFFSET_BYTES = 4
# Comparing is quicker than `typeof`. Numbers sort before all text, and blobs after it.
_TESTS: dict[type, str] = {
    str: "+{0} COLLATE BINARY BETWEEN '\x03' AND '\U0010ffff' OR +{0} COLLATE BINARY = ''",
    int: "typeof({0}) = 'integer'",
}
_COVERS: dict[type, set[type]] = {str: {str}, int: {int}, float: {int, float}}


@dataclass(frozen=True)
class Joined:
    """A column's texts or integers, which have never been Python's.

    They are split only when asked for, by a worker: SQLite's one thread sets the pace of a read.
    """

    kind: type  # str or int
    rows: range
    size_bytes: int
    split: Callable[[], Array]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "Joined":
        return replace(self, rows=self.rows[rows])

    @property
    def texts(self) -> Array:
        return self.split()[self.rows.start : self.rows.stop]


# One field's values in a batch.
Stored = Joined | Sequence[Any]


class Gatherer:
    """`columns` are SQL, and go by their positions. It holds at most about `most_bytes`."""

    def __init__(
        self, database: sqlite3.Connection, columns: Sequence[str], most_bytes: int
    ) -> None:
        self._database = database
        self._columns = columns
        self._most_bytes = most_bytes
        self._kinds: Mapping[int, type] = {}
        self._numbers: list[list[Any]] = [[] for _ in columns]
        for at, numbers in enumerate(self._numbers):
            database.create_function(f"offtake_keep_{at}", 1, numbers.append)

    def learn(self, batch: Sequence[Stored]) -> None:
        """Expect each column to go on as it was in this batch."""
        self._kinds = {at: kind for at, values in enumerate(batch) if (kind := _kind(values))}

    def gather(self, source: str, parameters: Sequence[int], rows: int) -> dict[int, Stored]:
        """The columns that were as expected, of the `rows` rows that `source` selects from."""
        if not (kinds := self._kinds):
            return {}

        def aggregates(places: Sequence[int]) -> Iterable[tuple[int, Any]]:
            statement = f"SELECT {', '.join(map(self._aggregate, places))} {source}"
            [found] = self._database.execute(statement, parameters).fetchall() if places else [()]
            return zip(places, found, strict=True)

        for numbers in self._numbers:
            numbers.clear()
        limit = sqlite3.SQLITE_LIMIT_LENGTH
        usual = self._database.setlimit(limit, self._most_bytes // len(kinds))
        try:
            strings = dict(aggregates([at for at in kinds if kinds[at] is not float]))
            # Each real takes Python's lock, so they come once the workers have had it for a while.
            aggregates([at for at in kinds if kinds[at] is float])
        except sqlite3.DataError:  # a string went past the limit
            return {}
        finally:
            self._database.setlimit(limit, usual)
        columns = {
            at: self._numbers[at][:] if kind is float else _joined(kind, strings[at] or b"")
            for at, kind in kinds.items()
        }
        return {at: values for at, values in columns.items() if len(values) == rows}

    def _aggregate(self, at: int) -> str:
        column, kind = self._columns[at], self._kinds[at]
        if kind is float:
            keep = f"offtake_keep_{at}({column})"
            return f"count(CASE WHEN +{column} >= '' THEN NULL ELSE {keep} END)"
        other = f"WHEN {column} IS NULL THEN '{_NULL}' ELSE '{_SEPARATOR}'"
        value = f"CASE WHEN {_TESTS[kind].format(column)} THEN {column} {other} END"
        return f"CAST(group_concat({value}, '{_SEPARATOR}') AS BLOB)"


def _joined(kind: type, string: bytes) -> Stored:
    try:
        string.decode()
    except UnicodeDecodeError:  # the driver will find it in its row
        return ()

    @cache
    def split() -> Array:
        whole = pa.array([string], pa.binary()).view(pa.string())
        texts = pc.split_pattern(whole, _SEPARATOR).values
        return pc.if_else(pc.equal(texts, _NULL), None, texts) if ord(_NULL) in string else texts

    rows = string.count(ord(_SEPARATOR)) + 1
    return Joined(kind, range(rows), len(string) + _OFFSET_BYTES * rows, split)


def _kind(values: Stored) -> type | None:
    """`float` stands for any numbers that are not all integers."""
    if isinstance(values, Joined):
        return values.kind
    kinds = {*map(type, values)} - {type(None)}
    return next((kind for kind, covers in _COVERS.items() if kinds <= covers), None)
