"""What a lake keeps of each sync: its manifest, and the state of its tables."""

from operator import not_
from typing import Any, Literal

import pydantic
from pydantic.dataclasses import dataclass

from offtake.model.base import Model
from offtake.model.capture import LogMark
from offtake.model.drift import Drift
from offtake.model.manifest import Blob, Column, Manifest, TableObject
from offtake.model.mirror import Comparison, MirrorTable
from offtake.model.schema import NamedType

MethodName = Literal["full", "cursor", "watermark", "files", "cdc"]
# A landed file's name is this, its format's ending, and SEALED if it is encrypted.
ROWS = "rows"
SEALED = ".sealed"
# In place of ROWS, for the keys that are gone.
DELETES = "deletes"
# In place of an ending, for a folder that is an Iceberg table.
MIRROR = "iceberg"

# For records that a sync derives from one another. They are stored as a Model is, and the type
# checker sees into `dataclasses.replace`, as it cannot into `model_copy`.
AS_A_MODEL = Model.model_config.copy()
del AS_A_MODEL["frozen"]


class StateFile(Blob):
    """The fingerprints of a window's rows, or of the files that were read."""

    sync_id: str
    key_version: int | None = None


@dataclass(frozen=True, kw_only=True, config=AS_A_MODEL)
class CursorMark:
    """How far a cursor has come. Positions are nanoseconds since 1970, or the number itself."""

    scale: Literal["time", "number"]
    value: str  # as the source spelled it
    quoted: bool = True  # whether the source gave it as text
    # Whether values come in forms that no one filter on a document's field would all find.
    mixed: bool = False
    # The next window ends here. It is behind `value` while clocks could disagree about that.
    anchor: str
    # The state file knows every landed row from here on.
    floor: str | None = None
    # False while a cursor that was set by hand is ahead of every row.
    reached: bool = True
    # Whether the cursor's field is masked, so that `value`, `anchor` and `floor` are encrypted.
    sealed: bool = pydantic.Field(default=False, exclude_if=not_)


@dataclass(frozen=True, kw_only=True, config=AS_A_MODEL)
class TableState:
    """One input of one output, as the last sync that read it left it."""

    output: str
    table: str
    # The database's and the table's own names. A cursor says nothing about another table.
    origin: tuple[str, ...]
    method: MethodName
    fields: tuple[Column, ...] = ()
    key: tuple[str, ...] = ()
    cursor: str | None = None  # the field, or a resource's updatedAtPath
    # Digests of the server and of the request that the cursor was taken from.
    scope: tuple[str, ...] = ()
    # How its files become rows: all that a table of files declares but `match`.
    options: dict[str, Any] = pydantic.Field(default_factory=dict)
    mark: CursorMark | None = None
    file: StateFile | None = None
    log: LogMark | None = pydantic.Field(default=None, exclude_if=not_)
    # The first sync whose rows the cursor accounts for.
    since: int
    # Whether any of those rows went through `types`, and so did not land as it was read.
    retyped: bool = pydantic.Field(default=False, exclude_if=not_)
    # By field, and the id of the key that they were applied with.
    masks: dict[str, str] = pydantic.Field(default_factory=dict, exclude_if=not_)
    mask_key: str | None = pydantic.Field(default=None, exclude_if=not_)
    # The masked fields that some document has had, and that new ones may therefore all lack.
    masks_met: tuple[str, ...] = pydantic.Field(default=(), exclude_if=not_)
    # Digests of the model that makes the output. It is the same model if any one matches.
    model: tuple[str, ...] = ()
    # The shape of the fields that the model uses, with none of their values.
    outline: dict[str, Any] | None = None

    @property
    def id(self) -> tuple[str, str]:
        return self.output, self.table


@dataclass(frozen=True, kw_only=True, config=AS_A_MODEL)
class TableFolder:
    """The files of one output. Unlike a `TableState` it outlives a reset, as the files do."""

    ending: str = ".ndjson"
    # The first sync that can have a file there.
    since: int = 1
    # For a typed format: the widest that each field has been.
    types: tuple[NamedType, ...] = ()
    # By the table that fills it, then by field: the masks that its rows last landed with.
    masks: dict[str, dict[str, str]] = pydantic.Field(default_factory=dict, exclude_if=not_)
    mirror: MirrorTable | None = pydantic.Field(default=None, exclude_if=not_)


class Extent(Model):
    """How much of a table one sync's rows are."""

    # If so, they replace every earlier row, and a sync with no rows says that the table is empty.
    whole: bool
    reason: str | None = None  # why it was read whole
    # These three are a mirror's.
    removed: int | None = None  # rows that left it, and have no new version
    deletes_unseen: bool | None = None  # true if it may keep rows that the source has deleted
    compared: Comparison | None = None


class SyncManifest(Manifest):
    """An object's `path` is under the destination, and its `key` is where it was staged."""

    sync_id: str
    source: str
    number: int
    previous: str | None = None  # SHA-256 of the manifest before it, as stored
    signed: bool | None = None  # so that the next manifest's `previous` shows a removed signature
    # The oldest manifest that must exist. Only a source whose first sync was a mirror's has it.
    oldest: int | None = None
    # Of such a source, once it has landed other files. They last, so no more manifests expire.
    has_bronze: bool | None = None
    tables: tuple[TableState, ...]
    drift: tuple[Drift, ...] = ()
    # The tables that last landed through a model. Left out where `tables` shows no model.
    modelled: tuple[str, ...] | None = None
    # By output. Those of plain NDJSON since the first sync are left out.
    folders: dict[str, TableFolder] | None = None
    # The keys that are gone: one object for each table that lost any. They count as no rows.
    deletes: tuple[TableObject, ...] | None = None
    # By output, for those whose method says.
    extents: dict[str, Extent] | None = None
    # Of change capture: how much log the source was keeping for this lake when it was read.
    log_held_bytes: int | None = None

    @property
    def files(self) -> tuple[TableObject, ...]:
        return (*self.objects, *(self.deletes or ()))

    @property
    def first_kept(self) -> int:
        """`oldest`, within what a sync can say: the manifest before its own always stays."""
        return max(min(self.oldest or 1, self.number - 1), 1)

    @property
    def every_mirror(self) -> dict[str, MirrorTable]:
        return {name: each.mirror for name, each in (self.folders or {}).items() if each.mirror}

    @property
    def mirrors(self) -> dict[str, MirrorTable]:
        """By output: those that this sync changed."""
        return {name: it for name, it in self.every_mirror.items() if it.number == self.number}

    @property
    def staged(self) -> tuple[Blob, ...]:
        """All that it has for the tables' folders."""
        return (*self.files, *(blob for each in self.mirrors.values() for blob in each.staged))

    @property
    def differed(self) -> dict[str, Comparison]:
        """By output: the mirrors that a comparison found wrong, and so repaired."""
        found = ((name, each.compared) for name, each in (self.extents or {}).items())
        return {name: each for name, each in found if each and not each.is_equal}

    def folder(self, output: str) -> TableFolder:
        return (self.folders or {}).get(output, TableFolder())
