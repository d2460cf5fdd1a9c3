"""Fields inferred from sample records."""

from collections.abc import Iterable, Iterator

import msgspec

from offtake.documents.raw import json_type, members
from offtake.model.names import join_name
from offtake.model.schema import Field, Kind

# Objects keyed by data, such as ids, would otherwise give a field for every key.
MAX_FIELDS = 1000
MAX_DEPTH = 8

_KINDS = {
    "string": Kind.TEXT,
    "number": Kind.DECIMAL,
    "boolean": Kind.BOOLEAN,
    "array": Kind.ARRAY,
    "object": Kind.OBJECT,
}


class FieldSample:
    """The JSON types seen at each dotted path."""

    def __init__(self) -> None:
        self.count = 0
        self._types: dict[tuple[str, ...], set[str]] = {}

    def add(self, record: bytes) -> None:
        self.count += 1
        for path, name in _walk(record, ()):
            if path in self._types or len(self._types) < MAX_FIELDS:
                self._types.setdefault(path, set()).add(name)

    def fields(self) -> tuple[Field, ...]:
        """By name. An object is listed as its members, unless it had none."""
        parents = {path[:-1] for path in self._types}
        fields = (
            _field(join_name(*path), types - {"null"})
            for path, types in self._types.items()
            if path not in parents or types - {"null", "object"}
        )
        return tuple(sorted(fields, key=lambda field: field.name))


def infer_fields(records: Iterable[bytes]) -> tuple[Field, ...]:
    sample = FieldSample()
    for record in records:
        sample.add(record)
    return sample.fields()


def _walk(
    record: msgspec.Raw | bytes, above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    for key, value in members(record).items():
        path, name = (*above, key), json_type(value)
        yield path, name
        if name == "object" and len(path) < MAX_DEPTH:
            yield from _walk(value, path)


def _field(name: str, types: set[str]) -> Field:
    spelled = " | ".join(sorted(types)) or "null"
    return Field(name=name, type=spelled, kind=_KINDS.get(spelled, Kind.ANY))
