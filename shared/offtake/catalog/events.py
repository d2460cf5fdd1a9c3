"""Each job's events in brief, so that showing one job never means reading the outcomes topic."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import insert, select

from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import events
from offtake.model.event import Payload

# The topic has the whole of each list, and the event's own count says how long it was.
_LIST_ITEMS = 3
_ADD = insert(events)


@dataclass(frozen=True)
class BriefEvent:
    job_id: str
    seq: int
    type: str
    at: float
    data: dict[str, Any]

    @classmethod
    def of(cls, job_id: str, seq: int, payload: Payload, at: float) -> "BriefEvent":
        data = {
            key: value[:_LIST_ITEMS] if isinstance(value, list) else value
            for key, value in payload.document().items()
        }
        return cls(job_id, seq, payload.type, at, data)

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.at, UTC)


class Events:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def add(self, new: Sequence[BriefEvent]) -> None:
        if new:
            await self._sql.execute(_ADD, [vars(event) for event in new])

    async def of_job(self, job_id: str, limit: int, before: int | None) -> list[BriefEvent]:
        """The last few, in order."""
        query = select(events).where(events.c.job_id == job_id)
        if before is not None:
            query = query.where(events.c.seq < before)
        rows = await self._sql.execute(query.order_by(events.c.seq.desc()).limit(limit))
        return [BriefEvent(**row._mapping) for row in rows][::-1]

    async def first_of(self, job_ids: Collection[str]) -> dict[str, BriefEvent]:
        query = select(events).where(events.c.job_id.in_(job_ids), events.c.seq == 1)
        return {row.job_id: BriefEvent(**row._mapping) for row in await self._sql.execute(query)}
