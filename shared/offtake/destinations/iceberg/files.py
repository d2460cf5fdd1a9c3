"""A mirror's Parquet files. All of this blocks, and reaches the store from `in_thread`."""

import io
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple, TypeVar

import anyio
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from anyio import from_thread, to_thread

from offtake.engine.workers import on_loop
from offtake.formats.arrow.iceberg import FIELD_ID, stored_schema
from offtake.formats.arrow.spool import temporary_writes
from offtake.formats.arrow.text import Array
from offtake.formats.parquet import GROUP_BYTES, parquet_writer
from offtake.model.encoding import Compression
from offtake.model.errors import NotFound
from offtake.model.limits import MIB
from offtake.model.manifest import Blob
from offtake.model.mirror import MirrorFile
from offtake.model.mirror_columns import MirrorColumns
from offtake.store.objects import Altered, Missing, ObjectWriter, read_object
from offtake.store.port import Store

T = TypeVar("T")
# By a data file's path: the positions of its deleted rows, in order.
Positions = Mapping[str, Array]

FILE_BYTES = 128 * MIB
# Iceberg's own id for a delete file's column of data files.
PATH_FIELD_ID = 2147483546
_POSITION_ROWS = 250_000
_DELETES = pa.schema(
    [
        pa.field("file_path", pa.string(), False, {FIELD_ID: str(PATH_FIELD_ID)}),
        pa.field("pos", pa.int64(), False, {FIELD_ID: "2147483545"}),
    ]
)


async def in_thread(work: Callable[[], T]) -> T:
    """It waits for the store, which may need one of the shared threads, so it takes none."""
    return await to_thread.run_sync(work, limiter=anyio.CapacityLimiter(1))


class LiveFile(NamedTuple):
    """A data file, and its delete files."""

    data: MirrorFile
    deletes: tuple[MirrorFile, ...] = ()

    @property
    def deleted(self) -> int:
        return sum(each.row_count for each in self.deletes)


def paired(files: Iterable[MirrorFile], deletes: Iterable[MirrorFile]) -> list[LiveFile]:
    own = defaultdict[str | None, list[MirrorFile]](list)
    for each in deletes:
        own[each.data_path].append(each)
    return [LiveFile(file, tuple(own[file.path])) for file in files]


class DataFile:
    """One Parquet file, read a row group at a time."""

    def __init__(
        self, source: IO[bytes] | io.RawIOBase, blob: Blob, deleted: Array | None = None
    ) -> None:
        self._source = source
        self._deleted = deleted
        self._blob = blob
        with self._reading():
            self._parquet = pq.ParquetFile(source, pre_buffer=False)
        self._metadata = self._parquet.metadata
        self.group_count: int = self._metadata.num_row_groups
        self._ids = {each.name: each.metadata for each in self._parquet.schema_arrow}

    def groups(
        self, schema: Any, wanted: Collection[int] | None = None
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
            live = self._live(start, end)
            yield (rows, positions) if live is None else (rows.filter(live), positions.filter(live))

    def positions(self) -> Iterator[Array]:
        """Of the rows that are not deleted."""
        for start in range(0, self._metadata.num_rows, _POSITION_ROWS):
            end = min(start + _POSITION_ROWS, self._metadata.num_rows)
            positions, live = pa.arange(start, end), self._live(start, end)
            yield positions if live is None else positions.filter(live)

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

    def _live(self, start: int, end: int) -> Array | None:
        """Whether each row of a range is not deleted. None if none is."""
        if self._deleted is None:
            return None
        first, last = pc.search_sorted(self._deleted, pa.array([start, end])).to_pylist()
        if first == last:
            return None
        places = pc.subtract(self._deleted[first:last], start)
        return pc.inverse_permutation(places, max_index=end - start - 1).is_null()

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

    def open(self, file: MirrorFile, deletes: Sequence[MirrorFile] = ()) -> DataFile:
        return DataFile(
            _Ranged(self.store, file), file, self.positions(deletes) if deletes else None
        )

    def rows(self, files: Iterable[LiveFile], columns: MirrorColumns) -> Iterator[Any]:
        schema = stored_schema(columns)
        for file in files:
            yield from (rows for rows, _ in self.open(*file).groups(schema))

    def positions(self, deletes: Iterable[MirrorFile]) -> Array:
        """In order, from delete files of one data file."""
        groups = (self.open(each).groups(_DELETES.remove(0)) for each in deletes)
        tables = [rows for rows, _ in chain.from_iterable(groups)]
        return pa.concat_tables(tables)["pos"].combine_chunks().sort()

    async def check(self, blobs: Iterable[Blob]) -> None:
        """Raises Corrupt unless each has its digest."""
        for blob in blobs:
            async with aclosing(read_object(self.store, blob)) as pieces:
                async for _ in pieces:
                    pass

    def write_positions(self, deleted: Positions) -> list[MirrorFile]:
        """A file for each data file. Polars is many times slower with any that names two."""

        def tables(path: str) -> Iterator[Any]:
            for start in range(0, len(deleted[path]), _POSITION_ROWS):
                some = deleted[path][start : start + _POSITION_ROWS]
                yield pa.table([pa.repeat(self.store.url(path), len(some)), some], _DELETES)

        return [
            file.model_copy(update={"data_path": path})
            for path in deleted
            for file in self.write_rows(tables(path), "-deletes")
        ]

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
        return on_loop(copy)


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
            self._held = memoryview(on_loop(partial(self._store.fetch, key, start, size)))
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
