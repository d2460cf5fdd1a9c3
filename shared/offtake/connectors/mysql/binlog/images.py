"""Some columns' stored bytes, out of the row images of an event.

A table map gives each column's type, which says how to step over its values. A rows event says
which columns its images have. An image is a bitmap of the NULLs among those, then the other values:

    fc | 2a 00 00 00 | 07 'p' 'e' 'n' 'd' 'i' 'n' 'g'        42, 'pending'

An insert or a delete has one image for each row, and an update has two: before, and after. Nothing
here needs the optional metadata, so `binlog_row_metadata` makes no difference.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

from offtake.connectors.mysql.binlog.events import (
    BODY,
    TYPE,
    UnreadableLog,
    packed_number,
    unzipped,
)

Action = Literal["insert", "update", "delete"]
# For each wanted column: its bytes, None for NULL, or ABSENT if the image leaves it out.
Image = tuple[Any, ...]
ABSENT = ...

ACTIONS: dict[int, Action] = {
    **dict.fromkeys((23, 30, 166, 169), "insert"),
    **dict.fromkeys((24, 31, 39, 167, 170), "update"),
    **dict.fromkeys((25, 32, 168, 171), "delete"),
}
_WITH_EXTRAS = frozenset((30, 31, 32, 39, 169, 170, 171))
_PARTIAL_JSON, _FIRST_ZIPPED = 39, 166
AFTER_TABLE_ID = BODY + 6
_AFTER_FLAGS = AFTER_TABLE_ID + 2

# By type: tinyint, smallint, int, NULL, bigint, mediumint, date, year, date.
_SIZES = {1: 1, 2: 2, 3: 4, 6: 0, 8: 8, 9: 3, 10: 3, 13: 1, 14: 3}
_FLOATS = (4, 5)
# Timestamp, datetime and time, before their fractions.
_WHOLE_SECONDS = {17: 4, 18: 5, 19: 3}
# 140 and 141 are MariaDB's COMPRESSED columns, 242 is a vector, and 255 a geometry.
_VARCHARS, _BLOBS = (15, 141), (140, 242, 245, 252, 255)
_BIT, _JSON, _DECIMAL, _ENUM, _SET, _CHAR = 16, 245, 246, 247, 248, 254
_OLD_TIMES = (7, 11, 12)


class Storage(NamedTuple):
    """A value has a fixed `size`, or follows its own length in `prefix` bytes."""

    size: int = 0
    prefix: int = 0


def decimal_bytes(digits: int) -> int:
    """Of one side of the point: four for each nine digits, and the fewest that hold the rest."""
    return digits // 9 * 4 + (digits % 9 + 1) // 2


def mapped_name(event: bytes) -> tuple[bytes, bytes, int]:
    """A table map's database and table, and where its columns begin."""
    table_at = _AFTER_FLAGS + event[_AFTER_FLAGS] + 2
    end = table_at + event[table_at] + 1
    return event[_AFTER_FLAGS + 1 : table_at - 1], event[table_at + 1 : end], end + 1


