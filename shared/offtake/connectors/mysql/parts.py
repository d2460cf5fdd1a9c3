"""A table's parts, as ranges of its primary key."""

from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from itertools import takewhile

from offtake.connectors.mysql.catalog import MysqlRelation, is_named
from offtake.connectors.mysql.dialect import MysqlDialect
from offtake.connectors.mysql.session import MysqlSession
from offtake.connectors.mysql.types import MysqlColumn, binary, text
from offtake.connectors.sql.query import where
from offtake.connectors.sql.ranges import Cut, KeyRange, key_ranges, walk
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Table

# These types compare with a literal as they sort. An ENUM, for one, sorts by its member's number.
_NUMBERS = {"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "year"}
_STRINGS = {"char", "varchar", "binary", "varbinary"}
_BY_TEXT = {"date", "datetime", "timestamp", "uuid"}

_INVALID_DATE = 1525  # MySQL stores some that it will not compare with

_SIZE = "SELECT data_length FROM information_schema.tables WHERE {}"
_ORDER = """
    SELECT column_name, column_type, collation_name, is_nullable
    FROM information_schema.columns WHERE {}
"""


async def split(
    session: MysqlSession, dialect: MysqlDialect, step: Step, relation: MysqlRelation, parts: Parts
) -> list[TablePart]:
    table, usable = relation.table, _NUMBERS | _STRINGS | _BY_TEXT
    key = [*takewhile(lambda name: relation.columns[name].base in usable, table.primary_key)]
    if not key:
        return []
    columns = [relation.columns[name] for name in key]

    async def first_row(outputs: str, also: Sequence[str], ending: str) -> Sequence[str] | None:
        rows = f"{dialect.table(table)} t{where(dialect, step, table, also)}"
        found = await session.attempt(f"SELECT {outputs} FROM {rows}{ending}", (_INVALID_DATE,))
        return found[0] if found else None

    outputs = ", ".join(f"HEX({it.sql})" if it.base in _STRINGS else it.sql for it in columns)
    sizes = await session.fetch(_SIZE.format(_named(table)))
    size_bytes = 0 if step.conditions else max((int(size or 0) for (size,) in sizes), default=0)
    names, literals = [it.sql for it in columns], partial(_literals, columns)
    cuts, rows = await walk(parts, size_bytes, names, literals, first_row, outputs)
    return key_ranges(step, table, key, await _order(session, table, key), cuts, rows)


async def conditions(session: MysqlSession, step: Step, relation: MysqlRelation) -> list[str]:
    """Those that keep a step to its part."""
    within = KeyRange.of(step)
    if within is None:
        return []
    within.check(step, relation.table, await _order(session, relation.table, within.key))
    columns = [relation.columns[name] for name in within.key]
    return within.conditions([it.sql for it in columns], partial(_literals, columns))


async def _order(session: MysqlSession, table: Table, key: Sequence[str]) -> list[object]:
    """The type and the collation of each of the key's columns."""
    listed = await session.fetch(_ORDER.format(_named(table)))
    return [*sorted((row for row in listed if row[0] in key), key=repr)]


def _named(table: Table) -> str:
    return is_named(table.namespace or "", table.relation)


def _literals(columns: Sequence[MysqlColumn], cut: Cut) -> list[str]:
    return [_literal(column, value) for column, value in zip(columns, cut, strict=True)]


def _literal(column: MysqlColumn, value: str) -> str:
    if column.base in _NUMBERS:
        return f"{Decimal(value):f}"
    if column.base in _BY_TEXT:
        return text(value)
    # The stored bytes, in the column's own character set. Its collation then decides.
    return f"_{column.charset or 'binary'} {binary(bytes.fromhex(value))}"
