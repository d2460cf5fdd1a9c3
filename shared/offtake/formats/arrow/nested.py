"""Taking JSON objects and arrays apart, one level at a time, with no value parsed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from offtake.documents.raw import NULL, Members
from offtake.formats.arrow.text import Array, cells_of, joined
from offtake.model.errors import InexactValue

_lines = msgspec.json.Decoder(Members).decode_lines
_objects = msgspec.json.Decoder(list[Members | None]).decode
_arrays = msgspec.json.Decoder(list[list[msgspec.Raw] | None]).decode


def records_of(data: bytes, label: str) -> list[Members]:
    with readable_json(label):
        return _lines(data)


@contextmanager
def readable_json(label: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, RecursionError):  # a database's JSON column takes either
        raise InexactValue(
            f"A JSON value of {label} is nested too deeply, or has a \\u escape that is half of a"
            " character.",
            fix="Correct it, or leave its field out.",
        ) from None


def objects_of(cells: Array) -> list[Members]:
    """A null has no members. Raises ValueError for any other value that is no object."""
    none: Members = {}
    return [members or none for members in _objects(joined(cells))]


def member(objects: Sequence[Members], key: str) -> Array:
    """Null where an object lacks it."""
    return cells_of([members.get(key, NULL) for members in objects])


class ByKey:
    """Objects' values, a key at a time. All go into one array, from which kernels pick."""

    def __init__(self, objects: Sequence[Members]) -> None:
        keys = [*chain.from_iterable(objects)]
        self.rows, self.count = len(objects), len(keys)
        self._cells = cells_of(chain.from_iterable(map(dict.values, objects)))
        # The places in `_cells`, sorted by key. None if all objects have the same keys in turn.
        self._order: Array = None
        first = keys[: len(objects[0])] if keys else []
        if len(keys) == len(first) * self.rows and keys == first * self.rows:
            self.keys = {key: code for code, key in enumerate(first)}
            return
        coded = pa.array(keys, pa.string()).dictionary_encode()
        self.keys = {key: code for code, key in enumerate(coded.dictionary.to_pylist())}
        self._order = pc.sort_indices(coded.indices)
        counts = coded.indices.value_counts().field("counts").to_pylist()
        self._ends = [*accumulate(counts, initial=0)]
        ends = pa.array(accumulate(map(len, objects), initial=0), pa.int32())
        self._row_of = pc.list_parent_indices(pa.ListArray.from_arrays(ends, self._cells))

    def present(self, key: str) -> Array:
        """Its values, leaving out the objects that lack it."""
        return self._cells.take(self._places(key))

    def member(self, key: str) -> Array:
        """Null where an object lacks it."""
        if key not in self.keys:
            return pa.nulls(self.rows, pa.string())
        if len(places := self._places(key)) < self.rows:
            places = places.take(pc.index_in(pa.arange(0, self.rows), self._row_of.take(places)))
        return self._cells.take(places)

    def _places(self, key: str) -> Array:
        code = self.keys[key]
        if self._order is None:
            return pa.arange(code, self.count, len(self.keys))
        return self._order[self._ends[code] : self._ends[code + 1]]


def elements(cells: Array) -> tuple[Array, Array]:
    """Where each array ends, and all their elements. Raises ValueError for what is no array."""
    lists = [each or () for each in _arrays(joined(cells))]
    ends = pa.array(accumulate(map(len, lists), initial=0), pa.int32())
    return ends, cells_of(chain.from_iterable(lists))
