"""Columns of text into rows of text.

Arrow's own `binary_join_element_wise` takes three times as long as this, which puts all the texts
in one array and takes them from it in the order of the rows:

    joints ["<", "|", ">"], columns [a0 a1] and [b0 b1]
    all      <  |  >  a0 a1 b0 b1
    order    0  3  1  5  2   0  4  1  6  2      gives <a0|b0><a1|b1>
"""

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from offtake.formats.arrow.text import Array, content


def woven(joints: Sequence[str], columns: Sequence[Array]) -> bytes:
    """Each row's values, with a joint before each and one more after the last. None is null."""
    rows = len(columns[0])
    size = rows * (len(joints) + len(columns))
    starts, steps = _order(len(columns), 1 << (rows - 1).bit_length())
    order = pc.add(starts[:size], pc.multiply(steps[:size], pa.scalar(rows, pa.int32())))
    texts = pa.concat_arrays([pa.array(joints, pa.string()), *columns])
    # Unlike `to_pybytes`, a reader lets go of Python's lock while it copies.
    data: bytes = pa.BufferReader(content(pc.take(texts, order, boundscheck=False))).read()
    return data


@lru_cache(maxsize=4)
def _order(columns: int, most_rows: int) -> tuple[Array, Array]:
    """For any number of rows up to the most, the order is `starts + steps * rows`."""
    starts, moves, steps = [0], [0], [0]
    for column in range(columns):
        starts += [columns + 1, column + 1]
        moves += [1, 0]
        steps += [column, 0]
    order, move, step = (pa.array(each, pa.int32()) for each in (starts, moves, steps))
    # The second half of the rows is the first, with each value moved on by that many.
    for power in range(most_rows.bit_length() - 1):
        later = pc.add(order, pc.multiply(move, pa.scalar(1 << power, pa.int32())))
        order, move, step = map(pa.concat_arrays, ([order, later], [move] * 2, [step] * 2))
    return order, step
