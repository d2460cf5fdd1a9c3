"""A planned job in one process: a few tasks at a time, and then the commit."""

from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import anyio

from offtake.engine.bell import Bell
from offtake.engine.core import Core
from offtake.engine.deadline import Deadline, clean_up
from offtake.engine.job import Job, R, Receipt, T
from offtake.engine.lanes import SNAPSHOT_TRIES, Lanes, share_snapshot
from offtake.engine.ports import Lane
from offtake.engine.read import Block, BorrowSlots
from offtake.engine.slots import Slots
from offtake.engine.tasks import task_group
from offtake.engine.write import DigestWriter
from offtake.model.consistency import LaneLost, SnapshotLost
from offtake.model.errors import OfftakeError, Transient
from offtake.model.manifest import Manifest
from offtake.model.plan import Step

M = TypeVar("M", bound=Manifest)

# The waits before a part that failed is read again.
_PART_PAUSES = (0.1, 1, 4)


@dataclass(frozen=True)
class Progress:
    step: Step
    rows: int
    size_bytes: int
    done: bool = False


OnProgress = Callable[[Progress], None]


class Stage(Protocol):
    """Where a job's objects wait for its commit. It may have `reopens`, as a `Sink` may."""

    def open(self, path: str) -> AbstractAsyncContextManager[DigestWriter]:
        """Several may be open at once."""

    async def abort(self) -> None:
        """Discard them all. Called if a read fails; a commit that fails cleans up for itself."""


class Checkpoint(Protocol):
    """Keeps receipts for a later run of the same plan, should this one not commit."""

    def finished(self, step: Step) -> Receipt[Any] | None:
        """From an earlier run, whose object is staged already."""

    async def keep(self, receipt: Receipt[Any]) -> None: ...


async def run_job(
    job: Job[T, R, M],
    tasks: Sequence[T],
    stage: Stage,
    *,
    slots: int,
    deadline: Deadline,
    on_progress: OnProgress | None = None,
    checkpoint: Checkpoint | None = None,
) -> M:
    """`slots` is for each connection."""
    tries = SNAPSHOT_TRIES if getattr(stage, "reopens", False) else 1
    steps = [job.output(task) for task in tasks]
    report = on_progress or (lambda _: None)
    receipts: dict[int, Receipt[R]] = {}
    cohorts: dict[str, dict[str | None, dict[int, Step]]] = defaultdict(lambda: defaultdict(dict))
    for at, step in enumerate(steps):
        if checkpoint and (kept := checkpoint.finished(step)):
            receipts[at] = kept
            report(Progress(step, kept.stored.row_count, kept.stored.size_bytes, done=True))
        else:
            cohorts[step.config_name][step.cohort][at] = step

    async def copy(at: int, borrow: BorrowSlots) -> None:
        receipts[at] = await _copy(job, tasks[at], stage, borrow, report)
        if checkpoint:
            await checkpoint.keep(receipts[at])

    async def read_connection(name: str) -> None:
        for its_steps in cohorts[name].values():
            await _Reads(job.core, job.tenant, slots, its_steps, copy).run(name, tries)

    with deadline.enforced():
        try:
            async with task_group() as group:
                for name in cohorts:
                    group.start_soon(read_connection, name)
        except BaseException:
            with clean_up():
                await stage.abort()
            raise
    return await job.commit([receipts[at] for at in range(len(tasks))])


