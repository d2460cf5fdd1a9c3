"""Arrays that already have an Arrow type: the type in our terms, and their values as JSON."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from offtake.documents.json import one_line
from offtake.engine.batch import count_lines
from offtake.formats.arrow.columns import Vector, boolean_words
from offtake.formats.arrow.text import (
    Array,
    appended,
    base64_of,
    concatenated,
    quoted,
    trimmed_fractions,
)
from offtake.model.schema import Kind, ValueType

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_DAY = 86_400
# Since 1970. The calendar repeats every 400 years.
_YEAR_0, _YEAR_10_000, _400_YEARS = -719_528, 2_932_897, 146_097
_EXTENSIONS = {"arrow.uuid": Kind.UUID, "arrow.json": Kind.JSON}
_KINDS = {
    Kind.INTEGER: (types.is_integer,),
    Kind.DECIMAL: (types.is_decimal,),
    Kind.FLOAT: (types.is_floating,),
    Kind.BOOLEAN: (types.is_boolean,),
    Kind.TEXT: (types.is_string, types.is_large_string, types.is_string_view),
    Kind.DATE: (types.is_date,),
    Kind.TIME: (types.is_time,),
    Kind.INSTANT: (lambda arrow: types.is_timestamp(arrow) and arrow.tz,),
    Kind.TIMESTAMP: (types.is_timestamp,),
    Kind.INTERVAL: (types.is_duration,),
    Kind.BYTES: (
        types.is_binary,
        types.is_large_binary,
        types.is_fixed_size_binary,
        types.is_binary_view,
    ),
    Kind.OBJECT: (
        types.is_struct,
        lambda arrow: types.is_map(arrow) and kind_of(arrow.key_type) is Kind.TEXT,
    ),
    Kind.ARRAY: (types.is_nested,),
}
_AS_JSON = {Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.BOOLEAN, Kind.ANY}
_AS_JSON |= {Kind.JSON, Kind.ARRAY, Kind.OBJECT}

_documents = msgspec.json.Decoder(msgspec.Raw)
_encoder = msgspec.json.Encoder()


class Unwritable(ValueError):
    """Says what kind of value it is, and never the value."""


def kind_of(arrow: Any) -> Kind:
    if isinstance(arrow, pa.BaseExtensionType):
        return _EXTENSIONS.get(arrow.extension_name) or kind_of(arrow.storage_type)
    found = (kind for kind, tests in _KINDS.items() if any(test(arrow) for test in tests))
    return next(found, Kind.ANY)


def type_of(arrow: Any) -> ValueType:
    """A map with text keys is an object whose members only its values can say."""
    if types.is_dictionary(arrow):
        return type_of(arrow.value_type)
    kind = kind_of(arrow)
    arrow = getattr(arrow, "storage_type", arrow)
    if types.is_struct(arrow):
        members = tuple(type_of(member.type).named(member.name) for member in arrow)
        return ValueType(kind=kind, members=members)
    if kind is Kind.ARRAY:
        element = _entry(arrow) if types.is_map(arrow) else arrow.value_type
        return ValueType(kind=kind, element=type_of(element))
    if kind is Kind.DECIMAL:
        return ValueType(kind=kind, precision=arrow.precision, scale=arrow.scale)
    scale = _DIGITS.get(getattr(arrow, "unit", ""))
    return ValueType(kind=kind, scale=scale, unsigned=types.is_uint64(arrow) or None)


def vector_of(array: Array) -> Vector:
    """Spelling it raises Unwritable. Text must be valid UTF-8 already."""
    if types.is_dictionary(array.type):
        return vector_of(array.dictionary_decode())
    kind = kind_of(array.type)
    if isinstance(array, pa.ExtensionArray) and kind not in _EXTENSIONS.values():
        return vector_of(array.storage)
    if kind is Kind.TEXT:
        return Vector(array.cast(pa.string()))
    if kind is Kind.BYTES:
        array = array.cast(pa.binary())
    elif types.is_float32(array.type):
        # By way of its shortest text, so that 0.1 does not become 0.10000000149011612.
        array = array.cast(pa.string()).cast(pa.float64())
    elif kind is Kind.FLOAT:
        array = array.cast(pa.float64())
    elif types.is_map(array.type) and kind is Kind.ARRAY:
        array = entries(array)
    return Vector(array, kind in _AS_JSON, _SPELLS[kind])


def entries(maps: Array) -> Array:
    """As lists of `key` and `value`."""
    return maps.view(pa.list_(_entry(maps.type)))


def _entry(arrow: Any) -> Any:
    return pa.struct([("key", arrow.key_type), ("value", arrow.item_type)])


def regrouped(lists: Array, items: Array) -> Array:
    """The same lists, with `items` in place of `lists.flatten()`."""
    lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int32())
    ends = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    return pa.ListArray.from_arrays(ends, items, mask=lists.is_null())


def _joined(*pieces: str | Array) -> Array:
    return pc.binary_join_element_wise(*pieces, "")


def _with_nulls_of(array: Array, texts: Array) -> Array:
    return pc.if_else(array.is_valid(), texts, None) if array.null_count else texts


def _cells(array: Array) -> Array:
    return vector_of(array).json().fill_null("null")


def _as_strings(array: Array) -> Array:
    return array.cast(pa.string())


def _arrays(lists: Array) -> Array:
    return _joined("[", pc.binary_join(regrouped(lists, _cells(lists.flatten())), ","), "]")


def _objects(array: Array) -> Array:
    if types.is_map(array.type):
        return _maps(entries(array))
    names = [member.name for member in array.type]
    if len(set(names)) < len(names):
        raise Unwritable("a struct with two members of the same name")
    pieces: list[str | Array] = []
    for name, member in zip(names, array.flatten(), strict=True):
        pieces += [f"{',' if pieces else '{'}{_encoder.encode(name).decode()}:", _cells(member)]
    return _with_nulls_of(array, _joined(*pieces, "}") if pieces else pa.repeat("{}", len(array)))


def _maps(lists: Array) -> Array:
    keys, values = lists.flatten().flatten()
    keys = quoted(vector_of(keys).array)
    in_rows = _joined(_as_strings(pc.list_parent_indices(regrouped(lists, keys))), keys)
    if pc.count_distinct(in_rows).as_py() < len(keys):
        raise Unwritable("a map that repeats a key")
    members = regrouped(lists, _joined(keys, ":", _cells(values)))
    return _joined("{", pc.binary_join(members, ","), "}")


def _floats(array: Array) -> Array:
    """As msgspec spells them, which Arrow's own cast does not."""
    if not len(array):
        return _as_strings(array)
    numbers = memoryview(array.buffers()[1])[8 * array.offset :][: 8 * len(array)].cast("d")
    data = _encoder.encode(numbers.tolist())
    texts = pc.split_pattern(pa.array([data[1:-1]], pa.binary()), ",").values.view(pa.string())
    if b"n" in data:  # the encoder writes these as null
        texts = pc.if_else(pc.is_nan(array), '"NaN"', texts)
        texts = pc.if_else(pc.equal(array, math.inf), '"Infinity"', texts)
        texts = pc.if_else(pc.equal(array, -math.inf), '"-Infinity"', texts)
    return _with_nulls_of(array, texts)


