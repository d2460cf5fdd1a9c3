"""What every method does, and the changes to a source that all of them meet alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from offtake.engine.batch import Take
from offtake.engine.discretion import without_members
from offtake.model.lake import Extent, TableState
from offtake.sync.masks import masks_changed
from offtake.sync.reader import InputReader
from offtake.sync.records import Input


class Resumed(NamedTuple):
    table: Input
    # What the user should know, if the rows land in a new way.
    note: str | None = None
    # Whether it goes on from a cursor that was taken on another server.
    other_server: bool = False


class RowRuns(NamedTuple):
    """Some of a mirror's rows, by their places in the order in which they landed."""

    runs: Sequence[tuple[int, int]]  # each from its start to before its end, in order
    total: int  # how many rows the mirror must have, for those to be the ones


class Outcome(NamedTuple):
    """The state to commit with exactly the rows that were taken."""

    state: TableState
    warnings: tuple[str, ...]
    # Whether those rows are the whole table. If not, they and `reader.remove` are its changes.
    extent: Extent | None = None
    dropped: RowRuns | None = None


class ReadWhole(Exception):
    """A mirror's changes cannot be trusted to make it equal. The rows taken so far are dropped."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Method(ABC):
    """One input's method. `resume` runs where the sync is planned, and `read` perhaps elsewhere.

    All that passes between them is the `Input`. What a method keeps there, no other module reads.
    """

    def __init__(self, table: Input) -> None:
        self.table = table

    def resume(self, before: TableState, *, full: bool) -> Resumed:
        """Give an input that has no state as much of the last sync's as still holds."""
        now = self.table.state
        if (before.model or now.model) and set(before.model).isdisjoint(now.model):
            # The rows that the old model left out would otherwise never land.
            return self._restart(
                before, f"The model of {now.output} changed, so all of it landed again."
            )
        remasked = masks_changed(before, now)
        outline = None if full or remasked else before.outline
        new_masks = self.table.step.masks if remasked and self.table.sampled else ()
        fields = without_members(before.fields, new_masks)
        self.table = replace(self.table, state=replace(now, fields=fields, outline=outline))
        if full:
            return Resumed(self.table)
        if remasked:
            return self._restart(before, remasked)
        if before.origin != now.origin:
            note = f"{now.table} is another table than at the last sync, so all of it landed."
            return self._restart(before, note)
        if before.retyped and now.method != "full":
            state = replace(self.table.state, retyped=True)
            self.table = replace(self.table, state=state, lands_as_is=False)
        if before.method != now.method:
            return self._take_over(before)
        return self._go_on(before)

    @abstractmethod
    async def read(self, reader: InputReader, take: Take) -> Outcome:
        """Give `take` the rows to land. It changes nothing that another attempt can see."""

    async def read_all(self, reader: InputReader, take: Take, changes: Outcome) -> Outcome:
        """For a mirror, after `read` in the same attempt: every row, in place of those."""
        reading = await reader.read(self.table.step, take)
        return Outcome(replace(changes.state, fields=reading.fields), reading.warnings)

    async def _read_afresh(self, reader: InputReader, take: Take) -> Outcome:
        state = replace(self.table.state, mark=None, file=None)
        self.table = replace(self.table, state=state, old_options=None)
        return await self.read(reader, take)

    @abstractmethod
    def _go_on(self, before: TableState) -> Resumed:
        """From the state that this same method left for this same table."""

    def _take_over(self, before: TableState) -> Resumed:
        """From another method's state."""
        output = self.table.state.output
        note = f"{output} is read in another way than at the last sync, so all of it landed."
        if before.method == "full":
            note = f"{output} is now incremental, and began with one more full copy."
        return self._restart(before, note)

    def _restart(self, before: TableState, note: str) -> Resumed:
        return Resumed(self.table, note)

    def _holding(self, before: TableState) -> Input:
        """The input, knowing all that the last sync knew to have landed."""
        state = replace(self.table.state, mark=before.mark, file=before.file, since=before.since)
        return replace(self.table, state=state)
