"""A mirror's Parquet files. All of this blocks, and reaches the store from `in_thread`."""

import io
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, TypeVar

import anyio
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from anyio import from_thread, to_thread

from offtake.formats.arrow.iceberg import FIELD_ID, stored_schema
from offtake.formats.arrow.spool import temporary_writes
from offtake.formats.arrow.text import Array
from offtake.formats.parquet import GROUP_BYTES, parquet_writer
from offtake.model.encoding import Compression
from offtake.model.errors import NotFound
from offtake.model.limits import MIB
from offtake.model.manifest import Blob
from offtake.model.mirror import MirrorColumns, MirrorFile
from offtake.store.objects import Altered, Missing, ObjectWriter
from offtake.store.port import Store

T = TypeVar("T")
# By a data file's path: the positions of its deleted rows, in order.
Positions = Mapping[str, Array]

FILE_BYTES = 128 * MIB
_POSITION_ROWS = 250_000
_DELETES = pa.schema(
    [
        pa.field("file_path", pa.string(), False, {FIELD_ID: "2147483546"}),
        pa.field("pos", pa.int64(), False, {FIELD_ID: "2147483545"}),
    ]
)


async def in_thread(work: Callable[[], T]) -> T:
    """It waits for the store, which may need one of the shared threads, so it takes none."""
    return await to_thread.run_sync(work, limiter=anyio.CapacityLimiter(1))


class DataFile:
    """One Parquet file, read a row group at a time."""

    def __init__(self, source: IO[bytes] | io.RawIOBase, blob: Blob) -> None:
        self._source = source
        self._blob = blob
        with self._reading():
            self._parquet = pq.ParquetFile(source, pre_buffer=False)
        self._metadata = self._parquet.metadata
        self.group_count: int = self._metadata.num_row_groups
        self._ids = {each.name: each.metadata for each in self._parquet.schema_arrow}

    def groups(
        self, schema: Any, deleted: Array | None = None, wanted: Collection[int] | None = None
    ) -> Iterator[tuple[Any, Array]]:
        """The rows that are not deleted, under this schema, and their positions."""
        names = [each.name for each in schema if self._ids.get(each.name) == each.metadata]
        end = 0
        for group in range(self.group_count):
            from_thread.check_cancelled()
            start, end = end, end + self._metadata.row_group(group).num_rows
            if wanted is not None and group not in wanted:
                continue
            with self._reading():
                if isinstance(self._source, _Ranged) and len(names) == len(self._ids):
                    self._source.hold(*self._span(group))
                found = self._parquet.read_row_group(group, names, use_threads=False)
                arrays = [
                    found[each.name].cast(each.type)
                    if each.name in names
                    else pa.nulls(end - start, each.type)
                    for each in schema
                ]
            rows, positions = pa.Table.from_arrays(arrays, schema=schema), pa.arange(start, end)
            if deleted is not None:
                first, last = pc.search_sorted(deleted, pa.array([start, end])).to_pylist()
                if first < last:
                    places = pc.subtract(deleted[first:last], start)
                    live = pc.inverse_permutation(places, max_index=end - start - 1).is_null()
                    rows, positions = rows.filter(live), positions.filter(live)
            yield rows, positions

    def bounds(
        self, name: str | None, groups: Iterable[int] | None = None
    ) -> tuple[int, int] | None:
        """Of a column of integers, by the file's own statistics. None if it may have a null."""
        leaves = self._parquet.reader.column_paths
        if [name] not in leaves:
            return None
        at, ends = leaves.index([name]), list[int]()
        for group in range(self.group_count) if groups is None else groups:
            known = self._metadata.row_group(group).column(at).statistics
            if not (known and known.has_min_max and known.null_count == 0):
                return None
            ends += known.min, known.max
        return min(ends), max(ends)

    def _span(self, group: int) -> tuple[int, int]:
        held = self._metadata.row_group(group)
        chunks = [held.column(at) for at in range(held.num_columns)]
        start = min(each.dictionary_page_offset or each.data_page_offset for each in chunks)
        return start, sum(each.total_compressed_size for each in chunks)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except NotFound:
            raise Missing(self._blob) from None
        except (OSError, pa.ArrowInvalid):
            raise Altered(self._blob, "It cannot be read as Parquet.") from None


