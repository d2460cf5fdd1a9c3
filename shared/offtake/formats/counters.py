"""The one place that counts the rows of a finished object, for `verify`.

Everywhere else the count travels beside the bytes, from the reader that made them.
"""

from typing import Protocol

from offtake.engine.batch import count_lines
from offtake.formats.compression import Decompressor
from offtake.model.encoding import Compression
from offtake.model.manifest import TableObject


class RowCounter(Protocol):
    """Its methods block. They raise ValueError for bytes that are not of the format."""

    def update(self, data: bytes, /) -> None:
        """Takes the whole file, in order, cut anywhere."""

    def total(self) -> int: ...


def counter_for(entry: TableObject) -> RowCounter:
    encoding = entry.encoding
    if encoding.format == "parquet":
        from offtake.formats.parquet import FooterCounter  # pyarrow is slow to import

        return FooterCounter()
    return _LineCounter() if encoding.compression == "none" else _Unpacked(encoding.compression)


class _LineCounter:
    def __init__(self) -> None:
        self._lines = 0

    def update(self, data: bytes) -> None:
        self._lines += count_lines(data)

    def total(self) -> int:
        return self._lines


class _Unpacked:
    def __init__(self, compression: Compression) -> None:
        self._stream = Decompressor(compression)
        self._lines = _LineCounter()

    def update(self, data: bytes) -> None:
        for piece in self._stream.pieces(data):
            self._lines.update(piece)

    def total(self) -> int:
        return self._lines.total()
