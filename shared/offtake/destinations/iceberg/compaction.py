"""Rewriting files, so that neither small ones nor deleted rows pile up."""

from collections.abc import Sequence

from anyio import from_thread

from offtake.destinations.iceberg import files as parquet
from offtake.destinations.iceberg.files import LiveFile, TableFiles
from offtake.model.mirror import MirrorColumns, MirrorFile

_MOST_SMALL_FILES = 8
_MOST_DELETE_FILES = 2  # of one data file
# A file is rewritten when one row in this many is deleted.
_ONE_IN = 10


def compacted(
    table: TableFiles, columns: MirrorColumns, files: Sequence[LiveFile], *, delete_files: bool
) -> list[LiveFile]:
    """Files of the same rows. Most syncs leave the data files as they are.

    What is rewritten gets a new digest, so its old one is checked first: else `verify` would
    come to pass a file that someone had altered.
    """
    landed = (data for data, _ in files if not data.key)
    small = [data for data in landed if data.size_bytes < parquet.FILE_BYTES // 2]
    chosen = {data.path for data in _smallest(small)} if len(small) >= _MOST_SMALL_FILES else set()
    for file in files:
        if file.deleted and (not delete_files or file.deleted * _ONE_IN >= file.data.row_count):
            chosen.add(file.data.path)
    kept = [_with_few_deletes(table, file) for file in files if file.data.path not in chosen]
    left = [it for it in files if it.data.path in chosen and it.deleted < it.data.row_count]
    from_thread.run(table.check, [blob for it in left for blob in (it.data, *it.deletes)])
    return [*kept, *map(LiveFile, table.write_rows(table.rows(left, columns)))]


def _with_few_deletes(table: TableFiles, file: LiveFile) -> LiveFile:
    if len(file.deletes) <= _MOST_DELETE_FILES:
        return file
    chosen = _smallest(file.deletes)
    from_thread.run(table.check, chosen)
    merged = table.write_positions({file.data.path: table.positions(chosen)})
    return LiveFile(file.data, (*(it for it in file.deletes if it not in chosen), *merged))


def _smallest(files: Sequence[MirrorFile]) -> Sequence[MirrorFile]:
    """One far larger than the rest together is spared, so that few rows are rewritten often."""
    chosen = sorted(files, key=lambda file: file.size_bytes)
    while len(chosen) > 2 and chosen[-1].size_bytes > 2 * sum(f.size_bytes for f in chosen[:-1]):
        chosen.pop()
    return chosen
