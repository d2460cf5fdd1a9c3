"""A landed Parquet file as NDJSON, for a look at its rows."""

import tempfile
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from anyio import to_thread

from offtake.formats.arrow.columns import Columns
from offtake.formats.arrow.spool import temporary_writes
from offtake.formats.arrow.typed import vector_of
from offtake.formats.arrow.types import ARROW, TypedField, schema_of
from offtake.model.manifest import TableObject
from offtake.model.schema import Kind, NamedType, Table, ValueType

_BATCH_ROWS = 4096
# The file holds JSON as plain strings, and only the manifest says which they are.
_WITH_JSON = replace(ARROW, json=pa.json_())


async def parquet_lines(entry: TableObject, pieces: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Parquet is read from its end, so it is first checked into a file that has no name."""
    with temporary_writes(), tempfile.TemporaryFile() as file:
        async for piece in pieces:
            await to_thread.run_sync(file.write, piece)
        blocks = _blocks(entry, file)
        while block := await to_thread.run_sync(next, blocks, b""):
            yield block


def _blocks(entry: TableObject, file: IO[bytes]) -> Iterator[bytes]:
    parquet = pq.ParquetFile(file)
    # A batch within one group is bounded in bytes, as the group is.
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(_BATCH_ROWS, [group]):
            yield typed_lines(entry.types or (), batch)


def typed_lines(types: Sequence[NamedType], batch: Any) -> bytes:
    schema = schema_of((TypedField(t.name, _stored(t)) for t in types), _WITH_JSON)
    vectors = {each.name: vector_of(batch[each.name].cast(each.type)) for each in schema}
    return Columns(Table(name="", relation=""), batch.num_rows, vectors).ndjson()


def _stored(type_: ValueType) -> ValueType:
    """A mirror keeps a field of only nulls as text, which Arrow cannot cast back."""
    element = type_.element and _stored(type_.element)
    members = type_.members and tuple(_stored(each).named(each.name) for each in type_.members)
    kind = Kind.TEXT if type_.kind is Kind.ANY else type_.kind
    return type_.model_copy(update={"kind": kind, "element": element, "members": members})
