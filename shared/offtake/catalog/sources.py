"""Queries on applied sources, and on the hosts that their secrets are bound to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, insert, select, update

from offtake.catalog.jobs import BATCH
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import bindings, sources


@dataclass(kw_only=True)
class AppliedSource:
    """All but `sealed` is free of secrets, so listing, ticking and retiring need no key."""

    name: str
    key_version: int
    sealed: bytes
    type: str
    land: dict[str, Any]
    schedule: dict[str, Any] | None
    origin: dict[str, Any] | None
    destinations: dict[str, list[str]]  # of each secret that it names
    applied_at: float
    due_at: float | None  # its next tick
    job_id: str | None = None  # its latest sync
    retired_job_id: str | None = None  # the last sync of a retired source that had its name


def source_owner(name: str) -> str:
    return f"source {name}"


class SourceRecords:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def get(self, name: str, *, lock: bool = False) -> AppliedSource | None:
        """Lock a source before any job."""
        query = select(sources).where(sources.c.name == name)
        row = (await self._sql.execute(query.with_for_update() if lock else query)).first()
        return AppliedSource(**row._mapping) if row else None

    async def names(self) -> list[str]:
        return sorted(await self._sql.scalars(select(sources.c.name)))

    async def add(self, source: AppliedSource) -> None:
        await self._sql.execute(insert(sources), vars(source))

    async def save(self, source: AppliedSource) -> None:
        await self._sql.execute(update(sources).where(sources.c.name == source.name), vars(source))

    async def remove(self, name: str) -> None:
        await self._sql.execute(delete(sources).where(sources.c.name == name))

    async def due(self, now: float) -> list[str]:
        query = select(sources.c.name).where(sources.c.due_at <= now)
        return list(await self._sql.scalars(query.order_by(sources.c.due_at).limit(BATCH)))

    async def destinations(self) -> dict[str, dict[str, list[str]]]:
        """By source, then by secret."""
        rows = await self._sql.execute(select(sources.c.name, sources.c.destinations))
        return {row.name: row.destinations for row in rows}

    async def bindings(self) -> dict[str, list[str]]:
        return {row.secret: row.hosts for row in await self._sql.execute(select(bindings))}

    async def bind(self, secret: str, hosts: Sequence[str]) -> None:
        await self._sql.execute(delete(bindings).where(bindings.c.secret == secret))
        await self._sql.execute(insert(bindings), {"secret": secret, "hosts": hosts})
