"""The narrowest type that holds every value of a field, found by seeing them all."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import MAX_EMAX, Decimal
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from offtake.formats.arrow.nested import ByKey, elements, objects_of
from offtake.formats.arrow.text import Array, cells_of, content, whole_digits
from offtake.formats.arrow.typed import vector_of
from offtake.formats.arrow.types import (
    DUCKDB,
    INT64_WHOLE,
    Consumer,
    TextReason,
    TypedField,
    is_settled,
    whole_and_scale,
)
from offtake.model.names import join_name
from offtake.model.schema import Kind, ValueType

# Past these an object is keyed by data, or too deep for Arrow's readers, and stays JSON.
MAX_MEMBERS = 1000
MAX_DEPTH = 24

_LONG_OR_SCALED = re.compile(r"\d[\d.]{15}|\d[eE]")
# A double tells apart any two numbers of this many digits.
DOUBLE_DIGITS = 15
_DOUBLE_EXPONENT = 300
_SORTS = dict.fromkeys("-0123456789", "numbers") | dict.fromkeys("tf", "booleans")
_SORTS |= {'"': "text", "[": "arrays", "{": "objects", "n": "null"}
_SORT_OF = dict.fromkeys((Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT), "numbers")
_SORT_OF |= {Kind.BOOLEAN: "booleans", Kind.ARRAY: "arrays", Kind.OBJECT: "objects"}
_BLANKS = {"numbers": 0, "booleans": False, "text": ""}
_UNDECLARED = ValueType(kind=Kind.ANY)


def case_clashes(names: Iterable[str]) -> Iterator[str]:
    """Each name that another spells in a different case."""
    spellings = defaultdict(list)
    for name in names:
        spellings[name.lower()].append(name)
    return chain.from_iterable(names for names in spellings.values() if len(names) > 1)


def _measure(text: str) -> tuple[int, int]:
    """The digits before and after the point of a number with an exponent."""
    try:
        number = Decimal(text)
    except ArithmeticError:
        return MAX_EMAX, 0
    return number.adjusted() + 1, -int(number.as_tuple().exponent)


def _is_double(text: str) -> bool:
    shortest = repr(float(text))
    try:
        return shortest == text or Decimal(shortest) == Decimal(text)
    except ArithmeticError:
        return False


def holds_rounded_number(text: str) -> bool:
    """Whether a reader of JSON that takes fractions as doubles would change one of these."""
    if not _LONG_OR_SCALED.search(text):
        return False
    fractions: list[str] = []
    json.loads(text, parse_float=fractions.append, parse_int=len)
    return not all(map(_is_double, fractions))


@dataclass
class _Numbers:
    int64: bool = True
    double: bool = True  # whether each is the shortest text of a double
    whole: int = 0  # digits before the point
    scale: int = 0

    def see(self, cells: Array) -> None:
        cells = plain = cells.drop_null()
        if self.int64:
            try:
                integers = cells.cast(pa.int64())
            except pa.ArrowInvalid:
                self.int64 = False
            else:
                ends = pc.min_max(integers).as_py().values()
                if max(map(abs, filter(None, ends)), default=0) < 10**DOUBLE_DIGITS:
                    self.whole = max([self.whole, *(len(str(abs(end))) for end in ends if end)])
                    return
        scaled: list[str] = []
        if b"e" in content(cells).to_pybytes().lower():
            has_exponent = pc.match_substring(cells, "e", ignore_case=True)
            scaled = cells.filter(has_exponent).unique().to_pylist()
            plain = cells.filter(pc.invert(has_exponent))
        sizes = [*map(_measure, scaled)]
        if len(plain):
            digits = pc.ascii_ltrim(plain, "-0")
            whole, length = whole_digits(digits), pc.binary_length(digits)
            sizes.append((pc.max(whole).as_py(), pc.max(pc.subtract(length, whole)).as_py() - 1))
        self.whole = max([self.whole, *(whole for whole, _ in sizes)])
        self.scale = max([self.scale, *(scale for _, scale in sizes)])
        if self.double:
            # Zeros at either end cost a double nothing, while its exponent lasts.
            within_range = max(self.whole, self.scale) < _DOUBLE_EXPONENT
            telling = pc.ascii_trim(plain, "-0.") if within_range else plain
            long = plain.filter(pc.greater(pc.binary_length(telling), DOUBLE_DIGITS))
            odd = long.filter(pc.not_equal(long, vector_of(long.cast(pa.float64())).json()))
            self.double = all(map(_is_double, chain(scaled, odd.unique().to_pylist())))

    def widen(self, earlier: ValueType) -> None:
        self.int64 &= earlier.kind is Kind.INTEGER
        if earlier.kind is Kind.FLOAT:
            self.whole = MAX_EMAX
        elif earlier.kind in (Kind.INTEGER, Kind.DECIMAL):
            whole, scale = whole_and_scale(earlier)
            self.whole, self.scale = max(self.whole, whole), max(self.scale, scale)
            self.double &= whole + scale <= 38

    def type(self, declared: ValueType, consumer: Consumer) -> ValueType | None:
        # One that was only declared too wide stays a decimal, with its scale.
        kept = bool(declared.precision) and consumer.declared_digits < consumer.max_digits
        scale = max(self.scale, declared.scale or 0) if kept else self.scale
        digits = max(self.whole + scale, 1)
        if self.int64 and not kept:
            known = not consumer.roomy and digits < INT64_WHOLE
            return ValueType(kind=Kind.INTEGER, precision=digits if known else None)
        if digits > 38 and self.double and not kept:
            return ValueType(kind=Kind.FLOAT)
        if digits > consumer.max_digits:
            return None
        if consumer is DUCKDB:
            # It needs digits to spare to join this with a longer fraction, and keeps what it
            # computes from 18 digits or fewer within 18.
            digits = max(digits, 19)
        elif consumer.roomy:
            digits = 38 if digits <= 38 else 76
        return ValueType(kind=Kind.DECIMAL, precision=digits, scale=scale)


class Shape:
    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._sorts: set[str] = set()
        self._numbers = _Numbers()
        self._members: dict[str, Shape] = {}
        self._item: Shape | None = None
        self._unwieldy = ""
        self._objects = self._values = 0  # seen, and in those

    def see(self, cells: Array) -> None:
        """Take values as JSON text."""
        firsts = pc.binary_slice(cells.drop_null().view(pa.binary()), 0, 1).unique().to_pylist()
        self._sorts |= {_SORTS[first.decode()] for first in firsts} - {"null"}
        if self._sorts == {"numbers"}:
            self._numbers.see(cells)
        elif self._unwieldy or self._sorts not in ({"arrays"}, {"objects"}):
            return
        elif self._depth == MAX_DEPTH:
            self._unwieldy = f"is nested more than {MAX_DEPTH} levels deep"
        elif "arrays" in self._sorts:
            self._element().see(elements(cells)[1])
        else:
            columns = ByKey(objects_of(cells))
            self._objects += len(cells) - cells.null_count
            self._values += columns.count
            if len(self._members.keys() | columns.keys) > MAX_MEMBERS:
                self._unwieldy, self._members = f"has more than {MAX_MEMBERS:,} keys", {}
                return
            for key in columns.keys:
                self._member(key).see(columns.present(key))

    def widen(self, earlier: ValueType) -> None:
        """After the last `see`: the type must also hold whatever `earlier` did."""
        if earlier.kind is Kind.JSON:
            self._unwieldy = self._unwieldy or "was JSON text in earlier files"
        elif earlier.kind is not Kind.ANY:
            self._sorts.add(_SORT_OF.get(earlier.kind, "text"))
            self._numbers.widen(earlier)
            if earlier.element:
                self._element().widen(earlier.element)
            for member in earlier.members or ():
                self._member(member.name).widen(member)

    def outline(self) -> object:
        """A value of this shape that holds none of the data."""
        if self._unwieldy or len(self._sorts) != 1:
            return None
        if "objects" in self._sorts:
            return {key: member.outline() for key, member in self._members.items()}
        if "arrays" in self._sorts:
            return [self._item and self._item.outline()]
        return _BLANKS[next(iter(self._sorts))]

    def expect(self, outline: object) -> None:
        """Take from an earlier `outline` the parts that no value has shown."""
        if outline is None or self._unwieldy:
            return
        if not self._sorts:
            self.see(cells_of([msgspec.Raw(msgspec.json.encode(outline))]))
        elif isinstance(outline, dict) and self._sorts == {"objects"}:
            spelled = {key.lower() for key in self._members}
            for key, member in outline.items():
                if key in self._members or key.lower() not in spelled:
                    self._member(key).expect(member)
        elif isinstance(outline, list) and self._item:
            self._item.expect(outline[0])

    def field(self, name: str, declared: ValueType | None, consumer: Consumer) -> TypedField:
        """What the source declared stands, and the values fill in the rest."""
        return self._field(name, declared or _UNDECLARED, consumer, join_name(name))

    def _field(self, name: str, declared: ValueType, consumer: Consumer, path: str) -> TypedField:
        def as_text(why: str) -> TypedField:
            return TypedField(name, ValueType(kind=Kind.JSON), (TextReason((), f"{path!r} {why}"),))

        if is_settled(declared, consumer):
            return TypedField(name, declared.bare())
        if len(self._sorts) > 1:
            return as_text(f"holds both {' and '.join(sorted(self._sorts))}")
        if self._unwieldy:
            return as_text(self._unwieldy)
        match next(iter(self._sorts), _SORT_OF.get(declared.kind)):
            case "numbers":
                if number := self._numbers.type(declared, consumer):
                    return TypedField(name, number)
                return as_text(f"needs more than {consumer.max_digits} digits")
            case "arrays":
                element = declared.element or _UNDECLARED
                item = self._element()._field("item", element, consumer, f"{path}[]")
                return list_of(name, item)
            case "objects":
                keys: dict[str, ValueType] = {each.name: each for each in declared.members or ()}
                keys |= {key: _UNDECLARED for key in self._members if key not in keys}
                if consumer.case_blind and any(case_clashes(keys)):
                    return as_text("has keys that differ only in case")
                if consumer is DUCKDB and "" in keys:
                    return as_text("has an empty key")  # which would make it a tuple
                members = [
                    self._member(key)._field(key, type_, consumer, f"{path}.{join_name(key)}")
                    for key, type_ in keys.items()
                ]
                return struct_of(name, members, padded=self._values < self._objects * len(keys))
            case "text":
                return TypedField(name, ValueType(kind=Kind.TEXT))
            case "booleans":
                return TypedField(name, ValueType(kind=Kind.BOOLEAN))
        return TypedField(name, _UNDECLARED)

    def _element(self) -> "Shape":
        self._item = self._item or Shape(self._depth + 1)
        return self._item

    def _member(self, key: str) -> "Shape":
        if key not in self._members:
            self._members[key] = Shape(self._depth + 1)
        return self._members[key]


def list_of(name: str, item: TypedField) -> TypedField:
    problems = tuple(TextReason((), problem.text) for problem in item.problems)
    type_ = ValueType(kind=Kind.ARRAY, element=item.type)
    return TypedField(name, type_, problems, (item,), item.padded)


def struct_of(name: str, members: list[TypedField], *, padded: bool = False) -> TypedField:
    if not members:  # few of Arrow's readers take a struct with no member
        return TypedField(name, ValueType(kind=Kind.JSON))
    problems = tuple(
        TextReason((member.name, *problem.path), problem.text)
        for member in members
        for problem in member.problems
    )
    types = tuple(member.type.named(member.name) for member in members)
    type_ = ValueType(kind=Kind.OBJECT, members=types)
    padded = padded or any(member.padded for member in members)
    return TypedField(name, type_, problems, tuple(members), padded)
