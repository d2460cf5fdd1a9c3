"""The `types` of a table: text becomes a value exactly, or not at all."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from offtake.documents.json import plain_decimal
from offtake.model.errors import InexactValue
from offtake.model.moment import parse_moment
from offtake.model.schema import Field, Kind
from offtake.model.type_words import integer_bits
from offtake.model.values import Unconvertible, convert, exact_number

Converter = Callable[[str], object]

_CLOCK = re.compile(r"([01]\d|2[0-3]):").match
# How files spell the words that filters know. A database might hold these as text.
_BOOLEAN_WORDS = {
    "t": "true",
    "yes": "true",
    "y": "true",
    "f": "false",
    "no": "false",
    "n": "false",
}
_FLOAT_WORDS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_FLOAT_WORDS |= {word.lower(): word for word in _FLOAT_WORDS.values()}


def converter(field: Field) -> Converter:
    """From text to what JSON should hold. Raises Unconvertible. Blank is null, except for text."""
    if field.kind is Kind.TEXT:
        return str
    exact = partial(_CONVERTERS.get(field.kind, convert), field)
    return lambda text: exact(trimmed) if (trimmed := text.strip()) else None


def misfit(file: str, line: int, field: Field, error: Unconvertible) -> InexactValue:
    return InexactValue(
        f"{file}, line {line:,}: {field.name!r} is declared {field.type}, so it must be {error}.",
        fix="Correct the file, or change the table's `types`.",
    )


def _integer(field: Field, text: str) -> int:
    number = exact_number(text)
    bound = 1 << integer_bits(field) - 1
    if not -bound <= number < bound or number != int(number):
        raise Unconvertible(f"a whole number from {-bound:,} to {bound - 1:,}")
    return int(number)


def _decimal(field: Field, text: str) -> object:
    number = exact_number(text)
    if field.precision is None or field.scale is None:
        return plain_decimal(number)
    scaled = Decimal(f"{number:.{field.scale}f}")
    whole = field.precision - field.scale
    if scaled != number or (scaled and scaled.adjusted() >= whole):
        raise Unconvertible(
            f"a number with at most {whole} digits before the point and {field.scale} after it"
        )
    return plain_decimal(scaled)


def _float(field: Field, text: str) -> float | str:
    if word := _FLOAT_WORDS.get(text.lower()):
        return word
    exact = exact_number(text)
    number = float(exact)
    # Programs print a double in its shortest form or with more digits, such as 0.10000000000000001.
    digits = len(exact.as_tuple().digits)
    spellings = (repr(number), f"{number:.{digits - 1}e}")
    if math.isinf(number) or not any(Decimal(spelling) == exact for spelling in spellings):
        raise Unconvertible("a number that a double holds without rounding (DECIMAL holds any)")
    return number


def _time(field: Field, text: str) -> str:
    clock = str(convert(field, text))
    if not _CLOCK(clock):
        raise Unconvertible("a time of day, such as 09:30:00")
    return clock


def _moment(field: Field, text: str) -> str:
    spelling = parse_moment(text)
    zone = "+00:00" if field.kind is Kind.INSTANT else ""
    if spelling is None or spelling.has_zone != bool(zone):
        which = "a zone (TIMESTAMP has none)" if zone else "no zone (TIMESTAMPTZ has one)"
        raise Unconvertible(f"a timestamp with {which}, such as 2026-01-31T09:30:00{zone}")
    if spelling.moment.nanos % 10 ** (9 - (field.scale or 0)):
        raise Unconvertible(
            f"a timestamp with at most {field.scale} digits after the seconds"
            f" ({field.type.partition('(')[0]}(9) holds nine)"
        )
    return spelling.moment.iso() + zone


_CONVERTERS: dict[Kind, Callable[[Field, str], object]] = {
    Kind.INTEGER: _integer,
    Kind.DECIMAL: _decimal,
    Kind.FLOAT: _float,
    Kind.BOOLEAN: lambda field, text: convert(field, _BOOLEAN_WORDS.get(text.lower(), text)),
    Kind.TIME: _time,
    Kind.TIMESTAMP: _moment,
    Kind.INSTANT: _moment,
}
