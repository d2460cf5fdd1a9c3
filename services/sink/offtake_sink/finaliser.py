"""Finishing a job whose tasks are all stored: the commit, then the outcome."""

from offtake.pipeline import lifecycle
from offtake.pipeline.change import changing_job
from offtake.pipeline.kinds import kind_of
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import explain
from offtake.pipeline.suspects import CountedRun, counted_run


async def finalise(platform: Platform, tenant: str, job_id: str) -> None:
    """Idempotent, and safe beside another finaliser: the first commit stands."""
    async with counted_run(platform, tenant, job_id) as run:
        await _finalise(platform, tenant, job_id, run)


async def _finalise(platform: Platform, tenant: str, job_id: str, run: CountedRun) -> None:
    async with changing_job(platform, tenant, job_id, batch=True) as (change, job):
        if job.status.ended or job.finalising_at is None:
            return
        if not await run.begin(change, job, "writing its result"):
            return
        kind = kind_of(platform, tenant, job)
        tasks = await change.session.tasks.of_job(job_id)
        written = kind.begin_commit()
        for key in written:
            await change.session.uploads.add(job_id, key)
    try:
        committed = await kind.commit(tasks)
    except Exception as error:
        async with changing_job(platform, tenant, job_id) as (change, job):
            if not job.status.ended:
                job.losses = 0
                await lifecycle.set_back(change, job, explain(error))
        return
    if committed is None:
        return
    async with changing_job(platform, tenant, job_id, batch=True) as (change, job):
        if not job.status.ended:
            lifecycle.note_drift(change, job, committed.drift, landed=True)
            if job.source and committed.whole_source:
                await change.session.freshness.forget(job.source)  # any table that it has dropped
            await change.session.freshness.record(committed.synced)
            await lifecycle.complete(change, job, committed.outcome, committed.kept)
            return
        # The job ended meanwhile, and its leftovers may have been swept before we wrote ours.
        for key in set(written).difference(committed.kept if job.kept_since else ()):
            await change.session.uploads.discard(job.id, key, change.now)
