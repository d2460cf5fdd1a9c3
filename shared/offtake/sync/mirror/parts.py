"""The first copy of a large table, in parts that outlive a sync which stops.

    sync A   position P ── part 0 ── part 1 ── killed
    sync B                                     part 2 ── part 3 ── changes since P ── commit

The position, of the log or of the cursor, is taken before any part is read, and kept with the
bounds. So every part is at least as new as it, and a read of the changes since then (`read.py`)
brings parts of different moments to one, as it would a copy made all at P. Reading a row twice does
no harm. The greatest cursor among the parts would not do: it could be past a change to part 0.
"""

import hashlib
import hmac
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from offtake import path
from offtake.destinations.bronze import SyncTarget
from offtake.destinations.verification import fault_of
from offtake.engine.batch import Batch
from offtake.engine.lanes import lane_for
from offtake.engine.read import Block, Emit, discard
from offtake.engine.split import cut
from offtake.engine.waits import listening
from offtake.model import parts as sizes
from offtake.model.base import Model
from offtake.model.errors import ReadFailed
from offtake.model.ids import new_id
from offtake.model.lake import Extent, TableState
from offtake.model.manifest import Reading, TableObject
from offtake.model.masks import Mask
from offtake.model.plan import Step
from offtake.store.objects import ObjectWriter
from offtake.store.records import SealedRecords
from offtake.sync.capture.changes import SyncChanges
from offtake.sync.methods import method_of
from offtake.sync.mirror.moment import one_moment
from offtake.sync.reader import InputReader
from offtake.sync.records import MirrorChange, MirrorWork, Produced, Work
from offtake.sync.steps import varied


class _CopyPlan(Model):
    id: str
    bounds: tuple[str, ...]
    state: TableState  # from before any part was read


class _CopiedPart(Model):
    reading: Reading
    stored: TableObject


async def copy_in_parts(
    reader: InputReader, work: Work, mirror: MirrorWork, emit: Emit
) -> Produced | None:
    """None, having emitted nothing, unless it is a first copy whose changes can be read."""
    (table,) = work.inputs
    step = table.step
    is_small = 0 < (step.estimated_rows or 0) <= sizes.AUTO_ROWS
    if mirror.base or mirror.compare or is_small or table.sampled or step.query:
        return None
    if not (step.capture or table.state.method == "cursor"):
        return None
    # Only the mask key could hide bounds that are a masked field's values.
    if step.masks and not step.mask_key:
        return None
    return await _PartsCopy(reader, work, mirror, emit).run()


@dataclass
class PartFile:
    _step: Step
    _out: ObjectWriter
    _progress: Emit
    _rows: int = 0

    async def emit(self, block: Block) -> None:
        self._rows += block.rows
        await self._out.write(block.data)
        await self._progress(Block(b"", block.rows))

    def stored(self, reading: Reading) -> TableObject:
        """Once it is closed."""
        return self._out.describe(self._step, reading, self._rows)


@asynccontextmanager
async def staged_part(
    reader: InputReader, work: Work, under: SyncTarget, number: int, progress: Emit
) -> AsyncIterator[PartFile]:
    path = f"{work.path.removesuffix('.parquet')}-{number:05}.parquet"
    step = work.written.model_copy(update={"config_name": work.target.source, "table": work.output})
    async with reader.landing.stage(under, path) as out:
        yield PartFile(varied(step, path=path, part=number), out, progress)


def masks_met(step: Step) -> tuple[Mask, ...]:
    """The table was split only once each mask had met its field, which a part need not do."""
    return tuple(mask if mask.declared else mask.trusted() for mask in step.masks)


