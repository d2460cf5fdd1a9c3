"""What a sync's manifest says of a mirror: enough to publish it, and to go on from it."""

from collections.abc import Collection, Sequence
from operator import not_
from typing import Self

from pydantic import Field

from offtake.model.base import Model
from offtake.model.errors import Failed
from offtake.model.manifest import Blob, TableObject
from offtake.model.mirror_columns import MirrorColumns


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
    # Whether an earlier snapshot was for one, which left metadata of its own in the folder.
    had_catalog: bool = Field(False, exclude_if=not_)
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
    def has_retired_files(self) -> bool:
        return self.cleaned < self.last_retired

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (*self.files, *self.deletes, *self.snapshot.manifests)

    @property
    def paths(self) -> set[str]:
        return {each.path for each in self.blobs}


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
