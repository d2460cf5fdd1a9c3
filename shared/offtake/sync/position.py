"""Where a read starts, and how far its cursor may move."""

import math
import re
from decimal import Decimal
from typing import Literal, NamedTuple

from offtake.model.lake import CursorMark
from offtake.model.moment import DAY, EARLIEST, SECOND, Moment, parse_moment
from offtake.model.schema import Kind
from offtake.sync.masks import cover_of
from offtake.sync.records import Input

# How far before the cursor a read starts: in time if no lookback is set, and for plain numbers.
GUARD_SECONDS = 15 * 60
GUARD_VALUES = 10_000
# How far the source's clock may be behind ours.
SKEW = 5 * 60 * SECOND
# A time with no zone is on someone's wall clock, and none is further behind UTC than this.
WESTMOST = 12 * 3600 * SECOND
# Of a window that takes in every row.
NO_FLOOR = Decimal("-Infinity")

Position = int | Decimal
Scale = Literal["time", "number"]

_NUMBER = re.compile(r"-?\d{1,40}(\.\d{1,40})?", re.ASCII)
_OBJECT_ID = re.compile(r"[0-9a-f]{24}")
_SPELLING = re.compile(r".{10}(.)[\d:]+(?:([.,])(\d+))?(.*)")
# In September 2001, seconds since 1970 reached ten digits.
_EPOCH_FROM = 10**9


class Placed(NamedTuple):
    scale: Scale
    position: Position
    zoned: bool = True


def place(value: object, *, documents: bool) -> Placed | None:
    """None for NULL and for what has no place in time, such as `infinity` or a zero date."""
    if isinstance(value, str):
        if spelling := parse_moment(value):
            return Placed("time", spelling.moment.nanos, spelling.has_zone)
        if documents and _OBJECT_ID.fullmatch(value):
            return Placed("time", int(value[:8], 16) * SECOND)
        return Placed("number", Decimal(value)) if _NUMBER.fullmatch(value) else None
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return Placed("number", value)
    return None


def _form(value: object) -> str:
    if not isinstance(value, str):
        return "number"
    if value[10:11] == "T" and value.endswith("+00:00"):
        return "utc"
    return "objectId" if _OBJECT_ID.fullmatch(value) else "text"


def _object_id(nanos: int) -> str:
    """The least one made in that second."""
    return f"{max(0, nanos // SECOND):08x}{0:016}"


