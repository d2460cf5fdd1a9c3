"""A batch of rows held as columns, and the NDJSON of it."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from offtake.engine.ports import BLOCK_BYTES
from offtake.formats.arrow.text import (
    Array,
    all_escaped,
    content,
    escaped,
    in_quotes,
    quoted,
    unquoted,
    without_nulls,
)
from offtake.formats.arrow.weave import woven
from offtake.model.limits import MIB
from offtake.model.schema import Table

# No byte makes more JSON than this. The worst is eight booleans of a list, as `false,`.
_GROWTH = 48
# Every line repeats the keys, so short values under long names could make a vast block.
_KEYS_BYTES = 4 * MIB
_LONG_BYTES = 16 * MIB


@dataclass(frozen=True)
class Vector:
    """One field's values, as their source gave them.

    Where a source sends text, they stay text: no number passes through a float, and values that
    no Arrow type holds, such as the date `infinity`, still reach NDJSON.
    """

    array: Array
    # Whether each value's text is JSON already. If not, it is the content of a JSON string.
    is_json: bool = False
    # From `array` to strings, where it does not hold them as a result shows them. This is left
    # until they are asked for, since a cast to a number or a time can do without.
    spell: Callable[[Array], Array] | None = None

    def spelled(self) -> Array:
        return self.spell(self.array) if self.spell else self.array

    def json(self) -> Array:
        return self.spelled() if self.is_json else quoted(self.spelled())

    def text(self) -> Array:
        """Strings as they are, and anything else as its JSON."""
        return unquoted(self.spelled()) if self.is_json else self.spelled()

    def document(self) -> Array:
        """As `json`, for a JSON field, whose source may keep spaces round a value, or a `null`."""
        return without_nulls(pc.ascii_trim_whitespace(self.json()))


def batch_bytes(columns: int, *, least: float = 1, most: float = 4) -> int:
    """How much to gather for one batch: a block for every 64 columns, from `least` to `most`.

    Each kernel is called once a column, and a call costs as much as hundreds of values. Several
    batches are held at once, so the bounds decide how much memory a read takes.
    """
    return int(BLOCK_BYTES * min(max(least, columns / 64), most))


def boolean_words(flags: Array) -> Array:
    return pc.if_else(flags, "true", "false")


@dataclass(frozen=True)
class Columns:
    table: Table
    rows: int
    vectors: Mapping[str, Vector]

    def vector(self, name: str) -> Vector:
        """All null for a field that these rows lack."""
        return self.vectors.get(name) or Vector(pa.nulls(self.rows, pa.string()), is_json=True)

    @property
    def most_bytes(self) -> int:
        held: int = sum(vector.array.get_total_buffer_size() for vector in self.vectors.values())
        return _GROWTH * held + len("\\u0000") * self.rows * self._key_bytes

    def head(self, rows: int) -> Self:
        return self.slice(0, rows)

    def pieces(self) -> Iterable[Self]:
        rows = _KEYS_BYTES // self._key_bytes + 1
        if self.rows <= rows:
            return (self,)
        return (self.slice(start, rows) for start in range(0, self.rows, rows))

    def filter(self, keep: Array) -> Self:
        """The rows at which `keep` is true."""
        return self._each(lambda array: array.filter(keep), keep.true_count)

    def only(self, keep: Sequence[bool]) -> Self:
        return self.filter(pa.array(keep, pa.bool_()))

    def ndjson(self) -> bytes:
        if not (self.rows and self.vectors):
            return b"{}\n" * self.rows
        if self.rows == 1 and self.most_bytes > _GROWTH * _LONG_BYTES:
            return self._long_line()
        spelled = {name: vector.spelled() for name, vector in self.vectors.items()}
        strings = [name for name, vector in self.vectors.items() if not vector.is_json]
        spelled.update(zip(strings, all_escaped([spelled[name] for name in strings]), strict=True))
        joints, columns = [], []
        joint = "{"
        for name, vector in self.vectors.items():
            texts = spelled.pop(name)
            # Where no value is null, the quotes round each are part of what lies between them.
            quote = "" if vector.is_json or texts.null_count else '"'
            if not (vector.is_json or quote):
                texts = in_quotes(texts)
            columns.append(texts.fill_null("null") if texts.null_count else texts)
            joints.append(f"{joint}{msgspec.json.encode(name).decode()}:{quote}")
            joint = f"{quote},"
        return woven([*joints, joint[:-1] + "}\n"], columns)

    def _long_line(self) -> bytes:
        """A slice at a time, since each kernel would make its own copy of a long value."""
        line = io.BytesIO()
        for place, (name, vector) in enumerate(self.vectors.items()):
            line.write(b"%b%b:" % (b"," if place else b"{", msgspec.json.encode(name)))
            texts = vector.spelled()
            if texts.null_count or vector.is_json:
                line.write(b"null" if texts.null_count else content(texts))
                continue
            line.write(b'"')
            for start in range(0, len(whole := content(texts)), MIB):
                part = pa.array([whole[start : start + MIB].to_pybytes()]).view(pa.string())
                line.write(content(escaped(part)))
            line.write(b'"')
        line.write(b"}\n")
        return line.getvalue()

    @property
    def _key_bytes(self) -> int:
        """About what a row of nulls takes."""
        return sum(len(name) + len('"":null,') for name in self.vectors) + 1

    def slice(self, start: int, rows: int) -> Self:
        rows = min(rows, self.rows - start)
        return self._each(lambda array: array.slice(start, rows), rows)

    def _each(self, change: Callable[[Array], Array], rows: int) -> Self:
        vectors = {name: replace(v, array=change(v.array)) for name, v in self.vectors.items()}
        return replace(self, rows=rows, vectors=vectors)
