"""One attempt at a task, as the catalog sees it: claimed, renewed, and ended.

A lane that holds a snapshot may go on from task to task, and a short read from job to job, so an
`Attempt` becomes that of the next.
"""

import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

import anyio
import structlog

from offtake.catalog.records import JobRecord, Task
from offtake.catalog.tasks import LARGE_ROWS
from offtake.engine.deadline import deadline_exceeded
from offtake.engine.slots import when_free
from offtake.engine.waits import awaiting
from offtake.model.base import Model
from offtake.model.errors import OfftakeError
from offtake.model.event import TaskStarted
from offtake.model.status import TaskState
from offtake.pipeline import lifecycle, snapshots
from offtake.pipeline.change import Change, changing_job
from offtake.pipeline.kinds import kind_of
from offtake.pipeline.messages import TaskOffer
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import persist

T = TypeVar("T")

# Less work than this between two renewals is only the rounding of a long wait.
_IDLE_SECONDS = 0.001
# Longer reads gain little by passing their slot on, and are better spread over the extractors.
_SHORT_SECONDS = 1
# After this the slot is offered again, so that an extractor that has just joined gets its share.
_SUCCESSION_SECONDS = 10


class Fenced(Exception):
    """The job ended, or the task was given to another attempt. There is nothing to report."""


def _lease(change: Change, task: Task) -> str:
    """Returns the new stream, which fences out any other."""
    task.state, task.stream = TaskState.READING, secrets.token_hex(16)
    task.row_count = task.size_bytes = task.chunks_sent = task.chunks_received = 0
    task.due_at = change.now + change.platform.timings.lease_seconds
    return task.stream


def _start(change: Change, job: JobRecord, task: Task) -> None:
    task.attempt += 1
    task.slots, job.progress_at = 1, change.now
    started = TaskStarted(
        config_name=task.config_name, table=task.table_name, part=task.part, attempt=task.attempt
    )
    change.emit(job, started)


async def offered(platform: Platform, offer: TaskOffer) -> Task | None:
    """Many offers are spare copies, which must not queue for the job's lock."""
    async with (await platform.catalogs.of(offer.tenant)).read() as session:
        task = await session.tasks.get(offer.task_id)
    return task if task and task.job_id == offer.job_id and task.state is TaskState.QUEUED else None


async def _follow(change: Change, job: JobRecord, done: Task) -> tuple[Task, str] | None:
    """Start the next task of the lane that has read this one, and give its stream."""
    task = await snapshots.next_task(change, done)
    if task is None:
        return None
    stream = _lease(change, task)
    _start(change, job, task)
    await change.session.tasks.save(task)
    return task, stream


