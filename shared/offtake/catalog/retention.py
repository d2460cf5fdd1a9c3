"""Forgetting ended jobs, and in the end the requests that made them.

A request must be remembered for as long as it could come again, which is longer than its job is.
"""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, bindparam, delete, exists, select, update

from offtake.catalog.database import insert_new
from offtake.catalog.jobs import BATCH
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import events, inbox, jobs, requests, sources, tasks, uploads
from offtake.model.status import Status

_REMEMBERED = select(inbox.c.delivery).where(inbox.c.delivery == bindparam("marker"))


class Retention:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def prunable(self, ended_before: float) -> list[str]:
        return list(
            await self._sql.scalars(select(jobs.c.id).where(*_prunable(ended_before)).limit(BATCH))
        )

    async def prune(self, job_ids: Sequence[str], ended_before: float, now: float) -> None:
        query = select(jobs.c.id, jobs.c.status, jobs.c.request_id)
        query = query.where(jobs.c.id.in_(job_ids), *_prunable(ended_before))
        rows = list(await self._sql.execute(query.with_for_update(skip_locked=True)))
        for row in rows:
            if row.request_id is not None and row.status == Status.COMPLETED:
                await insert_new(self._sql, inbox, delivery=_marker(row.request_id), at=now)
        locked = [row.id for row in rows]
        for owner in (tasks.c.job_id, events.c.job_id, requests.c.job_id, jobs.c.id):
            await self._sql.execute(delete(owner.table).where(owner.in_(locked)))

    async def was_pruned(self, request_id: str) -> bool:
        """Whether a job that completed under this requestId has been pruned."""
        return await self._sql.scalar(_REMEMBERED, {"marker": _marker(request_id)}) is not None

    async def forgettable(self, before: float) -> list[str]:
        query = select(inbox.c.delivery).where((inbox.c.at <= before) | inbox.c.at.is_(None))
        return list(await self._sql.scalars(query.limit(BATCH)))

    async def forget(self, deliveries: Sequence[str], before: float, now: float) -> None:
        """Those that an earlier version left with no time are counted from now."""
        named = inbox.c.delivery.in_(deliveries)
        await self._sql.execute(delete(inbox).where(named, inbox.c.at <= before))
        await self._sql.execute(update(inbox).where(named, inbox.c.at.is_(None)).values(at=now))


def _prunable(ended_before: float) -> list[ColumnElement[bool]]:
    return [
        jobs.c.finished_at <= ended_before,
        # A result must expire first, and its objects be removed. A sync's rows are the lake's.
        jobs.c.kept_since.is_(None) | (jobs.c.mode == "sync"),
        ~exists().where(uploads.c.job_id == jobs.c.id),
        # A source's state is that of its latest sync.
        ~exists().where(sources.c.name == jobs.c.source, sources.c.job_id == jobs.c.id),
    ]


def _marker(request_id: str) -> str:
    return f"request/{request_id}"
