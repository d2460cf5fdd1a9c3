"""Filters as a MongoDB query, with SQL's meaning. A value only ever follows an operator of ours.

The server cannot compare text as the date or the number that it spells. There the query lets
through all the text that may pass, by ranges that an index can serve, and the reader decides.
"""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from decimal import ROUND_FLOOR, Context, Decimal
from itertools import groupby, product
from typing import Any
from uuid import UUID

from bson import Binary, DatetimeMS, Decimal128, ObjectId

from offtake.connectors.mongodb.driver import Document
from offtake.connectors.records.like import like_pattern
from offtake.model.filter import Compare, Condition, Like, OneOf, Predicate, predicates
from offtake.model.moment import DAY, EARLIEST, LATEST, Moment, parse_moment
from offtake.model.names import path_of
from offtake.model.schema import Field, Kind
from offtake.model.values import FLOAT_WORDS, Value, number_in, spelled

_OPERATORS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
_NAMES = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
_BOOLEANS = {"true": True, "false": False}
_DATE = Field(name="", type="date", kind=Kind.INSTANT, scale=3)
_DECIMAL128 = Context(prec=34, rounding=ROUND_FLOOR)
_OBJECT_ID = re.compile(r"[0-9a-fA-F]{24}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_LAST_UUID = Binary(b"\xff" * 16, 4)


def dotted(name: str) -> str | None:
    """The field as a query names it. None if the server would read it as something else."""
    path = path_of(name)
    plain = all(key and not re.search(r"^\$|[.\0]", key) for key in path)
    return ".".join(path) if plain else None


def clauses(path: str, tests: Sequence[Predicate]) -> list[Document]:
    """What a document must pass, for all the predicates on one field."""
    ends = {each.sign[0]: each for each in tests if isinstance(each, Compare)}
    if len(ends) < 2:
        return [_clause(path, each) for each in tests]
    # The server bounds an index scan by one $or only, so each of its branches gets both ends.
    pairs = product(*(_clause(path, end)["$or"] for end in ends.values()))
    others = (
        _clause(path, each) for each in tests if all(each is not end for end in ends.values())
    )
    return [{"$or": [{"$and": list(pair)} for pair in pairs]}, *others]


def _clause(path: str, predicate: Predicate) -> Document:
    if isinstance(predicate, Like):
        pattern = like_pattern(predicate.pattern).pattern.replace("\0", r"\x00")
        return {path: {"$regex": rf"^{pattern}\z", "$options": "s"}}
    ways = list(_compare(predicate) if isinstance(predicate, Compare) else _one_of(predicate))
    negated = isinstance(predicate, OneOf) and predicate.negated
    if not negated:
        ways += _text_that_may_pass(predicate)
    if predicate.null or negated:
        ways.append({"$eq": None})  # which a missing field passes too
    return {"$nor" if negated else "$or": [{path: way} for way in ways or [{"$in": []}]]}


def is_exact(predicate: Predicate) -> bool:
    """False if its clause lets through documents that must be tested again."""
    return isinstance(predicate, Like) or not _text_that_may_pass(predicate)


def _text_that_may_pass(predicate: OneOf | Compare) -> list[Document]:
    values = predicate.values if isinstance(predicate, OneOf) else (predicate.value,)
    sign = predicate.sign if isinstance(predicate, Compare) else ""
    if sign and type(values[0]) in (int, Decimal):
        return [{"$gte": "+", "$lt": ":"}, {"$eq": "Infinity"}]  # a sign, a point or a digit first
    moments = [found.moment.nanos for value in values if (found := parse_moment(spelled(value)))]
    if not moments:
        return []
    # An offset moves the date that is written by up to a day.
    first = EARLIEST.nanos if "<" in sign else max(min(moments) - DAY, EARLIEST.nanos)
    last = LATEST.nanos if ">" in sign else min(max(moments) + DAY, LATEST.nanos)
    return [{"$gte": Moment(first).iso()[:10], "$lte": Moment(last).iso()[:10] + "~"}]


def _one_of(predicate: OneOf) -> Iterator[Document]:
    exact: list[Any] = []
    doubles, moments = [], []
    for value in predicate.values:
        text = spelled(value)
        exact += [text, *shown_as(text), *_bytes(value)]
        if (number := number_in(text)) is not None:
            if (held := _DECIMAL128.plus(number)) == number:
                exact.append(_stored(held))
            # A double is the number that a result shows: 0.1, and not 0.1000000000000000055.
            if Decimal(repr(double := float(number))) == number != Decimal(double):
                doubles.append(double)
        elif parse_moment(text):
            moments.append(text)
    if moments:
        [dates] = predicates(_DATE, Condition(field="", operator="in", values=tuple(moments)))
        assert isinstance(dates, OneOf)
        exact += map(_date, dates.values)
        yield from _on_days(dates.days)
    if exact:
        yield {"$in": exact}
    if doubles:
        yield {"$in": doubles, "$type": "double"}


def _on_days(days: tuple[date, ...]) -> Iterator[Document]:
    starts = sorted({Moment.start_of(day).nanos for day in days})
    for _, run in groupby(enumerate(starts), lambda pair: pair[1] - pair[0] * DAY):
        span = [start for _, start in run]
        yield {"$gte": _date(Moment(span[0])), "$lt": _date(Moment(span[-1] + DAY))}


def _compare(predicate: Compare) -> Iterator[Document]:
    sign, text = predicate.sign, spelled(predicate.value)
    operator = _OPERATORS[sign]
    if isinstance(predicate.value, str) and not parse_moment(text):
        yield {operator: text}
    for value in shown_as(text):
        if isinstance(value, Binary):  # other bytes sort around UUIDs
            yield {"$gte": Binary(bytes(16), 4), "$lte": _LAST_UUID, operator: value}
        elif text != "NaN":
            yield {operator: value}
    if (number := number_in(text)) is not None:
        yield from _compare_numbers(sign, number)
    elif parse_moment(text):
        [bound] = predicates(_DATE, Condition(field="", operator=_NAMES[sign], values=(text,)))
        assert isinstance(bound, Compare)
        yield {_OPERATORS[bound.sign]: _date(bound.value)}


def _compare_numbers(sign: str, number: Decimal) -> Iterator[Document]:
    def beside(near: Decimal) -> str:
        """The operator for a neighbour of the number, with no stored value between the two."""
        if near == number:
            return _OPERATORS[sign]
        passing, failing = ("$gte", "$lt") if near > number else ("$gt", "$lte")
        return passing if sign in (">", ">=") else failing

    held, double = _DECIMAL128.plus(number), float(number)
    if held == number == Decimal(double):
        yield {_OPERATORS[sign]: _stored(held)}
    else:
        yield {beside(held): _stored(held), "$type": ["int", "long", "decimal"]}
        yield {beside(Decimal(repr(double))): double, "$type": "double"}


def shown_as(text: str) -> list[Any]:
    """The value that a result would show as this text, apart from numbers, dates and bytes."""
    if _OBJECT_ID.fullmatch(text):
        return [ObjectId(text)]
    if _UUID.fullmatch(text):
        return [Binary.from_uuid(UUID(text))]
    return [words[text] for words in (_BOOLEANS, FLOAT_WORDS) if text in words]


def _bytes(value: Value) -> Iterator[object]:
    if isinstance(value, str):
        with suppress(ValueError):
            data = base64.b64decode(value, validate=True)
            if base64.b64encode(data).decode() == value:
                yield from (data, Binary(data, 3), Binary(data, 5)) if len(data) == 16 else (data,)


def _stored(number: Decimal) -> object:
    whole = -(2**63) <= number < 2**63 and number == int(number)
    return int(number) if whole else Decimal128(number)


def _date(moment: Value) -> DatetimeMS:
    assert isinstance(moment, Moment)
    return DatetimeMS(moment.nanos // 10**6)