def _decimals(array: Array) -> Array:
    """Written out in full, where Arrow's own cast would give 1E-8."""
    arrow = array.type
    counts = array.view(getattr(pa, f"decimal{arrow.bit_width}")(arrow.precision, 0))
    if arrow.precision <= 18:  # integers are spelled several times as fast
        counts = counts.cast(pa.int64())
    return _with_point(_as_strings(counts), arrow.scale)


def _with_point(integers: Array, scale: int) -> Array:
    """With the last `scale` digits of each after a point."""
    if not scale:
        return integers
    negative = pc.starts_with(integers, "-")
    digits = pc.ascii_ltrim(integers, "-") if negative.true_count else integers
    padded = pc.ascii_lpad(digits, scale + 1, "0").view(pa.binary())
    texts = pc.binary_replace_slice(padded, -scale, -scale, ".").view(pa.string())
    return _joined(pc.if_else(negative, "-", ""), texts) if negative.true_count else texts


def _counts(array: Array) -> Array:
    return array.view(pa.type_for_alias(f"int{array.type.bit_width}"))


def _trimmed(texts: Array, unit: str) -> Array:
    """With no zeros at the end of a fraction."""
    return texts if unit == "s" else trimmed_fractions(texts)


def _calendar(array: Array, per_day: int) -> Array:
    """Arrow's own text, but that a year outside 0 to 9999 has a sign and six digits or more."""
    counts = _counts(array)
    least, most = pc.min_max(counts).as_py().values()
    if least is None or (least // per_day >= _YEAR_0 and most // per_day < _YEAR_10_000):
        return _as_strings(array)
    cycles, within = zip(
        *(divmod(count, _400_YEARS * per_day) for count in counts.fill_null(0).to_pylist()),
        strict=True,
    )
    texts = []
    for cycle, text in zip(
        cycles, _as_strings(pa.array(within, array.type)).to_pylist(), strict=True
    ):
        year = int(text[:4]) + 400 * cycle
        texts.append((f"{year:04}" if 0 <= year <= 9999 else f"{year:+07}") + text[4:])
    return _with_nulls_of(array, pa.array(texts, pa.string()))


def _dates(array: Array) -> Array:
    return _calendar(array, 1 if types.is_date32(array.type) else _DAY * 1000)


def _timestamps(zone: str, array: Array) -> Array:
    unit = array.type.unit
    texts = _calendar(array.view(pa.timestamp(unit)), _DAY * 10 ** _DIGITS[unit])
    space = -len(" 00:00:00") - (_DIGITS[unit] and _DIGITS[unit] + 1)
    texts = pc.binary_replace_slice(texts.view(pa.binary()), space, space + 1, "T")
    texts = _trimmed(texts.view(pa.string()), unit)
    return appended(texts, zone) if zone else texts


def _times(array: Array) -> Array:
    """The hours are spelled apart, since Arrow has no text for 24:00:00."""
    counts, hour = _counts(array), 3600 * 10 ** _DIGITS[array.type.unit]
    if (pc.min(counts).as_py() or 0) < 0:
        raise Unwritable("a time before 00:00")
    hours = pc.divide(counts, hour)
    rest = pc.subtract(counts, pc.multiply(hours, hour)).cast(counts.type).view(array.type)
    minutes = pc.utf8_slice_codeunits(_trimmed(_as_strings(rest), array.type.unit), 2)
    return _joined(pc.ascii_lpad(_as_strings(hours), 2, "0"), minutes)


def _durations(array: Array) -> Array:
    unit = array.type.unit
    seconds = _with_point(_as_strings(_counts(array)), _DIGITS[unit])
    return _joined("PT", _trimmed(seconds, unit), "S")


def _uuids(array: Array) -> Array:
    if not len(array):
        return pa.array([], pa.string())
    data = memoryview(array.storage.buffers()[1])[16 * array.offset :][: 16 * len(array)]
    digits = pa.py_buffer(data.hex().encode())
    texts = pa.Array.from_buffers(pa.binary(32), len(array), [None, digits])
    for place in (20, 16, 12, 8):
        texts = pc.binary_replace_slice(texts, place, place, "-")
    return _with_nulls_of(array, texts.cast(pa.binary()).view(pa.string()))


def _json(array: Array) -> Array:
    """Checked, and each on one line."""
    texts = array.storage.cast(pa.string())
    data = concatenated(texts.fill_null("null"), "\n") + b"\n"
    try:
        found = _documents.decode_lines(data)
        is_tidy = len(found) == len(texts) == count_lines(data) and b"\r" not in data
        if is_tidy and _encoder.encode_lines(found) == data:
            return texts
        values = texts.fill_null("null").view(pa.binary()).to_pylist()
        lines = [one_line(_documents.decode(value)) for value in values]
    except (msgspec.DecodeError, RecursionError):
        raise Unwritable("JSON that is not valid") from None
    return _with_nulls_of(array, pa.array(lines, pa.binary()).view(pa.string()))


_SPELLS: dict[Kind, Callable[[Array], Array]] = {
    Kind.INTEGER: _as_strings,
    Kind.DECIMAL: _decimals,
    Kind.FLOAT: _floats,
    Kind.BOOLEAN: boolean_words,
    Kind.DATE: _dates,
    Kind.TIME: _times,
    Kind.TIMESTAMP: partial(_timestamps, ""),
    Kind.INSTANT: partial(_timestamps, "+00:00"),
    Kind.INTERVAL: _durations,
    Kind.BYTES: base64_of,
    Kind.UUID: _uuids,
    Kind.JSON: _json,
    Kind.ARRAY: _arrays,
    Kind.OBJECT: _objects,
    Kind.ANY: _as_strings,
}
