"""Predicates evaluated on JSON values, with the meaning that they have in SQL."""

import base64
import math
import operator
import re
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from typing import Any

from offtake.connectors.records.like import like_pattern
from offtake.model.filter import Compare, Like, OneOf, Predicate
from offtake.model.moment import DAY, EARLIEST, LATEST, Moment, parse_moment
from offtake.model.schema import Kind
from offtake.model.values import Value, number_in, spelled

Test = Callable[[Any], bool]

_SIGNS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_NUMBERS = (int, Decimal)  # tested with `type`, since a bool is an int too
_ENDS = {"infinity": math.inf, "-infinity": -math.inf}
_INFINITIES = {word: Decimal(word) for word in ("Infinity", "-Infinity")}
_FAR_YEAR = re.compile(r"([+-]\d{6,}|0000)-\d\d-\d\d", re.ASCII)


def matcher(predicate: Predicate) -> Test:
    """Whether a value passes. It is as `documents.json.loads` gives it, and None if missing."""
    if isinstance(predicate, Like):
        pattern = like_pattern(predicate.pattern)
        return lambda value: isinstance(value, str) and pattern.fullmatch(value) is not None
    typed = predicate.field.kind is not Kind.ANY
    null = predicate.null
    if isinstance(predicate, Compare):
        passes = _compare_typed(predicate) if typed else _compare_any(predicate)
        return lambda value: null if value is None else passes(value)
    among = _among_typed(predicate) if typed else _among_any(predicate)
    negated = predicate.negated
    return lambda value: null if value is None else among(value) != negated


def enough(predicate: Predicate) -> Callable[[Iterable[bool]], bool]:
    """For the elements of an array: one must pass, or under `ne` and `nin` all of them."""
    return all if isinstance(predicate, OneOf) and predicate.negated else any


def _among_any(predicate: OneOf) -> Test:
    texts = {f"{each:f}" if type(each) is Decimal else spelled(each) for each in predicate.values}
    numbers = {_number(value) for value in predicate.values} - {None}
    spellings = [spelling for text in texts if (spelling := parse_moment(text))]
    moments = {spelling.moment.nanos for spelling in spellings if spelling.has_time}
    days = {spelling.moment.nanos // DAY for spelling in spellings if not spelling.has_time}

    def among(value: Any) -> bool:
        if type(value) in _NUMBERS:
            return value in numbers
        if not isinstance(value, str | bool):
            return False
        if spelled(value) in texts:
            return True
        nanos = _nanos(value) if spellings else None
        return nanos is not None and (nanos in moments or nanos // DAY in days)

    return among


def _compare_any(predicate: Compare) -> Test:
    holds, bound = _SIGNS[predicate.sign], predicate.value
    if isinstance(bound, str) and (spelling := parse_moment(bound)):
        unit = 1 if spelling.has_time else DAY
        moment = spelling.moment.nanos // unit
        return lambda value: (nanos := _nanos(value)) is not None and holds(nanos // unit, moment)
    if type(bound) in _NUMBERS:
        # Many APIs send amounts as text, and "9" > "10" would surprise whoever wrote a number.
        return lambda value: (number := _number(value)) is not None and holds(number, bound)
    text, number = spelled(bound), _number(bound)

    def passes(value: Any) -> bool:
        if type(value) in _NUMBERS:
            return number is not None and holds(value, number)
        comparable = isinstance(value, str) or (type(value) is bool and text in ("true", "false"))
        return comparable and holds(spelled(value), text)

    return passes


def _among_typed(predicate: OneOf) -> Test:
    key = _KEYS.get(predicate.field.kind, spelled)
    # A value with no key is one of the source's own words, which equals only itself.
    keys = {value if (known := key(value)) is None else known for value in predicate.values}
    days = {Moment.start_of(day).nanos // DAY for day in predicate.days}

    def among(value: Any) -> bool:
        known = key(value)
        if known is None:
            return isinstance(value, str) and value in keys
        return known in keys or (bool(days) and known // DAY in days)

    return among


def _compare_typed(predicate: Compare) -> Test:
    key = _KEYS.get(predicate.field.kind, spelled)
    holds, bound = _SIGNS[predicate.sign], key(predicate.value)
    if bound is None:
        return lambda value: False
    return lambda value: (known := key(value)) is not None and holds(known, bound)


def _number(value: Any) -> Value | None:
    if type(value) in _NUMBERS:
        number: Value = value
        return number
    if not isinstance(value, str):
        return None
    return _INFINITIES.get(value) or number_in(value)


def _float(value: Any) -> float:
    """Every NaN is the one object, which a set finds and which has no order."""
    number = float(value)
    return math.nan if math.isnan(number) else number


def _nanos(value: object) -> int | None:
    if not isinstance(value, str):
        return None
    if spelling := parse_moment(value):
        return spelling.moment.nanos
    if far := _FAR_YEAR.match(value):  # beyond any that a filter can name
        return LATEST.nanos + 1 if int(far[1]) > 0 else EARLIEST.nanos - 1
    return None


def _moment(value: Any) -> float | None:
    if isinstance(value, date):
        value = Moment.start_of(value)
    if isinstance(value, Moment):
        return value.nanos
    return _ENDS.get(value) or _nanos(value)


def _seconds(value: str) -> Decimal | None:
    try:
        hours, minutes, seconds = map(Decimal, value.removeprefix("-").split(":"))
    except (ValueError, ArithmeticError):
        return None
    return (hours * 3600 + minutes * 60 + seconds) * (-1 if value.startswith("-") else 1)


# What a filter's value and a record's value of each kind are compared by. The rest are text.
_KEYS: dict[Kind, Callable[[Any], Any]] = {
    Kind.INTEGER: _number,
    Kind.DECIMAL: _number,
    Kind.FLOAT: _float,
    Kind.DATE: _moment,
    Kind.TIMESTAMP: _moment,
    Kind.INSTANT: _moment,
    Kind.TIME: _seconds,
    Kind.BYTES: lambda value: value if isinstance(value, bytes) else base64.b64decode(value),
    Kind.UUID: lambda value: str(value).lower(),
}
