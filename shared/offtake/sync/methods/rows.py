"""A row's cursor value, key and fingerprint, from its line."""

from collections.abc import Callable
from typing import Any

import msgspec

from offtake.documents import json
from offtake.documents.raw import Members, members, opens
from offtake.engine.batch import Batch
from offtake.model.names import path_of
from offtake.model.schema import Kind
from offtake.model.traits import Watermark
from offtake.sync.records import Input
from offtake.sync.window import digest

# The cursor's value, the key's digest if the row has a whole key, and the fingerprint.
Parse = Callable[[bytes], tuple[Any, bytes | None, bytes]]

_NULL = msgspec.Raw(b"null")


def lines_of(batch: Batch) -> list[bytes]:
    return batch.ndjson().split(b"\n")[:-1]


def row_parser(table: Input) -> Parse:
    names = (table.state.cursor or "", *table.state.key)
    # Where a table lists all its fields, a dot is just part of a column's name.
    field = table.cursor_field
    nested = table.sampled and field is not None and field.kind is Kind.ANY
    cursor, *key = (path_of(name) if nested else (name,) for name in names)
    # A row that landed with more fields than are read now is still the same row.
    kept = table.step.fields if table.lands_as_is and not table.sampled else None

    def parse(line: bytes) -> tuple[Any, bytes | None, bytes]:
        row = members(line)
        if kept:
            row = {name: row[name] for name in kept if name in row}
        value, parts = _at(row, cursor), [_at(row, path) for path in key]
        if not nested:
            # So that a new column, or another order of columns, does not make every row new.
            row = {name: raw for name, raw in row.items() if raw != _NULL}
        whole = parts and _NULL not in parts
        return (
            json.loads(value),
            digest(json.dumps(parts)) if whole else None,
            digest(json.canonical(row)),
        )

    return parse


def record_parser(watermark: Watermark) -> Parse:
    def parse(line: bytes) -> tuple[Any, bytes | None, bytes]:
        name, updated_at = watermark.keys_of(line)
        key = None if name is None else digest(json.canonical([name]))
        return updated_at, key, digest(json.canonical(members(line)))

    return parse


def _at(row: Members, path: tuple[str, ...]) -> msgspec.Raw:
    value = row.get(path[0], _NULL)
    for name in path[1:]:
        value = members(value).get(name, _NULL) if opens(value) == ord("{") else _NULL
    return value
