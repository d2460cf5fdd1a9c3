"""A mirror's rows as NDJSON, for a look at them."""

from collections.abc import AsyncGenerator, Iterator
from functools import partial

from offtake.destinations.bronze import Landing
from offtake.destinations.iceberg.files import TableFiles, in_thread, paired
from offtake.model.mirror import MirrorTable
from offtake.sync.parquet_lines import typed_lines


async def mirror_lines(landing: Landing, table: MirrorTable) -> AsyncGenerator[bytes]:
    """Raises Corrupt, before any row, if a file is missing or altered."""
    files = TableFiles(landing.store, "")
    await files.check((*table.deletes, *table.files))
    blocks = _blocks(files, table)
    while block := await in_thread(partial(next, blocks, b"")):
        yield block


def _blocks(files: TableFiles, table: MirrorTable) -> Iterator[bytes]:
    for rows in files.rows(paired(table.files, table.deletes), table.columns):
        for batch in rows.to_batches(4096):
            if batch.num_rows:
                yield typed_lines(table.columns.types, batch)
