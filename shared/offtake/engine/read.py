"""The reading half: one step, from its connector into checked and counted batches."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio
from anyio import to_thread

from offtake.engine.batch import Batch, Lines, Read, Take
from offtake.engine.discretion import discreetly, noted
from offtake.engine.ports import Connector
from offtake.engine.waits import excused, heard, listening
from offtake.model.errors import ReadFailed, ReadInterrupted, SourceFull, TooLarge
from offtake.model.limits import setting_of
from offtake.model.manifest import Column, Reading
from offtake.model.plan import Step
from offtake.model.schema import Table

# How long a read may wait for its source, or for its rows to be taken, while it holds locks.
STALL_SECONDS = 900


@dataclass(frozen=True)
class Block:
    """The next bytes of an object, and how many rows they add to it."""

    data: bytes
    rows: int


Emit = Callable[[Block], Awaitable[None]]
# A format: it calls `read`, and emits the object that those rows make.
Encode = Callable[[Step, Read, Emit], Awaitable[Reading]]
BorrowSlots = Callable[[int], Awaitable[int]]


async def no_slots(wanted: int) -> int:
    return 0


async def discard(block: Block) -> None:
    pass


class RowTally:
    def __init__(self, emit: Emit) -> None:
        self.rows = 0
        self._emit = emit

    async def emit(self, block: Block) -> None:
        self.rows += block.rows
        await self._emit(block)


class _Outlet:
    def __init__(
        self,
        connector: Connector,
        step: Step,
        take: Take,
        max_row_bytes: int,
        borrow: BorrowSlots,
        stall_seconds: float | None,
    ) -> None:
        self.rows = 0
        self.max_row_bytes = max_row_bytes
        self.stall_seconds = stall_seconds
        self.scope = anyio.CancelScope()
        self._connector = connector
        self._step = step
        self._take = take
        self._borrow = borrow
        self._table: Table | None = None
        self._turn = anyio.Lock()
        self._lost: Exception | None = None

    @property
    def is_sampled(self) -> bool:
        return self._table is None or self._table.sampled

    def declare(self, table: Table) -> Table:
        self._table = table if table.sampled else table.with_fields(self._step.selected(table))
        for mask in self._step.idle_masks:
            if mask.comes_with([field.name for field in self._table.fields]):
                raise ReadFailed(
                    f"{self._step.label} gained the field {mask.field!r}, which is to be masked,"
                    " after the job was planned.",
                    fix="Run it again.",
                )
        return self._table

    async def borrow_slots(self, wanted: int) -> int:
        with excused():
            return await self._borrow(wanted)

    async def write(self, rows: Batch | bytes) -> None:
        try:
            await self._write(rows)
        except Exception as error:
            self._lost = self._lost or error
            raise
        except anyio.get_cancelled_exc_class():
            what = f"The connector gave up writing some rows of {self._step.label}."
            self._lost = self._lost or ReadFailed(what)
            raise

    def check_whole(self) -> None:
        """A connector that caught what `write` raised has left out those rows."""
        if self._lost and not self.scope.cancel_called:  # as it is at the step's limit
            raise self._lost

    def reading_so_far(self) -> Reading:
        """For a read that ends at its limit, before the connector can return its own."""
        fields = self._table.fields if self._table and not self._table.sampled else ()
        return Reading(fields=tuple(Column(name=each.name, type=each.type) for each in fields))

    async def _write(self, rows: Batch | bytes) -> None:
        heard()
        async with self._turn:
            batch = await self.lines(rows) if isinstance(rows, bytes | bytearray) else rows
            limit = self._step.limit
            if limit is not None:
                batch = batch.head(limit - self.rows)
            for piece in batch.pieces() if batch.rows else ():
                if piece.most_bytes > self.max_row_bytes:
                    await to_thread.run_sync(self._check_size, piece)
                self.rows += piece.rows
                await self._hand_over(piece)
            if self.rows == limit:
                self.scope.cancel()

    async def lines(self, data: bytes) -> Lines:
        step = self._step
        if data and not data.endswith(b"\n"):
            raise ReadFailed(f"The connector cut a row of {step.label} short.")
        if self._table is None and step.encoding.is_typed:
            found = (await self._connector.discover(sample=False)).table(step.table)
            self._table = found and self.declare(found)
        unknown = Table(name=step.table, relation=step.relation, sampled=True)
        return Lines(self._table or unknown, data)

    async def _hand_over(self, batch: Batch) -> None:
        with excused(), anyio.move_on_after(self.stall_seconds) as waiting:
            await self._take(batch)
        if waiting.cancelled_caught:
            raise ReadInterrupted(
                f"Reading {self._step.label} stopped, so as to free the source's snapshot and"
                f" locks: its rows were not taken for {self.stall_seconds:g} seconds.",
                fix="Check the destination and try again, or raise OFFTAKE_STALL_SECONDS.",
            )

    def _check_size(self, batch: Batch) -> None:
        data, most = batch.ndjson(), self.max_row_bytes
        if len(data) > most and max(map(len, data.split(b"\n"))) > most:
            raise row_too_large(self._step, most)


def row_too_large(step: Step, most: int) -> TooLarge:
    return TooLarge(
        f"A row of {step.label} is larger than the limit of {most:,} bytes.",
        fix=f"Leave out its largest fields, or raise {setting_of('max_row_bytes')}.",
    )


async def read_step(
    connector: Connector,
    step: Step,
    take: Take,
    max_row_bytes: int,
    borrow: BorrowSlots = no_slots,
    stall_seconds: float | None = None,
) -> Reading:
    """Give one batch at a time. Returns only when every row, or the step's limit, was given."""
    outlet = _Outlet(connector, step, take, max_row_bytes, borrow, stall_seconds)
    try:
        with (
            listening(step.label, stall_seconds or math.inf),
            outlet.scope,
            discreetly(step.masks, anyway=step.discreet),
        ):
            reading = await connector.read(step, outlet)
            outlet.check_whole()
    except SourceFull as error:
        if outlet.rows:  # the read would be made again, and give them twice
            raise ReadInterrupted(error.message, fix=error.fix) from None
        raise
    if outlet.scope.cancelled_caught:
        reading = outlet.reading_so_far()
    if not outlet.rows:
        await take(await outlet.lines(b""))  # which still says what the fields are
    return noted(step, reading, sampled=outlet.is_sampled)