class Cursor:
    """One read's cursor."""

    def __init__(self, table: Input, began: int, *, by_clock: bool) -> None:
        """`began` is our clock just before the read, in nanoseconds.

        `by_clock` is for a source that cannot be asked for its largest number before the read.
        """
        self._cover, mark = cover_of(table), table.state.mark
        self._mark = mark = self._cover.opened(mark) if self._cover and mark else mark
        self._table = table
        self._began = began
        self._by_clock = by_clock
        self._value: object = None
        self._best: Position | None = None
        self._anchor: Position | None = None
        self._last: tuple[object, Position | None] = (None, None)
        self.scale = mark.scale if mark else None
        # For a number read without a snapshot: the largest there was before the read.
        self._ceiling: Position | None = None
        self._mixed = bool(mark and mark.mixed)
        # Numbers that may be future times since 1970. None once they prove to be plain numbers.
        self._ahead: dict[Position, object] | None = {}
        if mark:
            self._value = mark.value if mark.quoted else Decimal(mark.value)
            placed = place(self._value, documents=table.sampled)
            self._best = placed.position if placed else None
            self._anchor = int(mark.anchor) if mark.scale == "time" else Decimal(mark.anchor)
        # Rows before this are neither read nor landed.
        self.start = self._floor(self._anchor)

    @property
    def widened(self) -> bool:
        """Whether the read reaches back past what the state file knows."""
        mark = self._mark
        if mark is None or mark.floor is None:
            return False
        return (NO_FLOOR if self.start is None else self.start) < Decimal(mark.floor)

    def narrow(self) -> None:
        """Start where the state file does. The window then grows as the cursor moves on."""
        mark = self._mark
        if mark and mark.floor:
            self.start = int(mark.floor) if mark.scale == "time" else Decimal(mark.floor)

    @property
    def floor(self) -> Position | None:
        """Where the next read will start, as far as is known. It never moves back."""
        floors = [each for each in (self.start, self._floor(self._anchor)) if each is not None]
        return max(floors, default=None)

    def allow(self, position: Position) -> None:
        """This number was there before the read, so the cursor may move as far."""
        if self._ceiling is None or position > self._ceiling:
            self._ceiling = position

    def position(self, value: object) -> Position | None:
        placed = place(value, documents=self._table.sampled)
        return placed.position if placed and self.scale in (None, placed.scale) else None

    def see(self, value: object) -> Position | None:
        """The value's position, having moved the cursor to it if it may go there."""
        if value is None:
            return None
        if value == self._last[0] and type(value) is type(self._last[0]):
            return self._last[1]
        placed = place(value, documents=self._table.sampled)
        if placed is None or self.scale not in (None, placed.scale):
            self._mixed = self._table.sampled
            return None
        self.scale, position = placed.scale, placed.position
        if self._table.sampled and self._value is not None:
            self._mixed = self._mixed or _form(value) != _form(self._value)
        if self._has_come(placed):
            if self._ahead is not None and self.doubts(placed):
                self._ahead[position] = value
                if len(self._ahead) > GUARD_VALUES:
                    self._trust_ahead()
            else:
                self._move(placed, value)
        self._last = (value, position)
        return position

    def doubts(self, placed: Placed) -> bool:
        """Whether only the other rows can tell if this is a number or a time in the future."""
        return self._ahead is not None and placed.scale == "number" and self._may_be_ahead(placed)

    def hold(self, placed: Placed) -> None:
        """Move the next window up to a position that the cursor has reached."""
        self.scale, anchor = placed.scale, placed.position
        if placed.scale == "time":
            # By the source's own clock, anything later may still be in the future.
            anchor = min(anchor, self._began - SKEW - (0 if placed.zoned else WESTMOST))
        if self._anchor is None or anchor > self._anchor:
            self._anchor = anchor

    def finish(self) -> CursorMark | None:
        """Where the read has brought it."""
        # If the other numbers are past times since 1970, the few that are larger are future times,
        # and to move there would hide every row until then. If not, they are just large numbers.
        if self._anchor is None or self._per_second(self._anchor) is None:
            self._trust_ahead()
        if self.scale is None or self._value is None:
            return None
        mark = CursorMark(
            scale=self.scale,
            value=str(self._value),
            quoted=isinstance(self._value, str),
            mixed=self._mixed,
            anchor=str(self._anchor),
            floor=str(NO_FLOOR if self.floor is None else self.floor),
        )
        return self._cover.sealed(mark) if self._cover else mark

    def bound(self) -> str | int | Decimal | None:
        """A filter value at or before `start`, for the cursor's field."""
        if self.start is None or self._mixed:
            return None
        if self.scale == "number":
            return None if self._table.sampled and isinstance(self._value, str) else self.start
        if self.start < EARLIEST.nanos + 2 * DAY:
            return None
        kind = self._table.cursor_field.kind if self._table.cursor_field else Kind.ANY
        second = Moment(int(self.start) // SECOND * SECOND)
        if _form(self._value) == "objectId":
            return _object_id(second.nanos)
        if kind is Kind.TIMESTAMP:
            return second.iso()
        if kind is Kind.DATE:
            return second.iso()[:10]
        if kind is Kind.INSTANT or _form(self._value) == "utc":
            return f"{second.iso()}+00:00"
        # Text compares as text, and the day before sorts below every spelling in every zone.
        return Moment(second.nanos - DAY).iso()[:10]

    def watermark(self) -> str | int | Decimal | None:
        """`start`, spelled as the API spells its own values."""
        if self.start is None:
            return None
        if self.scale == "number":
            number = max(self.start, min(0, self._best or 0))
            number = int(number) if number == int(number) else number
            return str(number) if isinstance(self._value, str) else number
        text, start = str(self._value), max(int(self.start), EARLIEST.nanos + DAY)
        if _OBJECT_ID.fullmatch(text):
            return _object_id(start)
        spelling = _SPELLING.fullmatch(text)
        if spelling is None:
            return Moment(start).iso()[:10]
        separator, point, fraction, zone = spelling.groups("")
        # An offset is how far the value's clock, read without it, is ahead of its position.
        clock = place(text.removesuffix(zone), documents=False)
        start += int(clock.position - (self._best or 0)) if clock else 0
        digits = point + "0" * len(fraction)
        return Moment(start // SECOND * SECOND).iso(separator) + digits + zone

    def _move(self, placed: Placed, value: object) -> None:
        if self._best is None or placed.position > self._best:
            self._best, self._value = placed.position, value
        self.hold(placed)

    def _trust_ahead(self) -> None:
        if self._ahead:
            top = max(self._ahead)
            self._move(Placed("number", top), self._ahead[top])
        self._ahead = None

    def _may_be_ahead(self, number: Placed) -> bool:
        return number.position >= _EPOCH_FROM and self._per_second(number.position) is None

    def _has_come(self, placed: Placed) -> bool:
        if placed.scale == "time":
            return placed.position <= self._began
        if self._by_clock:
            return not self._may_be_ahead(placed)
        if self._table.snapshot:
            return True
        return self._ceiling is not None and placed.position <= self._ceiling

    def _floor(self, anchor: Position | None) -> Position | None:
        lookback = self._table.lookback_seconds
        if anchor is None or lookback == "all":
            return None
        seconds = GUARD_SECONDS if lookback is None else lookback
        if self.scale == "number":
            if not seconds:
                return anchor
            whole = math.floor(anchor)  # Decimal arithmetic would round to 28 digits
            unit = self._per_second(whole)
            by_clock = max(whole - seconds * unit, _EPOCH_FROM * unit) if unit else whole
            return min(whole - GUARD_VALUES, by_clock)
        floor = int(anchor) - seconds * SECOND
        is_day = isinstance(self._value, str) and len(self._value) == len("2026-01-31")
        field = self._table.cursor_field
        return floor // DAY * DAY if is_day or (field and field.kind is Kind.DATE) else floor

    def _per_second(self, number: Position) -> int | None:
        """The unit of a number that reads as a past time, counted from 1970."""
        units = (1, 10**3, 10**6, 10**9)
        now = self._began // SECOND + 1
        return next((unit for unit in units if _EPOCH_FROM * unit <= number <= now * unit), None)
