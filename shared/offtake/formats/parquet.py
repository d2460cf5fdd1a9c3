"""Parquet, a row group at a time."""

import io
from collections import deque
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from anyio import to_thread

from offtake.engine.batch import Read
from offtake.engine.read import Block, Emit
from offtake.engine.workers import in_order
from offtake.formats.arrow.iceberg import ICEBERG
from offtake.formats.arrow.stream import record_batches
from offtake.formats.arrow.types import LAKE, PARQUET
from offtake.model.encoding import Compression
from offtake.model.errors import InexactValue
from offtake.model.limits import MIB
from offtake.model.manifest import Reading
from offtake.model.plan import Step

# As Arrow holds them. Two groups are in memory: one is gathered while the other is written.
GROUP_BYTES = 16 * MIB
_GROUP_ROWS = 1_000_000
_SAMPLE_ROWS = 10_000
# Enough for the footer of half a million column chunks, or about a terabyte of twelve columns.
_FOOTER_BYTES = 64 * MIB


async def write(step: Step, read: Read, emit: Emit) -> Reading:
    file = _ParquetFile(step)
    group: list[Any] = []
    rows = size = 0
    consumer = ICEBERG if step.mirror else PARQUET if step.earlier_types is None else LAKE

    async def gather(batch: Any) -> None:
        nonlocal group, rows, size
        if rows >= _GROUP_ROWS or size >= GROUP_BYTES:
            await put(group)
            group, rows, size = [], 0, 0
        group.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()

    async with in_order(file.add, emit, at_once=1) as put:
        reading = await record_batches(step, read, gather, consumer)
        await put(group)
    await emit(await to_thread.run_sync(file.end))
    return reading


def parquet_writer(file: Any, first: Any, compression: Compression, *, mirrored: bool) -> Any:
    """For tables like `first`. Iceberg says how to store decimals, and has its own schema."""
    return pq.ParquetWriter(
        file,
        first.schema,
        compression=compression,
        use_dictionary=_repetitive(first),
        store_decimal_as_integer=mirrored,
        store_schema=not mirrored,
    )


class _ParquetFile:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._written = _Written()
        self._writer: Any = None

    def add(self, batches: list[Any]) -> Block:
        table = pa.Table.from_batches(batches)
        if table.num_rows and not table.num_columns:
            raise InexactValue(
                f"The rows of {self._step.label} have no fields, which Parquet cannot hold.",
                fix="Use NDJSON.",
            )
        self._writer = self._writer or parquet_writer(
            self._written, table, self._step.encoding.compression, mirrored=bool(self._step.mirror)
        )
        if table.num_rows:
            self._writer.write_table(table, row_group_size=table.num_rows)
        return Block(self._written.take(), table.num_rows)

    def end(self) -> Block:
        self._writer.close()
        return Block(self._written.take(), 0)


class _Written(io.RawIOBase):
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


class FooterCounter:
    """A `RowCounter`, which keeps the end of the file."""

    def __init__(self) -> None:
        self._tail = deque[bytes]()
        self._size = 0

    def update(self, data: bytes) -> None:
        self._tail.append(data)
        self._size += len(data)
        while self._size - len(self._tail[0]) > _FOOTER_BYTES:
            self._size -= len(self._tail.popleft())

    def total(self) -> int:
        try:
            rows: int = pq.read_metadata(pa.BufferReader(b"".join(self._tail))).num_rows
        except OSError:
            raise ValueError from None
        return rows


def _repetitive(table: Any) -> list[str]:
    """The columns that a dictionary suits. On the others, building one is time lost."""
    sample = table.slice(0, _SAMPLE_ROWS)
    return [
        name
        for name, column in zip(sample.column_names, sample.columns, strict=True)
        if not (pa.types.is_nested(column.type) or pa.types.is_null(column.type))
        and pc.count_distinct(column).as_py() * 2 < len(column)
    ]
