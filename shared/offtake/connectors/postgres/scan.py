"""One step as SQL, and its rows from a session into the outlet."""

import json
from collections.abc import Sequence
from typing import Any

import anyio

from offtake.connectors.postgres.catalog import PostgresRelation
from offtake.connectors.postgres.copied import CSV, CopyParser
from offtake.connectors.postgres.dialect import PostgresDialect
from offtake.connectors.postgres.keys import has_key, send_keys
from offtake.connectors.postgres.session import PostgresSession
from offtake.connectors.postgres.types import quote
from offtake.connectors.sql.query import select
from offtake.connectors.sql.ranges import KeyRange
from offtake.engine.ports import BLOCK_BYTES, Outlet
from offtake.engine.workers import compute
from offtake.model.filter import InvalidFilter
from offtake.model.plan import Step
from offtake.model.schema import Kind

# Functions behind views and policies may rely on the login's own path. Built-ins still come first.
_OWN_PATH = "SELECT reset_val FROM pg_settings WHERE name = 'search_path'"
_SEARCH_PATH = """
    SELECT set_config(
        'search_path', concat_ws(', ', 'pg_catalog', nullif($1, ''), nullif($2, '')), true)
"""
# Money is stored without its point, which lc_monetary places: the database's, not the login's.
DATABASE_MONEY = """
    SELECT set_config('lc_monetary', coalesce((
        SELECT substr(entry, length('lc_monetary=') + 1)
        FROM pg_db_role_setting s JOIN pg_database d ON d.oid = s.setdatabase,
            unnest(s.setconfig) entry
        WHERE d.datname = current_database() AND s.setrole = 0 AND entry ~ '^lc_monetary='
    ), 'C'), true)
    FROM pg_settings WHERE name = 'lc_monetary' AND source IN ('user', 'database user')
"""
# The guard cannot see the locks that a function takes in a parallel worker.
_NO_WORKERS_FOR_FUNCTIONS = """
    SELECT set_config('max_parallel_workers_per_gather', '0', true) WHERE EXISTS (
        SELECT FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
        WHERE p.oid >= 16384 AND p.proparallel = 's' AND l.lanname NOT IN ('c', 'internal'))
"""
_DATA_ERRORS = ("22", "42601")  # some types report bad input as a syntax error
# The server sends 8 KiB at a time. Waking for each would cost more than all our other work.
_WORTH_WAKING_BYTES = 96 * 1024
_GATHER_SECONDS = 0.002


class PostgresScan:
    def __init__(self, step: Step, relation: PostgresRelation, out: Outlet) -> None:
        self.step = step
        self.relation = relation
        self.out = out
        self.counted = 0  # rows, by the server's own count
        self.rest: list[bytes] = []  # the last rows, kept back until the transaction has ended well
        self._parser = CopyParser(out.declare(relation.table), relation.types)

    def query(self, also: Sequence[str] = ()) -> str:
        return self._select(self._dialect(), also)

    def _select(self, dialect: PostgresDialect, also: Sequence[str] = ()) -> str:
        part = KeyRange.of(self.step)
        within = dialect.within(part) if part else []
        if self.step.capture and self.step.row_keys is not None:
            key = self.step.capture.key
            within.append(has_key(self.relation, key, dialect))
        return select(dialect, self.step, self.relation.table, [*within, *also])

    async def prepare(self, session: PostgresSession) -> None:
        """Give the session's transaction the settings that `query` reads."""
        dialect = self._dialect()
        self._select(dialect)
        await prepare_for(session, dialect, self.step, self.relation)
        await send_keys(session, self.step)

    async def plan(self, session: PostgresSession) -> dict[str, Any]:
        """Planning locks the partitions and indexes that the query needs, and no others."""
        (explained,) = json.loads(await session.value(f"EXPLAIN (FORMAT JSON) {self.query()}"))
        return dict(explained["Plan"])

    async def copy(self, session: PostgresSession, also: Sequence[str] = ()) -> list[bytes]:
        """Write each full block, and return the rows that are left."""
        parts: list[bytes] = []
        size = 0

        async def take(data: bytes) -> None:
            nonlocal parts, size
            parts.append(data)
            size += len(data)
            if size >= BLOCK_BYTES:
                await self.write(parts)
                parts, size = [], 0
            elif len(data) < _WORTH_WAKING_BYTES and len(parts) > 1:
                await anyio.sleep(_GATHER_SECONDS)

        rows = await session.copy(self.query(also), CSV, take)
        self.counted += rows
        return parts

    async def write(self, parts: list[bytes]) -> None:
        if any(parts):
            parse, is_small = self._parser.parse, sum(map(len, parts)) < _WORTH_WAKING_BYTES
            await self.out.write(parse(parts) if is_small else await compute(parse, parts))

    async def unconvertible_field(self, session: PostgresSession) -> str | None:
        """The first field with text that has no UTF-8 form. The server's error names none."""
        table = self.relation.table
        for field in self.step.selected(table):
            if field.kind in (Kind.TEXT, Kind.JSON, Kind.ARRAY, Kind.OBJECT, Kind.OTHER):
                await session.begin()
                await self.prepare(session)
                alone = self.step.model_copy(update={"fields": (field.name,)})
                rows = select(self._dialect(), alone, table)
                probe = f"SELECT count(convert_to(ROW(r.*)::text, 'UTF8')) FROM ({rows}) r"
                if not await session.attempt(probe, unless=("22",)):
                    return field.name
        return None

    def _dialect(self) -> PostgresDialect:
        return PostgresDialect(self.relation.types, self.relation.encoding)


async def prepare_for(
    session: PostgresSession, dialect: PostgresDialect, step: Step, relation: PostgresRelation
) -> None:
    """The settings that the statement which `dialect` has written relies on."""
    if any(type_.holds("money") for type_ in relation.types.values()):
        await session.execute(DATABASE_MONEY)
    if relation.table.kind in ("view", "query"):
        await session.execute(_NO_WORKERS_FOR_FUNCTIONS)
    values = dialect.parameters
    if values and not await session.attempt("SELECT $1::text[] IS NULL", values, unless=("22",)):
        raise InvalidFilter(
            f"A filter on {step.label} has a character outside the database's encoding.",
            fix="Remove that value: no row can hold it.",
        )
    needed = ", ".join(map(quote, sorted(dialect.namespaces)))
    await session.fetch(_SEARCH_PATH, await session.constant(_OWN_PATH), needed)
    for field, value in dialect.unchecked:
        if not await session.attempt(f"SELECT {value}", unless=_DATA_ERRORS):
            raise InvalidFilter(
                f"A filter on the field {field.name!r} of {step.label} has a value"
                f" that is not a valid {field.type}.",
                fix="Write it as PostgreSQL does.",
            )
