"""JSON and NDJSON: objects one after another, or in an array, with their text left as it is.

A buffer ends in the middle of some object. Where the last whole one ends is first guessed, and
msgspec takes everything up to there in one call, which it can do only if the guess was right.
Otherwise Python's parser goes through the buffer an object at a time, to that end or to the fault.
"""

import io
import json
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import NoReturn

import msgspec

from offtake.connectors.files.stream import FileStream
from offtake.connectors.files.table import FileTable
from offtake.connectors.records import Selection, one_line
from offtake.connectors.records.size import ValueCount, has_too_many_values, too_many_values
from offtake.documents.raw import elements, encode_lines, members, only_members
from offtake.engine.batch import count_lines
from offtake.model.errors import ReadFailed, TooLarge
from offtake.model.limits import MAX_ROW_VALUES, MIB, setting_of
from offtake.model.type_words import declared_field
from offtake.model.values import Unconvertible
from offtake.transforms.conversion import converter, misfit

_BATCH_BYTES = MIB
_SPACE = re.compile(rb"[ \t\r\n]*")
# These run to the end of the last object that another follows.
_IN_SEQUENCE = re.compile(rb"(?s).*\}(?=\s*+\{)")
_IN_ARRAY = re.compile(rb"(?s).*\}(?=\s*+,\s*+\{)")
_GUESSES = 500
_TRAILING_COMMA = re.compile(r",[ \t\r\n]*([\]}])")
# An error this near the end of the buffer may only be a token that is not all there yet.
_LONGEST_TOKEN = 16
_INSTEAD = dict.fromkeys((b"/", b"#"), ", not a comment") | {
    b",": ", not a comma",
    b"`": ", not a Markdown fence",
}
_CUT_OFF = "The file may be cut off."

_sequence = msgspec.json.Decoder(msgspec.Raw).decode_lines


class _NotJson(ValueError):
    pass


def _constant(word: str) -> NoReturn:
    raise _NotJson(f"{word} is not JSON, and needs quotes")


# This only finds where an object ends, so numbers of any length pass unread, and little is kept.
_scan = json.JSONDecoder(
    object_hook=len, parse_float=len, parse_int=len, parse_constant=_constant
).raw_decode


class _Run:
    """Whole objects that follow one another. Raises msgspec.DecodeError for any other text."""

    def __init__(self, text: bytes, line: int, in_array: bool, selection: Selection | None) -> None:
        self.text = text  # as the file has them
        self._line = line
        self._in_array = in_array
        self._json = b"[%b]" % text if in_array else text
        # Either pass checks all of the text, so the other is left until it is needed.
        self.parsed = selection.parse(self._json, in_array) if selection else []
        # No other value starts with a byte as high as an object's.
        if not selection and min(self.lines) < b"{":
            raise msgspec.DecodeError

    @cached_property
    def _records(self) -> list[msgspec.Raw]:
        return elements(self._json) if self._in_array else _sequence(self._json)

    @cached_property
    def lines(self) -> list[bytes]:
        data = encode_lines(self._records)
        lines = io.BytesIO(data).readlines()
        if len(lines) > len(self._records) or b"\r" in data:
            return [one_line(record) + b"\n" for record in self._records]
        return lines

    def __iter__(self) -> Iterator[bytes]:
        yield from self.lines

    def line_of(self, place: int) -> int:
        end = 0
        for record in self._records[: place + 1]:
            start = self.text.index(record, end)
            end = start + len(record)
        return self._line + self.text.count(b"\n", 0, start)


def _open_arrays(text: bytes) -> int:
    """Brackets in strings count too, so this is good only for a guess."""
    return len(text.replace(b"]", b"")) - len(text.replace(b"[", b""))


