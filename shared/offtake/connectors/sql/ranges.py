"""A table's parts as ranges of its key.

    part 0          part 1                   part 2
    key < cut 1     cut 1 <= key < cut 2     cut 2 <= key

The ends are open, so every row is in exactly one part whatever was written after the cuts were
chosen. That rests on the key keeping its order, which is what `definition` is there to prove.
"""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby, pairwise
from typing import Self

from offtake.model.base import Model
from offtake.model.parts import Parts, TablePart, changed_between_parts, part_count
from offtake.model.plan import Step
from offtake.model.schema import Table

# A value for each field of the key, as text that its connector can write as a literal.
Cut = tuple[str, ...]


class KeyRange(Model):
    key: tuple[str, ...]  # empty for the place where a row is stored, such as a rowid
    definition: str
    start: Cut | None
    end: Cut | None

    @classmethod
    def of(cls, step: Step) -> Self | None:
        return cls.model_validate_json(step.bounds) if step.bounds else None

    def check(self, step: Step, table: Table, order: object) -> None:
        """Given the table as it is now, and what `key_ranges` was given as `order`."""
        if _definition(step, table, order) != self.definition:
            raise changed_between_parts(step.label)

    def conditions(
        self,
        columns: Sequence[str],
        literals: Callable[[Cut], Sequence[str]],
        *,
        nullable: bool = False,
    ) -> list[str]:
        """No cut holds NULL. Where a key is `nullable`, NULL sorts first."""
        return [
            *([_from(columns, literals(self.start))] if self.start else ()),
            *([_before(columns, literals(self.end), nullable)] if self.end else ()),
        ]


def may_go_by_place(step: Step) -> bool:
    """A row can move, so its place finds it once only if all parts are from one moment."""
    return step.consistency != "part" and not step.ordered


def key_ranges(
    step: Step, table: Table, key: Sequence[str], order: object, cuts: Sequence[Cut], rows: int
) -> list[TablePart]:
    """`cuts` ascend. `order` is all that decides how the key sorts, such as its collation."""
    ends = [None, *(cut for cut, _ in groupby(cuts)), None]
    definition = _definition(step, table, order)
    ranges = (
        KeyRange(key=tuple(key), definition=definition, start=start, end=end)
        for start, end in pairwise(ends)
    )
    each = rows // (len(ends) - 1) or None
    return [TablePart(bounds=it.model_dump_json(), estimated_rows=each) for it in ranges]


async def walk(
    parts: Parts,
    size_bytes: int,
    columns: Sequence[str],
    literals: Callable[[Cut], Sequence[str]],
    first_row: Callable[[str, Sequence[str], str], Awaitable[Sequence[str | None] | None]],
    outputs: str,
) -> tuple[list[Cut], int]:
    """Cuts at even steps along the key's index, and the count of rows.

    `first_row` takes what to select, conditions beside the step's own, and how the statement ends.
    `outputs` selects a key as a Cut. All is asked in one transaction.
    """
    (counted,) = await first_row("count(*)", (), "") or (0,)
    rows = int(counted or 0)
    count = part_count(parts, rows=rows, size_bytes=size_bytes) if rows else 1
    cuts: list[Cut] = []
    passed = 0
    for number in range(1, count):
        place = rows * number // count
        after = [_from(columns, literals(cut)) for cut in cuts[-1:]]
        ending = f" ORDER BY {', '.join(columns)} LIMIT 1 OFFSET {place - passed}"
        found = await first_row(outputs, after, ending)
        if not found or None in found:
            continue
        cut = tuple(map(str, found))
        # A value that the server cannot read back, such as 31 February, would compare with none.
        same = [f"{column} = {it}" for column, it in zip(columns, literals(cut), strict=True)]
        if await first_row("1", same, " LIMIT 1"):
            cuts.append(cut)
            passed = place
    return cuts, rows


def _definition(step: Step, table: Table, order: object) -> str:
    # Parts under one snapshot see the same fields, even if those have changed since the split.
    fields = [(f.name, f.type) for f in step.selected(table) if step.consistency == "part"]
    return hashlib.sha256(repr((order, fields)).encode()).hexdigest()


# Spelled out, since MySQL uses no index to compare rows, and a key of SQLite may hold NULL.
def _from(columns: Sequence[str], values: Sequence[str]) -> str:
    column, value = columns[0], values[0]
    if len(columns) == 1:
        return f"{column} >= {value}"
    return f"{column} > {value} OR ({column} = {value} AND ({_from(columns[1:], values[1:])}))"


def _before(columns: Sequence[str], values: Sequence[str], nullable: bool) -> str:
    column, value = columns[0], values[0]
    below = f"{column} < {value}" + f" OR {column} IS NULL" * nullable
    if len(columns) == 1:
        return below
    return f"{below} OR ({column} = {value} AND ({_before(columns[1:], values[1:], nullable)}))"
