"""Setting two tables' rows against each other, in any order, by a digest of each."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offtake.destinations.iceberg.keys import MirrorKey, SortedKeys, among, ranges
from offtake.formats.arrow.columns import Columns
from offtake.formats.arrow.typed import vector_of
from offtake.model.mirror import Comparison
from offtake.model.schema import Table

_BATCH_ROWS = 16_384
_TABLE = Table(name="", relation="")


def compared(
    source: Iterable[Any],
    mirror: Iterable[Any],
    key: MirrorKey | None,
    *,
    changed: SortedKeys,
    present: SortedKeys | None = None,
) -> Comparison:
    """Both have one schema. With no key, a row that differs is one missing and one extra.

    The source's rows that have since `changed`, or are no longer `present`, are passed over.
    """
    lacking = surplus = different = 0
    with SortedKeys(unique=key) as theirs, SortedKeys() as ours:
        _fill(theirs, source, key, 1)
        _fill(ours, mirror, key, -1)
        for rows, own, later, *left in ranges(theirs, ours, changed, *filter(None, [present])):
            stands = pc.invert(among(rows["key"], later["key"]))
            for each in left:
                stands = pc.and_(stands, among(rows["key"], each["key"]))
            sides = [rows.filter(stands), own]
            if not (sides := [each for each in sides if each.num_rows]):
                continue
            grouped = pa.concat_tables(sides).group_by(["key", "digest"], use_threads=False)
            sums = grouped.aggregate([("sign", "sum")])
            short, over = (sums.filter(test(sums["sign_sum"], 0)) for test in (pc.greater, pc.less))
            lacking += pc.sum(short["sign_sum"], min_count=0).as_py()
            surplus -= pc.sum(over["sign_sum"], min_count=0).as_py()
            different += pc.sum(among(short["key"], over["key"]), min_count=0).as_py()
    return Comparison(missing=lacking - different, extra=surplus - different, different=different)


def _fill(keys: SortedKeys, tables: Iterable[Any], key: MirrorKey | None, sign: int) -> None:
    for table in tables:
        for batch in table.to_batches(_BATCH_ROWS):
            vectors = {str(at): vector_of(array) for at, array in enumerate(batch.columns)}
            lines = Columns(_TABLE, batch.num_rows, vectors).ndjson().split(b"\n")[:-1]
            digests = pa.array([sha256(line).digest()[:16] for line in lines], pa.binary())
            rows = pa.Table.from_batches([batch])
            keys.add(
                key.values(rows, len(lines)) if key else digests,
                digest=digests,
                sign=pa.repeat(pa.scalar(sign, pa.int8()), len(lines)),
            )
    keys.finish()
