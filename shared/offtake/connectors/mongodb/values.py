"""BSON documents as exact JSON.

Both walks over a document happen in C: the driver decodes it and msgspec encodes it. Python is
called only for single values. msgspec asks about the types that it does not know. Floats and dates
it would write in its own way, so those are converted as they are decoded.
"""

import math
import re
import struct
from binascii import hexlify
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import Any

import bson
import msgspec
from bson.codec_options import CodecOptions, DatetimeConversion, TypeDecoder, TypeRegistry
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS, RawBSONDocument

from offtake.connectors.sql.rows import exact_float, inexact
from offtake.model.errors import InexactValue
from offtake.model.plan import Step

_OPTIONS: CodecOptions[dict[str, Any]] = CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_AUTO,
    # Text that is not UTF-8 then fails as it is written, where its field is known.
    unicode_decode_error_handler="surrogateescape",
)
RAW = DEFAULT_RAW_BSON_OPTIONS.with_options(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
# What is decoded at once: little enough to stay in the processor's cache until it is encoded.
_SLICE_BYTES = 16_384
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 - the driver's dates have no zone
_400_YEARS = 146_097 * 86_400_000  # milliseconds, after which the calendar repeats
_FLAGS = {"i": re.I, "l": re.L, "m": re.M, "s": re.S, "u": re.U, "x": re.X}
_UTC = b'+00:00"'
_35_DIGITS = 10**34
_halves = struct.Struct("<QQ").unpack
_times = Context(prec=34, Emin=MIN_EMIN, Emax=MAX_EMAX, clamp=0).multiply
_uuid_groups = struct.Struct("8s4s4s4s12s").unpack


def decode(raw: bytes) -> dict[str, Any]:
    return bson.decode(raw, _OPTIONS)


def decode_all(documents: Sequence[bytes]) -> list[dict[str, Any]]:
    return bson.decode_all(b"".join(documents), _OPTIONS)


def id_of(step: Step, raw: bytes) -> object:
    """A document's `_id`, to put in a query."""
    try:
        return RawBSONDocument(raw, RAW)["_id"]
    except bson.errors.BSONError:
        raise inexact(step, "_id", "has no UTF-8 form") from None


def fitting(documents: Sequence[bytes], size: int) -> int:
    """How many documents like these fill that many bytes. At least one."""
    return 1 + size * len(documents) // (1 + sum(map(len, documents)))


def to_json(step: Step, documents: Sequence[bytes]) -> Iterator[list[bytes]]:
    """A line for each, a few at a time."""
    count = fitting(documents, _SLICE_BYTES)
    for start in range(0, len(documents), count):
        try:
            decoded = bson.decode_all(b"".join(documents[start : start + count]), _FOR_JSON)
        except (bson.errors.BSONError, ValueError):
            raise InexactValue(
                f"A document of {step.label} is not valid BSON.",
                fix="Run validate on the collection.",
            ) from None
        try:
            yield list(map(_encode, decoded))
        except UnicodeEncodeError:
            fields = (field for document in decoded for field in document.items())
            name = next(field[0] for field in fields if not _writable(field))
            name = name.encode(errors="replace").decode()
            raise inexact(step, name, "has no UTF-8 form") from None


def _writable(value: object) -> bool:
    try:
        _encode(value)
    except UnicodeEncodeError:
        return False
    return True


# Neither of these gives text, which under the key `$ref` would make the driver see a DBRef.
class _Floats(TypeDecoder):
    bson_type = float

    @staticmethod
    def transform_bson(value: float) -> object:
        return value if math.isfinite(value) else msgspec.Raw(_encode(exact_float(value)))


class _Dates(TypeDecoder):
    bson_type = datetime

    @staticmethod
    def transform_bson(value: datetime) -> msgspec.Raw:
        return msgspec.Raw(_encode(value).rstrip(b'0"' if value.microsecond else b'"') + _UTC)


def _distant(moment: bson.DatetimeMS) -> msgspec.Raw:
    """Outside the years 1 to 9999, with the six-digit year that MongoDB's shell shows."""
    cycles, rest = divmod(int(moment), _400_YEARS)
    near = _EPOCH + timedelta(milliseconds=rest)
    after_year = bytes(_Dates.transform_bson(near))[5:]
    return msgspec.Raw(b'"%+07d%s' % (near.year + 400 * cycles, after_year))


def _decimal(number: bson.Decimal128) -> object:
    """IEEE 754's binary integer form, which the driver's `to_decimal` reads a digit at a time."""
    low, high = _halves(number.bid)
    unit, upper = _unit(high)
    if upper is None:
        return str(unit)
    # The standard reads a coefficient of over 34 digits as zero.
    return _times(unit, digits if (digits := upper + low) < _35_DIGITS else 0)


@lru_cache(maxsize=1024)  # a field's values mostly share this half
def _unit(high: int) -> tuple[Decimal, int | None]:
    """Such as -0.01, and what this half adds to the coefficient. NaN and infinity have none."""
    sign, form = "-" if high >> 63 else "", high >> 58 & 0b11111
    if form < 0b11000:
        exponent, upper = high >> 49, (high & 2**49 - 1) << 64
    elif form < 0b11110:
        exponent, upper = high >> 47, _35_DIGITS
    else:
        return Decimal("NaN" if form == 0b11111 else f"{sign}Infinity"), None
    return Decimal(f"{sign}1E{(exponent & 0x3FFF) - 6176}"), upper


def _binary(value: bson.Binary) -> object:
    # The old UUID subtype stays bytes: each language's driver ordered them differently.
    if len(value) != 16 or value.subtype != bson.binary.UUID_SUBTYPE:
        return bytes(value)
    return b"-".join(_uuid_groups(hexlify(value))).decode()


def _regex(value: "bson.Regex[str]") -> str:
    flags = "".join(letter for letter, flag in _FLAGS.items() if value.flags & flag)
    return f"/{value.pattern}/{flags}"


def _code(value: bson.Code) -> object:
    source = "".join(value)
    return source if value.scope is None else {"code": source, "scope": value.scope}


_CONVERTERS: dict[type, Callable[[Any], object]] = {
    bson.Int64: int,
    bson.ObjectId: bson.ObjectId.__str__,
    bson.Decimal128: _decimal,
    bson.DatetimeMS: _distant,
    bson.Binary: _binary,
    bson.Regex: _regex,
    bson.Code: _code,
    bson.DBRef: lambda value: dict(value.as_doc()),
    bson.Timestamp: lambda value: {"t": value.time, "i": value.inc},
    bson.MinKey: lambda value: "MinKey",
    bson.MaxKey: lambda value: "MaxKey",
}
_FOR_JSON = _OPTIONS.with_options(type_registry=TypeRegistry([_Floats(), _Dates()]))
_encode = msgspec.json.Encoder(
    enc_hook=lambda value: _CONVERTERS[type(value)](value), decimal_format="number"
).encode
