"""One table's changes, set against its mirror.

The new versions of rows wait in a temporary file until it is known that they will do. If anything
says that the mirror would not then equal the source, the table is read whole instead.
"""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from offtake.destinations.iceberg.compare import compared
from offtake.destinations.iceberg.files import Positions, in_thread, paired
from offtake.destinations.iceberg.keys import MirrorKey, SortedKeys
from offtake.destinations.iceberg.merge import at_places, gather, superseded
from offtake.engine.batch import Read, Take
from offtake.engine.read import Emit, RowTally
from offtake.model.errors import Corrupt, ReadFailed
from offtake.model.lake import Extent
from offtake.model.manifest import Blob, Reading
from offtake.model.mirror import Comparison, MirrorFile
from offtake.model.mirror_columns import MirrorColumns
from offtake.model.plan import Step
from offtake.model.schema import Kind
from offtake.sync.drift import compare
from offtake.sync.methods import method_of
from offtake.sync.methods.base import Outcome, ReadWhole, RowRuns
from offtake.sync.mirror.files import files_of
from offtake.sync.mirror.held import HeldFile, Spill
from offtake.sync.mirror.moment import one_moment
from offtake.sync.reader import InputReader
from offtake.sync.records import MirrorChange, MirrorWork, Produced, Work
from offtake.sync.removals import key_columns, key_step, on_removal
from offtake.sync.steps import varied


class Landed(NamedTuple):
    """What changes are applied to."""

    columns: MirrorColumns
    files: Sequence[MirrorFile]
    deletes: Sequence[MirrorFile] = ()
    manifests: Sequence[Blob] = ()

    @property
    def row_count(self) -> int:
        return sum(file.row_count - file.deleted for file in self.files)


class _WholeRead(NamedTuple):
    held: HeldFile
    outcome: Outcome


