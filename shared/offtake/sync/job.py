"""A sync as a `Job`: a task for each table or model that lands."""

from collections.abc import Sequence
from operator import not_

from pydantic import Field

from offtake.destinations.bronze import Lake
from offtake.engine.batch import Take
from offtake.engine.core import Core
from offtake.engine.discretion import discreetly
from offtake.engine.job import Receipt
from offtake.engine.read import BorrowSlots, Emit, RowTally, no_slots
from offtake.model.base import Model
from offtake.model.drift import Drift
from offtake.model.lake import Extent, SyncManifest, TableState
from offtake.model.manifest import Reading
from offtake.model.plan import Step
from offtake.sources.model import DeclaredSource
from offtake.store.objects import Staged
from offtake.sync.capture.changes import under_log
from offtake.sync.commit import commit
from offtake.sync.masks import having_met, with_keys
from offtake.sync.methods import method_of
from offtake.sync.plan import prepare
from offtake.sync.reader import InputReader
from offtake.sync.records import Prepared, Produced, Work
from offtake.sync.removals import removals
from offtake.sync.steps import varied


class SyncRequest(Model):
    """Holds the whole source, so that applying it again disturbs no sync that is under way."""

    source: DeclaredSource
    full: bool = False
    accept_drift: bool = False
    accept_changes: tuple[Drift, ...] = Field((), exclude_if=not_)
    compare: bool = Field(False, exclude_if=not_)
    tables: tuple[str, ...] = Field((), exclude_if=not_)  # none is all


class Sync:
    # Set by `plan`. A process that only commits must set it to what the planner's was.
    prepared: Prepared

    def __init__(self, core: Core, lake: Lake, tenant: str, sync_id: str | None = None) -> None:
        """To plan or read, `core` must have the source's connection."""
        self.core = core
        self._lake = lake
        self.tenant = tenant
        self._sync_id = sync_id

    async def plan(self, request: SyncRequest) -> Sequence[Work]:
        self.prepared = await prepare(
            self.core,
            self._lake,
            self.tenant,
            request.source,
            sync_id=self._sync_id,
            full=request.full,
            accept_drift=request.accept_drift,
            accept_changes=request.accept_changes,
            compare=request.compare,
            tables=request.tables,
        )
        return self.prepared.work

    @staticmethod
    def output(task: Work) -> Step:
        """A read that resumes from a cursor is taken to be small."""
        fresh = (each for each in task.inputs if not (each.state.mark or each.state.log))
        whole = sum(each.step.estimated_rows or 0 for each in fresh)
        return varied(task.written, table=task.output, estimated_rows=whole or None)

    async def read(self, task: Work, emit: Emit, borrow: BorrowSlots = no_slots) -> Produced:
        """Emit the rows to land, and stage the state that goes with exactly those rows."""
        step = task.inputs[0].step
        # A source's log, which all its tables share, is read outside any one table's read.
        with discreetly(step.masks, anyway=step.discreet):
            produced = await self._read(with_keys(self.core, self.tenant, task), emit, borrow)
        states = tuple(having_met(state, produced) for state in produced.states)
        return produced.model_copy(update={"states": states})

    async def _read(self, task: Work, emit: Emit, borrow: BorrowSlots) -> Produced:
        landing, limits = self._lake.of(task.target), self.core.limits.for_large_work()
        reader = InputReader(self.core, landing, task.target, borrow, limits)
        counted, states = RowTally(emit), list[TableState]()
        extent: Extent | None = None
        deletes = None

        async def read(take: Take) -> Reading:
            nonlocal extent
            (table,) = task.inputs
            state, warnings, extent, _ = await method_of(table).read(reader, take)
            states.append(state)
            return Reading(fields=state.fields, warnings=warnings)

        async with (
            landing.racing(task.target),
            under_log(self.core, self.tenant, landing.log, task.written),
        ):
            if task.mirror:
                from offtake.sync.mirror.read import read_mirror

                return await read_mirror(reader, task, task.mirror, emit)
            if task.model:
                from offtake.sync.model_output import model_rows

                states, reading = await model_rows(reader, task, task.model, counted.emit)
            else:
                async with removals(reader, task) as gone:
                    reading = await self.core.encode(task.written, read, counted.emit)
                deletes = gone.staged
        return Produced(
            output=task.output,
            row_count=counted.rows,
            skipped=reader.skipped or None,
            fields=reading.fields,
            types=reading.types,
            masks=reading.masks,
            masks_met=reading.masks_met,
            states=tuple(states),
            deletes=deletes,
            extent=extent,
            log_held_bytes=reader.log_held_bytes,
            warnings=reading.warnings,
        )

    async def commit(self, receipts: Sequence[Receipt[Produced]]) -> SyncManifest:
        staged = {
            each.reading.output: Staged.model_validate(dict(each.stored), extra="ignore")
            for each in receipts
        }
        return await commit(self._lake, self.prepared, [each.reading for each in receipts], staged)
