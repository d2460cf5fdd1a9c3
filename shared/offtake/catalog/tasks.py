"""Queries on tasks. Change a task only under its job's lock, unless a method says otherwise."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, case, func, insert, literal_column, select, update

from offtake.catalog.database import lock
from offtake.catalog.jobs import BATCH
from offtake.catalog.records import Task
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import tasks
from offtake.model.status import TaskState

LARGE_ROWS = 1_000_000

_LARGE = func.coalesce(tasks.c.estimated_rows, 0) >= LARGE_ROWS
_HOLDS_SLOTS = tasks.c.state.in_(
    [literal_column(f"'{state}'") for state in (TaskState.QUEUED, TaskState.READING)]
)
# A task that stands aside keeps its slot, or another would be sent to be turned away too.
_SLOTS = func.sum(case((tasks.c.slots == 0, 1), else_=tasks.c.slots))
_WAITING = tasks.c.state == TaskState.WAITING
_ON_CONNECTION = tasks.c.config_name == bindparam("name")

# Built once: building a statement costs several times as much as running it.
_ADD = insert(tasks)
_SAVE = update(tasks).where(tasks.c.id == bindparam("task"))
_GET = select(tasks).where(tasks.c.id == bindparam("task"))
_GET_LOCKED = _GET.with_for_update()
_LOCK_ALL = select(tasks).where(tasks.c.id.in_(bindparam("tasks"))).with_for_update()
_OF_JOB = select(tasks).where(tasks.c.job_id == bindparam("job")).order_by(tasks.c.id)
_UNSTORED = (
    select(tasks.c.id)
    .where(tasks.c.job_id == bindparam("job"), tasks.c.state != TaskState.STORED)
    .where(tasks.c.id != bindparam("task"))
    .limit(1)
)
_CROWDED = select(tasks.c.config_name).where(_WAITING).distinct()
_DUE = select(tasks).where(tasks.c.due_at <= bindparam("now"), ~_WAITING).limit(BATCH)
_HELD = select(tasks.c.job_id, _SLOTS).where(_HOLDS_SLOTS, _ON_CONNECTION).group_by(tasks.c.job_id)
_NEXT = (
    select(tasks)
    .where(
        _WAITING, _ON_CONNECTION, tasks.c.due_at.is_(None) | (tasks.c.due_at <= bindparam("now"))
    )
    .where(tasks.c.role.is_distinct_from("helper") | tasks.c.snapshot.is_not(None))
    .order_by(tasks.c.id)
    .limit(1)
    .with_for_update(skip_locked=True)
)


class Tasks:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql
        # Locked and read for a batch. Each is given out once, unless it may have changed.
        self._ahead: dict[str, Task] = {}

    async def add(self, new: Sequence[Task]) -> None:
        await self._sql.execute(_ADD, [vars(task) for task in new])

    async def save(self, task: Task) -> None:
        values = dict(vars(task))
        self._ahead.pop(task.id, None)
        self._sql.later(_SAVE, {"task": values.pop("id"), **values})

    async def get(self, task_id: str, *, lock: bool = False) -> Task | None:
        if task_id in self._ahead and not self._sql.wrote_at_once:
            return self._ahead.pop(task_id)
        row = (await self._sql.execute(_GET_LOCKED if lock else _GET, {"task": task_id})).first()
        return Task(**row._mapping) if row else None

    async def lock_ahead(self, task_ids: Collection[str]) -> None:
        """Lock and read these in one statement, for `get` to hand out. Their jobs are locked."""
        if task_ids:
            rows = await self._sql.execute(_LOCK_ALL, {"tasks": list(task_ids)})
            self._ahead |= {row.id: Task(**row._mapping) for row in rows}

    async def of_job(self, job_id: str, *, lock: bool = False) -> list[Task]:
        """In the plan's order."""
        query = _OF_JOB.with_for_update() if lock else _OF_JOB
        rows = await self._sql.execute(query, {"job": job_id})
        return [Task(**row._mapping) for row in rows]

    async def sharing(self, task: Task) -> list[Task]:
        """Lock the other tasks that share this one's snapshot."""
        same = tasks.c.cohort.is_not_distinct_from(task.cohort)
        query = _OF_JOB.where(_ON_CONNECTION, same, tasks.c.id != task.id).with_for_update()
        rows = await self._sql.execute(query, {"job": task.job_id, "name": task.config_name})
        return [Task(**row._mapping) for row in rows]

    async def other_jobs_have(self, task: Task, states: Collection[TaskState]) -> bool:
        """Whether any has a task on the same connection that is in one of these states."""
        others = tasks.c.state.in_(states), _ON_CONNECTION, tasks.c.job_id != task.job_id
        query = select(tasks.c.id).where(*others).limit(1)
        return await self._sql.scalar(query, {"name": task.config_name}) is not None

    async def others_stored(self, task: Task) -> bool:
        return await self._sql.scalar(_UNSTORED, {"job": task.job_id, "task": task.id}) is None

    async def lock_slots(self, config_name: str) -> dict[str, int]:
        """Take the connection's lock, and count the slots that each job holds on it."""
        await lock(self._sql, f"slots/{config_name}")
        return {row[0]: row[1] for row in await self._sql.execute(_HELD, {"name": config_name})}

    async def slots_of_large(self, config_name: str) -> int:
        query = select(_SLOTS).where(_HOLDS_SLOTS, _LARGE, tasks.c.config_name == config_name)
        return await self._sql.scalar(query) or 0

    async def readers(self, config_name: str) -> dict[str, int]:
        """The slots of each attempt that is reading the connection, by its stream."""
        query = select(tasks.c.stream, tasks.c.slots).where(
            tasks.c.state == TaskState.READING, tasks.c.config_name == config_name
        )
        return {row[0]: row[1] for row in await self._sql.execute(query)}

    async def next_waiting(
        self, config_name: str, now: float, *, small_only: bool, skip_jobs: Collection[str] = ()
    ) -> Task | None:
        """Lock the oldest task that is ready. Needs no job lock, as it never waits for a row."""
        query = _NEXT.where(~_LARGE) if small_only else _NEXT
        if skip_jobs:
            query = query.where(tasks.c.job_id.not_in(skip_jobs))
        row = (await self._sql.execute(query, {"name": config_name, "now": now})).first()
        return Task(**row._mapping) if row else None

    async def connections_with_waiting(self) -> list[str]:
        return await self._sql.scalars(_CROWDED)

    async def due(self, now: float) -> list[Task]:
        return [Task(**row._mapping) for row in await self._sql.execute(_DUE, {"now": now})]

    async def wake_all(self, now: float) -> None:
        await self._sql.execute(update(tasks).where(tasks.c.due_at > now).values(due_at=now))

    async def note_received(self, task_id: str, stream: str, chunks: int) -> bool:
        """Record how far the sink has got. Needs no job lock. False if the attempt is over."""
        live = tasks.c.state.in_([TaskState.READING, TaskState.STREAMED])
        query = update(tasks).where(tasks.c.id == task_id, tasks.c.stream == stream, live)
        return (await self._sql.execute(query.values(chunks_received=chunks))).rowcount == 1
