"""Validating an admitted job, and fanning it out into tasks."""

import time

from offtake.catalog.records import JobRecord, Task
from offtake.engine.deadline import Deadline
from offtake.model.errors import NotFound, OfftakeError, Unavailable
from offtake.model.event import JobPlanned, TaskRef, fitted
from offtake.model.status import Status
from offtake.pipeline import lifecycle, snapshots
from offtake.pipeline.change import Change, changing_job
from offtake.pipeline.kinds import kind_of, warn_of_unknown
from offtake.pipeline.kinds.port import Planned
from offtake.pipeline.messages import Finalise
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import explain
from offtake.pipeline.suspects import counted_run


async def plan_job(platform: Platform, tenant: str, job_id: str) -> None:
    """Idempotent: only a pending job is changed."""
    try:
        async with counted_run(platform, tenant, job_id) as run:
            async with changing_job(platform, tenant, job_id, batch=True) as (change, job):
                is_due = job.status is Status.PENDING and await run.begin(
                    change, job, "planning it"
                )
            if is_due:
                await _plan(platform, tenant, job)
    except NotFound:
        warn_of_unknown(job_id)


async def _plan(platform: Platform, tenant: str, admitted: JobRecord) -> None:
    outcome: Planned | OfftakeError | None
    started = time.monotonic()
    try:
        kind = kind_of(platform, tenant, admitted)
        with Deadline(kind.limits.deadline_seconds).enforced():
            outcome = await kind.plan()
    except Unavailable:
        raise  # our own outage, which must not use up the job's attempts
    except Exception as error:
        outcome = explain(error)
    if outcome is None:
        return
    planning_seconds = time.monotonic() - started
    async with changing_job(platform, tenant, admitted.id, batch=True) as (change, job):
        if job.status is not Status.PENDING:
            return
        job.losses = 0
        if isinstance(outcome, Planned):
            job.spent_seconds += planning_seconds
            await _fan_out(change, job, outcome)
        else:
            await lifecycle.set_back(change, job, outcome)


async def _fan_out(change: Change, job: JobRecord, plan: Planned) -> None:
    tasks, instructions = [], dict(plan.kept)
    width = max(4, len(str(len(plan.tasks))))  # ids sort as text
    for position, (step, instruction) in enumerate(plan.tasks):
        task = Task(
            id=f"{job.id}.{position:0{width}}",
            job_id=job.id,
            config_name=step.config_name,
            table_name=step.table,
            part=step.part,
            cohort=step.cohort,
            estimated_rows=step.estimated_rows,
        )
        tasks.append(task)
        instructions[task.id] = instruction
        change.dispatch(task.config_name)
    snapshots.give_roles(tasks, [step for step, _ in plan.tasks])
    await change.instruct(job, instructions)
    for key in plan.leftovers:
        await change.session.uploads.add(job.id, key)
    job.status, job.failures, job.due_at, job.progress_at = Status.RUNNING, 0, None, change.now
    tables = (
        TaskRef(config_name=it.config_name, table=it.table_name, part=it.part) for it in tasks
    )
    change.emit(job, JobPlanned(tasks=fitted(tables), task_count=len(tasks)))
    if tasks:
        await change.session.tasks.add(tasks)
    else:  # a folder with no files yet
        lifecycle.begin_finalising(change, job)
        change.send(Finalise(tenant=change.tenant, job_id=job.id).outgoing())
