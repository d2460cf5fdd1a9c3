"""How attempts and jobs end, whichever service ends them. The job is locked throughout."""

from collections.abc import Sequence
from typing import TypeVar

import structlog

from offtake.catalog.records import JobRecord, Task
from offtake.model.drift import Drift
from offtake.model.errors import (
    Conflict,
    InvalidJob,
    OfftakeError,
    SourceFull,
    Transient,
    WorkerLost,
)
from offtake.model.event import (
    Ending,
    JobCancelled,
    JobCompleted,
    JobFailed,
    SourceDrifted,
    TaskFailed,
    TaskRetried,
    fitted,
)
from offtake.model.report import ErrorInfo
from offtake.model.status import Status, TaskState
from offtake.pipeline import metrics, snapshots
from offtake.pipeline.change import Change
from offtake.pipeline.messages import Close
from offtake.pipeline.timings import MAX_ATTEMPTS
from offtake.sync.drift import Drifted

E = TypeVar("E", bound=Ending)

log = structlog.get_logger()


class Undecided(Transient):
    """A commit may have happened, or may yet, so the job can only be finalised again."""


def ending(kind: type[E], error: OfftakeError) -> E:
    failures = error.failures if isinstance(error, InvalidJob) else ()
    return kind(error=ErrorInfo.of(error), failures=fitted(failures), failure_count=len(failures))


def kills_workers(doing: str) -> WorkerLost:
    return WorkerLost(
        f"A worker died or froze {MAX_ATTEMPTS} times in a row while {doing}.",
        fix="Most often it ran out of memory. Give it more, or look for a huge row or file.",
    )


async def current_task(change: Change, task_id: str, stream: str) -> Task | None:
    """Lock the task, unless that attempt has been fenced out."""
    task = await change.session.tasks.get(task_id, lock=True)
    return task if task and task.is_on(stream) else None


def send_close(change: Change, task: Task, stream: str) -> None:
    task.due_at = change.now + change.platform.timings.lease_seconds
    close = Close(
        tenant=change.tenant,
        job_id=task.job_id,
        task_id=task.id,
        stream=stream,
        seq=task.chunks_sent,
        row_count=task.row_count,
        size_bytes=task.size_bytes,
    )
    change.send(close.outgoing())


async def end_attempt(
    change: Change, job: JobRecord, task: Task, error: OfftakeError, *, blameless: bool = False
) -> None:
    """Send the task round again if that may help; otherwise fail it, and its job.

    A blameless end, such as a clean shutdown, uses none of the task's attempts. Nor does a lost
    worker, which another job may have killed: see `pipeline.suspects`.
    """
    if not blameless and isinstance(error, WorkerLost):
        task.losses += 1
    elif not blameless:
        task.failures, task.losses = task.failures + 1, 0
    if task.losses >= MAX_ATTEMPTS:
        error = kills_workers(f"reading {task.config_name}.{task.table_name}")
    setbacks = max(task.failures, task.losses)
    again = isinstance(error, Transient) and setbacks < MAX_ATTEMPTS
    event = (TaskRetried if again else TaskFailed)(
        config_name=task.config_name,
        table=task.table_name,
        part=task.part,
        attempt=task.attempt,
        error=ErrorInfo.of(error),
    )
    # A helper that never joined has no `task.started`, so its retry is not announced either.
    if not (again and snapshots.has_not_joined(task)):
        change.emit(job, event)
    if again and task.role:
        await snapshots.retry(change, job, task, error)
    task.state = TaskState.WAITING if again else TaskState.FAILED
    task.stream, task.slots, task.due_at = None, 1, None
    if again and not blameless:
        task.due_at = change.now + change.platform.timings.backoff(setbacks)
    await change.session.tasks.save(task)
    change.dispatch(task.config_name)
    if not again:
        await fail(change, job, error)


async def set_back(change: Change, job: JobRecord, error: OfftakeError) -> None:
    """Planning or finalising failed: have the sweeper ask again later, or fail the job."""
    if isinstance(error, SourceFull) and await change.session.tasks.readers(error.config_name):
        # Our own reads have the source's connections, so the job only waits its turn.
        job.due_at = change.now + change.platform.timings.backoff_seconds
        return
    job.failures += 1
    if isinstance(error, Undecided):
        log.warning("the commit will be tried again", job_id=job.id, error=str(error))
        job.due_at = change.now + change.platform.timings.backoff(min(job.failures, MAX_ATTEMPTS))
    elif isinstance(error, Transient) and job.failures < MAX_ATTEMPTS:
        job.due_at = change.now + change.platform.timings.backoff(job.failures)
    else:
        await fail(change, job, error)


def begin_finalising(change: Change, job: JobRecord) -> None:
    """Every task is stored, so the job is past the point of cancelling."""
    job.finalising_at = change.now
    job.due_at = change.now + change.platform.timings.lease_seconds


def note_drift(change: Change, job: JobRecord, drift: Sequence[Drift], *, landed: bool) -> None:
    if job.source and drift:
        changes = fitted(drift)
        job.drift = [each.document() for each in changes]
        event = SourceDrifted(
            source=job.source, landed=landed, changes=changes, change_count=len(drift)
        )
        change.emit(job, event)


async def fail(change: Change, job: JobRecord, error: OfftakeError) -> None:
    if isinstance(error, Drifted):
        note_drift(change, job, error.drift, landed=False)
    await _end(change, job, Status.FAILED, ending(JobFailed, error))


async def cancel(change: Change, job: JobRecord) -> None:
    if job.status is Status.CANCELLED:
        return
    if job.status.ended or job.finalising_at is not None:
        state = job.status if job.status.ended else "stored all its tables"
        raise Conflict(f"The job has already {state}, so it cannot be cancelled.")
    error = ErrorInfo(code="cancelled", message="The job was cancelled.")
    await _end(change, job, Status.CANCELLED, JobCancelled(error=error))


async def complete(
    change: Change, job: JobRecord, result: JobCompleted, keys: Sequence[str]
) -> None:
    await change.session.uploads.keep(keys)
    job.kept_since = change.now
    await _end(change, job, Status.COMPLETED, result)


async def _end(
    change: Change, job: JobRecord, status: Status, event: Ending | JobCompleted
) -> None:
    session = change.session
    if status is not Status.COMPLETED:
        for task in await session.tasks.of_job(job.id, lock=True):
            if task.state is not TaskState.FAILED:
                task.state, task.stream, task.due_at = TaskState.STOPPED, None, None
                await session.tasks.save(task)
                change.dispatch(task.config_name)
    await session.uploads.condemn(job.id, change.now)
    await session.jobs.release(job.id)
    job.status, job.outcome, job.finished_at = status, event.document(), change.now
    job.due_at = job.progress_at = None
    change.emit(job, event)
    if job.calls_back:
        change.call_back(job.id)
    metrics.JOB_SECONDS.labels(status).observe(change.now - job.created_at)
