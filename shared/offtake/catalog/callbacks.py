"""The callbacks that jobs are owed, and the secret that signs them."""

from dataclasses import dataclass

from sqlalchemy import delete, func, select, update

from offtake.catalog.database import insert_new
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import callback_secret, callbacks
from offtake.keys import Sealed

SECRET_OWNER = "callback secret"


@dataclass(kw_only=True)
class Callback:
    """It stands alone, so it may outlive its job."""

    id: str
    job_id: str
    key_version: int
    sealed: bytes  # the URL
    receiver: str  # a keyed digest of the URL's host and port
    state: str = "pending"
    event: bytes | None = None  # once its job has ended
    due_at: float | None = None  # of its next attempt; while one is under way, of its lease
    attempts: int = 0
    first_failed_at: float | None = None
    error: str | None = None
    ended_at: float | None = None


def callback_owner(callback_id: str) -> str:
    return f"callback {callback_id}"


class Callbacks:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def add(self, callback: Callback) -> None:
        await insert_new(self._sql, callbacks, **vars(callback))

    async def release(self, job_id: str, event: bytes, now: float) -> None:
        change = update(callbacks).where(callbacks.c.job_id == job_id)
        await self._sql.execute(change, {"event": event, "due_at": now})

    async def of_job(self, job_id: str) -> list[Callback]:
        query = select(callbacks).where(callbacks.c.job_id == job_id).order_by(callbacks.c.id)
        return [Callback(**row._mapping) for row in await self._sql.execute(query)]

    async def waiting(self, now: float) -> dict[str, int]:
        """How many are due for each receiver, with the longest wait first."""
        query = select(callbacks.c.receiver, func.count()).where(callbacks.c.due_at <= now)
        query = query.group_by(callbacks.c.receiver).order_by(func.min(callbacks.c.due_at))
        return {row[0]: row[1] for row in await self._sql.execute(query)}

    async def claim(self, receiver: str, now: float, until: float) -> Callback | None:
        """Count an attempt at the receiver's oldest due one, and keep others from it meanwhile."""
        due = select(callbacks).where(callbacks.c.receiver == receiver, callbacks.c.due_at <= now)
        query = due.order_by(callbacks.c.due_at).limit(1).with_for_update(skip_locked=True)
        if (row := (await self._sql.execute(query)).first()) is None:
            return None
        claimed = {"attempts": row.attempts + 1, "due_at": until}
        await self._sql.execute(update(callbacks).where(callbacks.c.id == row.id), claimed)
        return Callback(**{**row._mapping, **claimed})

    async def settle(self, callback: Callback) -> None:
        """Record how an attempt went, unless a later one has begun."""
        ours = (callbacks.c.id == callback.id) & (callbacks.c.attempts == callback.attempts)
        names = ("state", "due_at", "first_failed_at", "error", "ended_at")
        values = {name: getattr(callback, name) for name in names}
        await self._sql.execute(update(callbacks).where(ours), values)

    async def forget(self, ended_before: float) -> None:
        await self._sql.execute(delete(callbacks).where(callbacks.c.ended_at < ended_before))

    async def secret(self) -> Sealed | None:
        row = (await self._sql.execute(select(callback_secret))).first()
        return Sealed(row.key_version, row.sealed) if row else None

    async def add_secret(self, sealed: Sealed) -> None:
        """Unless there is one."""
        values = {"key_version": sealed.key_version, "sealed": sealed.data}
        await insert_new(self._sql, callback_secret, name=SECRET_OWNER, **values)

    async def replace_secret(self, sealed: Sealed) -> None:
        values = {"key_version": sealed.key_version, "sealed": sealed.data}
        await self._sql.execute(update(callback_secret), values)
