"""Filters by declared type, on columns that may hold a value of any type."""

import fnmatch
import math
import re
from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from offtake.connectors.sql.dialect import NEVER, Dialect
from offtake.model.filter import Sign
from offtake.model.moment import Moment, parse_moment
from offtake.model.schema import Field, Kind
from offtake.model.values import Unconvertible, Value, convert

_CLOCKS = (Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT)
_STORAGE_CLASSES: dict[type, str] = {str: "'text'", bytes: "'blob'"}
_GLOB = {"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"}
_FLAGS = {"t": 1, "true": 1, "f": 0, "false": 0}

Storable = str | int | float | bytes


class SqliteDialect(Dialect):
    def __init__(self, code_point_order: str) -> None:
        super().__init__()
        self._order = code_point_order  # a collation's name
        # What the statement calls, by name, with the field that each is given.
        self.functions: dict[str, tuple[Field, Callable[..., Any]]] = {}

    def outputs(self, fields: Sequence[Field]) -> str:
        # Named by position, which is how a decoding error then names its column.
        return ", ".join(f'{self.output(field)} AS "{at}"' for at, field in enumerate(fields))

    def operand(self, field: Field) -> str:
        column = self.column(field)
        if field.kind is Kind.BOOLEAN:
            word = self._call(field, _flag, column)
            return f"CASE typeof({column}) WHEN 'text' THEN {word} ELSE {column} END"
        if field.kind not in _CLOCKS:
            return column
        return self._call(field, lambda value: _clock(field, value), column)

    def bind(self, field: Field, value: Value) -> str:
        self.parameters.append(_stored(value))
        return "?"

    def one_of(self, field: Field, values: Sequence[Value]) -> str:
        storable = [value for value in values if _shown(_stored(value), value) == value]
        if not storable:
            return NEVER
        collated = super().one_of(field, storable)
        if field.kind not in (Kind.TEXT, Kind.ANY):
            return collated
        # The first test can use the index of a NOCASE column, and the second is exact.
        exact = self.among(f"{self.column(field)} COLLATE BINARY", field, storable)
        return f"{collated} AND {exact}"

    def compare(self, field: Field, sign: Sign, value: Value) -> str:
        stored = _stored(value)
        if stored != stored:
            return NEVER  # NaN
        if isinstance(value, int | Decimal) and (nearest := _shown(stored, value)) != value:
            # Nothing that SQLite can store lies between the two.
            if sign in (">", ">="):
                sign = ">=" if nearest > value else ">"
            else:
                sign = "<" if nearest > value else "<="
        operand = self.operand(field)
        order = self._order if isinstance(value, str) else "BINARY"
        condition = f"{operand} COLLATE {order} {sign} {self.bind(field, value)}"
        if field.kind in _CLOCKS:
            return f"{condition} AND {self.column(field)} <> ''"
        # SQLite orders all text above all numbers, which would let '' pass `gt 5`.
        types = _STORAGE_CLASSES.get(type(stored), "'integer', 'real'")
        return f"{condition} AND typeof({operand}) IN ({types})"

    def day_of(self, field: Field) -> str:
        return f"substr({self.operand(field)}, 1, 10)"

    def like(self, field: Field, pattern: str) -> str:
        # SQLite's own LIKE ignores case on every column, and stops at a NUL.
        glob = re.sub(r"\\(.)|.", lambda m: m[1] or _GLOB.get(m[0], m[0]), pattern, flags=re.DOTALL)
        exact = re.compile(fnmatch.translate(glob)).match
        caseless = re.compile(fnmatch.translate(glob), re.IGNORECASE | re.ASCII).match

        def matches(value: object, ignores_case: int) -> bool:
            return isinstance(value, str) and bool((caseless if ignores_case else exact)(value))

        column = self.column(field)
        ignores_case = f"{column} = upper({column}) AND {column} = lower({column})"
        return self._call(field, matches, f"{column}, {ignores_case}")

    def _call(self, field: Field, function: Callable[..., Any], arguments: str) -> str:
        name = f"offtake_{len(self.functions)}"
        self.functions[name] = (field, function)
        return f"{name}({arguments})"


def _stored(value: Value) -> Storable:
    """The nearest value that SQLite can store, or the text that `_clock` gives."""
    if isinstance(value, Moment):
        return value.iso()
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, int | Decimal):
        return value
    whole = math.floor(value)
    if -(2**63) <= whole < 2**63 and (whole == value or abs(whole) >= 2**52):
        return whole
    return float(Decimal(value))


def _shown(stored: Storable, value: Value) -> Any:
    """A stored number as a result would show it, to set against the filter's own."""
    return Decimal(repr(stored)) if isinstance(value, int | Decimal) else value


def _flag(text: str) -> int | str:
    """Rails and CSV imports store booleans as words."""
    if text and text.lower() not in _FLAGS:
        raise Unconvertible
    return _FLAGS.get(text.lower(), text)


def _clock(field: Field, value: object) -> str | None:
    """A date or a time in the one spelling that sorts as it should."""
    if value is None or value == "":
        return value
    if not isinstance(value, str):
        raise Unconvertible
    if field.kind is Kind.TIME:
        return str(convert(field, value))
    spelling = parse_moment(value)
    if spelling is None:
        raise Unconvertible
    return value[:10] if field.kind is Kind.DATE else spelling.moment.iso()