class TableMap:
    """`wanted` are the places of columns in the table, from 0."""

    def __init__(self, event: bytes, wanted: Sequence[int]) -> None:
        count, at = packed_number(event, mapped_name(event)[2])
        types = event[at : at + count]
        size, at = packed_number(event, at + count)
        details = list(reversed(event[at : at + size]))
        self._columns = [_storage(each, details) for each in types]
        if details or max(wanted, default=-1) >= count:
            raise ValueError
        self._wanted = wanted
        self._json_bitmap = (types.count(_JSON) + 7) // 8
        self._form = lru_cache(64)(partial(_ImageForm, self._columns, wanted))

    def images(self, event: bytes) -> list[Image]:
        kind, at = event[TYPE], _AFTER_FLAGS
        if kind in _WITH_EXTRAS:
            at += event[at] | event[at + 1] << 8
        count, at = packed_number(event, at)
        if count != len(self._columns):
            raise ValueError
        width = (count + 7) // 8
        form = other = self._form(event[at : at + width])
        at += width
        if is_update := ACTIONS[kind] == "update":
            other = self._form(event[at : at + width])
            at += width
        if kind >= _FIRST_ZIPPED:
            event, at = unzipped(event, at), 0
        if not (form.null_bytes or other.null_bytes):  # a row of defaults, which takes no bytes
            return [(ABSENT,) * len(self._wanted)] * (1 + is_update)
        images: list[Image] = []
        end = len(event)
        while at < end:
            if kind == _PARTIAL_JSON and len(images) % 2:
                options, at = packed_number(event, at)
                if options > 1:
                    raise UnreadableLog("an update in an unknown form")
                at += options * self._json_bitmap
            start, at = at, at + form.null_bytes
            blank, moves, rest = form.moves(event[start:at])
            values = blank.copy()
            for skip, prefix, size, slot in moves:
                at += skip
                if prefix == 1:
                    size = event[at]
                elif prefix:
                    size = int.from_bytes(event[at : at + prefix], "little")
                at += prefix + size
                if slot >= 0:
                    values[slot] = event[at - size : at]
            at += rest
            images.append(tuple(values))
            form, other = other, form
        if at != end or (is_update and len(images) % 2):
            raise ValueError
        return images


class _ImageForm:
    """How to cross the images that have the columns in one bitmap."""

    def __init__(self, columns: list[Storage], wanted: Sequence[int], bitmap: bytes) -> None:
        present = int.from_bytes(bitmap, "little")
        self._columns = [
            (storage, wanted.index(place) if place in wanted else -1)
            for place, storage in enumerate(columns)
            if present >> place & 1
        ]
        self._slots = len(wanted)
        self.null_bytes = (len(self._columns) + 7) // 8
        self.moves = lru_cache(1024)(self._moves)

    def _moves(self, bitmap: bytes) -> tuple[list[Any], list[tuple[int, int, int, int]], int]:
        """One move for each value that is wanted or has a length. The others are only skipped."""
        nulls = int.from_bytes(bitmap, "little")
        blank: list[Any] = [ABSENT] * self._slots
        moves, skip = [], 0
        for place, ((size, prefix), slot) in enumerate(self._columns):
            if nulls >> place & 1:
                if slot >= 0:
                    blank[slot] = None
            elif prefix or slot >= 0:
                moves.append((skip, prefix, size, slot))
                skip = 0
            else:
                skip += size
        return blank, moves, skip


def _storage(kind: int, details: list[int]) -> Storage:
    """Takes the type's own bytes off the end of `details`."""
    if kind in _SIZES:
        return Storage(_SIZES[kind])
    if kind in _FLOATS:
        return Storage(details.pop())
    if kind in _WHOLE_SECONDS:
        return Storage(_WHOLE_SECONDS[kind] + (details.pop() + 1) // 2)
    if kind in _BLOBS:
        return Storage(prefix=details.pop())
    if kind in _OLD_TIMES:  # whose sizes MariaDB does not log
        raise UnreadableLog("a time in the format of MySQL 5.5, which ALTER TABLE … FORCE renews")
    if kind not in (*_VARCHARS, _BIT, _DECIMAL, _CHAR):
        raise UnreadableLog(f"a column of the unknown type {kind}")
    first, second = details.pop(), details.pop()
    if kind in _VARCHARS:
        return Storage(prefix=2 if second else 1)
    if kind == _BIT:
        return Storage(second + bool(first))
    if kind == _DECIMAL:
        if second > first:
            raise ValueError
        return Storage(decimal_bytes(first - second) + decimal_bytes(second))
    if first in (_ENUM, _SET):
        return Storage(second)
    # A CHAR of over 255 bytes keeps the high bits of its length in its type.
    return Storage(prefix=1 if first == _CHAR else 2)
