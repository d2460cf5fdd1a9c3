"""A step's fields and filters, applied to records a field at a time."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from types import GenericAlias
from typing import Any

import msgspec

from offtake.connectors.records.filters import enough, matcher
from offtake.documents import json
from offtake.documents.raw import (
    ARRAY,
    NULL,
    OBJECT,
    Members,
    elements,
    members,
    only_members,
    opens,
)
from offtake.engine.ports import BLOCK_BYTES
from offtake.model.errors import ReadFailed
from offtake.model.filter import Predicate
from offtake.model.names import join_name, path_of
from offtake.model.plan import Step
from offtake.model.schema import Table

Keys = tuple[str, ...]
# Each key leads to the keys wanted below it, or to None where the whole value is.
Tree = dict[str, "Tree | None"]

_NESTED = re.compile(rb"\0[\[{]")


class Selection:
    """Any thread may use it."""

    def __init__(self, step: Step, table: Table) -> None:
        def path(name: str) -> Keys:
            # Where a table lists all its fields, a dot is just part of a column's name.
            return path_of(name) if table.sampled else (name,)

        named = [] if step.fields is None else [field.name for field in step.selected(table)]
        predicates = step.predicates(table)
        self._label = step.label
        self._tree = None if step.fields is None else _tree(map(path, named))
        self._tests = [_Filter(path(each.field.name), each) for each in predicates]
        self._read_any = False
        filtered = [each.field.name for each in predicates]
        self._unseen = {name: path(name) for name in (*named, *filtered)}
        self._unquoted = {
            name
            for name, at in self._unseen.items()
            if len(at) > 1 and join_name(name) not in self._unseen
        }
        self._one = only_members(frozenset(at[0] for at in self._unseen.values()) | self._unquoted)
        self._array = msgspec.json.Decoder(GenericAlias(list, self._one.type))
        parts = (json.dumps(key).replace(b"%", b"%%") + b":%b" for key in self._tree or ())
        self._line = b"{%b}\n" % b",".join(parts)

    @property
    def keeps_all(self) -> bool:
        """True when every record passes as it is."""
        return self._tree is None and not self._tests

    def apply(self, record: bytes) -> bytes | None:
        """The named fields of a record, or None if it fails a filter."""
        kept = b"".join(self._kept([self._one.decode(record)], [record + b"\n"]))
        return kept[:-1] or None

    def blocks(self, lines: bytes) -> Iterable[bytes]:
        """As `apply`, from NDJSON to blocks of it."""
        if self.keeps_all:
            return (lines,)
        return self._kept(self._one.decode_lines(lines), io.BytesIO(lines))

    def parse(self, text: bytes, in_array: bool) -> list[Members]:
        """Objects as a file has them, for `parsed_blocks`. Raises msgspec.DecodeError."""
        found: list[Members] = (self._array.decode if in_array else self._one.decode_lines)(text)
        return found

    def parsed_blocks(self, records: list[Members], lines: Iterable[bytes]) -> Iterable[bytes]:
        """`lines` are the same records as NDJSON. They are asked for only if they are needed."""
        return self._kept(records, lines, may_be_spaced=True)

    def _kept(
        self, records: list[Members], lines: Iterable[bytes], may_be_spaced: bool = False
    ) -> Iterator[bytes]:
        self._look_for_fields(records)
        for test in self._tests:
            passed = test.passed(records)
            records, lines = [*compress(records, passed)], compress(lines, passed)
        if self._tree is None:
            yield b"".join(lines) if records else b""
            return
        if may_be_spaced and any(_has_nested(records, key) for key in self._tree):
            records = self._one.decode_lines(b"".join(lines))
        # A missing field is written as null, so short records can make long lines.
        rows = BLOCK_BYTES // (len(self._line) + 2 * len(self._tree)) + 1
        for start in range(0, len(records), rows):
            part = records[start : start + rows]
            columns = [_column(part, key, below) for key, below in self._tree.items()]
            yield self._line * len(part) % (*chain.from_iterable(zip(*columns, strict=True)),)

    def _look_for_fields(self, records: list[Members]) -> None:
        self._read_any |= bool(records)
        for name, at in sorted(self._unseen.copy().items()):
            is_unquoted = name in self._unquoted
            for top in records:
                if at[0] in top and _has(top, at):
                    self._unseen.pop(name, None)
                    break
                if is_unquoted and name in top:
                    raise ReadFailed(
                        f"{self._label} has a key {name!r}, and a dot in a job's field means"
                        " nesting.",
                        fix=f"Put the key in double quotes: '{join_name(name)}'.",
                    )

    @property
    def warnings(self) -> tuple[str, ...]:
        """One for each named or filtered field that no record had."""
        names = sorted(self._unseen) if self._read_any else []
        return tuple(
            f"No record of {self._label} has the field {name!r}, so it was read as null."
            for name in names
        )


class _Filter:
    def __init__(self, path: Keys, predicate: Predicate) -> None:
        self._key, *rest = path
        self._rest = tuple(rest)
        self._test = matcher(predicate)
        self._enough = enough(predicate)

    def passed(self, records: Sequence[Members]) -> list[bool]:
        """Each distinct value is parsed and tested once."""
        test = self._test
        cells = _joined(records, self._key).split(b"\0")  # as bytes, since a Raw cannot be hashed
        distinct = [*dict.fromkeys(cells)] if records else []
        values: Iterable[Any]
        if self._rest:
            values = (_values(msgspec.Raw(cell), self._rest) for cell in distinct)
        else:
            values = json.loads(b"[%b]" % b",".join(distinct))
        verdicts = [
            self._enough(map(test, value)) if type(value) is list else test(value)
            for value in values
        ]
        if len(distinct) == len(records):
            return verdicts
        return [*map(dict(zip(distinct, verdicts, strict=True)).__getitem__, cells)]


def _joined(records: Sequence[Members], key: str) -> bytes:
    """With a zero byte between values, which no JSON holds."""
    return b"\0".join([top.get(key, NULL) for top in records])


def _has_nested(records: Sequence[Members], key: str) -> bool:
    """Only an array or an object can hold spaces or line breaks between its tokens."""
    cells = _joined(records, key)
    return (b"[" in cells or b"{" in cells) and _NESTED.search(b"\0" + cells) is not None


def _reached(value: msgspec.Raw | None, path: Keys) -> list[msgspec.Raw | None]:
    """Where the keys lead, through the objects of an array too. None where one is missing."""
    if value is None or not path:
        return [value]
    key, rest = path[0], path[1:]
    if opens(value) != ARRAY:
        return _reached(members(value).get(key) if opens(value) == OBJECT else None, rest)
    found = []
    for place, element in enumerate(elements(value)):
        if str(place) == key:
            found += _reached(element, rest)
        elif opens(element) == OBJECT:
            found += _reached(element, path)
    return found


def _values(value: msgspec.Raw | None, path: Keys) -> list[Any]:
    """What a filter tests: each value that the keys lead to, and of an array each element."""
    values: list[Any] = []
    for found in _reached(value, path):
        parsed = None if found is None else json.loads(bytes(found))
        values += parsed if type(parsed) is list else [parsed]
    return values


def _has(top: Members, path: Keys) -> bool:
    return any(found is not None for found in _reached(top.get(path[0]), path[1:]))


def _tree(paths: Iterable[Keys]) -> Tree:
    root: Tree = {}
    for path in paths:
        node: Tree | None = root
        for key in path[:-1]:
            node = None if node is None else node.setdefault(key, {})
        if node is not None:
            node[path[-1]] = None
    return root


def _column(records: Sequence[Members], key: str, below: Tree | None) -> Sequence[object]:
    if below is None:
        return [top.get(key, NULL) for top in records]
    return [json.dumps(_below(top.get(key), below)) for top in records]


def _project(source: Members, tree: Tree) -> dict[str, Any]:
    return {
        key: source.get(key) if below is None else _below(source.get(key), below)
        for key, below in tree.items()
    }


def _below(value: msgspec.Raw | None, tree: Tree) -> object:
    if value is not None and opens(value) == ARRAY:
        items = elements(value)
        for key in filter(str.isdecimal, tree):
            _check_not_position(key, items)
        return [_below(item, tree) for item in items]
    return _project(members(value) if value is not None and opens(value) == OBJECT else {}, tree)


def _check_not_position(key: str, items: list[msgspec.Raw]) -> None:
    keyed = any(opens(item) == OBJECT and key in members(item) for item in items)
    if not keyed and key in map(str, range(len(items))):
        raise ReadFailed(
            f"A field asks for element {key} of an array, which only a filter can do.",
            fix="Name the whole array.",
        )
