"""Removing what no result names: losing uploads, those of failed jobs, and expired results.

Then the jobs themselves, from the catalog.
"""

import math
import time

from offtake.bus.port import Topic
from offtake.bus.topics import topics
from offtake.catalog.catalog import Catalog
from offtake.destinations.service import job_prefix
from offtake.model.event import ResultExpired
from offtake.pipeline.change import changing_job
from offtake.pipeline.kinds import remove_leftover
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import contained


async def tidy(platform: Platform, retention_seconds: float | None, tenant: str) -> None:
    catalog = await platform.catalogs.of(tenant)
    now = time.time()
    async with catalog.read() as session:
        keys = await session.uploads.due(now)
        old = await session.jobs.kept_since(now - retention_seconds) if retention_seconds else []
    for key in keys:
        # The store and the lake are two places, and one may be down alone.
        with contained("removing a leftover"):
            await remove_leftover(platform, key)
            async with catalog.write() as session:
                await session.uploads.removed(key, now, now + platform.timings.lease_seconds)
    for job_id in old:
        await _expire(platform, tenant, job_id)
    if retention_seconds:
        await _prune(catalog, now, retention_seconds)


async def _prune(catalog: Catalog, now: float, retention_seconds: float) -> None:
    ended_before, heard_before = now - retention_seconds, now - _memory_seconds(retention_seconds)
    async with catalog.read() as session:
        jobs = await session.retention.prunable(ended_before)
        deliveries = await session.retention.forgettable(heard_before)
    if jobs or deliveries:
        async with catalog.write() as session:
            await session.retention.prune(jobs, ended_before, now)
            await session.retention.forget(deliveries, heard_before, now)


def _memory_seconds(retention_seconds: float) -> float:
    """How long a request is remembered. Kafka deletes whole segments, so it may keep one twice
    as long as its topic says."""
    on_topic = topics()[Topic.JOBS].retention_ms
    return max(retention_seconds, 4 * on_topic / 1000 if on_topic else math.inf)


async def _expire(platform: Platform, tenant: str, job_id: str) -> None:
    """The event comes first, so that an audit never finds a result gone without one."""
    keys = await platform.store.keys(job_prefix(tenant, job_id))
    async with changing_job(platform, tenant, job_id) as (change, job):
        if job.kept_since is None:
            return
        job.kept_since = None
        for key in keys:
            await change.session.uploads.add(job_id, key)
        await change.session.uploads.condemn(job_id, change.now)
        change.emit(job, ResultExpired(path=platform.result_of(tenant, job).manifest_key))
