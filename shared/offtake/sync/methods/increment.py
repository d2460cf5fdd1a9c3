"""One read's rows, each set against the cursor and the window."""

from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from decimal import Decimal
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

from anyio.to_thread import run_sync

from offtake.engine.batch import Batch, Lines, Take
from offtake.engine.workers import in_order
from offtake.model.errors import Corrupt, ReadFailed
from offtake.model.schema import Table
from offtake.sync.methods.rows import Parse, lines_of
from offtake.sync.position import Cursor, Position
from offtake.sync.window import ALWAYS, Window, WindowRow

if TYPE_CHECKING:
    from offtake.sync.methods.recent import RecentRows


class Increment:
    def __init__(
        self, label: str, cursor: Cursor, window: Window, parse: Parse, *, copies: bool
    ) -> None:
        """With `copies`, equal rows are that many rows, and not one that was sent twice."""
        self._label = label
        self._cursor = cursor
        self._window = window
        self._parse = parse
        self._admit = partial(window.admit, copies=copies)
        self._table = Table(name=label, relation=label, sampled=True)
        self.count = 0  # of the rows read
        # Whether any row's cursor lay in the window.
        self.reached = False
        # Whether any such row had landed as it is.
        self.recognised = False
        # The rows emitted before the window was reached, none of which has a position.
        self.unplaced: list[WindowRow] = []
        # Further copies of landed rows, where the state cannot say how many landed.
        self.doubtful: list[bytes] = []

    async def learn(self, landed: AsyncGenerator[bytes], emitted: Sequence[WindowRow]) -> None:
        """Fill the window from landed files, and then from `emitted`. Corrupt leaves it empty."""
        start = self._cursor.start

        def learn(data: bytes) -> None:
            rows = []
            for value, key, fingerprint in map(self._parse, data.split(b"\n")[:-1]):
                position = self._cursor.position(value)
                # An old row with a key still matters: it may replace a version in the window.
                if key or position is None or start is None or position >= start:
                    rows.append(WindowRow(key, fingerprint, rounded(position)))
            self._admit(rows, history=True)

        try:
            async with aclosing(landed):
                async for data in landed:
                    await run_sync(learn, data)
        except Corrupt:
            self._window.clear()
            raise
        await run_sync(partial(self._admit, emitted, history=True))
        await run_sync(self._window.close_read)

    @asynccontextmanager
    async def taking(self, take: Take, recent: "RecentRows | None") -> AsyncIterator[Take]:
        """Takes the rows that are read, and passes on the new ones. With `recent`, all are new."""

        def new_rows(batch: Batch) -> Batch:
            self.count += batch.rows
            self._table = batch.table
            if recent is None:
                return batch.only(self._verdicts(batch))
            self._remember(recent.add(batch))
            return batch

        async with in_order(new_rows, take, at_once=1) as put:
            yield put
        if recent:
            await run_sync(self._remember, recent.release())

    async def unlanded_copies(self, landed: AsyncGenerator[bytes]) -> list[bytes]:
        """Those of the doubtful rows that the landed files lack."""
        names = [self._parse(line)[1:] for line in self.doubtful]
        copies = Counter(dict.fromkeys(names, 0))

        def count(data: bytes) -> None:
            rows = map(self._parse, data.split(b"\n")[:-1])
            copies.update([row[1:] for row in rows if row[1:] in copies])

        async with aclosing(landed):
            async for data in landed:
                await run_sync(count, data)
        lacking = []
        for name, line in zip(names, self.doubtful, strict=True):
            copies[name] -= 1
            if copies[name] < 1:  # one of those that landed is the first copy
                lacking.append(line)
        return lacking

    def batch_of(self, lines: Sequence[bytes]) -> Batch:
        return Lines(self._table, b"\n".join([*lines, b""]))

    def _remember(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._verdicts(batch)

    def _verdicts(self, batch: Batch) -> list[bool]:
        """Whether each row has yet to land."""
        see, start = self._cursor.see, self._cursor.start
        lines, inside, rows = lines_of(batch), [], []
        try:
            for at, line in enumerate(lines):
                value, key, fingerprint = self._parse(line)
                position = see(value)
                if position is None or start is None or position >= start:
                    inside.append(at)
                    rows.append(WindowRow(key, fingerprint, rounded(position)))
        except (ValueError, ArithmeticError, RecursionError):
            raise ReadFailed(
                f"A row of {self._label} is nested too deeply to compare, or its cursor is too"
                " long a number."
            ) from None
        self.reached = self.reached or any(row.position != ALWAYS for row in rows)
        verdicts = self._admit(rows)
        self.doubtful += [
            lines[at] for at, new in zip(inside, verdicts, strict=True) if new is None
        ]
        self.recognised = self.recognised or any(
            not new and row.position != ALWAYS for row, new in zip(rows, verdicts, strict=True)
        )
        if start is not None and not self.reached:
            self.unplaced += compress(rows, verdicts)
        new = set(compress(inside, verdicts))
        return [at in new for at in range(len(lines))]


def rounded(position: Position | None) -> float:
    return ALWAYS if position is None else float(Decimal(position))
