"""CSV and Parquet arrive as columns. Here a step's filters and fields are applied to them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from offtake.connectors.files.header import look_of
from offtake.connectors.records import Selection, matcher
from offtake.connectors.records.filters import Test
from offtake.documents import json
from offtake.engine.batch import Batch, Lines
from offtake.formats.arrow.columns import Columns, Vector
from offtake.formats.arrow.text import Array, cells_of, joined
from offtake.model.errors import InexactValue
from offtake.model.filter import Compare, Like, Predicate
from offtake.model.moment import parse_moment
from offtake.model.schema import Kind, Table
from offtake.model.values import number_in, spelled

_MERGED_CELLS = 1_000_000
_ENDS = ("Infinity", "-Infinity")


class Portion(NamedTuple):
    """Some rows of one file. A column that the file lacks is left out."""

    rows: int
    vectors: Mapping[str, Vector]
    # For text with no types: a row's file and line, to report a value that a filter cannot judge.
    where: Callable[[int], str] | None = None


# A reader yields these in the file's order. Several then run at once, each in a thread.
Work = Callable[[], Portion]


def with_constants(values: Mapping[str, bytes], work: Work) -> Portion:
    """With these JSON values in every row, where the file has no column of their name."""
    portion = work()
    added = {
        name: Vector(pa.repeat(_cells([value])[0], portion.rows), is_json=True)
        for name, value in values.items()
    }
    return portion._replace(vectors={**added, **portion.vectors})


def merged(batches: list[Batch]) -> list[Batch]:
    """As one, if they are small and hold their values in the same forms."""
    parts = [batch for batch in batches if isinstance(batch, Columns)]
    if len(parts) < 2:
        return batches
    rows, vectors = sum(part.rows for part in parts), {}
    for name, first in parts[0].vectors.items():
        each = [part.vectors[name] for part in parts]
        forms = {(one.array.type, one.is_json, one.spell) for one in each}
        if len(forms) > 1 or rows * len(parts[0].vectors) > _MERGED_CELLS:
            return batches
        vectors[name] = replace(first, array=pa.concat_arrays([one.array for one in each]))
    return [Columns(parts[0].table, rows, vectors)]


def passing(
    predicates: Sequence[Predicate],
    rows: Sequence[Mapping[str, bytes]],
    where: Callable[[int], str],
) -> list[bool]:
    """Whether each row of JSON values passes."""
    table = Table(name="", relation="")
    names = {each.field.name for each in predicates}
    vectors = {name: Vector(_cells(row[name] for row in rows), is_json=True) for name in names}
    found = Columns(table, len(rows), vectors)
    passed: list[bool] = ColumnChoice(table, predicates, None).passing(found, where).to_pylist()
    return passed


def _cells(values: Iterable[bytes]) -> Array:
    return cells_of(map(msgspec.Raw, values))


class ColumnChoice:
    """Keeps the fields of `table`, in the rows that pass. Any thread may use it."""

    def __init__(
        self, table: Table, predicates: Sequence[Predicate], members: Selection | None
    ) -> None:
        self._table = table
        self._members = members
        self._tests = [(each, matcher(each), _is_unreadable(each)) for each in predicates]
        self.needed = {field.name for field in table.fields} | {
            each.field.name for each in predicates
        }

    def apply(self, portion: Portion) -> Batch:
        found = Columns(self._table, portion.rows, portion.vectors)
        names = [field.name for field in self._table.fields]
        held = {name: vector for name in names if (vector := portion.vectors.get(name))}
        chosen = replace(found, vectors=held)
        if self._tests:
            chosen = chosen.filter(self.passing(found, portion.where))
        # One array of nulls serves all the columns that the file lacks, which may be thousands.
        lacking = replace(chosen, vectors={}).vector("")
        chosen = replace(chosen, vectors=dict.fromkeys(names, lacking) | {**chosen.vectors})
        if not self._members:
            return chosen
        blocks = (self._members.blocks(piece.ndjson()) for piece in chosen.pieces())
        return Lines(self._table, b"".join(chain.from_iterable(blocks)))

    def passing(self, found: Columns, where: Callable[[int], str] | None) -> Array:
        """A row fails the job if it would be left out only for a value that cannot be compared."""
        passed, doubted = [], []
        for predicate, passes, is_unreadable in self._tests:
            each = _for_distinct(found.vector(predicate.field.name))
            passed.append(each(passes))
            if where and is_unreadable:
                doubted.append((predicate, doubt := each(is_unreadable)))
                passed[-1] = pc.or_(passed[-1], doubt)
        keep = reduce(pc.and_, passed)
        for predicate, doubt in doubted:
            if where and (row := pc.index(pc.and_(keep, doubt), True).as_py()) >= 0:
                raise InexactValue(
                    f"{where(row)}: the filter on {predicate.field.name!r} cannot compare this"
                    " value, which is not written like 1234.5 or 2026-01-31, as the filter's is.",
                    fix="Correct the file, leave the row out with `ne`, or list the value in"
                    " `nullValues`. To compare as text, give the field the type TEXT in `types`.",
                )
        return keep


def _for_distinct(vector: Vector) -> Callable[[Test], Array]:
    """Tests each value as it would be read back from its line, so a filter has one meaning."""
    coded = pc.dictionary_encode(vector.spelled(), null_encoding="encode")
    distinct = coded.dictionary
    values: Any = json.loads(joined(distinct)) if vector.is_json else distinct.to_pylist()
    return lambda test: pa.array(map(test, values), pa.bool_()).take(coded.indices)


def _is_unreadable(predicate: Predicate) -> Test | None:
    """For text that is set against a number or a date: whether it is neither that nor blank.

    A word plainly equals no number, but `1,250.50` and `31/01/2026` may well equal theirs.
    """
    if predicate.field.kind is not Kind.ANY or isinstance(predicate, Like):
        return None
    ordered = isinstance(predicate, Compare)
    bounds = [predicate.value] if isinstance(predicate, Compare) else predicate.values
    texts = {spelled(bound) for bound in bounds}
    read: Callable[[str], object]
    if any(type(bound) in (int, Decimal) for bound in bounds):
        look, read = "number", number_in
    elif any(map(parse_moment, texts)):
        look, read = "date", parse_moment
    else:
        return None

    def is_unreadable(text: str | None) -> bool:
        if not text or text.isspace() or text in texts or text in _ENDS or read(text) is not None:
            return False
        return ordered or look_of(text) == look

    return is_unreadable
