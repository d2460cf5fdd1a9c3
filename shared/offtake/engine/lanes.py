"""Reading table after table on one login, and all from one snapshot where the job wants that.

No connection is kept only to hold a snapshot. The lane that took it reads under it, and goes on
until no table is left. Other lanes join it if they can, and only then take a table:

    leader   snapshot -- t1 ---- t2 -- t5 -- t6 -- end
    helper       join ---- t3 ------ t4 ---------------- end
    helper       (turned away, or queued in a pooler)

So one connection is enough, and a snapshot cannot outlive its reads.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import cast

from offtake.engine.batch import Batch, Take
from offtake.engine.capture import LogConnector
from offtake.engine.ports import Connector, Lane, LaneConnector
from offtake.engine.waits import listening
from offtake.model.connection import Connection
from offtake.model.consistency import Consistency, SnapshotLost
from offtake.model.errors import SourceFull, SourceUnreachable
from offtake.model.failure import Failure
from offtake.model.manifest import Reading
from offtake.model.plan import Step

# How many snapshots a connection's tables get. Under the last, a job that did not ask for one
# snapshot goes on without it, as a source that keeps replacing tables would never allow one.
SNAPSHOT_TRIES = 3

ReadWith = Callable[[Connector, Take], Awaitable[Reading]]


def share_snapshot(steps: Sequence[Step]) -> bool:
    """Of one connection's steps that have the same `cohort`. One has nothing to agree with."""
    shares = any(s.consistency == "job" or s.cohort is not None for s in steps)
    return len(steps) > 1 and shares


def settle(
    asked: Consistency | None,
    connector: Connector,
    connection: Connection,
    steps: Sequence[Step],
    *,
    in_parts: bool = False,
) -> list[Step] | Failure:
    """One connection's steps, each with the consistency that it will have."""
    steady = connection.sync_traits(steps[0].relation).snapshot
    chosen: Consistency | None = "table" if steady else None
    if asked == "part":
        chosen = asked if in_parts else chosen
    elif isinstance(connector, LaneConnector):
        chosen = asked or connector.consistency
    elif in_parts and not (steady or asked):
        chosen = "part"
    elif asked == "job" or (asked and in_parts):
        if not steady or (asked == "job" and len(steps) > 1):
            what = "several tables" if steady else "a table"
            return Failure(
                type="consistency_unavailable",
                config_name=connection.config_name,
                detail=f"A {connection.type} connection cannot read {what} as of one moment."
                f" Remove `consistency: {asked}`.",
            )
        chosen = asked
    update = {"consistency": chosen, "consistency_asked": asked is not None}
    return [step.model_copy(update=update) for step in steps]


@dataclass
class OpenLane:
    connection: Connection
    lane: Lane
    shared: bool  # whether it was opened under a job's snapshot
    may_lose: bool  # whether its reads go on when that is lost
    busy: bool = False
    # Of a lane of change capture: the steps that it serves, and what its log said of them.
    captured: Sequence[Step] = ()
    changes: object = None
    closing: ExitStack = field(default_factory=ExitStack)
    used_at: float = field(default_factory=time.monotonic)

    async def read(self, read_with: ReadWith, take: Take) -> Reading:
        began = False

        async def noting(batch: Batch) -> None:
            nonlocal began
            began = True
            await take(batch)

        self.busy = True
        try:
            if self.lane.holds_snapshot:
                try:
                    reading = await read_with(self.lane, noting)
                    return reading.model_copy(update={"shared": True})
                except SnapshotLost:
                    if began or not self.may_lose:
                        raise
            if self.shared and not self.may_lose:
                raise SnapshotLost(f"The snapshot of {self.connection.config_name} has ended.")
            return await read_with(self.lane, take)
        finally:
            self.busy, self.used_at = False, time.monotonic()


# A job reaches its source through the engine from wherever it likes, as a sync does several times
# for one table. So the lane belongs to the running task, and is not passed down.
_open = ContextVar[OpenLane | None]("open_lane", default=None)


def lane_for(connection: Connection) -> OpenLane | None:
    """The running task's lane, if it leads to this connection and is free."""
    found = _open.get()
    return found if found and not found.busy and found.connection == connection else None


@dataclass(frozen=True)
class Lanes:
    """The lanes to one connection."""

    connection: Connection
    connector: LaneConnector | LogConnector
    stall_seconds: float

    @asynccontextmanager
    async def open(
        self, shared: Sequence[Step] = (), join: str | None = None, *, last_try: bool = False
    ) -> AsyncIterator[Lane]:
        """The engine's reads within use this lane. SourceFull means that it did not open."""
        captured = [step for step in shared if step.capture]
        may_lose = last_try and not (captured or any(step.consistency_asked for step in shared))
        opening = (
            cast(LogConnector, self.connector).log_lane(captured, self.stall_seconds)
            if captured
            else cast(LaneConnector, self.connector).lane(shared, join, self.stall_seconds)
        )
        with listening(self.connection.config_name, self.stall_seconds) as login:
            async with opening as lane:
                login.end()
                held = OpenLane(self.connection, lane, bool(shared), may_lose, captured=captured)
                mark = _open.set(held)
                try:
                    yield lane
                except SourceFull as error:
                    raise SourceUnreachable(error.message, fix=error.fix) from None
                finally:
                    _open.reset(mark)
                    held.closing.close()
