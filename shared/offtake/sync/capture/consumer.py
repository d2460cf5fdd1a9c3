"""A lake as a consumer of its source's log: looking for changes, releasing the log, and leaving.

The source is told of a position only once the lake holds it, in a manifest or in `idle.json`.
So a source that has let go of more than that is a gap, and never our own doing.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from offtake.destinations.bronze import Lake, Landing
from offtake.engine.capture import LogConnector
from offtake.engine.core import Core
from offtake.engine.deadline import Deadline
from offtake.model.consistency import SnapshotLost
from offtake.model.errors import InvalidInput, OfftakeError
from offtake.model.lake import SyncManifest, TableState
from offtake.sources.model import DeclaredSource
from offtake.sync.capture.changes import SyncChanges, check_consumer, own_lane
from offtake.sync.records import Prepared

# While the log is idle, how often the tables that it cannot speak for are copied.
COPY_EVERY = timedelta(minutes=1)
# A sink has other jobs to commit, and the next sync's planner makes up for what it leaves undone.
_SINK_SECONDS = 15


@dataclass(frozen=True)
class LogConsumer:
    landing: Landing
    tenant: str
    source: DeclaredSource
    # Gives an engine that has the source's connection. It is called only if there is need.
    connect: Callable[[], Awaitable[Core]]
    # How long the source may take to release its log after a sync. It reads all that it passes.
    tell_seconds: float | None = None

    @classmethod
    def on(cls, core: Core, lake: Lake, tenant: str, source: DeclaredSource) -> Self:
        """For syncs in this process."""

        async def connect() -> Core:
            return core

        landing = Landing(lake, tenant, source.name, source.land)
        return cls(landing, tenant, source, connect, core.stall_seconds)

    async def planned(self, prepared: Prepared, *, partial: bool) -> None:
        """Release what earlier syncs have landed. If that fails, so will the sync, and say why."""
        states = [table.state for work in prepared.work for table in work.inputs]
        with suppress(OfftakeError):
            await self.release([*states, *(prepared.carried if partial else ())])

    async def committed(
        self, prepared: Prepared, manifest: SyncManifest, *, partial: bool
    ) -> OfftakeError | None:
        """After a sync, which stands whatever this returns. A `partial` one left tables out."""
        # A table that is no longer listed would hold the log back for ever.
        read = {work.output for work in prepared.work}
        states = [state for state in manifest.tables if partial or state.output in read]
        try:
            with Deadline(self.tell_seconds or _SINK_SECONDS).enforced():
                if any(state.log for state in states):
                    await self.release(states)
                elif not partial:
                    await self.leave()
        except OfftakeError as error:
            return error
        return None

    async def was_reset(self, left: SyncManifest | None) -> None:
        if not (left and any(state.log for state in left.tables)):
            await self.leave()

    async def release(self, states: Iterable[TableState]) -> None:
        """`states` are in the lake, and are all that still need the log."""
        positions = {state.log.position for state in states if state.log}
        if positions and (name := await self.landing.log.consumer()):
            await (await self._connector()).release_log(name, sorted(positions))

    async def leave(self) -> None:
        """Have the source keep nothing more. If it fails, it can be repeated."""
        if name := await self.landing.log.consumer():
            try:
                connector = await self._connector()
                await connector.drop_log(name)
                await self.landing.log.forget()
                await connector.drop_log(name)  # a sync may have made it again, and found its name
            except OfftakeError as error:
                error.message += f" The source may still keep its log, in the slot {name}."
                error.fix = f"{error.fix or ''} Or drop the slot there.".strip()
                raise

    async def idle(self, prepared: Prepared) -> Sequence[TableState] | None:
        """None if the sync has anything to land. Else the states to `release`, if any moved on."""
        inputs = [table for work in prepared.work for table in work.inputs]
        last = await self.landing.chain.get(prepared.target.number - 1)
        if last is None or prepared.table_drift:
            return None
        if any(work.mirror and work.mirror.owes_catalog for work in prepared.work):
            return None
        landed = {state.id: state for state in last.tables}
        captured = [table for table in inputs if table.state.log]
        for table in (table for table in inputs if not table.state.log):
            before = landed.get(table.state.id)
            is_due = datetime.now(UTC) - last.completed_at > COPY_EVERY
            if is_due or before is None or before.log:
                return None
        if not captured:
            return ()
        core, steps = await self.connect(), [table.step for table in captured]
        try:
            async with own_lane(core, self.tenant, steps) as held:
                await check_consumer(core, self.tenant, self.landing.log, held)
                tables = (await SyncChanges.of(held, core.stall_seconds, keep_keys=False)).tables
        except SnapshotLost:  # a sync knows how to try again
            return None
        if any(each.reason for each in tables.values()):
            return None
        if all(each.mark == each.before for each in tables.values()):
            return ()
        marks = {output: each.mark for output, each in tables.items() if each.mark}
        await self.landing.log.note_idle(last.tables, marks)
        return await self.landing.log.moved_on(landed[table.state.id] for table in captured)

    async def _connector(self) -> LogConnector:
        core = await self.connect()
        connection = await core.connections.get(self.tenant, self.source.config_name)
        connector = core.connectors.open(self.tenant, connection)
        if not isinstance(connector, LogConnector):
            raise InvalidInput(f"{self.source.name} now reads another type of source.")
        return connector
