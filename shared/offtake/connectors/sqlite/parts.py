"""A table's parts, as ranges of its rowid or of its primary key."""

import sqlite3
from collections.abc import Sequence
from functools import partial
from typing import Any

from offtake.connectors.sql.query import where
from offtake.connectors.sql.ranges import Cut, KeyRange, key_ranges, may_go_by_place, walk
from offtake.connectors.sqlite.dialect import SqliteDialect
from offtake.connectors.sqlite.file import File
from offtake.connectors.sqlite.filters import code_point_order, functions_of
from offtake.model.names import quoted
from offtake.model.parts import Parts, TablePart, changed_between_parts
from offtake.model.plan import Step
from offtake.model.schema import Table

_ROWID_NAMES = ("rowid", "_rowid_", "oid")
# A key can hold a value of any type, so a cut names each one's.
_TAGGED = """
    typeof({0}) || ':' || CASE WHEN typeof({0}) IN ('text', 'blob') THEN hex({0})
        WHEN {0} IS NOT NULL THEN quote({0}) END
"""


async def split(file: File, step: Step, table: Table, parts: Parts) -> list[TablePart]:
    definition, has_rowid = await file.run(partial(_describe, table))
    by_rowid = has_rowid and may_go_by_place(step)
    if not (by_rowid or table.primary_key):
        return []
    key = () if by_rowid else table.primary_key
    columns = _columns(table, key)

    async def first_row(outputs: str, also: Sequence[str], ending: str) -> Any:
        def fetch(database: sqlite3.Connection) -> Any:
            dialect = SqliteDialect(code_point_order(database))
            rows = f"{dialect.table(table)} t{where(dialect, step, table, also)}"
            statement = f"SELECT {outputs} FROM {rows}{ending}"
            with functions_of(database, dialect, step):
                return next(iter(database.execute(statement, dialect.parameters).fetchall()), None)

        return await file.run(fetch)

    outputs = ", ".join(map(_TAGGED.format, columns))
    cuts, rows = await walk(parts, 0, columns, _literals, first_row, outputs)
    return key_ranges(step, table, key, definition if key else None, cuts, rows)


def conditions(database: sqlite3.Connection, step: Step, table: Table) -> list[str]:
    """Those that keep a step to its part."""
    within = KeyRange.of(step)
    if within is None:
        return []
    definition, has_rowid = _describe(table, database)
    within.check(step, table, definition if within.key else None)
    if not (within.key or has_rowid):
        raise changed_between_parts(step.label)
    return within.conditions(_columns(table, within.key), _literals, nullable=True)


def rowids(database: sqlite3.Connection, step: Step, table: Table) -> range | None:
    """Those of the step's part, if it is a range of them, or of a key that stands for them."""
    within = KeyRange.of(step)
    if within is None or (within.key and not _is_rowid(database, table, within.key)):
        return None
    start, end = (int(*_literals(cut)) if cut else None for cut in (within.start, within.end))
    return range(-(2**63) if start is None else start, 2**63 if end is None else end)


def rowid_name(table: Table) -> str | None:
    taken = {field.name.lower() for field in table.fields}
    return next((f"t.{name}" for name in _ROWID_NAMES if name not in taken), None)


def _is_rowid(database: sqlite3.Connection, table: Table, key: Sequence[str]) -> bool:
    """Any other primary key has an index of its own."""
    indexed = "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'"
    return len(key) == 1 and not database.execute(indexed, [table.relation]).fetchall()


def _describe(table: Table, database: sqlite3.Connection) -> tuple[str, bool]:
    """Its CREATE statement, which alone has the collations, and whether it has a rowid."""
    query = "SELECT sql, rootpage FROM sqlite_master WHERE name = ? AND type = 'table'"
    sql, page = database.execute(query, [table.relation]).fetchone() or ("", 0)
    # Only a table WITHOUT ROWID is also an index of its own name.
    is_index = database.execute("SELECT 1 FROM pragma_index_info(?)", [table.relation]).fetchall()
    return sql, bool(page and not is_index and rowid_name(table))


def _columns(table: Table, key: Sequence[str]) -> list[str]:
    return ["t." + quoted('"', name) for name in key] or [rowid_name(table) or ""]


def _literals(cut: Cut) -> list[str]:
    return [_literal(*value.split(":")) for value in cut]


def _literal(type_: str, value: str) -> str:
    if type_ == "integer":
        return str(int(value))
    if type_ == "real":
        return repr(float(value)).replace("inf", "9e999")
    blob = f"X'{bytes.fromhex(value).hex()}'"
    # A bare CAST has an affinity, by which numbers in the column could be compared as text.
    return blob if type_ == "blob" else f"(CAST({blob} AS TEXT) || '')"
