"""How a delimited file marks off its values and rows.

Arrow parses the values, but takes whatever it is given: to it `"a "b" c"` is a value, and so is a
quote that never closes. So rows are first held to a grammar, which also says where they end.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from offtake.formats.arrow.text import Array, octets

Data = bytes | bytearray

# What letters stand for after an escape, to MySQL and PostgreSQL. `N` alone is null.
LETTERS = {"0": "\0", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "Z": "\x1a"}
# Marks that cannot be mistaken for text, as UTF-8 has no such bytes.
_ESCAPED_ESCAPE, _NULL = b"\xff", b"\xfe"
_SPACES = [each for each in map(chr, range(0x3001)) if each.isspace() and each not in "\r\n"]
_BOM = "\ufeff".encode()


@dataclass(frozen=True)
class Syntax:
    """Each character is ASCII. `quote` and `escape` are empty if there is none."""

    delimiter: str
    quote: str = ""
    escape: str = ""
    padded: bool = False  # spaces before a value are not part of it
    keeps_returns: bool = False  # only LF ends a row, as MySQL leaves a value's CR unescaped

    def whole(self, data: Data, size: int) -> int:
        """How many of the first `size` bytes are whole rows."""
        end, quote = self._line_start(data, size), self.quote.encode()
        has_escapes = self.escape and data.find(self.escape.encode(), 0, end) >= 0
        if not has_escapes and (quotes := self._paired_quotes(data, end)) is not None:
            while quotes % 2:  # that line break is within a value
                start = self._line_start(data, data.rfind(quote, 0, end))
                quotes, end = quotes - data.count(quote, start, end), start
            return end
        field = self._field()
        rows = rf"\A(?:{field}(?:{_any(self.delimiter)}{field})*{self._end})*"
        rest = pc.replace_substring_regex(_one_value(memoryview(data)[:size]), rows, "")
        return size - int(pc.binary_length(rest)[0].as_py())

    def _line_start(self, data: Data, at: int) -> int:
        start = data.rfind(b"\n", 0, at) + 1
        return start if self.keeps_returns else data.rfind(b"\r", start, at) + 1 or start

    def _paired_quotes(self, data: Data, end: int) -> int | None:
        """How many quotes these lines have, if they open and close values by turns.

        A doubled quote counts as closing and opening again. The grammar would then find no fault,
        and it looks at every byte where this looks only at each quote's neighbours.
        """
        quote = self.quote.encode()
        if not quote or data.find(quote, 0, end) < 0:
            return 0
        text, first = octets(data)[:end], data.startswith(quote)
        is_quote = pc.equal(text[1:-1], pa.scalar(quote[0], pa.uint8()))
        before, after = (
            side.filter(is_quote).buffers()[1].to_pybytes() for side in (text[:-2], text[2:])
        )
        outside = before[first::2] + after[not first :: 2]
        is_paired = not outside.translate(None, quote + (self.delimiter + self._breaks).encode())
        return first + len(before) if is_paired else None

    def rows(self, data: Data) -> list[bytes]:
        """Whole rows, one by one, each with its line break."""
        return self._row.findall(data)

    def cells(self, row: Data) -> list[bytes]:
        """Of a whole row, as they are written."""
        return self._cell.findall(row)

    def cell_ends(self, data: Data, at: int) -> Iterator[int]:
        """For a row that may be cut short or broken: where each cell stops making sense."""
        while match := self._open_cell.match(data, at):
            yield (at := match.end())
            if data[at : at + 1] != self.delimiter.encode():
                return
            at += 1

    def row_end(self, data: Data, at: int) -> int | None:
        """Past the line break, if there is one here."""
        match = self._line_break.match(data, at)
        return match.end() if match else None

    def past_empty_rows(self, data: Data) -> int:
        """How many bytes at the start are rows of only spaces and delimiters."""
        match = self._empty_rows.match(data)
        return match.end() if match else 0

    def columns(self, data: Data, width: int, nulls: Collection[str] = ()) -> list[Array]:
        """Of whole rows, as strings. A blank line is a row only if there is one column.

        Raises ArrowInvalid if a row has another width.
        """
        if self.padded:
            cell = f" *({self._value()})({_any(self.delimiter)}|{self._end})"
            data = pc.replace_substring_regex(_one_value(data), cell, r"\1\2")[0].as_py()
        if self.escape:
            data = self._with_plain_escapes(data)
        names = [*map(str, range(width))]
        marked = data.startswith(_BOM)  # which Arrow would drop
        if marked:
            data = b"-\n" + data
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data), skip_rows=int(marked), column_names=names
            ),
            csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quote or False,
                escape_char=self.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=width > 1,
            ),
            csv.ConvertOptions(
                check_utf8=False,  # the decoder has
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[_NULL, *nulls],
                strings_can_be_null=bool(nulls or self.escape),
                quoted_strings_can_be_null=False,
            ),
        )
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        if self.escape and _NULL in data:  # within a longer value, it is the letter
            return [pc.replace_substring(column, _NULL, "N") for column in columns]
        return columns

    def _with_plain_escapes(self, data: Data) -> Data:
        """Arrow's escape only takes the next character as it stands."""
        escape = self.escape.encode()
        if escape in data:
            data = data.replace(escape * 2, _ESCAPED_ESCAPE).replace(escape + b"N", _NULL)
            for letter, control in LETTERS.items():
                data = data.replace(escape + letter.encode(), escape + control.encode())
        if self.keeps_returns:
            data = data.replace(escape + b"\r", b"\r").replace(b"\r", escape + b"\r")
        return data.replace(_ESCAPED_ESCAPE, escape * 2)

    def _value(self, greedy: str = "", closing: str = "") -> str:
        """Arrow's RE2 never backtracks. Python's `re` would, unless `greedy` is `+`."""
        ends = self.delimiter + self._breaks + self.escape
        escaped = f"|{_any(self.escape)}[^1-9ac-eg-mo-qsuw-zA-MO-Y]" if self.escape else ""
        first = _none(ends + self.quote + " " * self.padded)
        plain = f"(?:{first}{escaped})(?:{_none(ends)}+{greedy}{escaped})*{greedy}"
        if not self.quote:
            return f"(?:{plain})?{greedy}"
        quote, other = _any(self.quote), _none(self.quote + self.escape)
        inside = f"(?:{other}+{greedy}|{quote}{quote}{escaped})*{greedy}"
        return f"(?:{quote}{inside}{quote}{closing}|{plain})?{greedy}"

    def _field(self, greedy: str = "", closing: str = "") -> str:
        return f" *{greedy}" * self.padded + self._value(greedy, closing)

    @property
    def _breaks(self) -> str:
        return "\n" if self.keeps_returns else "\r\n"

    @property
    def _end(self) -> str:
        return r"\n" if self.keeps_returns else r"(?:\r\n|\r|\n)"

    @cached_property
    def _line_break(self) -> re.Pattern[bytes]:
        return _compiled(self._end)

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        field = self._field("+")
        return _compiled(f"{field}(?:{_any(self.delimiter)}{field})*+{self._end}")

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        return _compiled(f"({self._field('+')})(?:{_any(self.delimiter)}|{self._end})")

    @cached_property
    def _open_cell(self) -> re.Pattern[bytes]:
        return _compiled(self._field("+", closing="?"))

    @cached_property
    def _empty_rows(self) -> re.Pattern[bytes]:
        cell = f"(?:{_any_space(self.delimiter + self.quote)})*+"
        if self.quote:
            cell = f"(?:{' *+' * self.padded}{_any(self.quote)}{cell}{_any(self.quote)}|{cell})"
        return _compiled(f"(?:{cell}(?:{_any(self.delimiter)}{cell})*+{self._end})*+")


def _any(characters: str) -> str:
    return f"[{_coded(characters)}]"


def _none(characters: str) -> str:
    return f"[^{_coded(characters)}]"


@lru_cache(maxsize=64)
def _any_space(but: str) -> str:
    return "|".join(_coded(each) for each in _SPACES if each not in but)


@lru_cache(maxsize=256)  # each file of a folder has its own syntax, and most have the same
def _coded(characters: str) -> str:
    return "".join(rf"\x{each:02x}" for each in characters.encode())


def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def _one_value(data: Data | memoryview) -> Any:
    ends = pa.array([0, len(data)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(data)])
