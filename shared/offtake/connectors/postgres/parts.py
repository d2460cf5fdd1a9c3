"""A table's parts, cut at the quantiles of a sample of its pages."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from offtake.connectors.postgres.catalog import PostgresRelation
from offtake.connectors.postgres.dialect import PostgresDialect
from offtake.connectors.postgres.ranges import TID_RANGE_SCANS_SINCE
from offtake.connectors.postgres.scan import prepare_for
from offtake.connectors.postgres.session import PostgresSession
from offtake.connectors.postgres.types import PostgresType
from offtake.connectors.sql.query import where
from offtake.connectors.sql.ranges import KeyRange, key_ranges, may_go_by_place
from offtake.model.parts import Parts, TablePart, changed_between_parts, part_count
from offtake.model.plan import Step
from offtake.model.schema import Kind

# Where the rows of a page have neighbouring keys, a part's size is then off by about 5%.
_SAMPLED_PAGES_A_PART = 400
_MAX_SAMPLED_PAGES = 100_000
_LEAST_SAMPLED_ROWS_A_PART = 50

# A table that others inherit from is not plain: its key does not bind them.
_FAMILY = """
    WITH RECURSIVE family(oid) AS (
        SELECT $1::text::regclass::oid
        UNION SELECT i.inhrelid FROM pg_inherits i JOIN family ON i.inhparent = family.oid)
    SELECT coalesce(sum(pg_relation_size(c.oid)), 0)::int8 / current_setting('block_size')::int,
        coalesce(sum(pg_table_size(c.oid)), 0)::int8,
        bool_and(c.relkind = 'p' OR (c.relkind IN ('r', 'm') AND coalesce(m.amname, 'heap') = 'heap'
            AND NOT EXISTS (SELECT FROM pg_inherits i WHERE i.inhparent = c.oid)))
    FROM family JOIN pg_class c USING (oid) LEFT JOIN pg_am m ON m.oid = c.relam
"""
_ORDER = """
    SELECT attrelid, attname::text, atttypid, attcollation, attnotnull FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attname = ANY ($2::text[]::name[]) ORDER BY attname
"""


async def split(
    session: PostgresSession, step: Step, relation: PostgresRelation, parts: Parts
) -> list[TablePart]:
    table, dialect = relation.table, PostgresDialect(relation.types, relation.encoding)
    pages, size_bytes, is_plain = (await session.fetch(_FAMILY, dialect.table(table)))[0]
    key = _key(session, step, relation)
    if key is None:
        return []
    rows = table.estimated_rows or 0
    most = part_count(parts, rows=rows, size_bytes=size_bytes) if parts == "auto" else parts
    if not (is_plain and pages and most > 1):
        return []
    share = min(1, min(_SAMPLED_PAGES_A_PART * most, _MAX_SAMPLED_PAGES) / pages)
    columns = dialect.key_columns(key)
    filters = where(dialect, step, table)
    await prepare_for(session, dialect, step, relation)

    async def quantiles(share: float) -> list[Any]:
        """The first key of each part but the first, each after the count of the sample's rows."""
        sample = f" TABLESAMPLE SYSTEM ({100 * share:.9f})" * (share < 1)
        named = ", ".join(f"{column} AS k{at}" for at, column in enumerate(columns))
        texts = ", ".join(f"pg_catalog.concat(k{at})" for at in range(len(columns)))
        return await session.fetch(
            f"SELECT total, {texts} FROM (SELECT {named}, count(*) OVER () AS total,"
            f" row_number() OVER (ORDER BY {', '.join(columns)}) - 1 AS n"
            f" FROM {dialect.table(table)} t{sample}{filters}) s"
            f" WHERE n > 0 AND n * {most} / total > (n - 1) * {most} / total ORDER BY n"
        )

    found = await quantiles(share)
    if share < 1 and (not found or found[0][0] < _LEAST_SAMPLED_ROWS_A_PART * most):
        found, share = await quantiles(1), 1  # a filter passed too little of the sample
    if not found:
        return []
    cuts = [tuple(row[1:]) for row in found]
    order = await _order(session, step, relation, key)
    return key_ranges(step, table, key, order, cuts, int(found[0][0] / share))


def _key(session: PostgresSession, step: Step, relation: PostgresRelation) -> list[str] | None:
    """The fields to cut by. Empty to cut by the rows' places, and None if neither will do."""
    key = [*takewhile(lambda name: _can_bound(relation.types[name]), relation.table.primary_key)]
    has_places = relation.granted and session.version >= TID_RANGE_SCANS_SINCE
    # Pages are read in the disk's order, but by themselves cannot use an index for a filter.
    if has_places and may_go_by_place(step) and not (key and step.conditions):
        return []
    return key or None


def check_key(step: Step, relation: PostgresRelation) -> None:
    """Before a part's query is written."""
    if (within := KeyRange.of(step)) and not set(within.key) <= relation.types.keys():
        raise changed_between_parts(step.label)


async def check_order(session: PostgresSession, step: Step, relation: PostgresRelation) -> None:
    """Once the table is locked."""
    if within := KeyRange.of(step):
        within.check(step, relation.table, await _order(session, step, relation, within.key))


async def _order(
    session: PostgresSession, step: Step, relation: PostgresRelation, key: Sequence[str]
) -> list[tuple[object, ...]]:
    """The table's oid, and the type and the collation of each of the key's columns."""
    name = PostgresDialect(relation.types, relation.encoding).table(relation.table)
    rows = await session.fetch(_ORDER, name, list(key)) if key else []
    if step.consistency == "part":
        return [*map(tuple, rows)]
    # Under one snapshot, it does not matter that another table has taken the name since the split.
    return [tuple(column) for _, *column in rows]


def _can_bound(type_: PostgresType) -> bool:
    """Whether its text reads back as the same value, and its operators agree with ORDER BY."""
    is_nested = type_.kind in (Kind.ARRAY, Kind.OBJECT)
    return (type_.comparable or type_.is_a("varchar")) and not (is_nested or type_.is_a("money"))
