"""Recovering work that has stalled: lost messages, lost leases and half-finalised jobs."""

import math
import time

from offtake.catalog.records import Task
from offtake.engine.tasks import task_group
from offtake.model.errors import Stalled, StreamLost, WorkerLost
from offtake.model.status import Status, TaskState
from offtake.pipeline import lifecycle
from offtake.pipeline.change import changing, changing_job
from offtake.pipeline.messages import Finalise, JobPointer
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import contained


async def recover(platform: Platform) -> None:
    """Restart at once whatever was under way. Only for a lone process, as it starts."""

    async def sweep(tenant: str) -> None:
        with contained("recovery", tenant=tenant):
            await Sweeper(platform, tenant, restarted=True).sweep()

    async with task_group() as group:
        for tenant in await platform.catalogs.tenants():
            group.start_soon(sweep, tenant)


class Sweeper:
    """Safe beside other sweepers: each step checks again under the job's lock."""

    def __init__(self, platform: Platform, tenant: str, *, restarted: bool = False) -> None:
        """`restarted` says that the only process died, so nothing under way can still be alive."""
        self._platform = platform
        self._tenant = tenant
        self._restarted = restarted

    async def sweep(self) -> None:
        catalog = await self._platform.catalogs.of(self._tenant)
        if self._restarted:
            async with catalog.write() as session:
                await session.jobs.wake_all(time.time())
                await session.tasks.wake_all(time.time())
        now = time.time()
        async with catalog.read() as session:
            unsent = await session.mailbox.unsent(math.inf if self._restarted else now)
            tasks = await session.tasks.due(now)
            jobs = await session.jobs.due(now)
            idle = await session.jobs.idle_since(now - self._platform.timings.patience_seconds)
            crowded = await session.tasks.connections_with_waiting()
        for job_id in idle:
            await self._give_up(job_id)
        # First, so that while the bus is down this raises, and no more messages pile up.
        if unsent:
            await self._platform.bus.publish(list(unsent.values()))
            async with catalog.write() as session:
                await session.mailbox.sent(list(unsent))
        for task in tasks:
            await self._chase_task(task)
        for job_id in jobs:
            await self._chase_job(job_id)
        for name in crowded:
            async with changing(self._platform, self._tenant) as change:
                change.dispatch(name)

    async def _chase_task(self, seen: Task) -> None:
        async with changing_job(self._platform, self._tenant, seen.job_id) as (change, job):
            task = await change.session.tasks.get(seen.id, lock=True)
            if task is None or task.due_at != seen.due_at:
                return
            if task.state is TaskState.READING:
                error = WorkerLost("The extractor stopped renewing its lease.")
                await lifecycle.end_attempt(change, job, task, error)
            elif task.state is TaskState.STREAMED and self._restarted:
                lost = StreamLost("The chunks were lost in a restart.")
                await lifecycle.end_attempt(change, job, task, lost, blameless=True)
            else:
                if task.stream:
                    # This follows the chunks, so only a sink that never got them sees a gap.
                    lifecycle.send_close(change, task, task.stream)
                else:
                    change.offer(task)
                await change.session.tasks.save(task)

    async def _chase_job(self, job_id: str) -> None:
        async with changing_job(self._platform, self._tenant, job_id) as (change, job):
            if job.due_at is None or job.due_at > change.now:
                return
            job.due_at = change.now + self._platform.timings.lease_seconds
            reminder = JobPointer if job.status is Status.PENDING else Finalise
            change.send(reminder(tenant=self._tenant, job_id=job.id).outgoing())

    async def _give_up(self, job_id: str) -> None:
        patience = self._platform.timings.patience_seconds
        async with changing_job(self._platform, self._tenant, job_id) as (change, job):
            if job.progress_at is not None and job.progress_at <= change.now - patience:
                error = Stalled(
                    f"The job waited {patience:g} seconds without progress.",
                    fix="Check that extractors and sinks are running and can keep up.",
                )
                await lifecycle.fail(change, job, error)
