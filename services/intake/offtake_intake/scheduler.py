"""Starting each source's syncs on its schedule. Any number of intakes may run it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import anyio

from offtake.catalog.sources import AppliedSource
from offtake.engine.tasks import task_group
from offtake.model.errors import OfftakeError
from offtake.model.event import SyncSkipped
from offtake.model.report import ErrorInfo
from offtake.pipeline.capture import needs_no_sync
from offtake.pipeline.change import Change, changing
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import contained, for_each_tenant, until
from offtake.pipeline.syncs import admit_sync, running_sync, unsealed
from offtake.sources.model import Schedule
from offtake.sources.ticks import next_tick
from offtake.sync.job import SyncRequest

_OVERLAP = ErrorInfo(code="overlap", message="The source's last sync is still running.")


class Scheduler:
    def __init__(self, platform: Platform, clock: Callable[[], float] = time.time) -> None:
        self._platform = platform
        self._clock = clock

    async def run(self, stop: anyio.Event) -> None:
        async with until(stop.wait):
            await for_each_tenant(self._platform, "scheduling", self.tick)

    async def tick(self, tenant: str) -> None:
        """Fire whatever is due."""
        now = self._clock()
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            names = await session.sources.due(now)
            due = [await session.sources.get(name) for name in names]

        async def look_first(applied: AppliedSource) -> None:
            with contained("scheduling", source=applied.name):
                skip = await needs_no_sync(self._platform, tenant, applied)
                await self._fire(tenant, applied.name, now, skip=skip)

        async with task_group() as group:
            for applied in filter(None, due):
                if "every" in (applied.schedule or ()):
                    group.start_soon(look_first, applied)
                    continue
                with contained("scheduling", source=applied.name):
                    await self._fire(tenant, applied.name, now)

    async def _fire(self, tenant: str, name: str, now: float, *, skip: bool = False) -> None:
        """The tick is used up in the transaction that admits its job, so it fires just once."""
        async with changing(self._platform, tenant) as change:
            applied = await change.session.sources.get(name, lock=True)
            if applied is None or applied.due_at is None or applied.due_at > now:
                return
            if not skip:
                await _start(change, applied, datetime.fromtimestamp(applied.due_at, UTC))
            # From now and not from the tick, so that one sync makes up for all that were missed.
            applied.due_at = next_tick(Schedule.model_validate(applied.schedule), now)
            await change.session.sources.save(applied)


async def _start(change: Change, applied: AppliedSource, at: datetime) -> None:
    if running := await running_sync(change, applied):
        change.emit(running, SyncSkipped(source=applied.name, scheduled_at=at, reason=_OVERLAP))
        await change.session.jobs.save(running)
        return
    try:
        source = unsealed(change.platform.keys, change.tenant, applied)
    except OfftakeError as error:
        reason = ErrorInfo.of(error)
        change.announce_alone(SyncSkipped(source=applied.name, scheduled_at=at, reason=reason))
    else:
        await admit_sync(change, applied, SyncRequest(source=source), "schedule")
