"""Work that may be what kills its process, as a file that exhausts the memory does.

Each run counts as lost before it starts, so a crash loop ends. A dead process does not say which of
its jobs killed it, so work that was lost twice runs as the only suspect in its process:

    start 1   bad   good      both lost
    start 2   bad   good      both lost, and both suspects
    start 3   bad   (waits)   only bad is lost, and so on until it fails
    start 6         good

Losses are counted apart from failures, so those that only shared the process keep every attempt.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from offtake.catalog.records import JobRecord, Task
from offtake.model.errors import Unavailable
from offtake.pipeline import lifecycle
from offtake.pipeline.change import Change, changing_job
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import persist
from offtake.pipeline.timings import MAX_ATTEMPTS

# One loss is most often the machine's, and all that it was doing should go on side by side.
_SUSPECT_LOSSES = 2


def is_suspect(work: JobRecord | Task) -> bool:
    return work.losses >= _SUSPECT_LOSSES


def keep_waiting(change: Change, job: JobRecord) -> None:
    """Another suspect may run for hours, and the job must not be given up meanwhile."""
    if job.progress_at is not None:
        job.progress_at = change.now


class CountedRun:
    """One go at planning or finalising a job. The change that ends it sets `losses` to 0."""

    def __init__(self) -> None:
        self.losses_before: int | None = None
        self.on_trial = False

    async def begin(self, change: Change, job: JobRecord, doing: str) -> bool:
        """Count the run. False if the job has failed instead, or must wait."""
        timings = change.platform.timings
        if job.losses >= MAX_ATTEMPTS and job.progress_at is not None:
            await lifecycle.fail(change, job, lifecycle.kills_workers(doing))
            return False
        if job.losses >= MAX_ATTEMPTS and job.finalising_at is not None:
            # Its commit may have landed, so it cannot be failed. It is tried ever more seldom.
            job.due_at = job.finalising_at + timings.lease_seconds * 2.0**job.losses
            if job.due_at > change.now:
                return False
        if is_suspect(job):
            self.on_trial = change.platform.trial.acquire(blocking=False)
            if not self.on_trial:
                keep_waiting(change, job)
                job.due_at = change.now + timings.backoff_seconds
                return False
        self.losses_before = job.losses
        job.losses += 1
        return True


@asynccontextmanager
async def counted_run(platform: Platform, tenant: str, job_id: str) -> AsyncIterator[CountedRun]:
    """A run that an outage or a shutdown cuts short has not killed anything."""
    run = CountedRun()

    async def take_back() -> None:
        if run.losses_before is not None:
            async with changing_job(platform, tenant, job_id) as (_, job):
                job.losses = min(job.losses, run.losses_before)

    try:
        yield run
    except Unavailable:
        await persist(take_back)
        raise
    except anyio.get_cancelled_exc_class():
        with anyio.CancelScope(shield=True), suppress(Unavailable):
            await take_back()
        raise
    finally:
        if run.on_trial:
            platform.trial.release()
