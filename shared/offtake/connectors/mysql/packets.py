"""A result's rows, cut straight from the wire into Arrow columns, with no step for each value.

A row is one packet: three bytes of size, one of sequence, then each value's text after its length.

    0c 00 00 07 | 02 '4' '2' | fb | 07 'p' 'e' 'n' 'd' 'i' 'n' 'g'        42, NULL, 'pending'

Python only hops from packet to packet. Knowing where every row's first value begins, Arrow reads
all their lengths at once, which says where every second value begins, and so on.
"""

from array import array
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.err import raise_mysql_exception

from offtake.formats.arrow.text import Array, octets

# Arrow's offsets have 31 bits, and other rows may share the buffer.
LONGEST_ROW = 2**31 - 2**26

_HEADER = 4
# A payload of this size goes on in the next packet.
_FULL = 0xFFFFFF
_NULL, _END, _ERROR = 0xFB, 0xFE, 0xFF
# A length is its own first byte, or follows it in this many more.
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}

# By a value's first byte: how far its text begins, and its length if that byte gives it.
_TO_TEXT = pa.array([1 + _LENGTH_BYTES.get(first, 0) for first in range(256)], pa.int64())
_SHORT_LENGTH = pa.array([first * (first < _NULL) for first in range(256)], pa.int64())
_ONE, _NULL_BYTE = pa.scalar(1), pa.scalar(_NULL, pa.uint8())
_UPPER_HALF, _NO_PICK = pa.scalar(2**32), pa.scalar(None, pa.int64())


@dataclass(frozen=True)
class WireRows:
    data: bytearray
    bounds: "array[int]"  # where each row's header begins, and where the last row ends

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def columns(self, count: int) -> list[Array]:
        """As binary arrays. Raises ValueError or IndexError if the rows are malformed."""
        rows, buffer = len(self), pa.py_buffer(self.data)
        wire = octets(buffer)
        bounds = pa.Array.from_buffers(pa.int64(), rows + 1, [None, pa.py_buffer(self.bounds)])
        evens = pa.arange(0, 2 * rows, 2)
        at, columns = pc.add(bounds[:-1], pa.scalar(_HEADER)), []
        for _ in range(count):
            start, at, is_null = _values_at(wire, at)
            if pc.max(at).as_py() > len(buffer):  # Arrow would read past it unchecked
                raise ValueError
            picks = evens if is_null is None else pc.if_else(is_null, _NO_PICK, evens)
            columns.append(_cut(buffer, start, at, picks))
        if not at.equals(bounds[1:]):
            raise ValueError
        return columns


def _values_at(wire: Array, at: Array) -> tuple[Array, Array, Array | None]:
    """Where each value's text begins and ends, and which are NULL, if any may be."""
    first = wire.take(at)
    greatest = pc.max(first).as_py()
    if greatest < _NULL:
        start = pc.add(at, _ONE)
        return start, pc.add(start, first), None
    start, length = pc.add(at, _TO_TEXT.take(first)), _SHORT_LENGTH.take(first)
    # No value takes 4 GiB, so four bytes are all of any length.
    for place in range(min(_LENGTH_BYTES.get(greatest, 0), 4)):
        position = pc.add(at, pa.scalar(1 + place))
        digit = wire.take(pc.if_else(pc.less(position, start), position, None))
        length = pc.add(length, pc.multiply(digit, pa.scalar(256**place)).fill_null(0))
    return start, pc.add(start, length), pc.equal(first, _NULL_BYTE)


def _cut(buffer: pa.Buffer, start: Array, end: Array, picks: Array) -> Array:
    """Read as 32-bit offsets, these pairs give each value and then the gap before the next."""
    offsets = pc.add(start, pc.multiply(end, _UPPER_HALF)).buffers()[1]
    pieces = pa.Array.from_buffers(pa.binary(), 2 * len(start) - 1, [None, offsets, buffer])
    return pieces.take(picks)


class Packets:
    """Gathers the rows of one result as they arrive."""

    def __init__(self) -> None:
        self.ended = False
        self.warnings = 0
        self._data = bytearray()
        self._bounds = array("q", [0])

    @property
    def whole_bytes(self) -> int:
        return self._bounds[-1]

    @property
    def unfinished_bytes(self) -> int:
        return len(self._data) - self._bounds[-1]

    def feed(self, more: bytes) -> None:
        """Raises the server's error, if it sent one in place of a row."""
        data, bounds = self._data, self._bounds
        data += more
        # `more` is far shorter than a full packet, so only the first row can have one.
        if not self._next_row():
            return
        at, available, add = bounds[-1], len(data), bounds.append
        last_header = available - _HEADER
        while at <= last_header:
            at += (data[at] | data[at + 1] << 8 | data[at + 2] << 16) + _HEADER
            add(at)
        if at > available:
            bounds.pop()
        self._notice_end(bounds[-2] + _HEADER, bounds[-1])

    def take(self) -> WireRows:
        """The whole rows that have arrived since the last call."""
        rows = WireRows(self._data, self._bounds)
        self._data, self._bounds = self._data[self.whole_bytes :], array("q", [0])
        return rows

    def _next_row(self) -> bool:
        """Add the next row, joining its packets if it has several. False until it is all here."""
        data, start = self._data, self.whole_bytes
        headers = [start]
        while (size := int.from_bytes(data[headers[-1] : headers[-1] + 3], "little")) == _FULL:
            headers.append(headers[-1] + _HEADER + size)
        end = headers[-1] + _HEADER + size
        if end > len(data):
            return False
        for header in reversed(headers[1:]):
            del data[header : header + _HEADER]
            end -= _HEADER
        self._bounds.append(end)
        return True

    def _notice_end(self, start: int, end: int) -> None:
        """Of the last payload so far, since nothing follows an error or the end of a result."""
        data = self._data
        if data[start] == _ERROR:
            raise_mysql_exception(bytes(data[start:end]))
        if data[start] == _END and end - start < 9:
            self.ended, self.warnings = True, int.from_bytes(data[start + 1 : start + 3], "little")
            self._bounds.pop()
