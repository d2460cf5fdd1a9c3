"""Exactness on servers that round or refuse a value their column cannot hold."""

import math
import struct
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from offtake.connectors.sql.dialect import NEVER, Dialect
from offtake.connectors.sql.rows import exact_float
from offtake.model.errors import ReadFailed
from offtake.model.filter import Sign
from offtake.model.schema import Field
from offtake.model.values import Value

FLOAT32_MAX = 3.4028235e38
_FLOAT32 = struct.Struct("f")


class FittingDialect(Dialect):
    """Binds only values that the column could hold, and adjusts the comparison to match."""

    def normal(self, field: Field, value: Value) -> Value:
        """The value in the form that `nearest` and `bind` take."""
        return value

    @abstractmethod
    def nearest(self, field: Field, value: Any) -> Any:
        """A value that the column can hold, with no other such value between the two."""

    def one_of(self, field: Field, values: Sequence[Value]) -> str:
        normal = dict.fromkeys(self.normal(field, value) for value in values)
        held = [value for value in normal if is_nan(value) or self.nearest(field, value) == value]
        return self.equals_any(field, held) if held else NEVER

    def equals_any(self, field: Field, values: Sequence[Value]) -> str:
        return self.among(self.operand(field), field, values)

    def compare(self, field: Field, sign: Sign, value: Value) -> str:
        if is_nan(value):
            return NEVER
        value = self.normal(field, value)
        held = self.nearest(field, value)
        upwards = sign in (">", ">=")
        if held < value:
            sign = ">" if upwards else "<="
        elif held > value:
            sign = ">=" if upwards else "<"
        return self.ordering(field, sign, held)

    def ordering(self, field: Field, sign: Sign, value: Value) -> str:
        return f"{self.operand(field)} {sign} {self.bind(field, value)}"


def is_nan(value: Value) -> bool:
    return isinstance(value, float) and math.isnan(value)


def clamp(value: Any, least: Any, most: Any) -> Any:
    return max(least, min(value, most))


def unfilterable(field: Field, reason: str) -> ReadFailed:
    return ReadFailed(
        f"The filter on {field.name!r} cannot be used: {reason}.",
        fix="Change the filter, or filter a view that converts the field.",
    )


def as_single(value: float) -> float:
    return float(_FLOAT32.unpack(_FLOAT32.pack(value))[0])


def float32(value: float) -> float:
    """The shortest number that reads back as the same 32-bit float: 0.1, not 0.10000000149."""
    if not math.isfinite(value):
        return value
    single = as_single(clamp(value, -FLOAT32_MAX, FLOAT32_MAX))
    candidates = (float(f"{single:.{digits}g}") for digits in (6, 7, 8, 9))
    return next(n for n in candidates if abs(n) <= FLOAT32_MAX and as_single(n) == single)


def exact_float32(value: float) -> float | str:
    return exact_float(float32(value))


def without_trailing_zeros(clock: str) -> str:
    return clock.rstrip("0").rstrip(".") if "." in clock else clock
