"""Where a mirror has the rows that a sync replaces or removes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from offtake.destinations.iceberg.files import DataFile, LiveFile, Positions, TableFiles, narrowed
from offtake.destinations.iceberg.keys import MirrorKey, SortedKeys, among, ranges
from offtake.formats.arrow.text import Array
from offtake.model.mirror_columns import MirrorColumns


class Superseded(NamedTuple):
    positions: Positions
    # How many of those rows have a new version. The rest have left.
    replaced: int
    # How many of the source's rows are not among the new ones, though the mirror lacks them or
    # has them with another cursor.
    unread: int


def gather(
    keys: SortedKeys,
    key: MirrorKey,
    columns: MirrorColumns,
    files: Iterable[DataFile],
    cursor: MirrorKey | None = None,
) -> SortedKeys:
    schema = _schema(columns, key, cursor)
    for file in files:
        for rows, positions in file.groups(schema):
            keys.add(key.values(rows, len(positions)), **_cursors(cursor, rows))
    return keys.finish()


def superseded(
    table: TableFiles,
    files: Sequence[LiveFile],
    columns: MirrorColumns,
    key: MirrorKey,
    *,
    new: SortedKeys,
    gone: SortedKeys,
    present: SortedKeys | None,
    cursor: MirrorKey | None = None,
) -> Superseded:
    """The rows whose key is `new` or `gone`, or is not among all that the source has `present`.

    With `cursor`, those were gathered with it.
    """
    few = None if present else _few(new, gone)
    column = key.bounded if len(key.paths) == 1 else None
    ordered = few.drop_null().sort() if column and few is not None else None

    def may_hold(bounds: tuple[int, int] | None) -> bool:
        if bounds is None or ordered is None:
            return True
        at = pc.search_sorted(ordered, bounds[0]).as_py()
        return bool(at < len(ordered) and ordered[at].as_py() <= bounds[1])

    schema, found = _schema(columns, key, cursor), defaultdict[str, list[Array]](list)
    replaced = unread = 0
    with SortedKeys() as landed:
        for at, file in enumerate(files):
            if not may_hold(file.data.bounds):
                continue
            data = table.open(*file)
            wanted = [g for g in range(data.group_count) if may_hold(data.bounds(column, [g]))]
            for rows, positions in data.groups(schema, wanted):
                keys = key.values(rows, len(positions))
                if few is not None:
                    hits = among(keys, few)
                    keys, positions = keys.filter(hits), positions.filter(hits)
                number = pa.repeat(pa.scalar(at, pa.int32()), len(keys))
                landed.add(keys, file=number, at=positions, **_cursors(cursor, rows))
        for mine, fresh, left, *source in ranges(
            landed.finish(), new, gone, *filter(None, [present])
        ):
            for each in source:
                unlike = _unlike(each, mine)
                unread += len(unlike) - _count(among(unlike, fresh["key"]))
            if not mine.num_rows:
                continue
            hits = among(mine["key"], fresh["key"])
            replaced += _count(hits)
            hits = pc.or_(hits, among(mine["key"], left["key"]))
            for each in source:
                hits = pc.or_(hits, pc.invert(among(mine["key"], each["key"])))
            rows = mine.filter(hits)
            for at in rows["file"].unique().to_pylist():
                found[files[at].data.path] += rows["at"].filter(pc.equal(rows["file"], at)).chunks
    positions = {path: pa.concat_arrays(arrays).sort() for path, arrays in found.items()}
    return Superseded(positions, replaced, unread)


def at_places(
    table: TableFiles, files: Sequence[LiveFile], runs: Sequence[tuple[int, int]]
) -> Iterator[Positions]:
    """File by file, the rows in these runs of places. The table's first row has place 0."""
    ends, start = [end for _, end in runs], 0

    def within(start: int, count: int) -> Iterator[slice]:
        for low, high in (runs[at] for at in range(bisect_right(ends, start), len(runs))):
            if low >= start + count:
                break
            yield slice(max(low - start, 0), high - start)

    for file in files:
        count = file.data.row_count - file.deleted
        if any(within(start, count)):
            found, at = list[Array](), start
            for positions in table.open(*file).positions():
                found += (positions[each] for each in within(at, len(positions)))
                at += len(positions)
            yield {file.data.path: pa.concat_arrays(found)}
        start += count


def _schema(columns: MirrorColumns, key: MirrorKey, cursor: MirrorKey | None) -> Any:
    return narrowed(columns, key.columns | (cursor.columns if cursor else set()))


def _cursors(cursor: MirrorKey | None, rows: Any) -> dict[str, Array]:
    return {"cursor": cursor.values(rows, rows.num_rows)} if cursor else {}


def _unlike(source: Any, mirror: Any) -> Any:
    """The source's keys that the mirror lacks, or has with another cursor."""
    if not (source.num_rows and mirror.num_rows):
        return source["key"]
    places = pc.index_in(source["key"], value_set=mirror["key"])
    differs = places.is_null()
    if "cursor" in source.column_names:
        theirs, ours = source["cursor"], mirror["cursor"].take(places)
        one_is_null = pc.xor(theirs.is_null(), ours.is_null())
        differs = pc.or_(differs, pc.coalesce(pc.not_equal(theirs, ours), one_is_null))
    return source["key"].filter(differs)


def _few(*sets: SortedKeys) -> Array | None:
    """All their keys, if a scan can look each of its own up in them."""
    held = [each.all() for each in sets if each.count]
    return None if any(each is None for each in held) else pa.concat_arrays(held)


def _count(flags: Any) -> int:
    return int(pc.sum(flags, min_count=0).as_py())