class Attempt:
    def __init__(
        self, platform: Platform, tenant: str, job: JobRecord, task: Task, stream: str
    ) -> None:
        self.platform = platform
        self.tenant = tenant
        self._own_platform = replace(platform, engine=platform.engine.reading_by(self))
        self._claimed_at = time.monotonic()
        self.config_name = task.config_name
        self.role = task.role
        self.cohort = task.cohort
        self.snapshot = task.snapshot
        self._turn_to(job, task, stream)
        # So that a renewal never names the task that the leader has just left.
        self._changes = anyio.Lock()
        self._counted_to = time.time()
        self._waited = 0.0
        self._waiting_since: float | None = None

    def _turn_to(self, job: JobRecord, task: Task, stream: str) -> None:
        self.job = job
        self.kind = kind_of(self._own_platform, self.tenant, job)
        self._began_at = time.monotonic()
        self.task_id = task.id
        self.stream = stream
        self.rows = self.size_bytes = self.chunks = 0

    @classmethod
    async def claim(cls, platform: Platform, offer: TaskOffer) -> Self | None:
        """None if another extractor was first, or the job has ended."""
        async with changing_job(
            platform, offer.tenant, offer.job_id, batch=True, task_id=offer.task_id
        ) as (change, job):
            task = await change.session.tasks.get(offer.task_id, lock=True)
            if task is None or task.state is not TaskState.QUEUED:
                return None
            stream = _lease(change, task)
            if task.role == "helper":
                task.slots = 0
            else:
                _start(change, job, task)
            await change.session.tasks.save(task)
        return cls(platform, offer.tenant, job, task, stream)

    async def sharing(self) -> list[Task]:
        """Every task under its snapshot."""
        async with (await self.platform.catalogs.of(self.tenant)).read() as session:
            tasks = await session.tasks.of_job(self.job.id)
        ours = (self.config_name, self.cohort)
        return [task for task in tasks if (task.config_name, task.cohort) == ours]

    async def invite_helpers(self, token: str) -> None:
        async with self._changing() as (change, _, task):
            await snapshots.invite_helpers(change, task, token)

    async def start_again(self, error: OfftakeError) -> None:
        """As a leader that has found no way back into the snapshot of the other tasks."""
        async with self._changing() as (change, job, task):
            await snapshots.start_again(change, job, task, error)
            await change.session.tasks.save(task)

    async def joined(self, token: str | None) -> None:
        async with self._changing() as (change, job, task):
            if snapshots.has_not_joined(task):
                task.snapshot = token or task.snapshot
                _start(change, job, task)
                await change.session.tasks.save(task)

    async def renew(self) -> None:
        """Extend the lease and record progress. Raises Fenced, or DeadlineExceeded."""
        async with self._changing() as (change, job, task):
            task.due_at = change.now + self.platform.timings.lease_seconds
            await change.session.tasks.save(task)
        deadline = self.kind.limits.deadline_seconds
        if deadline is not None and job.spent_seconds > deadline:
            raise deadline_exceeded(deadline)

    async def borrow_slots(self, wanted: int) -> int:
        async with self._changing() as (change, _, task):
            tasks = change.session.tasks
            held = await tasks.lock_slots(task.config_name)
            # One stays free, so that the next small job need not wait for this table.
            granted = max(0, min(wanted, self.platform.engine.slots - sum(held.values()) - 1))
            task.slots += granted
            await tasks.save(task)
        return granted

    async def take(self, tenant: str, visit: Callable[[], Awaitable[T]]) -> T:
        """Take turns at a full source with the attempts of every extractor."""
        return await when_free(visit, self._stand_aside)

    async def _stand_aside(self) -> bool:
        others = await persist(self._give_way)
        if not others:
            return False
        with self.waiting(), awaiting():
            pause = 0.01
            while others <= await persist(self._readers):
                await anyio.sleep(pause)
                pause = min(pause * 2, 1)
        await persist(self._step_forward)
        return True

    async def _give_way(self) -> set[str]:
        """The attempts to wait for: only those with a slot, so no two wait for each other."""
        async with self._changing() as (change, _, task):
            tasks = change.session.tasks
            await tasks.lock_slots(self.config_name)
            readers = await tasks.readers(self.config_name)
            others = {stream for stream, slots in readers.items() if slots} - {self.stream}
            task.slots = 0 if others else 1
            await tasks.save(task)
        return others

    async def _step_forward(self) -> None:
        async with self._changing() as (change, _, task):
            task.slots = 1
            await change.session.tasks.save(task)

    async def _readers(self) -> set[str]:
        async with (await self.platform.catalogs.of(self.tenant)).read() as session:
            return set(await session.tasks.readers(self.config_name))

    async def chunks_received(self) -> int:
        async with (await self.platform.catalogs.of(self.tenant)).read() as session:
            task = await session.tasks.get(self.task_id)
        if task is None or not task.is_on(self.stream):
            raise Fenced
        return task.chunks_received

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Waiting for the sink, the bus or a turn is not counted against the deadline."""
        self._waiting_since = time.time()
        try:
            yield
        finally:
            self._waited += time.time() - self._waiting_since
            self._waiting_since = None

    async def streamed(self, reading: Model, *, may_go_on: bool = False) -> bool:
        """True if it has turned to another task: under its snapshot, or of another job."""
        taken: list[tuple[JobRecord, Task, str]] = []
        async with self._changes:
            async with self._change(batch=True) as (change, job, task):
                task.state, task.slots, task.reading = TaskState.STREAMED, 1, reading.document()
                # Under a shared snapshot one task's loss restarts them all. If each forgot its
                # losses when it streamed, that could go on for ever.
                if task.role is None:
                    task.losses = 0
                lifecycle.send_close(change, task, self.stream)
                following = await _follow(change, job, task)
                await change.session.tasks.save(task)
                goes_on = may_go_on and self._may_take_next_job(job)
                change.dispatch(task.config_name, partial(self._take, taken) if goes_on else None)
            if not following and task.part is not None and task.snapshot:
                with awaiting():
                    following = await self._stand_by()
            if following:
                taken.append((job, *following))
            if taken:
                self._turn_to(*taken[0])
                structlog.contextvars.bind_contextvars(job_id=self.job.id, task_id=self.task_id)
        return bool(taken)

    def _may_take_next_job(self, job: JobRecord) -> bool:
        now = time.monotonic()
        # A renewal may be about to raise for this job's deadline, which would fail the next job.
        in_time = job.spent_seconds <= (self.kind.limits.deadline_seconds or math.inf)
        is_brief = now - self._began_at < _SHORT_SECONDS
        is_plain = self.role is None and job.source is None
        return is_plain and in_time and is_brief and now - self._claimed_at < _SUCCESSION_SECONDS

    async def _take(
        self, taken: list[tuple[JobRecord, Task, str]], change: Change, task: Task
    ) -> bool:
        """Both jobs pin the connection at this moment, so they have one revision of it."""
        if task.role or task.losses or (task.estimated_rows or 0) >= LARGE_ROWS:
            return False
        jobs = change.session.jobs
        # Out of the usual order of locks, so it must not wait.
        job = await jobs.get(task.job_id) if await jobs.lock_free([task.job_id]) else None
        if job is None or job.source is not None:
            return False
        taken.append((job, task, _lease(change, task)))
        _start(change, job, task)
        await jobs.save(job)
        return True

    async def _stand_by(self) -> tuple[Task, str] | None:
        """Keep the snapshot while other parts are being read, to take over any that fails."""
        pause = 0.02
        while True:
            async with (await self.platform.catalogs.of(self.tenant)).read() as session:
                need = await snapshots.need_for(session, self.job.id, self.task_id, self.stream)
            if need == "now":
                async with changing_job(self.platform, self.tenant, self.job.id) as (change, job):
                    done = await change.session.tasks.get(self.task_id, lock=True)
                    is_ours = done is not None and done.stream == self.stream
                    return await _follow(change, job, done) if done and is_ours else None
            if need is None:
                return None
            await anyio.sleep(pause)
            pause = min(pause * 2, self.platform.timings.heartbeat_seconds)

    async def end(self, error: OfftakeError, *, blameless: bool = False) -> None:
        async with self._changing() as (change, job, task):
            await lifecycle.end_attempt(change, job, task, error, blameless=blameless)

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[tuple[Change, JobRecord, Task]]:
        async with self._changes, self._change() as locked:
            yield locked

    @asynccontextmanager
    async def _change(
        self, *, batch: bool = False
    ) -> AsyncIterator[tuple[Change, JobRecord, Task]]:
        async with changing_job(
            self.platform, self.tenant, self.job.id, batch=batch, task_id=self.task_id
        ) as (change, job):
            task = await lifecycle.current_task(change, self.task_id, self.stream)
            if task is None or task.state is not TaskState.READING:
                raise Fenced
            task.row_count, task.size_bytes = self.rows, self.size_bytes
            task.chunks_sent = self.chunks
            self._run_clock(job, change.now)
            yield change, job, task

    def _run_clock(self, job: JobRecord, now: float) -> None:
        if self._waiting_since is not None:
            self._waited += max(0, now - self._waiting_since)
            self._waiting_since = now
        working = now - self._counted_to - self._waited
        self._counted_to, self._waited = now, 0
        if working > _IDLE_SECONDS:
            # Tasks read side by side, so each adds only what no other has counted.
            job.spent_seconds += max(0, min(working, now - job.clock_at))
            job.clock_at = job.progress_at = now