class _Reads:
    """One connection's tasks, by their places in the plan. Each slot's holder takes the next.

    A part that fails goes back to the queue. Under a snapshot, another lane must then read it, so
    none closes while a part is being read.
    """

    def __init__(
        self,
        core: Core,
        tenant: str,
        slots: int,
        steps: dict[int, Step],
        copy: Callable[[int, BorrowSlots], Awaitable[None]],
    ) -> None:
        self._core = core
        self._tenant = tenant
        self._slots = slots
        self._copy = copy
        self._order = list(steps)
        self._shared = listed if share_snapshot(listed := list(steps.values())) else []
        self._queue = deque[int]()
        self._parts = {at for at, step in steps.items() if step.part is not None}
        self._failures = Counter[int]()
        self._open: list[Lane] = []
        self._reading = 0
        self._read_ended = Bell()

    async def run(self, name: str, tries: int) -> None:
        lanes = None
        if len(self._order) > 1:
            lanes = await self._core.lanes(self._tenant, name, shared=bool(self._shared))
        if tries == 1:  # nothing can be written twice
            self._parts.clear()
        for _ in range(tries - 1):
            with suppress(SnapshotLost):
                await self._read_all(lanes, last_try=False)
                return
        await self._read_all(lanes, last_try=True)

    async def _read_all(self, lanes: Lanes | None, last_try: bool) -> None:
        self._queue = deque(self._order)
        slots, count = Slots(self._slots), min(self._slots, len(self._order))

        async def hold_slot(visit: Callable[[], Awaitable[None]]) -> None:
            async with slots.take():
                await (self._core.turns.take(self._tenant, visit) if lanes else visit())

        if lanes is None:
            async with task_group() as group:
                for _ in range(count):
                    group.start_soon(hold_slot, partial(self._work, slots))
            return

        joining = set[anyio.CancelScope]()
        self._open = []
        # A helper is a visit of its own, and must not inherit that of the lane which invites it.
        outside = copy_context()

        def invite() -> None:
            if self._open and ((token := self._open[0].token) or not self._shared):
                joining.add(scope := anyio.CancelScope())
                outside.run(group.start_soon, hold_slot, partial(help_out, scope, token))

        async def work_on(lane: Lane, helpers: int = 0) -> None:
            self._open.append(lane)
            for _ in range(helpers):
                invite()
            await self._work(slots)
            self._open.remove(lane)
            if self._queue:
                invite()
            else:
                for scope in joining:
                    scope.cancel()

        async def lead() -> None:
            async with lanes.open(self._shared, last_try=last_try) as lane:
                await work_on(lane, helpers=count - 1)

        async def help_out(scope: anyio.CancelScope, token: str | None) -> None:
            try:
                with scope:
                    async with lanes.open(self._shared, token, last_try=last_try) as lane:
                        if not scope.cancel_called:
                            joining.remove(scope)
                            await work_on(lane)
            except OfftakeError:
                if scope not in joining:  # one that could not join costs only speed
                    raise

        async with task_group() as group:
            group.start_soon(hold_slot, lead)

    async def _work(self, slots: Slots) -> None:
        """Returns with a task in the queue only if its lane has lost the snapshot."""
        while self._queue or (self._shared and self._parts and self._reading):
            if not self._queue:
                await self._read_ended.wait()
                continue
            at = self._queue.popleft()
            self._reading += 1
            try:
                with slots.lending() as borrow:
                    await self._copy(at, borrow)
            except Transient as error:
                pause = self._pause_after(at, error)
                if not self._shared:
                    await anyio.sleep(pause)
                self._queue.appendleft(at)
                if self._shared:
                    return
            finally:
                self._reading -= 1
                self._read_ended.ring()

    def _pause_after(self, at: int, error: Transient) -> float:
        """Raises unless the task can be read again alone."""
        self._failures[at] += 1
        may_retry = at in self._parts and self._failures[at] <= len(_PART_PAUSES)
        lost = isinstance(error, SnapshotLost) and not (may_retry and isinstance(error, LaneLost))
        if lost or (may_retry and self._shared and len(self._open) == 1):
            # A table that is often replaced has its best chance right after the snapshot.
            self._order.remove(at)
            self._order.insert(0, at)
            raise error if lost else SnapshotLost(error.message)
        if not may_retry:
            raise error
        return _PART_PAUSES[self._failures[at] - 1]


async def _copy(
    job: Job[T, R, M], task: T, stage: Stage, borrow: BorrowSlots, on_progress: OnProgress
) -> Receipt[R]:
    step, rows = job.output(task), 0
    async with stage.open(step.path) as out:

        async def emit(block: Block) -> None:
            nonlocal rows
            await out.write(block.data)
            rows += block.rows
            on_progress(Progress(step, rows, out.size_bytes))

        on_progress(Progress(step, 0, 0))
        reading = await job.read(task, emit, borrow)
    on_progress(Progress(step, rows, out.size_bytes, done=True))
    return Receipt(reading, out.describe(step, reading, rows))