class MirrorRead:
    def __init__(
        self, reader: InputReader, work: Work, mirror: MirrorWork, emit: Emit, stack: ExitStack
    ) -> None:
        self._reader, self._work, self._mirror = reader, work, mirror
        self._emit, self._stack = emit, stack
        (self._table,) = work.inputs
        self._files = files_of(reader.landing, work)
        self._outcome = Outcome(self._table.state, ())
        # With no snapshot, a write during a comparison must not count as a difference. So the copy
        # comes first, and the reads after it say which of its rows are out of date.
        state = self._table.state
        self._copies_first = bool(mirror.compare and state.cursor and not self._table.snapshot)

    async def run(self) -> Produced:
        mirror, base = self._mirror, self._mirror.base
        if mirror.whole or base is None:
            return await self._stream(self._read_new, mirror.whole)
        return await self.since(
            Landed(base.columns, base.files, base.deletes, base.snapshot.manifests)
        )

    async def since(self, base: Landed) -> Produced:
        comparison = None
        try:
            return await self._changes(base)
        except ReadWhole as doubt:
            reason = doubt.reason
        except _Damaged as damage:
            reason, comparison = damage.reason, Comparison(missing=max(base.row_count, 1))
        return await self._stream(self._read_again, reason, comparison)

    async def _stream(
        self, read: Read, reason: str | None, comparison: Comparison | None = None
    ) -> Produced:
        counted = RowTally(self._emit)
        reading = await self._reader.core.encode(self._work.written, read, counted.emit)
        said = self._outcome.extent
        if self._mirror.whole and said and not said.whole:
            raise ReadFailed(f"{self._table.step.label} gave only its changes.", fix="Sync again.")
        extent = Extent(whole=True, reason=reason, compared=comparison)
        return self._produced(reading, counted.rows, extent, self._mirror.columns)

    async def _changes(self, base: Landed) -> Produced:
        mirror, table, gone = self._mirror, self._table, None
        step = _within(self._work.written, base.columns)
        cursor = self._cursor_in(base.columns)
        names = (*table.state.key, *(cursor.names if cursor else ()))
        keyed = self._work.with_input(state=replace(table.state, key=names))
        keys = _within(key_step(keyed), base.columns, key_columns(names))

        async def hold_gone(read: Read) -> None:
            nonlocal gone
            gone = await self._hold(keys, read)

        present = copy = None
        reads_twice = mirror.reads_keys or mirror.compare
        async with one_moment(self._reader, table.step) if reads_twice else nullcontext():
            if self._copies_first:
                copy = await self._copy(step)
            # Keys first. With no snapshot, a row that comes between the two is then read.
            if mirror.reads_keys:
                only_keys = varied(table.step, fields=names)
                present = await self._hold(keys, partial(self._reader.read, only_keys))
            async with on_removal(self._reader, hold_gone):
                new = await self._hold(step, self._read_new)
            changes, fields = self._outcome, self._outcome.state.fields
            if changes.extent and changes.extent.whole:
                return await self._send(new, changes.extent)
            if fields and not table.sampled and compare("", table.state.fields, fields):
                raise ReadWhole("its fields changed")  # perhaps with new values in every row
            columns = new.columns if new.rows else base.columns
            if not base.columns.grows_to(columns.types):
                raise ReadWhole("a field needs another type")
            if mirror.compare and not copy:
                copy = await self._copy(_within(step, columns))
        try:
            deletes = await in_thread(partial(self._drop, base, changes.dropped))
            left = base._replace(deletes=[*base.deletes, *deletes])
            positions, replaced = await in_thread(
                partial(self._locate, left, columns, new, gone, present, cursor)
            )
            deletes += await in_thread(partial(self._files.write_positions, positions))
            comparison = copy and await self._compare(base, deletes, new, present, copy.held)
        except Corrupt as error:
            raise _Damaged(error.message.removesuffix(".")) from None
        if copy and comparison and not comparison.is_equal:
            extent = Extent(whole=True, reason="it differed from the source", compared=comparison)
            self._outcome = copy.outcome
            return await self._send(copy.held, extent)
        self._outcome = changes
        unseen = table.state.method in ("cursor", "watermark") and not (present or copy)
        extent = Extent(
            whole=False,
            removed=sum(each.row_count for each in deletes) - replaced,
            deletes_unseen=unseen or None,
            compared=comparison,
        )
        produced = await self._send(new, extent)
        change = MirrorChange(columns=columns, deletes=tuple(deletes))
        return produced.model_copy(update={"mirror": change})

    def _cursor_in(self, columns: MirrorColumns) -> MirrorKey | None:
        """Read with all keys, it shows the changes that left a row behind the window: a restore
        from a backup, or a commit later than the lookback."""
        state = self._table.state
        if not (self._mirror.reads_keys and state.cursor):
            return None
        cursor = MirrorKey.of(self._table.step.label, [state.cursor], columns.types)
        if cursor is None or cursor.columns & {*state.key} or state.cursor in state.key:
            return None
        (type_,) = cursor.types
        return cursor if type_ and type_.kind is not Kind.ANY else None

    def _drop(self, base: Landed, dropped: RowRuns | None) -> list[MirrorFile]:
        if dropped is None:
            return []
        if dropped.total != base.row_count:
            raise ReadWhole("its rows could not be told by their files")
        found = at_places(self._files, paired(base.files, base.deletes), dropped.runs)
        return [file for positions in found for file in self._files.write_positions(positions)]

    def _locate(
        self,
        base: Landed,
        columns: MirrorColumns,
        new: HeldFile,
        gone: HeldFile | None,
        present: HeldFile | None,
        cursor: MirrorKey | None,
    ) -> tuple[Positions, int]:
        """The rows to delete, and how many of them have a new version."""
        mirror, label = self._mirror, self._table.step.label
        is_appended = self._table.state.method == "files"
        key = MirrorKey.of(label, mirror.key, columns.types)
        if not (new.rows or gone or present) or (is_appended and not key):
            return {}, 0
        if key is None:
            raise ReadWhole("its key lies within a list or within JSON text")
        with ExitStack() as stack:
            found = superseded(
                self._files,
                paired(base.files, base.deletes),
                columns,
                key,
                new=_keys_of(stack, new, key),
                gone=_keys_of(stack, gone, key, unique=False),
                present=_keys_of(stack, present, key, cursor) if present else None,
                cursor=cursor,
            )
        if is_appended and found.replaced:
            raise key.not_unique()
        if found.unread and not mirror.compare:
            raise ReadWhole("it has rows that its cursor did not show")
        return found.positions, found.replaced

    async def _compare(
        self,
        base: Landed,
        deletes: Sequence[MirrorFile],
        new: HeldFile,
        present: HeldFile | None,
        copy: HeldFile,
    ) -> Comparison:
        """Of the mirror as the changes would leave it, read from its files as any reader would."""
        await self._files.check(base.manifests)
        added = [new] if new.rows and not self._copies_first else []
        sides = [base.columns, *(each.columns for each in added)]
        columns = copy.columns if copy.rows else sides[-1]
        if not all(each.grows_to(columns.types) for each in sides):
            return Comparison(different=copy.rows)
        key = MirrorKey.of(self._table.step.label, self._mirror.key, columns.types)

        def run() -> Comparison:
            landed = self._files.rows(paired(base.files, [*base.deletes, *deletes]), columns)
            mirror = chain(landed, *(each.tables(columns) for each in added))
            with ExitStack() as stack:
                changed, listed = stack.enter_context(SortedKeys()), None
                if self._copies_first and key and copy.rows:
                    changed = _keys_of(stack, new, key)
                    listed = _keys_of(stack, present, key) if present else None
                return compared(copy.tables(columns), mirror, key, changed=changed, present=listed)

        return await in_thread(run)

    async def _read_new(self, take: Take) -> Reading:
        self._outcome = await method_of(self._table).read(self._reader, take)
        return Reading(fields=self._outcome.state.fields, warnings=self._outcome.warnings)

    async def _read_again(self, take: Take) -> Reading:
        self._outcome = await method_of(self._table).read_all(self._reader, take, self._outcome)
        return Reading(fields=self._outcome.state.fields, warnings=self._outcome.warnings)

    async def _hold(self, step: Step, read: Read) -> HeldFile:
        spill = self._stack.enter_context(Spill())
        reading = await self._reader.core.encode(step, read, spill.emit)
        return HeldFile(spill, reading, step.mirror or MirrorColumns())

    async def _copy(self, step: Step) -> _WholeRead:
        return _WholeRead(await self._hold(step, self._read_again), self._outcome)

    async def _send(self, held: HeldFile, extent: Extent) -> Produced:
        await held.spill.send(self._emit)
        return self._produced(held.reading, held.rows, extent, held.before)

    def _produced(
        self, reading: Reading, rows: int, extent: Extent, before: MirrorColumns
    ) -> Produced:
        produced = produced_of(self._reader, self._work, reading, rows, extent, before)
        return produced.model_copy(update={"states": (self._outcome.state,)})