class _PartsCopy:
    def __init__(self, reader: InputReader, work: Work, mirror: MirrorWork, emit: Emit) -> None:
        self._reader, self._work, self._mirror, self._emit = reader, work, mirror, emit
        (self._table,) = work.inputs
        self._step = varied(self._table.step, consistency="part")
        self._shelf, self._target = reader.landing.shelf(work.target)
        self._name = hashlib.sha256(work.output.encode()).hexdigest()[:16]
        varying = {"capture", "estimated_rows", "warnings"}
        facts = (self._table.state, self._table.columns, mirror.columns, work.target.land)
        same = repr((facts, self._step.model_dump(exclude=varying), mirror.whole)).encode()
        secret = self._step.mask_key.derived("parts") if self._step.mask_key else b""
        self._records = SealedRecords(self._shelf, hmac.digest(secret, same, "sha256"))

    async def run(self) -> Produced | None:
        plan = await self._records.read(self._name, _CopyPlan)
        logged = await self._logged_state() if self._step.capture else None
        if logged and not logged.log:
            return None  # the log cannot serve this table
        if plan and logged and logged.log:
            is_same = plan.state.log and plan.state.log.fingerprint == logged.log.fingerprint
            plan = plan if is_same else None
        bounds = plan.bounds if plan else await self._split()
        if len(bounds) < 2:
            return None
        async with one_moment(self._reader, self._step):
            if plan is None:
                state = logged or await self._cursor_state()
                plan = _CopyPlan(id=new_id(), bounds=bounds, state=state)
                await self._records.write(self._name, plan)
            kept = [await self._kept(plan, number) for number in range(len(bounds))]
            try:
                parts = [it or await self._copy(plan, number) for number, it in enumerate(kept)]
                if any(it.stored.types != parts[0].stored.types for it in parts):
                    raise sizes.changed_between_parts(self._step.label)
            except ReadFailed:
                await self._shelf.remove(self._name)  # so that the next sync splits it afresh
                raise
        return self._produced(plan, parts, sum(map(bool, kept)))

    async def _split(self) -> tuple[str, ...]:
        reader, core = self._reader, self._reader.core
        connection = await reader.connection(self._step)
        held = lane_for(connection)
        connector = held.lane if held else core.connectors.open(reader.target.tenant, connection)

        async def open_fields(step: Step) -> Sequence[str]:
            return await path.open_fields(step, partial(reader.read, varied(step, limit=1)))

        async def trial(step: Step) -> Reading:
            return await core.encode(step, partial(reader.read, step), discard)

        typed = varied(self._step, encoding=self._work.written.encoding)
        with listening(typed.label, core.stall_seconds):
            visit = partial(cut, connector, typed, "auto", self._table.snapshot, open_fields, trial)
            steps = await core.turns.take(reader.target.tenant, visit)
        return tuple(step.bounds for step in steps if step.bounds)

    async def _logged_state(self) -> TableState:
        held = lane_for(await self._reader.connection(self._step))
        assert held is not None
        log = await SyncChanges.of(held, self._reader.core.stall_seconds)
        self._reader.log_held_bytes = log.held_bytes
        return replace(self._table.state, log=log.tables[self._work.output].mark)

    async def _cursor_state(self) -> TableState:
        """By a read of the key and the cursor alone. It knows no row, so its window lands again."""
        table = self._table
        assert table.cursor_field is not None
        fields = tuple(dict.fromkeys([*table.state.key, table.cursor_field.name]))

        async def drop(batch: Batch) -> None:
            pass

        narrow = replace(table, step=varied(table.step, fields=fields))
        return replace((await method_of(narrow).read(self._reader, drop)).state, file=None)

    async def _kept(self, plan: _CopyPlan, number: int) -> _CopiedPart | None:
        part = await self._records.read(f"{plan.id}.{number}", _CopiedPart)
        if part is None:
            return None
        staged = part.stored.model_copy(update={"path": part.stored.key})
        if await fault_of(self._reader.landing.store.read, staged):
            return None
        await self._emit(Block(b"", part.stored.row_count))
        return part

    async def _copy(self, plan: _CopyPlan, number: int) -> _CopiedPart:
        reader = self._reader
        read = partial(reader.read, varied(self._step, bounds=plan.bounds[number]))
        async with staged_part(reader, self._work, self._target, number, self._emit) as out:
            written = varied(self._work.written, part=number, masks=masks_met(self._step))
            reading = await reader.core.encode(written, read, out.emit)
        part = _CopiedPart(reading=reading, stored=out.stored(reading))
        await self._records.write(f"{plan.id}.{number}", part)
        return part

    def _produced(self, plan: _CopyPlan, parts: Sequence[_CopiedPart], kept: int) -> Produced:
        work, reading = self._work, parts[0].reading
        warnings = [*dict.fromkeys(text for part in parts for text in part.reading.warnings)]
        is_mixed = kept or not all(part.reading.shared for part in parts)
        if kept:
            warnings.append(
                f"{kept:,} of the {len(parts):,} parts of {work.output} were read by a sync that"
                " stopped. What has changed since landed with them."
            )
        met = tuple(field for part in parts for field in part.reading.masks_met)
        named = {"consistency": "part" if is_mixed else "table"}
        return Produced(
            **dict(reading) | {"warnings": tuple(warnings), "masks_met": met},
            output=work.output,
            row_count=0,
            parts=tuple(it.stored.model_copy(update=named) for it in parts if it.stored.row_count),
            states=(replace(plan.state, fields=reading.fields),),
            extent=Extent(whole=True, reason=self._mirror.whole),
            mirror=MirrorChange(columns=self._mirror.columns.evolved(reading.types or ())),
            log_held_bytes=self._reader.log_held_bytes,
        )
