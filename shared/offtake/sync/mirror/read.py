"""Reading one table for its mirror.

The task's object is a data file of the mirror as it stands: all rows, or only the new versions.
"""

from contextlib import ExitStack, nullcontext

from offtake.engine.read import Emit, RowTally
from offtake.model.lake import Extent
from offtake.model.manifest import Reading
from offtake.model.mirror import MirrorFile
from offtake.sync.capture.changes import own_lane
from offtake.sync.mirror.changes import Landed, MirrorRead, produced_of
from offtake.sync.mirror.held import Spill
from offtake.sync.mirror.parts import copy_in_parts, masks_met, staged_part
from offtake.sync.reader import InputReader
from offtake.sync.records import MirrorChange, MirrorWork, Produced, Work
from offtake.sync.steps import varied


async def read_mirror(reader: InputReader, work: Work, mirror: MirrorWork, emit: Emit) -> Produced:
    base = mirror.base
    if not (base and mirror.drops_same) or work.inputs[0].state.log:
        return await _read(reader, work, mirror, emit)
    with Spill() as spill:
        produced = await _read(reader, work, mirror, spill.emit)
        # Only a table that is always copied whole: no later sync looks a key up in its files.
        is_copy = all(it.method in ("full", "cdc") and not it.log for it in produced.states)
        is_alike = produced.mirror == MirrorChange(columns=base.columns) and not base.deletes
        if is_copy and is_alike and mirror.settings == base.settings:
            digests = [await spill.digest()] if spill.rows else []
            if digests == [file.sha256 for file in base.files]:
                same = {"row_count": 0, "extent": Extent(whole=False, removed=0)}
                return produced.model_copy(update=same)
        await spill.send(emit)
        return produced


async def _read(reader: InputReader, work: Work, mirror: MirrorWork, emit: Emit) -> Produced:
    if work.model:
        from offtake.sync.model_output import model_rows

        counted = RowTally(emit)
        states, reading = await model_rows(reader, work, work.model, counted.emit)
        extent = Extent(whole=True, reason=mirror.whole)
        produced = produced_of(reader, work, reading, counted.rows, extent, mirror.columns)
        return produced.model_copy(update={"states": tuple(states)})
    copy = await copy_in_parts(reader, work, mirror, emit)
    if copy and {part.consistency for part in copy.parts} != {"table"}:
        return await _levelled(reader, work, mirror, copy, emit)
    with ExitStack() as stack:
        return copy or await MirrorRead(reader, work, mirror, emit, stack).run()


async def _levelled(
    reader: InputReader, work: Work, mirror: MirrorWork, copy: Produced, emit: Emit
) -> Produced:
    """Parts of different moments, and as one more what has changed since before the first."""
    assert copy.mirror is not None
    (state,), step, columns = copy.states, work.inputs[0].step, copy.mirror.columns
    step = varied(step, masks=masks_met(step))
    if step.capture:
        step = varied(step, capture=step.capture.model_copy(update={"mark": state.log}))
    mirror = mirror.model_copy(update={"whole": None, "reads_keys": not step.capture})
    work, files = work.with_input(step=step, state=state), [*map(MirrorFile.of, copy.parts)]
    number = max((part.part or 0 for part in copy.parts), default=0) + 1
    # The sync's own lane has read the log for a table that had no position.
    log = own_lane(reader.core, reader.target.tenant, [step]) if step.capture else nullcontext()
    async with log, staged_part(reader, work, work.target, number, emit) as out:
        with ExitStack() as stack:
            reading = MirrorRead(reader, work, mirror, out.emit, stack)
            later = await reading.since(Landed(columns, files))
    last = out.stored(Reading.model_validate(dict(later), extra="ignore"))
    kept = () if later.extent and later.extent.whole else copy.parts
    parts = (each for each in (*kept, last) if each.row_count)
    return later.model_copy(
        update={
            "row_count": 0,
            "parts": tuple(each.model_copy(update={"consistency": "table"}) for each in parts),
            "extent": copy.extent,
            "warnings": tuple(dict.fromkeys((*copy.warnings, *later.warnings))),
            "masks_met": (*copy.masks_met, *later.masks_met),
        }
    )
