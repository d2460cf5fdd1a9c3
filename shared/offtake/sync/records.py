"""What a sync's phases hand to each other. All of it is plain JSON."""

from collections.abc import Mapping
from dataclasses import replace
from operator import not_
from typing import Any, Literal, Self

import pydantic
from pydantic.dataclasses import dataclass

from offtake.destinations.bronze import SyncTarget
from offtake.destinations.iceberg.catalog import FoundTable
from offtake.model.base import Model
from offtake.model.drift import Drift
from offtake.model.lake import AS_A_MODEL, DELETES, ROWS, SEALED, Extent, TableFolder, TableState
from offtake.model.manifest import Reading, TableObject
from offtake.model.mirror import CatalogStanding, MirrorFile, MirrorTable
from offtake.model.mirror_columns import MirrorColumns
from offtake.model.plan import Step
from offtake.model.schema import Field, NamedType
from offtake.sources.model import Lookback, OnDrift
from offtake.sql_models.model import Sql
from offtake.sync.steps import varied

STATE_HEADER = b"offtake-window 2\n"


@dataclass(frozen=True, kw_only=True, config=AS_A_MODEL)
class Input:
    """One table of the source, as one output needs it."""

    step: Step
    # What to resume from, under today's names, key and cursor.
    state: TableState
    # The names of the fields that land, as far as they are known before the read.
    columns: tuple[str, ...] = ()
    cursor_field: Field | None = None
    lookback_seconds: Lookback = None
    # Whether its fields are known only from the rows that happen to be read.
    sampled: bool = False
    of_files: bool = False
    # Whether the source gives all rows as they were at one moment.
    snapshot: bool = False
    # Whether a filter on the cursor finds every row. Text may hold anything, in any order.
    filterable: bool = False
    # Whether the output is these rows' own lines, so that its files say what has landed.
    lands_as_is: bool = True
    # Whether it lands in a mirror, where a method in any doubt can raise ReadWhole.
    mirrored: bool = False
    # These two belong to `methods.cursor`, which explains them.
    recall: bool = False
    moved: bool = False
    # For `methods.files`: the options that its files landed under, if those were not today's.
    old_options: dict[str, Any] | None = None
    # For a model: its spellings of the table, and the fields that the schema gives.
    names: tuple[tuple[str, ...], ...] = ()
    declared: tuple[Field, ...] = ()


class MirrorWork(Model):
    """What an output's mirror is, as the sync was planned."""

    folder: str
    base: MirrorTable | None
    found: FoundTable | None
    # Whether `found` is `base`, in the place where it was written.
    continues: bool
    columns: MirrorColumns
    settings: str
    key: tuple[str, ...]
    # Why every row is read, if that is known already.
    whole: str | None
    # Whether a whole copy that is byte for byte the last one is to be dropped.
    drops_same: bool = False
    reads_keys: bool
    compare: bool
    standing: CatalogStanding | None = None

    @property
    def owes_catalog(self) -> bool:
        """Whether its REST catalog came, went or fell behind, which calls for a new snapshot."""
        last = self.base.catalog if self.base else None
        if self.standing is None:
            return last is not None
        return not (self.standing.is_level and last and last.address == self.standing.entry.address)


class MirrorChange(Model):
    """What goes with a task's rows into the mirror's next snapshot."""

    columns: MirrorColumns
    deletes: tuple[MirrorFile, ...] = ()  # staged already


class Work(Model):
    """All that one output table needs."""

    format_version: Literal[1] = 1
    target: SyncTarget
    output: str
    inputs: tuple[Input, ...]
    # With none, the one input lands as it is.
    model: Sql | None = None
    earlier_types: tuple[NamedType, ...] = ()  # of the files in its folder
    mirror: MirrorWork | None = None

    @property
    def path(self) -> str:
        """Where its rows will be, under the destination."""
        if self.mirror:
            return f"{self.mirror.folder}/data/{self.target.sync_id}.parquet"
        return self._path_of(ROWS)

    def with_input(self, **changes: Any) -> Self:
        """Of work that has one."""
        (table,) = self.inputs
        return self.model_copy(update={"inputs": (replace(table, **changes),)})

    @property
    def deletes_path(self) -> str:
        return self._path_of(DELETES)

    def _path_of(self, stem: str) -> str:
        land = self.target.land
        name = stem + land.encoding.ending + SEALED * land.encrypt
        return f"{land.folder}/{self.output}/sync_id={self.target.sync_id}/{name}"

    @property
    def written(self) -> Step:
        """What its format is told. A model's inputs have had their `types` before it."""
        step = self.inputs[0].step
        if self.model:
            step = Step(config_name=step.config_name, table=self.output, relation="", path="")
        encoding = self.target.land.encoding
        step = varied(step, mirror=self.mirror.columns if self.mirror else None)
        return varied(step, path=self.path, encoding=encoding, earlier_types=self.earlier_types)


class Prepared(Model):
    format_version: Literal[1] = 1
    target: SyncTarget
    work: tuple[Work, ...]
    on_drift: OnDrift
    accepted: tuple[Drift, ...] = pydantic.Field((), exclude_if=not_)  # despite `fail`
    # Of tables that are no longer listed, so that listing one again resumes it.
    carried: tuple[TableState, ...] = ()
    warnings: tuple[str, ...] = ()
    # These three are for the manifest.
    table_drift: tuple[Drift, ...] = ()  # tables that came or went
    modelled: tuple[str, ...] | None = None
    folders: Mapping[str, TableFolder] = {}


class Produced(Reading):
    """What one attempt at a `Work` read. It goes with the rows that the same attempt emitted."""

    format_version: Literal[1] = 1
    output: str
    row_count: int
    # One for each input, with the fields that were read.
    states: tuple[TableState, ...]
    deletes: TableObject | None = None  # staged already
    extent: Extent | None = None
    # Staged already, in place of the task's own object.
    parts: tuple[TableObject, ...] = ()
    mirror: MirrorChange | None = None
    log_held_bytes: int | None = None
