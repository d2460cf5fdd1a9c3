"""Queries on uploads: keys are listed before they are written, so none is ever forgotten."""

from collections.abc import Collection

from sqlalchemy import bindparam, delete, select, update

from offtake.catalog.database import insert_new, insert_unless_taken
from offtake.catalog.jobs import BATCH
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import uploads

_DUE = select(uploads.c.key).where(uploads.c.due_at <= bindparam("now")).limit(BATCH)
_FORGET = delete(uploads).where(uploads.c.key == bindparam("key"))
_CONDEMN = update(uploads).where(uploads.c.job_id == bindparam("job"))


class Uploads:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def add(self, job_id: str, key: str) -> None:
        row = {"key": key, "job_id": job_id, "swept": False}
        self._sql.later(insert_unless_taken(self._sql, uploads), row)

    async def keep(self, keys: Collection[str]) -> None:
        await self._sql.execute(_FORGET, [{"key": key} for key in keys])

    async def condemn(self, job_id: str, now: float) -> None:
        self._sql.later(_CONDEMN, {"job": job_id, "due_at": now})

    async def discard(self, job_id: str, key: str, now: float) -> None:
        """Have one key removed, even if that was thought done."""
        await self._sql.execute(delete(uploads).where(uploads.c.key == key))
        await insert_new(self._sql, uploads, key=key, job_id=job_id, swept=False, due_at=now)

    async def due(self, now: float) -> list[str]:
        return await self._sql.scalars(_DUE, {"now": now})

    async def removed(self, key: str, now: float, again_at: float) -> None:
        """Each key is removed twice, because a frozen sink may still write it after the first."""
        due = (uploads.c.key == key) & (uploads.c.due_at <= now)
        await self._sql.execute(delete(uploads).where(due, uploads.c.swept))
        await self._sql.execute(update(uploads).where(due), {"swept": True, "due_at": again_at})
