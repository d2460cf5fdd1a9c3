"""Where a mirror has the rows that a sync replaces or removes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from offtake.destinations.iceberg.files import DataFile, Positions, TableFiles, narrowed
from offtake.destinations.iceberg.keys import MirrorKey, SortedKeys, among, ranges
from offtake.formats.arrow.text import Array
from offtake.model.mirror import MirrorColumns, MirrorFile


class Superseded(NamedTuple):
    positions: Positions
    # How many of those rows have a new version. The rest have left.
    replaced: int
    # How many of the source's keys are neither in the mirror nor among the new rows.
    unread: int


def gather(
    keys: SortedKeys, key: MirrorKey, columns: MirrorColumns, files: Iterable[DataFile]
) -> SortedKeys:
    schema = narrowed(columns, key.columns)
    for file in files:
        for rows, positions in file.groups(schema):
            keys.add(key.values(rows, len(positions)))
    return keys.finish()


def superseded(
    table: TableFiles,
    files: Sequence[MirrorFile],
    deleted: Positions,
    columns: MirrorColumns,
    key: MirrorKey,
    *,
    new: SortedKeys,
    gone: SortedKeys,
    present: SortedKeys | None,
) -> Superseded:
    """The rows whose key is `new` or `gone`, or is not among all that the source has `present`."""
    few = None if present else _few(new, gone)
    column = key.bounded if len(key.paths) == 1 else None
    ordered = few.drop_null().sort() if column and few is not None else None

    def may_hold(bounds: tuple[int, int] | None) -> bool:
        if bounds is None or ordered is None:
            return True
        at = pc.search_sorted(ordered, bounds[0]).as_py()
        return bool(at < len(ordered) and ordered[at].as_py() <= bounds[1])

    schema, found = narrowed(columns, key.columns), defaultdict[str, list[Array]](list)
    replaced = unread = 0
    with SortedKeys() as landed:
        for at, file in enumerate(files):
            if not may_hold(file.bounds):
                continue
            data = table.open(file)
            wanted = [g for g in range(data.group_count) if may_hold(data.bounds(column, [g]))]
            for rows, positions in data.groups(schema, deleted.get(file.path), wanted):
                keys = key.values(rows, len(positions))
                if few is not None:
                    hits = among(keys, few)
                    keys, positions = keys.filter(hits), positions.filter(hits)
                landed.add(keys, file=pa.repeat(pa.scalar(at, pa.int32()), len(keys)), at=positions)
        for mine, fresh, left, *source in ranges(
            landed.finish(), new, gone, *filter(None, [present])
        ):
            for each in source:
                lacking = each["key"].filter(pc.invert(among(each["key"], mine["key"])))
                unread += len(lacking) - _count(among(lacking, fresh["key"]))
            if not mine.num_rows:
                continue
            hits = among(mine["key"], fresh["key"])
            replaced += _count(hits)
            hits = pc.or_(hits, among(mine["key"], left["key"]))
            for each in source:
                hits = pc.or_(hits, pc.invert(among(mine["key"], each["key"])))
            rows = mine.filter(hits)
            for at in rows["file"].unique().to_pylist():
                found[files[at].path] += rows["at"].filter(pc.equal(rows["file"], at)).chunks
    positions = {path: pa.concat_arrays(arrays).sort() for path, arrays in found.items()}
    return Superseded(positions, replaced, unread)


def _few(*sets: SortedKeys) -> Array | None:
    """All their keys, if a scan can look each of its own up in them."""
    held = [each.all() for each in sets if each.count]
    return None if any(each is None for each in held) else pa.concat_arrays(held)


def _count(flags: Any) -> int:
    return int(pc.sum(flags, min_count=0).as_py())
