"""The server's plain text for each value, checked and finished as JSON.

Writing JSON would triple the server's work, and neither server's is exact: MySQL's JSON_OBJECT
sorts keys and respells numbers and times, and MariaDB's is invalid for several types.
"""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from offtake.connectors.sql.rows import inexact
from offtake.formats.arrow.columns import Columns, Vector
from offtake.formats.arrow.text import (
    Array,
    appended,
    are_json,
    base64_of,
    content,
    longest,
    one_line,
    trimmed_fractions,
)
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind, Table

_NOT_JSON, _NOT_UNICODE = "is not valid JSON", "has no UTF-8 form"
_CONTROL_ESCAPE = re.compile(rb"\\\\|\\u00[01][A-F]")
_DATE = len("2024-01-31")


class Values:
    """For the table's fields, each selected by `MysqlColumn.output`."""

    def __init__(self, step: Step, table: Table, mariadb: bool, max_packet: int) -> None:
        self._step = step
        self._table = table
        self._mariadb = mariadb
        self._long_json = max_packet // (8 * len(table.fields))

    def batch(self, columns: list[Array]) -> Columns:
        pairs = zip(self._table.fields, columns, strict=True)
        vectors = {field.name: self._vector(field, column) for field, column in pairs}
        return Columns(self._table, len(columns[0]), vectors)

    def _vector(self, field: Field, column: Array) -> Vector:
        texts = column.view(pa.string())
        match field.kind:
            case Kind.BYTES:
                return Vector(column, spell=base64_of)
            case Kind.INTEGER | Kind.DECIMAL | Kind.FLOAT:
                return Vector(texts, is_json=True)
            case Kind.DATE:
                return Vector(texts)
            case Kind.TIME:
                return Vector(texts, spell=partial(_trimmed, field))
            case Kind.TIMESTAMP:
                return Vector(texts, spell=partial(_iso, field))
            case Kind.INSTANT:
                return Vector(_iso(field, texts))  # at once, since a cast needs the zone too
        is_json = field.kind is Kind.JSON
        try:
            column.cast(pa.string())  # MariaDB stores halves of surrogate pairs
        except pa.ArrowInvalid:
            raise inexact(self._step, field.name, _NOT_JSON if is_json else _NOT_UNICODE) from None
        if not (is_json and self._mariadb):
            return Vector(texts, is_json)
        # MariaDB keeps the text as given, and its JSON_VALID lets through `1.` and "\x".
        if not are_json(texts):
            raise inexact(self._step, field.name, _NOT_JSON)
        return Vector(texts, is_json, self._stored_json)

    def _stored_json(self, cells: Array) -> Array:
        """On one line. The rest keeps a result's bytes, and so its digest, as 0.1.0 has them."""
        cells = one_line(cells)
        if longest(cells) > self._long_json:
            is_long = pc.greater(pc.binary_length(cells), self._long_json)
            cells = pc.if_else(is_long, pc.ascii_trim_whitespace(cells), cells)
        if b"\\u00" in content(cells).to_pybytes():
            validity, offsets, data = cells.buffers()
            lower = _CONTROL_ESCAPE.sub(lambda escape: escape[0].lower(), data.to_pybytes())
            buffers = [validity, offsets, pa.py_buffer(lower)]
            return pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)
        return cells


def _trimmed(field: Field, texts: Array) -> Array:
    return trimmed_fractions(texts) if field.scale else texts


def _iso(field: Field, texts: Array) -> Array:
    """A date with a zero month or day is no moment, and stays as the server wrote it."""
    moments = pc.binary_replace_slice(_trimmed(field, texts), _DATE, _DATE + 1, "T")
    if field.kind is Kind.INSTANT:
        moments = appended(moments, "+00:00")
    if b"-00" not in content(texts).to_pybytes():
        return moments
    return pc.if_else(pc.match_substring(texts, "-00"), texts, moments)
