"""Rows' keys, and sets of them that are too large for memory."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from anyio import from_thread

from offtake.formats.arrow.spool import temporary_writes
from offtake.formats.arrow.text import Array
from offtake.formats.arrow.typed import vector_of
from offtake.model.limits import MIB
from offtake.model.mirror import KeyNotUnique
from offtake.model.names import path_of
from offtake.model.schema import Kind, NamedType

RUN_BYTES = 16 * MIB
CHUNK_ROWS = 4096
_CHUNKS_AT_ONCE = 64


@dataclass(frozen=True)
class MirrorKey:
    """A table's key, found among a mirror's columns."""

    label: str
    names: tuple[str, ...]
    paths: tuple[tuple[str, ...], ...]
    # None for a field that no row has.
    types: tuple[NamedType | None, ...]

    @classmethod
    def of(cls, label: str, names: Sequence[str], columns: Sequence[NamedType]) -> Self | None:
        """None if there is none, or it lies within a list or within JSON text."""
        top = {each.name for each in columns}
        paths = [(name,) if name in top else path_of(name) for name in names]
        types = []
        for path in paths:
            found: NamedType | None = NamedType(name="", kind=Kind.OBJECT, members=tuple(columns))
            for name in path:
                if found and found.kind in (Kind.JSON, Kind.ARRAY):
                    return None
                members = (found.members or ()) if found else ()
                found = next((each for each in members if each.name == name), None)
            types.append(found)
        return cls(label, tuple(names), tuple(paths), tuple(types)) if names else None

    @property
    def columns(self) -> set[str]:
        return {path[0] for path in self.paths}

    @property
    def bounded(self) -> str | None:
        """Its first field, if that is a column of integers, by which files can be passed over."""
        first, (name, *inner) = self.types[0], self.paths[0]
        return name if first and first.kind is Kind.INTEGER and not inner else None

    def values(self, rows: Any, count: int) -> Array:
        """One for each row, equal only where the keys are: an integer, or bytes."""
        parts = [
            _at(rows, path) if type_ else pa.nulls(count, pa.string())
            for path, type_ in zip(self.paths, self.types, strict=True)
        ]
        if len(parts) == 1 and (
            parts[0].type == pa.int64() or pa.types.is_timestamp(parts[0].type)
        ):
            return parts[0].view(pa.int64())
        if len(parts) > 1 or parts[0].type not in (pa.string(), pa.binary()):
            texts = (vector_of(part).json().fill_null("null") for part in parts)
            parts = [pc.binary_join_element_wise(*texts, ",")]
        return parts[0].cast(pa.binary())

    def not_unique(self) -> KeyNotUnique:
        return KeyNotUnique(self.label, self.names)


def _at(rows: Any, path: Sequence[str]) -> Array:
    values = rows[path[0]].combine_chunks()
    for name in path[1:]:
        values = pc.struct_field(values, values.type.get_field_index(name))
    return values


class _Chunk(NamedTuple):
    first: Any
    last: Any
    offset: int
    size: int


class SortedKeys:
    """Keys, each with any other values, in sorted runs in a file that has no name.

    A run is cut into chunks, and only each chunk's first and last key stay in memory. So the keys
    of one range can be read from all runs together, and `ranges` lines several sets up by that.
    """

    def __init__(self, unique: MirrorKey | None = None) -> None:
        """With `unique`, `finish` or `add` raises if a key comes twice."""
        self.count = self.runs = 0
        self.chunks: list[_Chunk] = []
        self._unique = unique
        self._held: list[Any] = []
        self._held_bytes = 0
        self._schema = pa.schema({"key": pa.null()})
        # Null sorts with nothing. Two of them say all that more would.
        self._nulls: list[Any] = []
        self._file = tempfile.SpooledTemporaryFile(4 * MIB)  # noqa: SIM115 - see `__exit__`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a full disk was reported by the write
            self._file.close()

    def add(self, keys: Array, **values: Array) -> None:
        rows = pa.table({"key": keys, **values})
        self._schema, self.count = rows.schema, self.count + rows.num_rows
        if keys.null_count:
            self._nulls = [*self._nulls, rows.filter(keys.is_null()).slice(0, 2)][:2]
            rows = rows.filter(keys.is_valid())
            self._check(self.nulls().num_rows < 2)
        self._held.append(rows)
        self._held_bytes += rows.nbytes
        if self._held_bytes >= RUN_BYTES:
            self._spill()

    def finish(self) -> Self:
        self._spill()
        self.chunks.sort()
        if self._unique and any(one.last >= other.first for one, other in pairwise(self.chunks)):
            for (rows,) in ranges(self):
                self._check(pc.count_distinct(rows["key"], mode="all").as_py() == rows.num_rows)
        return self

    def all(self) -> Array | None:
        """Every key, if they are few enough to hold."""
        if self.runs > 1 or self.count > CHUNK_ROWS * _CHUNKS_AT_ONCE:
            return None
        return pa.concat_tables([self.read(self.chunks), self.nulls()])["key"].combine_chunks()

    def nulls(self) -> Any:
        return pa.concat_tables([self._schema.empty_table(), *self._nulls])

    def read(self, chunks: Sequence[_Chunk]) -> Any:
        batches = []
        for chunk in chunks:
            self._file.seek(chunk.offset)
            batches.append(pa.ipc.read_record_batch(self._file.read(chunk.size), self._schema))
        return pa.Table.from_batches(batches, self._schema)

    def _spill(self) -> None:
        rows = pa.concat_tables([self._schema.empty_table(), *self._held]).combine_chunks()
        self._held, self._held_bytes = [], 0
        if not rows.num_rows:
            return
        if not _ascends(rows["key"]):
            rows = rows.take(pc.sort_indices(rows["key"]))
            self._check(_ascends(rows["key"]))
        self.runs += 1
        for batch in rows.to_batches(CHUNK_ROWS):
            keys, data = batch["key"], batch.serialize()
            self.chunks.append(
                _Chunk(keys[0].as_py(), keys[-1].as_py(), self._file.tell(), data.size)
            )
            with temporary_writes():
                self._file.write(data)
                self._file.flush()

    def _check(self, is_unique: bool) -> None:
        if self._unique and not is_unique:
            raise self._unique.not_unique()


def _ascends(keys: Any) -> bool:
    return bool(pc.all(pc.less(keys[:-1], keys[1:]), min_count=0).as_py())


def ranges(*sets: SortedKeys) -> Iterator[list[Any]]:
    """For each range of keys in turn, a table of each finished set's rows that lie in it."""
    firsts = sorted(chunk.first for each in sets for chunk in each.chunks)
    # A range may cut a chunk of every run, so a narrower one would read more than it keeps.
    width = max(_CHUNKS_AT_ONCE, sum(each.runs for each in sets))
    waiting = [each.chunks[::-1] for each in sets]
    begun: list[list[_Chunk]] = [[] for _ in sets]
    for low, high in pairwise([None, *dict.fromkeys(firsts[width::width]), None]):
        from_thread.check_cancelled()
        found = []
        for each, later, chunks in zip(sets, waiting, begun, strict=True):
            chunks[:] = [chunk for chunk in chunks if chunk.last >= low]
            while later and (high is None or later[-1].first < high):
                chunks.append(later.pop())
            rows = each.read(chunks)
            for bound, test in ((low, pc.greater_equal), (high, pc.less)):
                if chunks and bound is not None:
                    rows = rows.filter(test(rows["key"], bound))
            found.append(rows)
        yield found
    yield [each.nulls() for each in sets]


def among(keys: Any, others: Any) -> Any:
    """For each key, whether it is one of the others. A set that got no keys has no type."""
    if not (len(keys) and len(others)):
        return pa.repeat(False, len(keys))
    return pc.is_in(keys, value_set=others)
