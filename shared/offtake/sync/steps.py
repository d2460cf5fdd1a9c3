"""The reads that a sync derives from a table's own."""

from collections.abc import Mapping
from typing import TypedDict, Unpack

from offtake.model.capture import Capture
from offtake.model.consistency import Consistency
from offtake.model.encoding import Encoding
from offtake.model.filter import Condition
from offtake.model.job import TypeWord
from offtake.model.masks import Mask
from offtake.model.mirror_columns import MirrorColumns
from offtake.model.plan import Step
from offtake.model.schema import NamedType


class _Changes(TypedDict, total=False):
    table: str
    path: str
    part: int
    bounds: str
    consistency: Consistency
    fields: tuple[str, ...] | None
    conditions: tuple[Condition, ...]
    limit: int | None
    estimated_rows: int | None
    watermark: object
    capture: Capture | None
    mirror: MirrorColumns | None
    row_keys: tuple[bytes, ...]
    binary: tuple[str, ...]
    types: Mapping[str, TypeWord]
    masks: tuple[Mask, ...]
    encoding: Encoding
    earlier_types: tuple[NamedType, ...]


def varied(step: Step, **changes: Unpack[_Changes]) -> Step:
    """`model_copy`, with keys and values that the type checker sees."""
    return step.model_copy(update=changes)