class _Cursor:
    def __init__(
        self, source: FileStream, pieces: Iterator[bytes], selection: Selection | None
    ) -> None:
        self._name = source.name
        self._selection = selection
        self._most_bytes = source.max_row_bytes
        self._pieces = filter(None, pieces)
        self._buffer = b""
        self._at = 0
        self._line = 1
        self._may_guess = False
        # The buffer from `_shift` on, a character for each byte, once Python's parser needs it.
        self._text, self._shift = "", 0

    def runs(self) -> Iterator[_Run]:
        while self.peek():
            if not self._skip(b"["):
                yield self._next(in_array=False)
            elif not self._skip(b"]"):
                yield self._next(in_array=True)
                while self._skip(b","):
                    line = self._line
                    if self.peek() == b"]":
                        raise self._trailing_comma("]", line)
                    yield self._next(in_array=True)
                if not self._skip(b"]"):
                    fix = "Put a comma between objects." if self.peek() else _CUT_OFF
                    raise self._broken("expected , or ] in the array", fix)

    def peek(self) -> bytes:
        """The next byte that is not space; empty at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._at):
                self._advance(space[0])
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def _skip(self, mark: bytes) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def _advance(self, text: bytes) -> None:
        self._at += len(text)
        self._line += count_lines(text)

    def _next(self, in_array: bool) -> _Run:
        if (first := self.peek()) != b"{":
            if not first:
                raise self._broken("the file ends too soon", _CUT_OFF)
            raise self._broken(
                "expected an object" + _INSTEAD.get(first, ""),
                "Give an array of objects, or an object on each line, or set the table's `format`.",
            )
        while not (run := self._guess(in_array) or self._one()):
            pass
        self._advance(run.text)
        return run

    def _guess(self, in_array: bool) -> _Run | None:
        if not self._may_guess:
            return None
        self._may_guess = False
        last = (_IN_ARRAY if in_array else _IN_SEQUENCE).match
        if not (found := last(self._buffer, self._at)):
            return None
        text = found[0]
        if in_array:
            # Objects follow one another in nested arrays too, so go back out of those.
            end, depth = len(text), _open_arrays(text)
            for _ in range(_GUESSES):
                if depth <= 0 or not (found := last(text, 0, end)):
                    break
                depth, end = depth - _open_arrays(text[found.end() : end]), found.end()
            text = text if depth > 0 else text[:end]
        return self._run(text, in_array)

    def _one(self) -> _Run | None:
        """None if the buffer held only a part of it, and has been filled."""
        if not self._text:
            self._text, self._shift = self._buffer[self._at :].decode("latin-1"), self._at
        try:
            _, end = _scan(self._text, self._at - self._shift)
        except json.JSONDecodeError as error:
            near_end = error.pos + _LONGEST_TOKEN > len(error.doc)
            if (near_end or error.msg.startswith("Unterminated")) and self._fill():
                return None
            raise self._not_json(error) from None
        except _NotJson as error:
            raise self._broken(str(error)) from None
        except RecursionError:
            raise self._broken("the object is nested too deeply") from None
        text = self._buffer[self._at : self._shift + end]
        if has_too_many_values(text):
            raise self._too_many_values()
        if run := self._run(text, in_array=False):
            return run
        # Python's parser takes these, and may go a level or two deeper than msgspec.
        deep = "the object is nested too deeply"
        raise self._broken("a \\u escape is half of a character" if b"\\u" in text else deep)

    def _run(self, text: bytes, in_array: bool) -> _Run | None:
        try:
            return _Run(text, self._line, in_array, self._selection)
        except (msgspec.DecodeError, RecursionError):
            return None

    def _fill(self) -> bool:
        """Doubling keeps the rescans of a long object linear."""
        pieces, count = [self._buffer[self._at :]], ValueCount()
        is_long = len(pieces[0]) > _BATCH_BYTES
        count.add(pieces[0] if is_long else b"")
        if count.is_over:
            raise self._too_many_values()
        if (room := self._most_bytes + _BATCH_BYTES - len(pieces[0])) < 0:
            raise TooLarge(
                f"{self._name}, line {self._line:,}: this row is larger than the limit of"
                f" {self._most_bytes:,} bytes.",
                fix=f"Look for a quote that is left open, or raise {setting_of('max_row_bytes')}.",
            )
        wanted = max(_BATCH_BYTES, min(len(pieces[0]), room))
        for piece in self._pieces:
            pieces.append(piece)
            wanted -= len(piece)
            count.add(piece if is_long else b"")
            if wanted <= 0 or count.is_over:
                break
        if len(pieces) == 1:
            return False
        self._buffer, self._at, self._text = b"".join(pieces), 0, ""
        self._may_guess = len(self._buffer) <= MAX_ROW_VALUES  # so no row in it has too many
        return True

    def _not_json(self, error: json.JSONDecodeError) -> ReadFailed:
        text, start = error.doc, self._at - self._shift
        comma = _TRAILING_COMMA.match(text, text.rfind(",", start, error.pos + 1))
        if comma and comma.end() > error.pos and error.msg.startswith(("Expecting", "Illegal")):
            line = self._line + text.count("\n", start, comma.start())
            return self._trailing_comma(comma[1], line)
        is_cut = error.msg.startswith("Unterminated") or (
            error.pos + _LONGEST_TOKEN > len(text) and "}" not in text[error.pos :]
        )
        return self._broken(
            f"this is not JSON ({error.msg.removesuffix(' at')})",
            _CUT_OFF if is_cut else "Correct the file.",
            self._line + text.count("\n", start, error.pos),
        )

    def _trailing_comma(self, mark: str, line: int) -> ReadFailed:
        return self._broken(f"JSON allows no comma before {mark}", "Remove the comma.", line)

    def _broken(self, what: str, fix: str = "Correct the file.", line: int = 0) -> ReadFailed:
        return ReadFailed(f"{self._name}, line {line or self._line:,}: {what}.", fix=fix)

    def _too_many_values(self) -> TooLarge:
        return too_many_values(
            f"{self._name}, line {self._line:,}: this object is one row, and",
            "If it wraps the rows, save them as an array, or one on each line.",
        )


class DeclaredTypes:
    """Applies a table's `types` to the members at the top of each object."""

    def __init__(self, table: FileTable) -> None:
        self.fields = [declared_field(name, spelling) for name, spelling in table.types.items()]
        self.unseen = set(table.types)
        self._converters = [(field, converter(field)) for field in self.fields]

    def apply(self, run: _Run, source: FileStream) -> bytes:
        records: list[dict[str, object]] = []
        for place, raw in enumerate(map(members, run.lines)):
            values: dict[str, object] = {**raw}
            records.append(values)
            for field, convert in self._converters:
                if field.name not in raw:
                    continue
                self.unseen.discard(field.name)
                if (value := bytes(raw[field.name])) != b"null":
                    text = msgspec.json.decode(value) if value[:1] == b'"' else value.decode()
                    try:
                        values[field.name] = convert(text)
                    except Unconvertible as error:
                        raise misfit(source.name, run.line_of(place), field, error) from None
        return encode_lines(records)


