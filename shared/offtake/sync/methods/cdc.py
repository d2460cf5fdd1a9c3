"""The rows whose keys the source's log names, as the table has them in the sync's snapshot.

    the log names    1  2  3         since the table's mark
    the table has    1     3  4      in the snapshot, and within the filters
    so there land    1     3         and 2 is gone

Reading a key again does no harm. In any doubt the table is read whole, and the manifest says why.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import msgspec

from offtake.documents.raw import only_members
from offtake.engine.batch import Batch, Lines, Take
from offtake.engine.capture import Key, LogLane
from offtake.engine.lanes import lane_for
from offtake.engine.waits import listening
from offtake.formats.arrow.columns import Columns
from offtake.model.errors import ReadFailed
from offtake.model.lake import Extent, TableState
from offtake.model.manifest import Column
from offtake.model.schema import Table
from offtake.sync.capture.changes import SyncChanges
from offtake.sync.capture.keys import ChangedKeys
from offtake.sync.methods.base import Method, Outcome, Resumed
from offtake.sync.methods.rows import lines_of
from offtake.sync.reader import InputReader
from offtake.sync.records import Input
from offtake.sync.steps import varied

_STRAYS_CHECKED = 10_000


class CdcMethod(Method):
    async def read(self, reader: InputReader, take: Take) -> Outcome:
        step, state = self.table.step, self.table.state
        held = lane_for(await reader.connection(step))
        assert held is not None
        log = await SyncChanges.of(held, reader.core.stall_seconds)
        changes, reader.log_held_bytes = log.tables[state.output], log.held_bytes
        state = replace(state, log=changes.mark)
        if changes.reason is None:
            fields, warnings = await self._read_keys(reader, log.lane, changes.keys, take)
            state = replace(state, fields=fields or state.fields)
            return Outcome(state, warnings, Extent(whole=False))
        reading = await reader.read(step, take)
        notes = []
        if changes.mark is None:
            notes.append(f"Each sync copies {step.label} whole, as {changes.reason}.")
        elif changes.before:
            notes.append(f"{step.label} was read whole, as {changes.reason}.")
        return Outcome(
            replace(state, fields=reading.fields),
            (*reading.warnings, *notes),
            Extent(whole=True, reason=changes.reason),
        )

    def _go_on(self, before: TableState) -> Resumed:
        if before.scope != self.table.state.scope:
            return self._restart(
                before,
                f"The fields, key, filters or types of {self.table.step.label} changed, so all of"
                " it landed again.",
            )
        table = self._with_capture(mark=before.log)
        self.table = replace(table, state=replace(table.state, log=before.log, since=before.since))
        return Resumed(self.table)

    def _restart(self, before: TableState, note: str) -> Resumed:
        self.table = self._with_capture(why_whole="its fields or its settings changed")
        return Resumed(self.table, note)

    def _with_capture(self, **changes: object) -> Input:
        step = self.table.step
        assert step.capture is not None
        capture = step.capture.model_copy(update=changes)
        return replace(self.table, step=varied(step, capture=capture))

    async def _read_keys(
        self, reader: InputReader, lane: LogLane, keys: ChangedKeys, take: Take
    ) -> tuple[tuple[Column, ...], tuple[str, ...]]:
        """Returns the fields that were read, and any warnings."""
        step, key = self.table.step, self.table.state.key
        fields, warnings = dict[str, Column](), dict[str, None]()
        spell = varied(step, fields=key, conditions=())
        # Rows that came for a key that only equals theirs, as `a` does `A` under some collations.
        # The log names their own key too, and they land with that, so as to land once.
        strays = set[bytes]()
        asked, unmet = set[bytes](), set[bytes]()
        any_taken = False

        async def sift(batch: Batch) -> None:
            nonlocal any_taken
            names = _names(batch, key)
            if not asked.issuperset(names):
                keep = [name in asked for name in names]
                others = (name for name in names if name not in asked)
                strays.update(islice(others, _STRAYS_CHECKED - len(strays)))
                batch = batch.only(keep)
            unmet.difference_update(names)
            any_taken = True
            await take(batch)

        async def spelled(batch: tuple[Key, ...]) -> tuple[Batch, list[bytes]]:
            with listening(step.label, reader.core.stall_seconds):
                rows = await lane.spell_keys(varied(spell, row_keys=batch))
            if rows.rows != len(batch):
                raise self._unmatched()
            return rows, _names(rows, key)

        for batch in keys.batches():
            rows, names = await spelled(batch)
            asked, unmet = set(names), set(names)
            reading = await reader.read(varied(step, row_keys=batch, estimated_rows=None), sift)
            fields |= {field.name: field for field in reading.fields}
            warnings |= dict.fromkeys(reading.warnings)
            if unmet:
                await reader.remove(rows.only([name in unmet for name in names]))
        for batch in keys.batches() if strays else ():
            strays.difference_update((await spelled(batch))[1])
        if strays:
            raise self._unmatched()
        if not any_taken:
            table = Table(
                name=step.table,
                relation=step.relation,
                fields=self.table.declared,
                sampled=self.table.sampled,
            )
            await take(Lines(table, b""))
        return tuple(fields.values()), tuple(warnings)

    def _unmatched(self) -> ReadFailed:
        return ReadFailed(
            f"The keys in the log of {self.table.step.label} do not match those of its rows.",
            fix=f"Sync with --full --table {self.table.state.output}. If it comes back, give the"
            " table `cursor: null`, so that each sync copies it.",
        )


def _names(batch: Batch, key: Sequence[str]) -> list[bytes]:
    """Each row's key as NDJSON, which is alike in both forms of batch."""
    if isinstance(batch, Columns):
        narrow = Columns(batch.table, batch.rows, {name: batch.vector(name) for name in key})
        return lines_of(narrow)
    parse, line = only_members(frozenset(key)).decode, msgspec.json.encode
    rows = map(parse, lines_of(batch))
    return [line({name: row.get(name) for name in key}) for row in rows]
