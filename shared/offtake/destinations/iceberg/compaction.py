"""Rewriting files, so that neither small ones nor deleted rows pile up."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby, takewhile

from offtake.destinations.iceberg import files as parquet
from offtake.destinations.iceberg.files import LiveFile, TableFiles
from offtake.engine.workers import on_loop
from offtake.model import parts
from offtake.model.mirror import MirrorFile
from offtake.model.mirror_columns import MirrorColumns

_MOST_SMALL_FILES = 8
_MOST_DELETE_FILES = 2  # of one data file
# A file is rewritten when one row in this many is deleted.
_ONE_IN = 10


def compacted(
    table: TableFiles,
    columns: MirrorColumns,
    files: Sequence[LiveFile],
    *,
    delete_files: bool,
    in_order: bool,
) -> list[LiveFile]:
    """Files of the same rows. Most syncs leave the data files as they are.

    With `in_order`, the rows keep their order, so only neighbours are merged.

    What is rewritten gets a new digest, so its old one is checked first: else `verify` would
    come to pass a file that someone had altered.
    """
    chosen = {data.path for data in _small([data for data, _ in files if not data.key], in_order)}
    for file in files:
        if file.deleted and (not delete_files or file.deleted * _ONE_IN >= file.data.row_count):
            chosen.add(file.data.path)

    def is_chosen(file: LiveFile) -> bool:
        return file.data.path in chosen

    after = list[LiveFile]()
    for rewritten, run in groupby(files if in_order else sorted(files, key=is_chosen), is_chosen):
        if not rewritten:
            after += (_with_few_deletes(table, file) for file in run)
            continue
        left = [file for file in run if file.deleted < file.data.row_count]
        on_loop(partial(table.check, [blob for it in left for blob in (it.data, *it.deletes)]))
        after += map(LiveFile, table.write_rows(table.rows(left, columns)))
    return after


def _small(files: Sequence[MirrorFile], in_order: bool) -> Sequence[MirrorFile]:
    """Those to merge."""

    def is_small(file: MirrorFile) -> bool:
        # The parts of a first copy may have few bytes. Merging them would rewrite the whole table.
        return file.size_bytes < parquet.FILE_BYTES // 2 and file.row_count < parts.AUTO_ROWS // 4

    small = [*(takewhile if in_order else filter)(is_small, reversed(files))]
    if len(small) < _MOST_SMALL_FILES:
        return ()
    chosen = _smallest(small)
    return small[: max(map(small.index, chosen)) + 1] if in_order else chosen


def _with_few_deletes(table: TableFiles, file: LiveFile) -> LiveFile:
    if len(file.deletes) <= _MOST_DELETE_FILES:
        return file
    chosen = _smallest(file.deletes)
    on_loop(partial(table.check, chosen))
    merged = table.write_positions({file.data.path: table.positions(chosen)})
    return LiveFile(file.data, (*(it for it in file.deletes if it not in chosen), *merged))


def _smallest(files: Sequence[MirrorFile]) -> Sequence[MirrorFile]:
    """One far larger than the rest together is spared, so that few rows are rewritten often."""
    chosen = sorted(files, key=lambda file: file.size_bytes)
    while len(chosen) > 2 and chosen[-1].size_bytes > 2 * sum(f.size_bytes for f in chosen[:-1]):
        chosen.pop()
    return chosen
