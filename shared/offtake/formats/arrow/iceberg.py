"""The types that an Iceberg v2 table holds, and that all its readers read alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from offtake.formats.arrow.shape import case_clashes
from offtake.formats.arrow.types import ARROW, PARQUET, TypedField, arrow_type
from offtake.model.errors import InexactValue
from offtake.model.mirror_columns import MirrorColumns
from offtake.model.schema import Kind, NamedType, ValueType

V = TypeVar("V", bound=ValueType)

ICEBERG = replace(PARQUET, case_blind=True)
FIELD_ID = b"PARQUET:field_id"

_AS_THEY_ARE = (Kind.FLOAT, Kind.BOOLEAN, Kind.DATE, Kind.BYTES, Kind.JSON, Kind.ANY)
_MICROSECOND_DIGITS = 6


def held_fields(
    label: str, fields: Sequence[TypedField], earlier: Sequence[NamedType]
) -> list[TypedField]:
    """Each with the type that holds it in a mirror. Those of `earlier` keep their order."""
    if clashes := sorted(case_clashes(field.name for field in fields)):
        raise InexactValue(
            f"{label} has the fields {clashes[0]!r} and {clashes[1]!r}, which readers of Iceberg"
            " take for one.",
            fix="Leave one out with `fields`, or rename it in a query or a model.",
        )
    by_name = {field.name: field for field in fields}
    types = _members([field.type.named(field.name) for field in fields], earlier)
    return [replace(by_name[each.name], type=each.bare()) for each in types]


def without_room(type_: V) -> V:
    """A mirror's type, as what new values must fit beside: its decimals' spare digits go."""
    if type_.kind is Kind.DECIMAL:
        return type_.model_copy(update={"precision": type_.scale})
    element = type_.element and without_room(type_.element)
    members = type_.members and tuple(map(without_room, type_.members))
    return type_.model_copy(update={"element": element, "members": members})


def stored_schema(columns: MirrorColumns) -> Any:
    """Of a mirror's Parquet files."""
    return pa.schema(map(_stored, columns.fields(), columns.types))


def _stored(field: dict[str, Any], type_: ValueType) -> Any:
    spelled = field["type"]
    if type_.element:
        element = {"id": spelled["element-id"], "name": "element", "type": spelled["element"]}
        arrow = pa.list_(_stored(element, type_.element))
    elif type_.members:
        arrow = pa.struct(map(_stored, spelled["fields"], type_.members))
    else:
        arrow = pa.string() if type_.kind is Kind.ANY else arrow_type(type_, ARROW)
    return pa.field(field["name"], arrow, metadata={FIELD_ID: str(field["id"])})


def _members(members: Sequence[NamedType], earlier: Sequence[NamedType]) -> tuple[NamedType, ...]:
    before = {each.name: each for each in earlier}
    places = {name: place for place, name in enumerate(before)}
    ordered = sorted(members, key=lambda each: places.get(each.name, len(places)))
    return tuple(_held(each, before.get(each.name, each)).named(each.name) for each in ordered)


def _held(type_: ValueType, earlier: ValueType) -> ValueType:
    kind = type_.kind
    if type_.element:
        element = _held(type_.element, earlier.element or type_.element)
        return ValueType(kind=kind, element=element)
    if type_.members:
        return ValueType(kind=kind, members=_members(type_.members, earlier.members or ()))
    if kind in (Kind.INTEGER, Kind.DECIMAL):
        arrow = arrow_type(type_, ARROW)
        if arrow == pa.int64():
            return ValueType(kind=kind)
        arrow = pa.decimal128(20, 0) if arrow == pa.uint64() else arrow
        if pa.types.is_decimal256(arrow):
            return ValueType(kind=Kind.JSON)  # which is the number's own text
        return ValueType(kind=Kind.DECIMAL, precision=arrow.precision, scale=arrow.scale)
    if kind in (Kind.TIMESTAMP, Kind.INSTANT) and (type_.scale or 0) <= _MICROSECOND_DIGITS:
        return ValueType(kind=kind)
    # Iceberg has a time of day, but Spark cannot open a table that has one.
    return ValueType(kind=kind if kind in _AS_THEY_ARE else Kind.TEXT)
