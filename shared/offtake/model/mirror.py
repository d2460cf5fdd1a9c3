"""What a sync's manifest says of a mirror: enough to publish it, and to go on from it."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import not_
from typing import Any, Self

from pydantic import Field

from offtake.model.base import Model
from offtake.model.errors import Failed
from offtake.model.manifest import Blob, TableObject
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


class KeyNotUnique(Failed):
    """It names no value, which may be a secret."""

    code = "key_not_unique"

    def __init__(self, label: str, key: Sequence[str]) -> None:
        super().__init__(
            f"Two rows of {label} have the same {', '.join(map(repr, key))}, so that is not its"
            " key. The mirror is as it was.",
            fix="Give it a `key` (for an API, an idPath) that no two rows share, and that only one"
            " row may lack. If a record changed between two pages, sync again.",
        )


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


class MirrorFile(Blob):
    """Of rows, or of the positions of deleted rows. It has a `key` only while it is staged."""

    row_count: int
    # Of the snapshot that added it.
    snapshot_id: int = 0
    sequence: int = 0
    deleted: int = 0  # how many of its rows are
    # The least and the greatest of the key's first field, if that is an integer and never null.
    bounds: tuple[int, int] | None = None
    # Of a delete file: the one data file whose positions it holds.
    data_path: str | None = None

    @classmethod
    def of(cls, stored: TableObject) -> Self:
        return cls(**{name: getattr(stored, name) for name in (*Blob.model_fields, "row_count")})


class TableHead(Model):
    """What an Iceberg table is now. Whatever changes its rows or columns changes this."""

    uuid: str
    format_version: int = 2
    location: str
    snapshot_id: int | None = None
    schema_id: int


class MirrorSnapshot(Model):
    id: int
    sequence: int
    timestamp_ms: int
    summary: dict[str, str]
    # Iceberg's own: the manifest list, and then the manifests.
    manifests: tuple[Blob, ...]


class CatalogEntry(Model):
    """The REST catalog that a snapshot is for, besides its folder."""

    address: str
    # A digest of the head that it replaces there. None if the catalog had no such table.
    replaces: str | None = None


class CatalogStanding(Model):
    """What that catalog had as a sync was planned."""

    entry: CatalogEntry
    is_foreign: bool = False
    is_level: bool = False  # whether it has the mirror's last snapshot
    # The highest that it has used, and the oldest snapshot that a tag or a branch holds there.
    sequence: int = 0
    column_id: int = 0
    pinned: int | None = None


class MirrorTable(Model):
    """One output's Iceberg table, as the sync `number` left it. Later manifests repeat it."""

    number: int
    head: TableHead
    columns: MirrorColumns
    # A digest of what is done to its rows' values.
    settings: str
    files: tuple[MirrorFile, ...]
    deletes: tuple[MirrorFile, ...] = ()
    snapshot: MirrorSnapshot

    # What that sync has to publish: it moves `staged`, commits over `replaces`, drops `removed`.
    staged: tuple[Blob, ...] = ()
    replaces: TableHead | None = None
    catalog: CatalogEntry | None = Field(None, exclude_if=not_)
    # Whether the table's history goes on. If not, it was missing, moved or another program's.
    continues: bool = True
    removed: tuple[str, ...] = ()
    # The files that its snapshot no longer has. A later sync finds them here, and removes them.
    retired: tuple[str, ...] = ()
    # The files that syncs up to this number retired are gone, and no later one retired any
    # after `last_retired`.
    cleaned: int = 0
    last_retired: int = 0
    # Snapshots with a lower sequence number have expired.
    kept_from: int = 0

    def repeated(self) -> Self:
        """For a later manifest, without what concerns only its own sync."""
        spent = {"staged": (), "replaces": None, "removed": (), "retired": ()}
        return self.model_copy(update=spent)

    @property
    def row_count(self) -> int:
        return sum(file.row_count - file.deleted for file in self.files)

    @property
    def paths(self) -> set[str]:
        return {each.path for each in (*self.files, *self.deletes, *self.snapshot.manifests)}


class Comparison(Model):
    """How a mirror's rows differed from the source's. If at all, the sync replaced them."""

    missing: int = 0
    extra: int = 0
    different: int = 0

    @classmethod
    def total(cls, found: Collection[Self]) -> Self:
        return cls(**{name: sum(getattr(it, name) for it in found) for name in cls.model_fields})

    def __str__(self) -> str:
        return (
            f"{self.missing:,} missing, {self.extra:,} extra and {self.different:,} different rows"
        )

    @property
    def is_equal(self) -> bool:
        return not (self.missing or self.extra or self.different)
