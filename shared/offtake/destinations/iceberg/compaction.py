"""Rewriting files, so that neither small ones nor deleted rows pile up."""

from collections.abc import Sequence

from offtake.destinations.iceberg import files as parquet
from offtake.destinations.iceberg.files import TableFiles
from offtake.model.mirror import MirrorColumns, MirrorFile

_MOST_SMALL_FILES = 8
_MOST_DELETE_FILES = 4
# A file is rewritten when one row in this many is deleted.
_ONE_IN = 10


def compacted(
    table: TableFiles,
    columns: MirrorColumns,
    files: Sequence[MirrorFile],
    deletes: Sequence[MirrorFile],
    *,
    delete_files: bool,
) -> tuple[Sequence[MirrorFile], Sequence[MirrorFile]]:
    """The data files and the delete files of the same rows. Most syncs leave them as they are."""
    worn = [
        file
        for file in files
        if file.deleted and (not delete_files or file.deleted * _ONE_IN >= file.row_count)
    ]
    chosen = {file.path for file in (*worn, *_smallest(files))}
    if not chosen and len(deletes) <= _MOST_DELETE_FILES:
        return files, deletes
    deleted = table.positions(deletes, files)
    kept = [file for file in files if file.path not in chosen]
    rows = table.rows((file for file in files if file.path in chosen), columns, deleted)
    left = {path: positions for path, positions in deleted.items() if path not in chosen}
    return [*kept, *table.write_rows(rows)], table.write_positions(left)


def _smallest(files: Sequence[MirrorFile]) -> Sequence[MirrorFile]:
    """One far larger than the rest together is spared, so that few rows are rewritten often."""
    small = [file for file in files if file.size_bytes < parquet.FILE_BYTES // 2 and not file.key]
    if len(small) < _MOST_SMALL_FILES:
        return ()
    small.sort(key=lambda file: file.size_bytes)
    while len(small) > 2 and small[-1].size_bytes > 2 * sum(f.size_bytes for f in small[:-1]):
        small.pop()
    return small
