"""A table as several objects, each of which is a task of its own."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from offtake.model.base import Model
from offtake.model.errors import ReadFailed
from offtake.model.limits import MIB

MAX_PARTS = 1000
# What `auto` aims for: a part is worth its login and its task, and costs little to read again.
AUTO_ROWS = 1_000_000
AUTO_BYTES = 256 * MIB
_MAX_AUTO_PARTS = 128


def _parts(value: object) -> object:
    if value == "auto" or (type(value) is int and 1 <= value <= MAX_PARTS):
        return value
    raise ValueError(f"Expected auto, or a number from 1 to {MAX_PARTS:,}.")


Parts = Annotated[
    int | Literal["auto"],
    PlainValidator(_parts),
    PlainSerializer(lambda value: value, return_type=Any),
    WithJsonSchema(
        {"anyOf": [{"const": "auto"}, {"type": "integer", "minimum": 1, "maximum": MAX_PARTS}]}
    ),
]


class TablePart(Model):
    """One of the parts that a connector cut a table into."""

    # Any text, which the connector gets back as `Step.bounds`. It may hold the table's values.
    bounds: str = Field(min_length=1, repr=False)
    estimated_rows: int | None = None
    warnings: tuple[str, ...] = ()


def part_count(parts: Parts, *, rows: int = 0, size_bytes: int = 0) -> int:
    """How many to cut a table into, by whatever is known of its size."""
    if parts != "auto":
        return min(parts, rows or parts)
    return min(max(-(-rows // AUTO_ROWS), -(-size_bytes // AUTO_BYTES), 1), _MAX_AUTO_PARTS)


def part_label(table: str, part: int | None) -> str:
    return table if part is None else f"{table}, part {part}"


def changed_between_parts(label: str) -> ReadFailed:
    return ReadFailed(
        f"{label} was altered or replaced after it was split, so its parts would not agree.",
        fix="Run the job again from its start, and so without --resume.",
    )
