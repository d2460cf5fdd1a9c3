"""Parquet. Its arrays are handed on as they are, and spelled as JSON only if that is asked for."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from offtake.connectors.files.columns import Portion, Work
from offtake.connectors.files.int96 import unwrapped
from offtake.connectors.files.stream import FileStream
from offtake.connectors.files.table import FileTable
from offtake.connectors.records.size import too_many_values
from offtake.formats.arrow.columns import Vector, batch_bytes
from offtake.formats.arrow.text import Array
from offtake.formats.arrow.typed import Unwritable, type_of, vector_of
from offtake.model.errors import InexactValue, ReadFailed
from offtake.model.limits import KIB, MAX_ROW_VALUES, MIB
from offtake.model.schema import Field

# More than `batch_bytes`, so that most batches are one read and need no joining.
_READ_BYTES = 1536 * KIB
_BATCH_ROWS = 65_536
_FIRST_ROWS = 8
_READ_ROWS = 8192


def fields(source: FileStream, table: FileTable) -> list[Field]:
    with _opened(source) as stream:
        schema = _parquet(stream).schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise ReadFailed(f"{source.name} has two columns of the same name.")
    return [_field(column.name, column.type) for column in schema]


def _field(name: str, arrow: Any) -> Field:
    spelling = str(arrow.value_type if pa.types.is_dictionary(arrow) else arrow)
    return Field(name=name, type=spelling, **dict(type_of(arrow)))


def batches(source: FileStream, table: FileTable, needed: Collection[str]) -> Iterator[Work]:
    with _opened(source) as stream:
        file = _parquet(stream)
        legacy = any(column.physical_type == "INT96" for column in file.schema)
        coarse = _parquet(stream, coerce_int96_timestamp_unit="ms") if legacy else None
        names = [name for name in file.schema_arrow.names if name in needed] or None
        listed = [
            place
            for place, column in enumerate(file.schema)
            if column.max_repetition_level and column.path.startswith(tuple(needed))
        ]
        gathered: list[tuple[Any, Any]] = []
        rows = size = total = 0
        for group in range(file.num_row_groups):
            _check_lists(source, file.metadata.row_group(group), listed)
            twins = _group(coarse, group, names) if coarse else repeat((None, 0))
            for (batch, taken), (twin, _) in zip(_group(file, group, names), twins, strict=False):
                gathered.append((batch, twin))
                rows, size, total = rows + len(batch), size + taken, total + len(batch)
                if size >= batch_bytes(batch.num_columns) or rows >= _BATCH_ROWS:
                    yield partial(_portion, source.name, gathered, needed)
                    gathered, rows, size = [], 0, 0
        if gathered:
            yield partial(_portion, source.name, gathered, needed)
        if total != file.metadata.num_rows:
            raise ReadFailed(f"{source.name} does not hold as many rows as it says.")


def _check_lists(source: FileStream, group: Any, places: Sequence[int]) -> None:
    """A few bytes can stand for any number of equal elements."""
    if sum(group.column(place).num_values for place in places) > MAX_ROW_VALUES * group.num_rows:
        raise too_many_values(f"A row of {source.name}", "Leave out its longest lists.")


def _group(file: Any, group: int, names: list[str] | None) -> Iterator[tuple[Any, int]]:
    """Each batch, and its size."""
    # Threads of Arrow's own could not fetch ranges through the event loop.
    for coded in file.iter_batches(_FIRST_ROWS, [group], names, use_threads=False):
        batch = _decoded(coded)
        size = batch.get_total_buffer_size()
        # A value is stored once however often it repeats, so only a batch shows how large rows are.
        fitting = len(batch) * _READ_BYTES // max(1, size)
        file.reader.set_batch_size(max(1, min(fitting, 4 * len(batch), _READ_ROWS)))
        yield batch, size


def _decoded(batch: Any) -> Any:
    for place, column in enumerate(batch.schema):
        if pa.types.is_dictionary(column.type):
            batch = batch.set_column(place, column.name, batch[place].dictionary_decode())
    return batch


def _portion(file: str, gathered: Sequence[tuple[Any, Any]], needed: Collection[str]) -> Portion:
    batches, twins = zip(*gathered, strict=True)
    batch, twin = _whole(batches), None if twins[0] is None else _whole(twins)
    vectors = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        if name in needed:
            exact = array if twin is None else unwrapped(array, twin[name])
            vectors[name] = _naming(file, name, _vector, exact)
            if spell := vectors[name].spell:
                vectors[name] = replace(vectors[name], spell=partial(_naming, file, name, spell))
    return Portion(len(batch), vectors)


def _whole(batches: Sequence[Any]) -> Any:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _vector(array: Array) -> Vector:
    vector = vector_of(array)
    try:
        array.validate(full=True)  # the reader checks no value against its type
    except pa.ArrowInvalid:
        # Such as 24:00:00. As text it reaches NDJSON, and a cast to its type refuses it.
        vector = Vector(vector.spelled(), vector.is_json)
        try:
            vector.array.validate(full=True)
        except pa.ArrowInvalid:
            raise Unwritable("text that is not UTF-8") from None
    return vector


def _naming(file: str, name: str, convert: Callable[[Array], Any], array: Array) -> Any:
    try:
        return convert(array)
    except Unwritable as error:
        raise InexactValue(f"{file}: {name!r} holds {error}.", fix="Leave the field out.") from None


def _parquet(stream: Any, **options: Any) -> Any:
    return pq.ParquetFile(
        stream, buffer_size=MIB, pre_buffer=False, page_checksum_verification=True, **options
    )


@contextmanager
def _opened(source: FileStream) -> Iterator[Any]:
    with source.random_access() as stream:
        try:
            yield stream
        except (pa.ArrowException, OSError, UnicodeError):
            raise ReadFailed(
                f"{source.name} is not Parquet, or is cut off, damaged or encrypted.",
                fix="Write or copy it again, or set the table's `format`.",
            ) from None
