"""A column of text as its declared type.

Kernels take each type's usual spelling. Whatever else there is goes to the full rules of
`conversion`, once for each distinct value.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from offtake.formats.arrow.columns import Vector
from offtake.formats.arrow.text import Array
from offtake.formats.arrow.typed import vector_of
from offtake.model.schema import Field, Kind
from offtake.model.type_words import integer_bits
from offtake.model.values import Unconvertible
from offtake.transforms.conversion import converter

_JSON = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.BOOLEAN)
_DAY = r"[1-8]\d{3}-\d\d-\d\d"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d"


class Misfit(Exception):
    def __init__(self, row: int, error: Unconvertible) -> None:
        self.row = row
        self.error = error


def typed(field: Field, texts: Array) -> Vector:
    """Raises Misfit for the first value that the type cannot hold."""
    if field.kind is Kind.TEXT:
        return Vector(texts)
    try:
        usual = _KERNELS.get(field.kind, _nothing)(field, texts)
    except pa.ArrowInvalid:  # such as 30 February
        usual = _nothing(field, texts)
    if usual.array.null_count == texts.null_count:
        return usual
    left = pc.and_(usual.array.is_null(), pc.not_equal(texts, "").fill_null(False))
    if not left.true_count:
        return usual
    coded = pc.dictionary_encode(pc.if_else(left, texts, None))
    convert, is_json = converter(field), field.kind in _JSON
    spell = msgspec.json.encode if is_json else str
    spelt: list[Any] = []
    for text in coded.dictionary.to_pylist():
        try:
            value = convert(text)
        except Unconvertible as error:
            raise Misfit(pc.index(coded.indices, len(spelt)).as_py(), error) from None
        spelt.append(None if value is None else spell(value))
    others = pa.array(spelt, pa.string()).take(coded.indices)
    return Vector(pc.coalesce(usual.spelled(), others), is_json)


def _nothing(field: Field, texts: Array) -> Vector:
    return Vector(pa.nulls(len(texts), pa.string()), field.kind in _JSON)


def _matching(pattern: str, texts: Array) -> Array:
    """Null in place of the others."""
    return _where(pc.match_substring_regex(texts.view(pa.binary()), rf"\A(?:{pattern})\z"), texts)


def _where(wanted: Array, values: Array) -> Array:
    return pc.if_else(wanted, values, None) if wanted.false_count else values


def _integer(field: Field, texts: Array) -> Vector:
    bits = integer_bits(field)
    digits = _matching(r"0|-?[1-9]\d{0,37}", texts)
    if bits <= 64:
        digits.cast(f"int{bits}")  # only to check their range
    return Vector(digits, is_json=True)


def _decimal(field: Field, texts: Array) -> Vector:
    if field.precision is None or field.scale is None:
        return Vector(_matching(r"-?(0|[1-9]\d{0,99})(\.\d{1,99})?", texts), is_json=True)
    whole, scale = field.precision - field.scale, field.scale
    pattern = rf"-?(0|[1-9]\d{{0,{whole - 1}}})" if whole else "-?0"
    if not scale:
        return Vector(_matching(pattern, texts), is_json=True)
    numbers = _matching(rf"{pattern}(\.\d{{1,{scale}}})?", texts)
    return Vector(numbers, is_json=True, spell=partial(_with_scale, scale))


def _with_scale(scale: int, numbers: Array) -> Array:
    point = pc.find_substring(numbers, ".")
    # How much of ".00" each has already.
    has = pc.if_else(pc.less(point, 0), 0, pc.subtract(pc.binary_length(numbers), point))
    if pc.min(has).as_py() == scale + 1:
        return numbers
    endings = pa.array([f".{'0' * scale}"[size:] for size in range(scale + 2)])
    return pc.binary_join_element_wise(numbers, endings.take(has), "")


def _float(field: Field, texts: Array) -> Vector:
    texts = _matching(r"-?\d{1,20}(\.\d{1,30})?", texts)
    numbers = texts.cast(pa.float64())
    # A double tells apart any two numbers of 15 digits. A longer one must be its shortest form.
    short = pc.less_equal(pc.binary_length(texts), 15)
    if not short.false_count:
        return vector_of(numbers)
    spelt = vector_of(numbers).spelled()
    return Vector(_where(pc.or_(short, pc.equal(spelt, texts)), spelt), is_json=True)


def _date(field: Field, texts: Array) -> Vector:
    days = _matching(_DAY, texts)
    days.cast(pa.date32())  # only to check them
    return Vector(days)


def _moment(field: Field, texts: Array) -> Vector:
    zoned, scale = field.kind is Kind.INSTANT, min(field.scale or 0, 6)
    pattern = f"{_DAY}[T ]{_CLOCK}" + (rf"(\.\d{{1,{scale}}})?" if scale else "")
    pattern += r"(Z|[+-](0\d|1[0-4])(:[0-5]\d)?)" if zoned else ""
    moments = _matching(pattern, texts).cast(pa.timestamp("us", "UTC" if zoned else None))
    return vector_of(moments)


def _time(field: Field, texts: Array) -> Vector:
    return Vector(_matching(_CLOCK, texts))


def _uuid(field: Field, texts: Array) -> Vector:
    pattern = "-".join(f"[0-9a-fA-F]{{{size}}}" for size in (8, 4, 4, 4, 12))
    return Vector(pc.ascii_lower(_matching(pattern, texts)))


_KERNELS: dict[Kind, Callable[[Field, Array], Vector]] = {
    Kind.INTEGER: _integer,
    Kind.DECIMAL: _decimal,
    Kind.FLOAT: _float,
    Kind.DATE: _date,
    Kind.TIME: _time,
    Kind.TIMESTAMP: _moment,
    Kind.INSTANT: _moment,
    Kind.UUID: _uuid,
}
