"""The rows that are new or changed, by a field that grows whenever a row changes.

A read starts a window before the cursor (`position`), and drops the rows that have landed as they
are (`window`). What has landed is known in one of three ways:

- From the state file of the last sync. This is the usual one.
- By `recall`, from the landed files, when the state file cannot answer for all that will be read:
  the lookback is longer, or the server, request, settings, cursor or key is another.
- Files that went through a model, masks, `types` or Parquet do not hold the lines that were read.
  If only the server or the cursor's type has `moved`, the state file is trusted once a row that it
  knows is met again.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

import anyio

from offtake.engine.batch import Batch, Take
from offtake.model.errors import Corrupt, InvalidInput, ReadFailed
from offtake.model.filter import Condition
from offtake.model.lake import TableState
from offtake.model.plan import Step
from offtake.model.schema import Kind
from offtake.model.traits import CLOCKS, NUMBERS, Traits
from offtake.sync.masks import cover_of, masks_on_cursor
from offtake.sync.methods.base import Method, Outcome, ReadWhole, Resumed
from offtake.sync.methods.increment import Increment, rounded
from offtake.sync.methods.rows import Parse, lines_of, row_parser
from offtake.sync.position import Cursor, place
from offtake.sync.reader import InputReader
from offtake.sync.records import STATE_HEADER
from offtake.sync.steps import varied
from offtake.sync.window import WindowRow, open_window


class CursorMethod(Method):
    # A table can be asked about its cursor, and gives each row once. An API allows neither.
    can_query: ClassVar[bool] = True

    def set_cursor(self, text: str, number: int) -> TableState:
        """The state with which the next sync lands every row from `text`, less the window."""
        table, before, field = self.table, self.table.state.mark, self.table.cursor_field
        scale = before.scale if before else None
        if field and field.kind in (*NUMBERS, *CLOCKS):
            scale = "number" if field.kind in NUMBERS else "time"
        placed = place(text, documents=table.sampled)
        label = f"The cursor of {table.step.label}"
        if any(mask.bound for mask in masks_on_cursor(table)):
            raise InvalidInput(
                f"{label} is masked by its connection, and to set it would reveal its values.",
                fix="`offtake source state reset` makes the next sync read every row again.",
            )
        if placed is None or scale not in (None, placed.scale):
            wanted = {"number": "a number", "time": "a time", None: "a time or a number"}[scale]
            raise InvalidInput(f"{label} is {wanted}.", fix="Write 2026-01-31T09:30:00Z, or 1234.")
        if field and field.kind is Kind.TIMESTAMP and placed.zoned:
            raise InvalidInput(f"{label} has no zone.", fix="Write it as the table does.")
        blank = replace(table.state, mark=None, file=None, since=number)
        cursor = Cursor(replace(table, state=blank), time.time_ns(), by_clock=not self.can_query)
        cursor.allow(placed.position)
        as_text = placed.scale == "time" or bool(before and before.quoted)
        cursor.see(text if as_text else placed.position)
        mark = cursor.finish()
        if mark is None:
            raise InvalidInput(f"{label} cannot be in the future, where it would hide new rows.")
        return replace(blank, mark=replace(mark, floor=None, reached=False))

    async def read(self, reader: InputReader, take: Take) -> Outcome:
        await reader.refuse_own_lake(self.table)
        return await self._read(reader, take)

    async def read_all(self, reader: InputReader, take: Take, changes: Outcome) -> Outcome:
        return await self._read_afresh(reader, take)

    def _take_over(self, before: TableState) -> Resumed:
        if before.method != "full" or not self.table.lands_as_is:
            return super()._take_over(before)
        # Its `since` is the last copy, which holds every row as it then was.
        return self._recalling(
            before,
            f"{before.output} is now incremental, so only rows that differ from its last full copy"
            " landed. Its newest sync_id is no longer the whole table.",
        )

    def _go_on(self, before: TableState) -> Resumed:
        table, now = self.table, self.table.state
        if not table.lands_as_is and _saw_no_row(before):
            return Resumed(table)  # none can land twice
        if (before.cursor, before.scope) == (now.cursor, now.scope) and not self._retyped(before):
            return Resumed(replace(self._holding(before), recall=before.key != now.key))
        if before.scope[2:] != now.scope[2:] and table.lands_as_is:
            return self._with_other_settings(before)
        if table.lands_as_is or not self._may_hold(before):
            return self._recalling(before)
        return Resumed(
            replace(self._holding(before), moved=True),
            f"The server or the cursor's type of {table.step.label} changed. {now.output} went on"
            " from its cursor, so if older rows differ there, sync with --full.",
            other_server=before.scope != now.scope,
        )

    def _with_other_settings(self, before: TableState) -> Resumed:
        """A row with a field that it landed without lands again, and only its key says so."""
        table, label = self.table, self.table.step.label
        landed = {each.name for each in before.fields}
        if not (table.state.key or landed.issuperset(table.columns) or _saw_no_row(before)):
            raise ReadFailed(
                f"{label} has more fields than it landed with, and no key, so its rows would land"
                " again with nothing to say that they are the same.",
                fix=f"Give it a `key`, or sync with --full --table {table.state.output}.",
            )
        note = (
            f"The query, fields or filters of {label} changed, so all of it was read for rows that"
            " had not landed as they are."
        )
        return self._recalling(before, note)

    def _recalling(self, before: TableState, note: str | None = None) -> Resumed:
        """With no cursor, so that every row is read and set against the landed files."""
        state = replace(self.table.state, since=before.since)
        return Resumed(replace(self.table, state=state, recall=True), note)

    def _may_hold(self, before: TableState) -> bool:
        """Whether the same rows are asked for, and are placed and told apart in the same way."""
        now, field, mark = self.table.state, self.table.cursor_field, before.mark
        if mark and field and field.kind in (CLOCKS if mark.scale == "number" else NUMBERS):
            return False
        return (before.cursor, before.key, before.scope[1:]) == (now.cursor, now.key, now.scope[1:])

    def _retyped(self, before: TableState) -> bool:
        field = self.table.cursor_field
        if field is None or field.kind is Kind.ANY:
            return False
        return any(each.name == field.name and each.type != field.type for each in before.fields)

    async def _read(
        self, reader: InputReader, take: Take, emitted: Sequence[WindowRow] = ()
    ) -> Outcome:
        """`emitted` are rows that this sync has landed already."""
        table, state, label = self.table, self.table.state, self.table.step.label
        traits, began = await reader.traits(table.step), time.time_ns()
        cursor, parse = Cursor(table, began, by_clock=not self.can_query), self._parser(traits)
        async with open_window(reader.landing, cover_of(table)) as window:
            rows = Increment(label, cursor, window, parse, copies=self.can_query)
            recalled, warnings = False, []
            if table.mirrored and cursor.widened:
                raise ReadWhole("its lookback is longer")
            if table.recall or cursor.widened:
                recalled = await self._recall(reader, rows, emitted)
                if not recalled:
                    cursor.narrow()
                    warnings.append(
                        f"The longer lookback of {label} takes effect only as the cursor moves on,"
                        " since its landed files cannot say which older rows they hold."
                    )
            if state.file and not recalled:
                await window.load(state.file)
            steps = self._steps(cursor, traits)
            await self._find_ceiling(reader, cursor, parse, steps[0])
            first = table.snapshot and not (state.file or state.mark or recalled)
            field, recent = table.cursor_field, None
            if first and field and field.kind in (*CLOCKS, Kind.INTEGER):
                # Here, so that only a first read waits for pyarrow to load.
                from offtake.sync.methods.recent import RecentRows

                recent = RecentRows(field, cursor, began)
            async with rows.taking(take, recent) as sift:
                reading, *_ = [await reader.read(step, sift) for step in steps]
            warnings += await self._land_doubtful(reader, rows, take)
            if rows.count and cursor.scale is None:
                warnings.append(
                    f"No row of {label} has a date or a number at {state.cursor!r}, so every sync"
                    " reads all of it."
                )
            by_hand = state.mark is not None and not state.mark.reached
            if table.moved and state.mark and not (by_hand or rows.recognised):
                raise self._unknown(
                    f"The server or the cursor's type of {label} changed, and none of the last"
                    " sync's newest rows is there as it was"
                )
            if not rows.reached and await self._has_only_earlier_rows(reader, cursor):
                if not by_hand:
                    return await self._start_again(reader, take, rows.unplaced)
                warnings.append(f"The cursor set for {label} is past all its rows.")
            mark = cursor.finish()
            if mark and by_hand and not rows.reached:
                mark = replace(mark, reached=False)
            floor = -math.inf if mark is None or cursor.floor is None else rounded(cursor.floor)
            file = await window.save(reader.target, table.step.path, floor)
        state = replace(state, mark=mark, file=file, fields=reading.fields)
        return Outcome(state, (*reading.warnings, *warnings))

    def _parser(self, traits: Traits) -> Parse:
        return row_parser(self.table)

    def _steps(self, cursor: Cursor, traits: Traits) -> list[Step]:
        """Reads that between them give every row of the window, and perhaps older ones."""
        step, field = self.table.step, self.table.cursor_field
        bound = cursor.bound() if self.table.filterable else None
        if field is None or bound is None:
            return [step]
        conditions = [Condition(field=field.name, operator="gte", values=(bound,), or_null=True)]
        # Like NULL these say "no time", but they sort before every window.
        if never := tuple(word for word in field.literals or () if word.startswith(("-", "0000"))):
            conditions.append(Condition(field=field.name, operator="in", values=never))
        return [
            varied(step, conditions=(*step.conditions, each), estimated_rows=None)
            for each in conditions
        ]

    async def _recall(
        self, reader: InputReader, rows: Increment, emitted: Sequence[WindowRow]
    ) -> bool:
        """False if the landed files cannot say, where the state file can do instead."""
        with suppress(Corrupt):
            if self.table.lands_as_is:
                await rows.learn(reader.landed(self.table.state), emitted)
                return True
        if self.table.recall:
            label = self.table.step.label
            raise self._unknown(f"The server, request, settings, cursor or key of {label} changed")
        return False

    async def _find_ceiling(
        self, reader: InputReader, cursor: Cursor, parse: Parse, step: Step
    ) -> None:
        """With no snapshot, a number that grows during the read could hide a change behind it."""
        table, field = self.table, self.table.cursor_field
        if table.snapshot or field is None or field.kind in CLOCKS or cursor.scale == "time":
            return

        async def take(batch: Batch) -> None:
            for line in lines_of(batch):
                placed = place(parse(line)[0], documents=table.sampled)
                if placed and placed.scale == "time":
                    scope.cancel()  # the clock is its ceiling
                    return
                if placed:
                    cursor.allow(placed.position)

        with anyio.CancelScope() as scope:
            await reader.read(varied(step, fields=(field.name,)), take)

    async def _land_doubtful(self, reader: InputReader, rows: Increment, take: Take) -> list[str]:
        """Further copies of landed rows, where the state file cannot say how many landed."""
        if not rows.doubtful:
            return []
        lines = None
        with suppress(Corrupt):
            if self.table.lands_as_is:
                lines = await rows.unlanded_copies(reader.landed(self.table.state))
        # Only the first read of a snapshot landed every copy without counting them.
        if lines is None and self.table.snapshot:
            return [
                f"{self.table.step.label} has equal rows with one key, which were taken to have"
                " landed. If any came after its first sync, sync with --full."
            ]
        await take(rows.batch_of(rows.doubtful if lines is None else lines))
        return []

    async def _has_only_earlier_rows(self, reader: InputReader, cursor: Cursor) -> bool:
        """After an empty window. Unlike a clock, a counter can start again."""
        if not self.can_query or cursor.scale != "number" or cursor.start is None:
            return False
        step, field = self.table.step, self.table.cursor_field
        bound = cursor.bound() if self.table.filterable else None
        if step.conditions and field and bound is not None:
            # The newest rows may only have stopped passing the table's filters.
            in_window = Condition(field=field.name, operator="gte", values=(bound,))
            if await _has_rows(reader, varied(step, conditions=(in_window,))):
                return False
        return await _has_rows(reader, step)

    async def _start_again(
        self, reader: InputReader, take: Take, emitted: Sequence[WindowRow]
    ) -> Outcome:
        """Read every row, as a table that was rebuilt or restored has its new ones far back."""
        table = self.table
        if table.mirrored:
            raise ReadWhole("its cursor was past all its rows")
        cause = f"The cursor of {table.step.label} was past all its rows, as after a restore"
        if not table.lands_as_is:
            raise self._unknown(cause)
        self.table = replace(table, state=replace(table.state, mark=None, file=None), recall=True)
        outcome = await self._read(reader, take, emitted)
        note = f"{cause}, so all of it was read for rows that had not landed."
        return outcome._replace(warnings=(*outcome.warnings, note))

    def _unknown(self, cause: str) -> ReadFailed | ReadWhole:
        """To read on could lose rows, and to start again would double them, but not in a mirror."""
        if self.table.mirrored:
            return ReadWhole("its cursor's type or its server changed")
        files = "Its landed files are gone or altered, and so"
        witness = (
            files if self.table.lands_as_is else "What a model, masks, `types` or Parquet landed"
        )
        return ReadFailed(
            f"{cause}. {witness} cannot say which rows have landed.",
            fix="Sync with --full to land every row again, or say where to go on from with"
            " `offtake source state set`.",
        )


async def _has_rows(reader: InputReader, step: Step) -> bool:
    found = []

    async def take(batch: Batch) -> None:
        found.append(batch.rows)

    await reader.read(varied(step, limit=1), take)
    return any(found)


def _saw_no_row(state: TableState) -> bool:
    return state.mark is None and (state.file is None or state.file.size_bytes == len(STATE_HEADER))
