"""A validated job in canonical form."""

from collections.abc import Mapping
from operator import not_
from typing import Self

import pydantic
from pydantic import model_validator

from offtake.model.base import Model
from offtake.model.capture import Capture
from offtake.model.consistency import Consistency
from offtake.model.encoding import Encoding
from offtake.model.errors import ReadFailed
from offtake.model.filter import Condition, Predicate, predicates
from offtake.model.job import FilterValue, TypeWord
from offtake.model.masks import Mask, MaskKey
from offtake.model.mirror_columns import MirrorColumns
from offtake.model.schema import Field, NamedType, Table, Unshown


class Step(Model):
    """One table, or one part of it, to read into one object."""

    config_name: str
    table: str  # as the job spelled it
    namespace: str | None = None
    relation: str
    # A user's SELECT, which then gives the rows in place of the relation.
    query: str | None = pydantic.Field(None, repr=False)
    path: str
    part: int | None = None
    # Which rows are this part's, as its connector's `split` wrote it. None for a whole table.
    bounds: str | None = pydantic.Field(None, repr=False, exclude_if=not_)
    # None is every field that the table has when it is read.
    fields: tuple[str, ...] | None = None
    conditions: tuple[Condition, ...] = ()
    ordered: bool = False
    # None where the source promises no one moment. If one has `job`, all of its connection's do.
    consistency: Consistency | None = None
    consistency_asked: bool = False  # so the job fails rather than settle for less
    # A preview's row count. The engine cuts the output; a connector uses it to ask for less.
    limit: int | None = None
    estimated_rows: int | None = None
    # Where a sync of a REST resource resumes.
    watermark: FilterValue = None
    capture: Capture | None = pydantic.Field(None, exclude_if=not_)
    # With `capture`: only the rows with these keys, each as the connector's log reader gave it.
    row_keys: Unshown[tuple[bytes, ...] | None] = None
    # Fields that the reader will decode from base64, so that text in them must be encoded too.
    binary: tuple[str, ...] = ()
    types: Mapping[str, TypeWord] = {}
    # In the order to apply them. They come before `types`.
    masks: tuple[Mask, ...] = pydantic.Field((), exclude_if=not_)
    # Those for any table that has their field, which this one lacked when it was planned.
    idle_masks: tuple[Mask, ...] = pydantic.Field((), exclude_if=not_)
    # Where masks need a key. Only its id travels, and `Core.keyed` puts the key back.
    mask_key_id: str | None = pydantic.Field(None, exclude_if=not_)
    mask_key: Unshown[MaskKey | None] = None
    # Whether any table beside it has masks, so that no request or reply of the source is shown.
    discreet: bool = pydantic.Field(False, exclude_if=not_)
    encoding: Encoding = Encoding()
    # Of the files in its folder of a lake, where a type only widens. None for a file on its own.
    earlier_types: tuple[NamedType, ...] | None = None
    # For a file of a mirror: the columns from which its own take their field ids.
    mirror: MirrorColumns | None = pydantic.Field(None, exclude_if=not_)
    # What planning had to say, for the manifest.
    warnings: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.config_name}.{self.table}"

    @property
    def cohort(self) -> str | None:
        """Its table, if that table's parts share a snapshot that no other table does.

        Captured tables have one of their own, and leave the rest to be read side by side.
        """
        if self.capture:
            return "(captured)"
        return self.table if self.bounds and self.consistency == "table" else None

    def selected(self, table: Table) -> tuple[Field, ...]:
        """The fields to write, given the table as it is now."""
        if self.fields is None:
            return table.fields
        return tuple(self._field(table, name) for name in self.fields)

    def predicates(self, table: Table) -> list[Predicate]:
        """What a row must pass, given the table as it is now."""
        return [
            predicate
            for condition in self.conditions
            for predicate in predicates(self._field(table, condition.field), condition)
        ]

    def _field(self, table: Table, name: str) -> Field:
        field = table.field(name)
        if field is None:
            raise ReadFailed(
                f"{self.label} no longer has the field {name!r}.",
                fix="Check the table's fields and run the job again.",
            )
        return field


class Plan(Model):
    steps: tuple[Step, ...]

    @model_validator(mode="after")
    def _no_object_replaces_another(self) -> Self:
        keys = {(step.config_name, step.table, step.part) for step in self.steps}
        if not len(keys) == len({step.path for step in self.steps}) == len(self.steps):
            raise ValueError("Each step needs its own path, and its own table or part.")
        return self
