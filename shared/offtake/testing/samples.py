"""The tables that the contracts put in a source."""

from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from offtake.testing import filter_rules
from offtake.testing.client import Row
from offtake.testing.sources import Sample, Source

PEOPLE = Sample(
    "people",
    {"id": "integer", "name": "text", "age": "integer"},
    [(3, "Cy", None), (1, "Ann", 41), (2, "Bo", 7)],
)
# Several blocks of output.
LARGE = Sample(
    "large",
    {"id": "integer", "a": "text", "b": "text"},
    [(n, f"{n:x<200}", f"{n:y<200}") for n in range(8000)],
)


def stored_values(source: Source, type_: str) -> list[Any]:
    values = filter_rules.STORED[type_]
    return [value for value in values if source.has_empty_values or value not in ("", b"")]


def every_type(source: Source, name: str, field_names: list[str]) -> Sample:
    """Each stored value of each type at least once, and NULLs, in a seeded order."""
    random, count = Random(1), 40
    columns = []
    for type_ in source.types:
        values = ([*stored_values(source, type_), None] * count)[:count]
        random.shuffle(values)
        columns.append(values)
    types = dict(zip(field_names, source.types, strict=False))
    return Sample(name, {"id": "integer"} | types, list(zip(range(count), *columns, strict=True)))


def by_id(source: Source, rows: list[Row]) -> list[Row]:
    rows = [{k: v for k, v in row.items() if k not in source.own_fields} for row in rows]
    return sorted(rows, key=lambda row: row["id"])


def changes(cursor: str, days: dict[int, int]) -> Sample:
    """A row for each id, whose cursor `at` is that many days, or that number, past a start."""
    start = datetime(2020, 1, 1, tzinfo=UTC)
    rows = [(n, day if cursor == "integer" else start + timedelta(day)) for n, day in days.items()]
    return Sample("changes", {"id": "integer", "at": cursor}, rows)
