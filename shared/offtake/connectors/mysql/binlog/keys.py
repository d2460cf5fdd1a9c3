"""A key's stored bytes as SQL, by which the server finds its row and spells it as a read would.

A key is its columns' literals, joined by commas: `42,_latin1 X'e9' COLLATE latin1_bin`.
"""

import calendar
import re
import struct
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from offtake.connectors.mysql.binlog.events import UnreadableLog
from offtake.connectors.mysql.binlog.images import decimal_bytes
from offtake.connectors.mysql.types import KINDS, quote, text
from offtake.model.schema import Kind

_LABEL = re.compile(r"'((?:[^'\\]|''|\\.)*)'", re.DOTALL)
_ESCAPES = {"''": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\0": "\0"}
_ADDRESSES = {"uuid": 16, "inet6": 16, "inet4": 4}
# In a list of VALUES, MariaDB cuts a value that no VARCHAR could hold.
_LONGEST = 16_000


class Listed(NamedTuple):
    """A column as information_schema lists it."""

    name: str
    place: int  # from 0
    base: str
    spelling: str
    charset: str | None
    collation: str | None
    extra: str
    privileges: str


class KeyColumn(NamedTuple):
    name: str
    place: int
    literal: Callable[[bytes], bytes]
    # What goes before and after a literal, to make a value that reads as the column's does.
    around: tuple[str, str] = ("", "")


def key_column(column: Listed) -> KeyColumn | None:
    """None for one that the log does not give exactly."""
    made, base, spelling = (
        partial(KeyColumn, column.name, column.place),
        column.base,
        column.spelling,
    )
    if "VIRTUAL" in column.extra or "COMPRESSED*/" in spelling:
        return None
    if base in ("enum", "set"):
        literal = _labelled(column)
        return made(literal) if literal else None
    sizes = [int(size) for size in re.findall(r"\d+", spelling.partition(")")[0])]
    if base.endswith("int") and base in KINDS:
        return made(_unsigned if "unsigned" in spelling else _signed)
    if base == "bit":
        return made(lambda data: b"%d" % int.from_bytes(data))
    if spelling in ("year", "year(4)"):
        return made(lambda data: b"%d" % (data[0] and data[0] + 1900))
    if base == "decimal":
        precision, scale = sizes
        around = "CAST(", f" AS DECIMAL({precision},{scale}))"
        return made(partial(_decimal, precision, scale), around)
    if base in ("float", "double") and "(" not in spelling:
        return made(_float, ("CAST(", f" AS {base})"))
    if base in _TIMES:
        return made(partial(_TIMES[base], sizes[0] if "(" in spelling else 0))
    if base in _ADDRESSES:
        return made(_hexadecimal(f"CAST(X'%b' AS {base})", _ADDRESSES[base]))
    if KINDS.get(base) is Kind.BYTES:
        return made(_hexadecimal("X'%b'", sizes[0] if base == "binary" else 0))
    if KINDS.get(base) is Kind.TEXT:
        return made(_hexadecimal(f"_{column.charset} X'%b' COLLATE {column.collation}"))
    return None


def among(columns: Sequence[KeyColumn], keys: Sequence[bytes]) -> str:
    """A condition on the table `t`."""
    if len(columns) == 1:
        return f"t.{quote(columns[0].name)} IN ({b','.join(keys).decode()})"
    names = ", ".join(f"t.{quote(column.name)}" for column in columns)
    return f"({names}) IN (({b'),('.join(keys).decode()}))"


def spelled(
    columns: Sequence[KeyColumn], keys: Sequence[bytes], outputs: str, mariadb: bool
) -> str:
    """A query of `outputs` from a table `t` that has these keys and nothing else."""
    row = b"(" if mariadb else b"ROW("
    rows = (row + (b")," + row).join(keys) + b")").decode()
    places = ", ".join(f"c{column.place}" for column in columns)
    values = ", ".join(
        f"{f'k.c{column.place}'.join(column.around)} AS {quote(column.name)}" for column in columns
    )
    return f"WITH k ({places}) AS (VALUES {rows}) SELECT {outputs} FROM (SELECT {values} FROM k) t"


def _signed(data: bytes) -> bytes:
    return b"%d" % int.from_bytes(data, "little", signed=True)


def _unsigned(data: bytes) -> bytes:
    return b"%d" % int.from_bytes(data, "little")


def _float(data: bytes) -> bytes:
    [number] = struct.unpack("<f" if len(data) == 4 else "<d", data)
    return b"%.17e" % number


def _hexadecimal(form: str, size: int = 0) -> Callable[[bytes], bytes]:
    """The log leaves out the zeros that end a value of a fixed `size`."""
    pattern = form.encode()

    def literal(data: bytes) -> bytes:
        if len(data) > _LONGEST:
            raise UnreadableLog(f"a key of over {_LONGEST:,} bytes")
        return pattern % data.ljust(size, b"\0").hex().encode()

    return literal


def _labelled(column: Listed) -> Callable[[bytes], bytes] | None:
    """The log has an enum's number, from 1, or a bit for each member of a set.

    The number will not do in a query, since in a composite key MySQL compares it as text.
    """
    found = _LABEL.findall(column.spelling)
    labels = [re.sub(r"''|\\.", lambda m: _ESCAPES.get(m[0], "?"), label) for label in found]
    # The catalog writes ? for a character outside Unicode's first plane.
    if column.charset in (None, "binary") or "?" in "".join(labels):
        return None
    if len({*map(str.lower, labels)}) < len(labels) or (column.base == "set" and "" in labels):
        return None

    def literal(data: bytes) -> bytes:
        number = int.from_bytes(data, "little")
        if column.base == "set":
            value = ",".join(label for bit, label in enumerate(labels) if number >> bit & 1)
        elif number:
            value = labels[number - 1]
        else:
            raise UnreadableLog("a key that is none of its enum's values")
        return f"CONVERT({text(value)} USING {column.charset}) COLLATE {column.collation}".encode()

    return literal


def _decimal(precision: int, scale: int, data: bytes) -> bytes:
    """Groups of nine digits, counted from the point. A negative number has every bit flipped."""
    whole = precision - scale
    groups = [whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9]
    if sum(map(decimal_bytes, groups)) != len(data):
        raise ValueError
    is_negative = data[0] < 0x80
    data = bytes([data[0] ^ 0x80]) + data[1:]
    if is_negative:
        data = bytes(byte ^ 0xFF for byte in data)
    digits, at = b"", 0
    for count in filter(None, groups):
        start, at = at, at + decimal_bytes(count)
        digits += b"%0*d" % (count, int.from_bytes(data[start:at]))
    return b"-" * is_negative + (digits[:whole].lstrip(b"0") or b"0") + b"." + digits[whole:]


def _day(year: int, month: int, day: int) -> bytes:
    if month and day > 28 and day > calendar.monthrange(year or 1, month)[1]:
        raise UnreadableLog("a key with a date that no calendar has, which no query can ask for")
    return b"%04d-%02d-%02d" % (year, month, day)


def _split(scale: int, number: int) -> tuple[int, bytes]:
    """The part before the fraction, which has a byte for each two digits, and the fraction."""
    size = (scale + 1) // 2
    whole, fraction = divmod(number, 256**size)
    return whole, (b".%0*d" % (2 * size, fraction))[: scale + 1] if scale else b""


def _clock(packed: int) -> bytes:
    return b"%02d:%02d:%02d" % (packed >> 12, packed >> 6 & 63, packed & 63)


def _biased(data: bytes) -> int:
    return int.from_bytes(data) - (1 << 8 * len(data) - 1)


def _date(scale: int, data: bytes) -> bytes:
    packed = int.from_bytes(data, "little")
    return b"'%b'" % _day(packed >> 9, packed >> 5 & 15, packed & 31)


def _time(scale: int, data: bytes) -> bytes:
    number = _biased(data)
    packed, fraction = _split(scale, abs(number))
    return b"'%b%b%b'" % (b"-" * (number < 0), _clock(packed), fraction)


def _datetime(scale: int, data: bytes) -> bytes:
    packed, fraction = _split(scale, _biased(data))
    day = _day(*divmod(packed >> 22, 13), packed >> 17 & 31)
    return b"'%b %b%b'" % (day, _clock(packed & 0x1FFFF), fraction)


def _timestamp(scale: int, data: bytes) -> bytes:
    """In UTC, as the session is."""
    seconds, fraction = _split(scale, int.from_bytes(data))
    moment = time.gmtime(seconds)[:6] if any(data) else (0,) * 6
    return b"'%04d-%02d-%02d %02d:%02d:%02d%b'" % (*moment, fraction)


_TIMES = {"date": _date, "time": _time, "datetime": _datetime, "timestamp": _timestamp}
