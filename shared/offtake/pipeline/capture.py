"""Change capture between syncs on the service."""

from contextlib import suppress

import anyio

from offtake.catalog.sources import AppliedSource
from offtake.model.errors import OfftakeError
from offtake.pipeline.change import changing
from offtake.pipeline.kinds.sync import consumer_of, lake_of
from offtake.pipeline.platform import Platform
from offtake.pipeline.syncs import running_sync, unsealed
from offtake.sync.plan import prepare

# The tenant's other schedules wait for a look, so a slow one is left to a job.
_LOOK_SECONDS = 10


async def needs_no_sync(platform: Platform, tenant: str, applied: AppliedSource) -> bool:
    """True while its last sync runs, or its log holds no change. In doubt a sync will say why."""
    if await _is_syncing(platform, tenant, applied.name):
        return True
    with anyio.move_on_after(_LOOK_SECONDS), suppress(OfftakeError):
        source = unsealed(platform.keys, tenant, applied)
        if not source.captures:
            return False
        consumer = consumer_of(platform, tenant, source)
        core, lake = await consumer.connect(), lake_of(platform, tenant)
        states = await consumer.idle(await prepare(core, lake, tenant, source))
        # A sync that began meanwhile may have been planned from the older positions.
        if states and not await _is_syncing(platform, tenant, applied.name):
            await consumer.release(states)
        if states is not None:
            async with changing(platform, tenant) as change:
                await change.session.freshness.confirm(applied.name, change.now)
        return states is not None
    return False


async def _is_syncing(platform: Platform, tenant: str, name: str) -> bool:
    async with changing(platform, tenant) as change:
        applied = await change.session.sources.get(name)
        return bool(applied and await running_sync(change, applied))
