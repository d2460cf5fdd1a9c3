"""Reading the log once for all of a sync's tables, and what it said of each."""

import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import cast

from offtake.destinations.bronze import Overtaken
from offtake.destinations.log_files import LogFiles
from offtake.engine.capture import Key, LogConnector, LogLane, fingerprint_of
from offtake.engine.core import Core
from offtake.engine.lanes import Lanes, OpenLane, lane_for
from offtake.engine.waits import listening
from offtake.model.capture import LogMark
from offtake.model.consistency import SnapshotLost
from offtake.model.errors import ReadFailed
from offtake.model.plan import Step
from offtake.sync.capture.keys import ChangedKeys, KeyFile

# A row costs the source about twice as much by its key as in a scan.
_WHOLE_SHARE = 0.5
# So few are quick to read however small the table is said to be.
FEW_KEYS = 50_000


class TableChanges:
    """An `engine.capture.Changes`."""

    def __init__(self, step: Step, file: KeyFile, *, keep_keys: bool) -> None:
        assert step.capture is not None
        self.step = step
        self.keys = ChangedKeys(file)
        self.before = step.capture.mark
        # Where the table stands once these changes have landed. None if the log cannot serve it.
        self.mark: LogMark | None = None
        # Why it is to be read whole.
        self.reason = None if self.before else step.capture.why_whole
        self._most_keys = None if keep_keys else 0
        self._fingerprint = ""
        self.is_settled = False

    @property
    def wants_keys(self) -> bool:
        return self.reason is None

    def describe(self, fingerprint: str, rows: int | None = None) -> None:
        self._fingerprint = fingerprint_of(fingerprint)
        if self._most_keys is None and rows is not None:
            self._most_keys = max(FEW_KEYS, int(rows * _WHOLE_SHARE))
        if self.before and self.before.fingerprint != self._fingerprint:
            self.reread("it was altered, truncated or replaced, or its log's settings changed")

    def add(self, keys: Iterable[Key]) -> None:
        if self.wants_keys:
            self.keys.add(keys)
            if self._most_keys is not None and len(self.keys) > self._most_keys:
                self.reread("so many of its rows changed that this is quicker")

    def reread(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.keys.clear()

    def reach(self, position: str) -> None:
        self.mark, self.is_settled = LogMark(position=position, fingerprint=self._fingerprint), True

    def refuse(self, reason: str) -> None:
        self.reason, self.mark, self.is_settled = reason, None, True


class SyncChanges:
    """Those of every table of a lane, by output."""

    def __init__(self, held: OpenLane, *, keep_keys: bool) -> None:
        file = KeyFile()
        held.closing.callback(file.close)
        self.lane = cast(LogLane, held.lane)
        self.held_bytes: int | None = None
        self.tables = {
            step.capture.output: TableChanges(step, file, keep_keys=keep_keys)
            for step in held.captured
            if step.capture
        }

    @classmethod
    async def of(
        cls, held: OpenLane, stall_seconds: float, *, keep_keys: bool = True
    ) -> "SyncChanges":
        """The first table to ask reads the log. Without `keep_keys`, any key is too many."""
        if isinstance(held.changes, cls):
            return held.changes
        changes = cls(held, keep_keys=keep_keys)
        with listening(f"the log of {held.connection.config_name}", stall_seconds):
            changes.held_bytes = await changes.lane.read_log([*changes.tables.values()])
        for table in changes.tables.values():
            if not table.is_settled:
                raise ReadFailed(f"The connector did not read the log of {table.step.label}.")
        held.changes, held.used_at = changes, time.monotonic()
        return changes


@asynccontextmanager
async def own_lane(core: Core, tenant: str, steps: Sequence[Step]) -> AsyncIterator[OpenLane]:
    connection = await core.connections.get(tenant, steps[0].config_name)
    connector = cast(LogConnector, core.connectors.open(tenant, connection))
    async with Lanes(connection, connector, core.stall_seconds).open(steps):
        held = lane_for(connection)
        assert held is not None
        yield held


async def check_consumer(core: Core, tenant: str, log: LogFiles, held: OpenLane) -> None:
    """Opening a lane makes its slot. After a reset the lake has no name for it, so it must go."""
    capture = held.captured[0].capture
    assert capture is not None
    if await log.consumer() != capture.consumer:
        connector = cast(LogConnector, core.connectors.open(tenant, held.connection))
        await connector.drop_log(capture.consumer)
        raise Overtaken(capture.source)


@asynccontextmanager
async def under_log(core: Core, tenant: str, log: LogFiles, step: Step) -> AsyncIterator[None]:
    """A captured step is read on the lane that its sync's tables share, or else on its own."""
    if step.capture is None:
        yield
        return
    held = lane_for(await core.connections.get(tenant, step.config_name))
    # A server ends a snapshot that lies idle, as while another table is merged into its mirror.
    is_fresh = held and held.captured and time.monotonic() - held.used_at < core.stall_seconds / 2
    try:
        async with nullcontext(held) if is_fresh else own_lane(core, tenant, [step]) as held:
            if held and held.changes is None:
                await check_consumer(core, tenant, log, held)
            yield
    except SnapshotLost as error:
        error.fix = "Sync again."  # a sync has no `consistency` to lower
        raise
