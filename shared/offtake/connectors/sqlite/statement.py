"""A user's query, as a temporary view. A view takes one SELECT only, and has declared types."""

import re
import sqlite3

from offtake.connectors.sql.statement import SELECT_ONLY, query_table, trimmed
from offtake.connectors.sqlite.catalog import describe_table
from offtake.model.errors import InvalidQuery
from offtake.model.names import quoted
from offtake.model.schema import Table

_VIEW = "offtake query"
_ROWS = "offtake rows"
# Some builds let SQL call these, and each reaches past the file.
_BARRED = ("load_extension", "fts3_tokenizer")
_READS = re.compile(r"(?:\s|--[^\n]*+|/\*.*?\*/)*+(?:SELECT|WITH|VALUES)\b", re.I | re.DOTALL)


def describe_query(database: sqlite3.Connection, name: str, sql: str) -> Table:
    """The view lasts as long as the transaction. The file itself is open for reading only."""
    if not _READS.match(sql):  # only for a plainer error than "syntax error"
        raise InvalidQuery(SELECT_ONLY)
    database.set_authorizer(_authorize)
    try:
        database.execute(f'DROP VIEW IF EXISTS temp."{_VIEW}"')  # an earlier query's
        database.execute(f'CREATE TEMP VIEW "{_VIEW}" AS {trimmed(sql)}')
        view = describe_table(database, _VIEW, "query")
        database.execute(f'EXPLAIN SELECT * FROM "{_VIEW}"')
    except sqlite3.ProgrammingError:
        raise InvalidQuery(SELECT_ONLY) from None
    except sqlite3.Error as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_AUTH):
            raise
        raise _mistake(str(error)) from None
    # SQLite tells the second `id` from the first by calling it `id:1`.
    query_table(name, sql, [re.sub(r":\d+$", "", field.name) for field in view.fields])
    return Table(name=name, relation=_VIEW, kind="query", fields=view.fields)


def unrounded(database: sqlite3.Connection, view: Table, sql: str) -> Table:
    """Where to read the rows of the query just described.

    Read through a view, a UNION's column that is REAL in one branch turns the other branches'
    integers into floats. Such a query's rows go by way of a temporary table with no types.
    """
    plan = database.execute(f"EXPLAIN QUERY PLAN {trimmed(sql)}").fetchall()
    program = database.execute(f'EXPLAIN SELECT * FROM "{_VIEW}"').fetchall()
    compound = any(
        not above and step.startswith(("COMPOUND", "MERGE")) for _, above, _, step in plan
    )
    if not compound or all(step[1] != "RealAffinity" for step in program):
        return view
    columns = ", ".join(quoted('"', field.name) for field in view.fields)
    database.execute(f'DROP TABLE IF EXISTS temp."{_ROWS}"')
    database.execute(f'CREATE TEMP TABLE "{_ROWS}" ({columns})')
    database.execute(f'INSERT INTO temp."{_ROWS}" {trimmed(sql)}')
    return Table(name=view.name, relation=_ROWS, kind="query", fields=view.fields)


def _authorize(action: int, _: str | None, function: str | None, *where: str | None) -> int:
    barred = action == sqlite3.SQLITE_FUNCTION and function in _BARRED
    return sqlite3.SQLITE_DENY if barred else sqlite3.SQLITE_OK


def _mistake(said: str) -> InvalidQuery:
    """Only SQLite's own words are sure to hold none of the query."""
    unknown = re.fullmatch(r"no such (?:table|column): (?:.*\.)?(.*)", said)
    reason = re.search(
        r"^(?:no such \w+|ambiguous column name|unrecognized token|incomplete input|not authorized"
        r"|wrong number of arguments|misuse of \w+|parameters are not allowed)|syntax error$",
        said,
    )
    return InvalidQuery(
        f"SQLite refused the query{f': {reason[0]}' if reason else ''}.",
        quote=said,
        unknown=unknown and unknown[1],
    )
