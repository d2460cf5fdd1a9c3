"""When each table of a source last synced. It outlives the syncs' jobs, which may be pruned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, insert, select, update

from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import freshness, sources

_OF_SOURCE = delete(freshness).where(freshness.c.source == bindparam("source"))
_OF_TABLE = _OF_SOURCE.where(freshness.c.table_name == bindparam("table_name"))


@dataclass(frozen=True, kw_only=True)
class TableSuccess:
    source: str
    table_name: str
    at: float
    row_count: int
    log_bytes: int | None = None  # of its database's log, kept for the source's change capture


class Freshness:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def record(self, tables: Sequence[TableSuccess]) -> None:
        if rows := [vars(each) for each in tables]:
            await self._sql.execute(_OF_TABLE, rows)
            await self._sql.execute(insert(freshness), rows)

    async def confirm(self, source: str, now: float) -> None:
        """Its log was found to hold no change, so its tables are as fresh as after a sync."""
        await self._sql.execute(update(freshness).where(freshness.c.source == source), {"at": now})

    async def forget(self, source: str) -> None:
        await self._sql.execute(_OF_SOURCE, {"source": source})

    async def of_source(self, source: str) -> list[TableSuccess]:
        query = select(freshness).where(freshness.c.source == source)
        rows = await self._sql.execute(query.order_by(freshness.c.table_name))
        return [TableSuccess(**row._mapping) for row in rows]

    async def all(self) -> list[TableSuccess]:
        query = select(freshness).order_by(freshness.c.source, freshness.c.table_name)
        return [TableSuccess(**row._mapping) for row in await self._sql.execute(query)]

    async def schedules(self) -> list[tuple[str, dict[str, Any], float]]:
        """Of each source that has one: its name, the schedule, and when it was applied."""
        query = select(sources.c.name, sources.c.schedule, sources.c.applied_at)
        return [(row[0], row[1], row[2]) for row in await self._sql.execute(query) if row.schedule]
