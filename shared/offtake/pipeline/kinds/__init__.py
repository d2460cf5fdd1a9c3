"""The one seam between the services and what a job is for: an extraction, or a sync."""

import structlog

from offtake.catalog.records import JobRecord
from offtake.pipeline.kinds.extraction import ExtractionKind
from offtake.pipeline.kinds.port import JobKind
from offtake.pipeline.kinds.sync import STAGING, SyncKind, discard_staging
from offtake.pipeline.platform import Platform

log = structlog.get_logger()


def kind_of(platform: Platform, tenant: str, job: JobRecord) -> JobKind:
    return (ExtractionKind if job.source is None else SyncKind)(platform, tenant, job)


async def running_kind(platform: Platform, tenant: str, job_id: str) -> JobKind | None:
    """None if the job has ended, or never was."""
    async with (await platform.catalogs.of(tenant)).read() as session:
        job = await session.jobs.get(job_id)
    if job is None:
        warn_of_unknown(job_id)
    return kind_of(platform, tenant, job) if job and not job.status.ended else None


def warn_of_unknown(job_id: str) -> None:
    log.warning("the job was pruned, or is in another OFFTAKE_CATALOG", job_id=job_id)


async def remove_leftover(platform: Platform, key: str) -> None:
    """Remove what a key in the catalog's `uploads` stands for."""
    if key.startswith(STAGING):
        await discard_staging(platform, key)
    else:
        # Uploads first, so that none can finish after the object was deleted.
        await platform.store.abandon(key)
        await platform.store.remove(key)