def blocks(
    source: FileStream,
    table: FileTable,
    typed: DeclaredTypes,
    selection: Selection | None = None,
    added: Mapping[str, bytes] | None = None,
) -> Generator[bytes]:
    """Whole lines, in at least one block. A record gains each `added` member that it lacks."""
    pieces, size, taken = [], 0, 0
    for run in _runs(source, table, None if typed.fields or added else selection):
        taken += len(run.text)
        for piece in _selected(run, source, typed, selection, added or {}):
            pieces.append(piece)
            size += len(piece)
            if max(size, taken) >= _BATCH_BYTES // 2:
                yield b"".join(pieces)
                pieces, size, taken = [], 0, 0
    yield b"".join(pieces)


def _runs(source: FileStream, table: FileTable, selection: Selection | None) -> Iterator[_Run]:
    with closing(source.utf8(table.encoding)) as pieces:
        cursor = _Cursor(source, pieces, selection)
        if not cursor.peek() and source.format == "json":
            raise ReadFailed(f"{source.name} is empty.", fix="Write [] for no rows.")
        yield from cursor.runs()


def _with_members(data: bytes, added: Mapping[str, bytes]) -> Iterator[bytes]:
    texts = {key: b",%b:%b" % (msgspec.json.encode(key), value) for key, value in added.items()}
    every = b"".join(texts.values())
    pairs = zip(only_members(frozenset(added)).decode_lines(data), io.BytesIO(data), strict=True)
    while some := [*islice(pairs, _BATCH_BYTES // len(every) + 1)]:
        lines = []
        for own, line in some:
            more = b"".join(texts[key] for key in texts if key not in own) if own else every
            is_empty = (start := line[:-2]).rstrip() == b"{"
            lines.append(b"%b%b}\n" % (start, more[is_empty:]))
        yield b"".join(lines)


def _selected(
    run: _Run,
    source: FileStream,
    typed: DeclaredTypes,
    selection: Selection | None,
    added: Mapping[str, bytes],
) -> Iterator[bytes]:
    try:
        if selection and run.parsed:
            yield from selection.parsed_blocks(run.parsed, run)
            return
        lines = typed.apply(run, source) if typed.fields else b"".join(run.lines)
        for block in _with_members(lines, added) if added else (lines,):
            yield from selection.blocks(block) if selection else (block,)
    except (ValueError, ArithmeticError, RecursionError):
        raise ReadFailed(f"{source.name} has a value too large to filter.") from None