@dataclass(frozen=True)
class TableFiles:
    """One mirror's folder. What is written waits in `stage`, under the path that it will have."""

    store: Store
    folder: str
    stage: Callable[[str], AbstractAsyncContextManager[ObjectWriter]] | None = None
    sync_id: str = ""
    compression: Compression = "zstd"

    def open(self, file: MirrorFile) -> DataFile:
        return DataFile(_Ranged(self.store, file), file)

    def rows(
        self, files: Iterable[MirrorFile], columns: MirrorColumns, deleted: Positions
    ) -> Iterator[Any]:
        schema = stored_schema(columns)
        for file in files:
            if file.deleted < file.row_count:
                yield from (
                    rows for rows, _ in self.open(file).groups(schema, deleted.get(file.path))
                )

    def positions(self, deletes: Iterable[MirrorFile], files: Collection[MirrorFile]) -> Positions:
        """Those that these delete files hold for these data files."""
        # By name, since the lake may have moved since they were written.
        paths = {file.path.rpartition("/")[2]: file.path for file in files}
        found = defaultdict[str, list[Array]](list)
        for each in deletes:
            for rows, _ in self.open(each).groups(_DELETES):
                runs = pc.run_end_encode(rows["file_path"].combine_chunks())
                ends, positions = runs.run_ends.to_pylist(), rows["pos"].combine_chunks()
                for url, start, end in zip(runs.values.to_pylist(), [0, *ends], ends, strict=False):
                    if path := paths.get(url.rpartition("/")[2]):
                        found[path].append(positions[start:end])
        return {path: pa.concat_arrays(arrays).sort() for path, arrays in found.items()}

    def write_positions(self, deleted: Positions) -> list[MirrorFile]:
        def tables() -> Iterator[Any]:
            for path in sorted(deleted):
                for start in range(0, len(deleted[path]), _POSITION_ROWS):
                    some = deleted[path][start : start + _POSITION_ROWS]
                    yield pa.table([pa.repeat(self.store.url(path), len(some)), some], _DELETES)

        return self.write_rows(tables(), "-deletes")

    def write_rows(self, tables: Iterable[Any], kind: str = "") -> list[MirrorFile]:
        """As few files as hold them. None for no rows."""
        groups, written = _grouped(tables), []
        for first in groups:
            with temporary_writes(), tempfile.TemporaryFile() as file:
                rows = 0
                with parquet_writer(file, first, self.compression, mirrored=True) as writer:
                    for group in chain([first], groups):
                        writer.write_table(group, row_group_size=group.num_rows)
                        rows += group.num_rows
                        if file.tell() >= FILE_BYTES:
                            break
                blob = self.put(self.new_path("data", f"{kind}.parquet"), file)
            written.append(MirrorFile(**dict(blob), row_count=rows))
        return written

    def new_path(self, folder: str, ending: str) -> str:
        return f"{self.folder}/{folder}/{self.sync_id}-{secrets.token_hex(4)}{ending}"

    def put(self, path: str, file: IO[bytes]) -> Blob:
        async def copy() -> Blob:
            if self.stage is None:
                raise TypeError("These files were opened only to be read.")
            async with self.stage(path) as out:
                while piece := await to_thread.run_sync(file.read, MIB):
                    await out.write(piece)
            return Blob(path=path, key=out.key, size_bytes=out.size_bytes, sha256=out.sha256)

        file.seek(0)
        return from_thread.run(copy)


def joined(*sets: Positions) -> Positions:
    paths = {path for each in sets for path in each}
    return {p: pa.concat_arrays([each[p] for each in sets if p in each]).sort() for p in paths}


def narrowed(columns: MirrorColumns, names: Collection[str]) -> Any:
    """The stored schema of only these columns."""
    return pa.schema(each for each in stored_schema(columns) if each.name in names)


def _grouped(tables: Iterable[Any]) -> Iterator[Any]:
    held: Sequence[Any] = []
    size = 0
    for table in tables:
        if table.num_rows:
            held, size = [*held, table], size + table.nbytes
        if size >= GROUP_BYTES // 2:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


class _Ranged(io.RawIOBase):
    """An object of the store, as a file."""

    def __init__(self, store: Store, blob: Blob) -> None:
        self._store = store
        self._blob = blob
        self._at = self._held_at = 0
        self._held = memoryview(b"")

    def hold(self, start: int, size: int) -> None:
        """Fetch a range in one request, for the many reads within it."""
        if not self._held_at <= start <= self._held_at + len(self._held) - size:
            key = self._blob.key or self._blob.path
            self._held = memoryview(from_thread.run(self._store.fetch, key, start, size))
            self._held_at = start

    def read(self, size: int = -1) -> bytes:
        size = min(size, self._blob.size_bytes - self._at)
        if size <= 0:
            return b""
        self.hold(self._at, size)
        data = bytes(self._held[self._at - self._held_at :][:size])
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._blob.size_bytes)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
