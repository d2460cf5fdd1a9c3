"""A delimited file's text, cut into spans of whole rows that can be parsed apart."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from offtake.connectors.files.stream import FileStream
from offtake.connectors.files.syntax import Data, Syntax
from offtake.connectors.files.table import option
from offtake.formats.arrow.columns import batch_bytes
from offtake.model.errors import ReadFailed, TooLarge
from offtake.model.limits import KIB, MAX_COLUMNS, MIB, setting_of

HEAD_BYTES = 4 * MIB
# A block of delimited text holds about this many times the values of a block of JSON.
_DENSITY = 4
# The last span has at least this much, so that its last row can be judged beside others.
_MARGIN = 64 * KIB
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")


class Span(NamedTuple):
    data: Data
    line: int  # that of its first row
    is_last: bool = False  # only empty rows follow


def line_breaks(data: Data) -> int:
    """As an editor counts them: a lone CR is one only where there is no LF."""
    return len(data) - len(data.replace(b"\n", b"")) or data.count(b"\r")


class Scanner:
    def __init__(self, source: FileStream, pieces: Iterator[bytes]) -> None:
        """`pieces` are UTF-8, each of whole characters."""
        self.line = 1  # the next to be taken
        self._source = source
        self._pieces = _with_whole_line_breaks(pieces)
        self._buffer = bytearray()
        self._ended = False

    def head(self) -> bytes:
        """The next few lines, left in place. The last may be cut short."""
        size = _MARGIN
        self._fill(size)
        while size < HEAD_BYTES and line_breaks(self._buffer[:size]) < 3 and not self._ended:
            self._fill(size := 4 * size)
        return bytes(self._buffer[: 2 * size])

    def skip_lines(self, count: int) -> None:
        """Whatever quotes they hold."""
        while count and self._buffer_or_more():
            if line := _LINE.match(self._buffer):
                self.take(line.end())
                count -= 1
            else:
                self._buffer.clear()

    def skip_blank_lines(self) -> None:
        while self._buffer_or_more() and (size := Syntax("\0").past_empty_rows(self._buffer)):
            self.take(size)

    def change(self, how: Callable[[bytes], bytes]) -> None:
        """All that is still to be taken."""
        self._buffer = bytearray(how(bytes(self._buffer)))
        self._pieces = map(how, self._pieces)

    def first_row(self, syntax: Syntax) -> tuple[int, int, int]:
        """The start, end and width of the next row with a value, or else of the next row."""
        while (start := syntax.past_empty_rows(self._buffer)) + _MARGIN > len(self._buffer):
            if self._ended:
                break
            self._grow()
        start = 0 if start == len(self._buffer) else start
        return (start, *self._row(syntax, start)) if self._buffer else (0, 0, 0)

    def peek(self, start: int, end: int) -> bytes:
        return bytes(self._buffer[start:end])

    def take(self, size: int) -> Span:
        # Whichever side is shorter is the one copied, since a row may be very long.
        if 2 * size < len(self._buffer):
            data = self._buffer[:size]
            del self._buffer[:size]
        else:
            data, self._buffer = self._buffer, self._buffer[size:]
            del data[size:]
        span = Span(data, self.line)
        self.line += line_breaks(data)
        return span

    def spans(self, syntax: Syntax, width: int) -> Iterator[Span]:
        size = batch_bytes(width // _DENSITY, least=1.75)
        while self._buffer_or_more():
            yield self._span(syntax, size)

    def _span(self, syntax: Syntax, size: int) -> Span:
        self._fill(size + _MARGIN)
        if len(self._buffer) < size + _MARGIN:
            size = len(self._buffer)
        size += self._buffer[size - 1 : size + 1] == b"\r\n"
        end = syntax.whole(self._buffer, size)
        if not end:
            self._check_size(end := self._row(syntax, 0)[0])
        span = self.take(end)
        self._fill(_MARGIN)
        empty = syntax.past_empty_rows(self._buffer)
        return span._replace(is_last=empty >= min(len(self._buffer), _MARGIN // 2))

    def _row(self, syntax: Syntax, start: int) -> tuple[int, int]:
        """The end and width of one row, however long. Says what is wrong if it is broken."""
        while True:
            ends = [*islice(syntax.cell_ends(self._buffer, start), MAX_COLUMNS + 1)]
            if len(ends) > MAX_COLUMNS:
                raise TooLarge(
                    f"{self._where(start)}: the row has more values than the limit of"
                    f" {MAX_COLUMNS:,} columns.",
                    fix="Look for missing line breaks, or split the file's columns.",
                )
            if end := syntax.row_end(self._buffer, ends[-1]):
                return end, len(ends)
            if self._ended or ends[-1] < len(self._buffer) - 1:
                raise self._broken(syntax, start, ends[-1])
            self._grow()

    def _broken(self, syntax: Syntax, start: int, stop: int) -> ReadFailed:
        unquoted = f"If quotes are just text in this file, set {option(quote='')}."
        if stop == len(self._buffer):
            what = "a quote opens and never closes" if syntax.quote else "the row never ends"
            fix = f"The file may be cut off. {unquoted * bool(syntax.quote)}"
        elif self._buffer[stop : stop + 1] == syntax.escape.encode():
            what = "an escape is followed by a letter or digit that stands for nothing"
            fix = f"If the file has no escapes, set {option(escape='')}."
        else:
            what = "text follows a closing quote"
            fix = f"Double each quote inside a value, or check the `delimiter`. {unquoted}"
        if not syntax.escape and self._buffer.find(b"\\" + syntax.quote.encode(), start, stop) >= 0:
            backslash = option(escape="\\")
            fix = f"If a backslash escapes a quote in this file, set {backslash}."
        return ReadFailed(f"{self._where(start)}: {what}.", fix=fix.strip())

    def _where(self, start: int) -> str:
        return f"{self._source.name}, line {self.line + line_breaks(self._buffer[:start]):,}"

    def _grow(self) -> None:
        """By a part of what is held, which keeps the rescans of a long row linear."""
        held = len(self._buffer)
        self._check_size(held - 2 * _MARGIN)
        self._fill(max(held + 1, min(2 * held, self._source.max_row_bytes + 1)))

    def _check_size(self, size: int) -> None:
        if size > (most := self._source.max_row_bytes):
            raise TooLarge(
                f"{self._where(0)}: the row is larger than the limit of {most:,} bytes.",
                fix=f"Look for a quote that is left open, or raise {setting_of('max_row_bytes')}.",
            )

    def _buffer_or_more(self) -> bool:
        self._fill(_MARGIN)
        return bool(self._buffer)

    def _fill(self, size: int) -> None:
        while len(self._buffer) < size and not self._ended:
            piece = next(self._pieces, None)
            self._ended = piece is None
            self._buffer += piece or b""


def _with_whole_line_breaks(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """No piece ends within a CRLF, and the text ends with a line break."""
    held, is_open = b"", False
    for piece in filter(None, pieces):
        is_open = not piece.endswith(b"\n")
        text = held + piece
        held = b"\r" if text.endswith(b"\r") else b""
        yield text.removesuffix(held)
    if is_open:
        yield held + b"\n"
