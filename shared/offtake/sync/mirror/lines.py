"""A mirror's rows as NDJSON, for a look at them."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial

from offtake.destinations.bronze import Landing
from offtake.destinations.iceberg.files import TableFiles, in_thread
from offtake.model.mirror import MirrorTable
from offtake.store.objects import read_object
from offtake.sync.parquet_lines import typed_lines


async def mirror_lines(landing: Landing, table: MirrorTable) -> AsyncGenerator[bytes]:
    """Raises Corrupt, before any row, if a file is missing or altered."""
    for file in (*table.deletes, *table.files):
        async with aclosing(read_object(landing.store, file)) as pieces:
            async for _ in pieces:
                pass
    blocks = _blocks(TableFiles(landing.store, ""), table)
    while block := await in_thread(partial(next, blocks, b"")):
        yield block


def _blocks(files: TableFiles, table: MirrorTable) -> Iterator[bytes]:
    deleted = files.positions(table.deletes, table.files)
    for rows in files.rows(table.files, table.columns, deleted):
        for batch in rows.to_batches(4096):
            if batch.num_rows:
                yield typed_lines(table.columns.types, batch)
