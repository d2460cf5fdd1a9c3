"""The tables that the login may read, from information_schema."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from offtake.connectors.mysql.errors import DENIED, NO_SUCH_TABLE, StatementFailed
from offtake.connectors.mysql.session import MysqlSession
from offtake.connectors.mysql.types import KINDS, MysqlColumn, quote, text
from offtake.model.names import join_name
from offtake.model.schema import Coverage, Field, Kind, Schema, Table

# Separate queries, since MariaDB joins these tables by reading each again for every row.
_TABLES = """
    SELECT table_schema, table_name, table_type, table_rows FROM information_schema.tables
    WHERE table_type <> 'SEQUENCE' AND {}
"""
_COLUMNS = """
    SELECT table_schema, table_name, column_name, data_type, column_type, is_nullable,
        numeric_precision, COALESCE(datetime_precision, numeric_scale), character_set_name,
        column_key
    FROM information_schema.columns
    WHERE privileges LIKE '%select%' AND {} ORDER BY ordinal_position
"""
_KEYS = """
    SELECT table_schema, table_name, column_name FROM information_schema.statistics
    WHERE index_name = 'PRIMARY' AND {} ORDER BY seq_in_index
"""
_SYSTEM = "('information_schema', 'mysql', 'performance_schema', 'sys')"
_LITERALS = {
    "date": ("0000-00-00",),
    "datetime": ("0000-00-00 00:00:00",),
    "timestamp": ("0000-00-00 00:00:00",),
    # What BOOLEAN columns and flags are made of.
    "tinyint": ("true", "false"),
    "bit": ("true", "false"),
}
_BROKEN_VIEW = (1045, 1356, 1449)

Name = tuple[str, str]  # the database and the table


@dataclass(frozen=True)
class MysqlRelation:
    table: Table
    columns: dict[str, MysqlColumn]


async def find_schema(session: MysqlSession) -> Schema:
    own = text(session.database)
    where = f"(table_schema NOT IN {_SYSTEM} OR table_schema = {own})"
    relations, doubtful = await _describe(session, where)
    unreadable = []
    # MariaDB lists a database's files, and so misses a table in the middle of a RENAME that swaps
    # it. Asked by name, it waits for the swap.
    for name in doubtful:
        if found := await find_relation(session, *name):
            relations[name] = found
        elif name not in relations and await session.fetch(_TABLES.format(is_named(*name))):
            spelling = _table_name(session, *name)
            unreadable.append(Table(name=spelling, namespace=name[0], relation=name[1]))
    return Schema(
        tables=tuple(relation.table for relation in relations.values()),
        default_namespace=session.database,
        coverage=Coverage(
            unreadable=tuple(unreadable),
            lists_other_databases=True,
            hides_tables=not await _may_read_any_table(session),
        ),
    )


async def _may_read_any_table(session: MysqlSession) -> bool:
    """Only a login with SELECT on the whole database is told that a table does not exist."""
    try:
        await session.fetch("SELECT 1 FROM `offtake has no such table` LIMIT 0")
    except StatementFailed as error:
        return error.number not in DENIED
    return True


def is_named(namespace: str, name: str) -> str:
    """The condition that finds one table in information_schema."""
    return f"table_schema = {text(namespace)} AND table_name = {text(name)}"


async def find_relation(session: MysqlSession, namespace: str, name: str) -> MysqlRelation | None:
    relations, _ = await _describe(session, is_named(namespace, name))
    # information_schema may compare without case where the server does not.
    return relations.get((namespace, name))


async def _describe(
    session: MysqlSession, where: str
) -> tuple[dict[Name, MysqlRelation], list[Name]]:
    """The relations, and the names about which the three queries disagree."""

    async def by_table(query: str) -> dict[Name, list[list[Any]]]:
        found = defaultdict(list)
        for namespace, name, *rest in await session.fetch(query.format(where)):
            found[namespace, name].append(rest)
        return found

    tables, described, keys = [await by_table(query) for query in (_TABLES, _COLUMNS, _KEYS)]
    keyed = {name for name, rows in described.items() if any(row[-1] == "PRI" for row in rows)}
    doubtful = sorted((tables.keys() ^ described.keys()) | (keyed ^ keys.keys()))
    relations = {}
    for (namespace, name), [(kind, estimate), *_] in tables.items():
        rows = described[namespace, name]
        if not rows:
            continue
        columns = await columns_of(session, f"{quote(namespace)}.{quote(name)}", rows)
        key = tuple(column for (column,) in keys[namespace, name])
        table = Table(
            name=_table_name(session, namespace, name),
            namespace=namespace,
            relation=name,
            kind="view" if "VIEW" in kind else "table",
            fields=tuple(column.field for column in columns.values()),
            primary_key=key if set(key) <= set(columns) else (),
            estimated_rows=int(estimate or 0) or None,
        )
        relations[namespace, name] = MysqlRelation(table, columns)
    return relations, doubtful


async def columns_of(
    session: MysqlSession, table: str, rows: list[list[Any]]
) -> dict[str, MysqlColumn]:
    """`table` is SQL, and `rows` are what information_schema lists for it."""
    json = await _json_columns(session, table, rows)
    return {row[0]: _column(row, row[0] in json, session.mariadb) for row in rows}


def _table_name(session: MysqlSession, namespace: str, name: str) -> str:
    return join_name(name) if namespace == session.database else join_name(namespace, name)


async def _json_columns(session: MysqlSession, table: str, rows: list[list[Any]]) -> set[str]:
    """MariaDB lists JSON as longtext. Only its JSON functions tell them apart, in views too."""
    names = [name for name, base, *_ in rows if base == "longtext"]
    if not (session.mariadb and names):
        return set()
    # IF is of type JSON only when both its branches are. COUNT gives one row without reading any.
    one = "JSON_EXTRACT('1', '$')"
    tests = (f"JSON_ARRAY(IF(COUNT(*), t.{quote(name)}, {one}))" for name in names)
    answer = await session.attempt(
        f"SELECT {', '.join(tests)} FROM {table} t WHERE FALSE",
        unless=DENIED + NO_SUCH_TABLE + _BROKEN_VIEW,  # as reading it will
    )
    return {name for row in answer or () for name, x in zip(names, row, strict=True) if x == "[1]"}


def _column(row: list[Any], json: bool, mariadb: bool) -> MysqlColumn:
    name, base, spelling, nullable, precision, scale, charset, _ = row
    kind = Kind.JSON if json else KINDS.get(base, Kind.OTHER)
    scaled = kind in (Kind.DECIMAL, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT)
    field = Field(
        name=name,
        type="json" if json else spelling,
        kind=kind,
        nullable=nullable == "YES",
        precision=int(precision) if kind is Kind.DECIMAL else None,
        scale=int(scale or 0) if scaled else None,
        unsigned=spelling == "bit(64)" or (base == "bigint" and "unsigned" in spelling) or None,
        literals=_LITERALS.get(base),
    )
    return MysqlColumn(field, base, charset, mariadb)
