"""Queries on jobs, their instructions and their pinned connections."""

from collections.abc import Collection, Mapping

from sqlalchemy import bindparam, delete, insert, select, update

from offtake.catalog.records import JobRecord
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import connections, instructions, jobs, pins
from offtake.keys import Sealed
from offtake.model.status import Status

BATCH = 200

_STANDING = (jobs.c.status != Status.FAILED) & (jobs.c.status != Status.CANCELLED)

# Built once: building a statement costs several times as much as running it.
_ADD = insert(jobs)
_SAVE = update(jobs).where(jobs.c.id == bindparam("job"))
_GET = select(jobs).where(jobs.c.id == bindparam("job"))
_GET_LOCKED = _GET.with_for_update()
_LOCK_FREE = select(jobs).where(jobs.c.id.in_(bindparam("jobs"))).with_for_update(skip_locked=True)
_WITH_REQUEST_ID = (
    select(jobs).where(jobs.c.request_id == bindparam("request"), _STANDING).with_for_update()
)
_WITH_HASH = (
    select(jobs)
    .where(
        jobs.c.request_hash.in_(bindparam("hashes")),
        jobs.c.revisions == bindparam("revisions"),
        jobs.c.created_at >= bindparam("since"),
        jobs.c.finished_at.is_(None) | jobs.c.kept_since.is_not(None),
    )
    .order_by(jobs.c.created_at)
    .limit(1)
    .with_for_update()
)
_REVISIONS = (
    select(connections.c.name, connections.c.revision)
    .where(connections.c.name.in_(bindparam("names")))
    .order_by(connections.c.name)
    .with_for_update(read=True)
)
_PIN = insert(pins)
_IDS = select(jobs.c.id).limit(BATCH)
_DUE = _IDS.where(jobs.c.due_at <= bindparam("moment"))
_IDLE = _IDS.where(jobs.c.progress_at <= bindparam("moment"))
# Not `source IS NULL`, for which SQLite would walk that index over every job.
_KEPT = _IDS.where(jobs.c.kept_since <= bindparam("moment"), jobs.c.mode != "sync")
_INSTRUCT = insert(instructions)
_INSTRUCTION = select(instructions).where(instructions.c.id == bindparam("owner"))
_RELEASE = [delete(each).where(each.c.job_id == bindparam("job")) for each in (pins, instructions)]


class JobRecords:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql
        # Locked and read for a batch. Each is given out once, unless it may have changed.
        self._ahead: dict[str, JobRecord] = {}

    async def add(self, job: JobRecord) -> None:
        self._sql.later(_ADD, vars(job))

    async def save(self, job: JobRecord) -> None:
        values = dict(vars(job))
        self._ahead.pop(job.id, None)
        self._sql.later(_SAVE, {"job": values.pop("id"), **values})

    async def get(self, job_id: str, *, lock: bool = False) -> JobRecord | None:
        if job_id in self._ahead and not self._sql.wrote_at_once:
            return self._ahead.pop(job_id)
        row = (await self._sql.execute(_GET_LOCKED if lock else _GET, {"job": job_id})).first()
        return JobRecord(**row._mapping) if row else None

    async def lock_free(self, job_ids: Collection[str]) -> set[str]:
        """Lock those that no other transaction holds, and say which."""
        rows = await self._sql.execute(_LOCK_FREE, {"jobs": list(job_ids)}) if job_ids else ()
        self._ahead |= {row.id: JobRecord(**row._mapping) for row in rows}
        return {row.id for row in rows}

    async def with_request_id(self, request_id: str) -> JobRecord | None:
        """Locks the job, unless it failed or was cancelled."""
        row = (await self._sql.execute(_WITH_REQUEST_ID, {"request": request_id})).first()
        return JobRecord(**row._mapping) if row else None

    async def with_hash(
        self, any_of: list[str], revisions: dict[str, str], since: float
    ) -> JobRecord | None:
        """Locks the oldest such job that has, or may yet have, a result."""
        values = {"hashes": any_of, "revisions": revisions, "since": since}
        row = (await self._sql.execute(_WITH_HASH, values)).first()
        return JobRecord(**row._mapping) if row else None

    async def page(
        self,
        limit: int,
        before: str | None,
        status: Status | None,
        request_id: str | None = None,
        find: str | None = None,
    ) -> list[JobRecord]:
        """Newest first. `find` is a request id, a source's name, or the end of a job's id."""
        query = select(jobs).order_by(jobs.c.id.desc()).limit(limit)
        if before is not None:
            query = query.where(jobs.c.id < before)
        if status is not None:
            query = query.where(jobs.c.status == status)
        if request_id is not None:
            query = query.where(jobs.c.request_id == request_id)
        if find is not None:
            named = (jobs.c.request_id == find) | (jobs.c.source == find)
            query = query.where(named | jobs.c.id.endswith(find, autoescape=True))
        return [JobRecord(**row._mapping) for row in await self._sql.execute(query)]

    async def syncs_of(self, source: str, limit: int, after: str | None = None) -> list[JobRecord]:
        """Newest first."""
        query = select(jobs).where(jobs.c.source == source).order_by(jobs.c.id.desc()).limit(limit)
        if after is not None:
            query = query.where(jobs.c.id > after)
        return [JobRecord(**row._mapping) for row in await self._sql.execute(query)]

    async def due(self, now: float) -> list[str]:
        return await self._sql.scalars(_DUE, {"moment": now})

    async def idle_since(self, moment: float) -> list[str]:
        return await self._sql.scalars(_IDLE, {"moment": moment})

    async def kept_since(self, moment: float) -> list[str]:
        """Never a sync, whose rows are the lake's."""
        return await self._sql.scalars(_KEPT, {"moment": moment})

    async def wake_all(self, now: float) -> None:
        await self._sql.execute(update(jobs).where(jobs.c.due_at > now).values(due_at=now))
        unfinished = jobs.c.progress_at < now
        await self._sql.execute(update(jobs).where(unfinished).values(progress_at=now))

    async def revisions(self, names: Collection[str]) -> dict[str, str]:
        """Of those connections that exist, in one order. None can change until this commits."""
        return dict(await self._sql.execute(_REVISIONS, {"names": list(names)}))

    async def pin(self, job_id: str, names: Collection[str]) -> None:
        """Keep these connections as `revisions` found them until the job ends."""
        rows = [{"job_id": job_id, "config_name": name} for name in names]
        await self._sql.execute(_PIN, rows)

    async def instruct(self, job_id: str, sealed: Mapping[str, Sealed]) -> None:
        rows = [
            {"id": owner, "job_id": job_id, "key_version": item.key_version, "sealed": item.data}
            for owner, item in sealed.items()
        ]
        await self._sql.execute(_INSTRUCT, rows)

    async def instruction(self, owner: str) -> Sealed | None:
        row = (await self._sql.execute(_INSTRUCTION, {"owner": owner})).first()
        return Sealed(row.key_version, row.sealed) if row else None

    async def release(self, job_id: str) -> None:
        """Drop what only an unfinished job needs."""
        for statement in _RELEASE:
            self._sql.later(statement, {"job": job_id})
