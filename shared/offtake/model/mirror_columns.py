"""A mirror's columns, which a step carries without the rest of what is known of the mirror."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from offtake.model.base import Model
from offtake.model.schema import Kind, NamedType, ValueType

# Any other kind is a string.
_ICEBERG = {
    Kind.INTEGER: "long",
    Kind.FLOAT: "double",
    Kind.BOOLEAN: "boolean",
    Kind.DATE: "date",
    Kind.TIMESTAMP: "timestamp",
    Kind.INSTANT: "timestamptz",
    Kind.BYTES: "binary",
}


class MirrorColumns(Model):
    """A mirror's columns, with Iceberg's field ids.

    An id stands for a name and a type together, so a retyped field gets a new one. Given a new
    scale under the old id, some readers take the old files' digits by it, and say nothing.
    """

    types: tuple[NamedType, ...] = ()
    ids: Mapping[str, int] = {}
    last_id: int = 0

    def evolved(self, types: Sequence[NamedType]) -> Self:
        ids, last = {}, self.last_id
        for label in (label for each in types for label in _labels("", each.name, each)):
            last += label not in self.ids
            ids[label] = self.ids.get(label, last)
        return type(self)(types=tuple(types), ids=ids, last_id=last)

    def fields(self) -> list[dict[str, Any]]:
        """As an Iceberg schema lists them."""
        return [self._field("", each.name, each) for each in self.types]

    def grows_to(self, types: Sequence[NamedType]) -> bool:
        """Whether files of these columns are right as they are, in a table of those types."""
        now = {each.name: each for each in types}
        return all(
            each.name in now and (each.kind is Kind.ANY or _within(each, now[each.name]))
            for each in self.types
        )

    def _field(self, parent: str, name: str, type_: ValueType) -> dict[str, Any]:
        label = _label(parent, name, type_)
        spelled: object = _ICEBERG.get(type_.kind, "string")
        if type_.element:
            item = self._field(label, "", type_.element)
            element = {"element-id": item["id"], "element": item["type"], "element-required": False}
            spelled = {"type": "list", **element}
        elif type_.members:
            members = [self._field(label, each.name, each) for each in type_.members]
            spelled = {"type": "struct", "fields": members}
        elif type_.kind is Kind.DECIMAL:
            spelled = f"decimal({type_.precision}, {type_.scale})"
        return {"id": self.ids[label], "name": name, "required": False, "type": spelled}


def _signature(type_: ValueType) -> str:
    """All of a type but an object's members, which may grow."""
    if type_.element:
        return f"{_signature(type_.element)}[]"
    return f"decimal({type_.precision},{type_.scale})" if type_.precision else type_.kind.value


def _label(parent: str, name: str, type_: ValueType) -> str:
    return f"{parent}{json.dumps(name)}{_signature(type_)}"


def _labels(parent: str, name: str, type_: ValueType) -> Iterator[str]:
    yield (label := _label(parent, name, type_))
    if type_.element:
        yield from _labels(label, "", type_.element)
    for member in type_.members or ():
        yield from _labels(label, member.name, member)


def _within(before: ValueType, now: ValueType) -> bool:
    return {*_labels("", "", before)} <= {*_labels("", "", now)}