class _Damaged(Exception):
    """A file of the mirror is gone, or is not what was written."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def produced_of(
    reader: InputReader,
    work: Work,
    reading: Reading,
    rows: int,
    extent: Extent,
    before: MirrorColumns,
) -> Produced:
    # With no rows, documents have no fields. A reader of the empty table still wants its columns.
    is_unknown = not rows and not work.model and work.inputs[0].sampled and before.types
    columns = before if is_unknown else before.evolved(reading.types or ())
    compares = work.mirror and work.mirror.compare
    # Rows that were read whole are what any comparison would be made with.
    comparison = (extent.compared or Comparison()) if compares else None
    return Produced(
        **dict(reading) | {"skipped": reader.skipped or None},
        log_held_bytes=reader.log_held_bytes,
        output=work.output,
        row_count=rows,
        states=(),
        extent=extent.model_copy(update={"compared": comparison}),
        mirror=MirrorChange(columns=columns),
    )


def _keys_of(
    stack: ExitStack,
    held: HeldFile | None,
    key: MirrorKey,
    cursor: MirrorKey | None = None,
    *,
    unique: bool = True,
) -> SortedKeys:
    keys = stack.enter_context(SortedKeys(key if unique else None))
    if not (held and held.rows):
        return keys
    for each in filter(None, (key, cursor)):
        if each != MirrorKey.of(each.label, each.names, held.columns.types):
            raise ReadWhole("a field needs another type")
    return gather(keys, key, held.columns, [held.open()], cursor)


def _within(step: Step, columns: MirrorColumns, only: set[str] | None = None) -> Step:
    """For rows that are to lie beside those of these columns."""
    types = tuple(each for each in columns.types if only is None or each.name in only)
    return varied(step, earlier_types=types, mirror=columns)
