"""Arrow string arrays as JSON text and back, a whole column at a time."""

import base64
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from offtake.documents.raw import elements, encode_lines

# Otherwise Arrow takes over SIGINT and SIGTERM while it parses CSV on the main thread. It then
# fails the parse, and with it a job that a graceful stop should have let finish.
pa.enable_signal_handlers(False)

# pyarrow ships no type stubs.
Array = Any


# The backslash is first, since the others bring more.
_ESCAPES = {mark: msgspec.json.encode(chr(mark))[1:-1] for mark in (*b'\\"', *range(0x20))}
_PRINTING = bytes(range(0x20, 0x100))
_WORTH_A_KERNEL = 16_384
_END = 2**31 - 1
_strings = msgspec.json.Decoder(list[str | None]).decode


def content(texts: Array) -> Any:
    """The buffer that holds all the values end to end, and perhaps bytes under a null."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    ends = memoryview(offsets).cast("i")
    start = ends[texts.offset]
    return data.slice(start, ends[texts.offset + len(texts)] - start)


def octets(data: Any) -> Array:
    """Each byte as a number."""
    return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])


def concatenated(texts: Array, separator: str) -> bytes:
    """Of texts with no null among them."""
    whole = pa.ListArray.from_arrays([0, len(texts)], texts)
    data: bytes = content(pc.binary_join(whole, separator)).to_pybytes()
    return data


def appended(texts: Array, end: str) -> Array:
    """In a third of the time of a join."""
    return pc.binary_replace_slice(texts, _END, _END, end)


def trimmed_fractions(texts: Array) -> Array:
    """With no zeros at the end. Each must have a point, or 10 would become 1."""
    return pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")


def longest(texts: Array) -> int:
    return pc.max(pc.binary_length(texts)).as_py() or 0


def whole_digits(numbers: Array) -> Array:
    """How many characters each has before its point."""
    point = pc.find_substring(numbers, ".")
    return pc.if_else(pc.less(point, 0), pc.binary_length(numbers), point)


def escaped(texts: Array) -> Array:
    """As they stand between JSON's quotes."""
    return all_escaped([texts])[0]


def all_escaped(columns: Sequence[Array]) -> list[Array]:
    """Most columns need no pass, and few need two. One kernel looks for controls in them all."""
    buffers = [*map(content, columns)]
    data, start, done = b"".join(buffers), 0, []
    marks = _ESCAPES if _has_control(data) else b'\\"'
    for texts, end in zip(columns, accumulate(map(len, buffers)), strict=True):
        found = [mark for mark in marks if data.find(mark, start, end) >= 0]
        done.append(reduce(_with_escape, found, texts))
        start = end
    return done


def _with_escape(texts: Array, mark: int) -> Array:
    return pc.replace_substring(texts, chr(mark), _ESCAPES[mark])


def _has_control(data: bytes) -> bool:
    if len(data) < _WORTH_A_KERNEL:
        return bool(data.translate(None, _PRINTING))
    return bool(pc.min(octets(data)).as_py() < 0x20)


def quoted(texts: Array) -> Array:
    """Each as a JSON string."""
    return in_quotes(escaped(texts))


def in_quotes(texts: Array) -> Array:
    return appended(pc.binary_replace_slice(texts, 0, 0, '"'), '"')


def base64_of(values: Array) -> Array:
    """Of a binary array. With each value filled to a multiple of three, one call encodes all."""
    lengths = pc.binary_length(values)
    groups = pc.divide(pc.add(lengths, 2), 3)
    short = pc.subtract(pc.multiply(groups, 3), lengths)
    filled = pc.binary_join_element_wise(values, pc.binary_repeat(b"\0", short), b"")
    data = pa.py_buffer(base64.b64encode(content(filled)))
    ends = pc.cumulative_sum(pa.concat_arrays([pa.array([0]), groups.fill_null(0)]))
    offsets = pc.multiply(ends, 4).cast(pa.int32()).buffers()[1]
    texts = pa.Array.from_buffers(pa.string(), len(values), [None, offsets, data])
    padded = (pc.binary_replace_slice(texts, -count, len(data), "=" * count) for count in (1, 2))
    return pc.choose(short, texts, *padded)


def one_line(cells: Array, blank: str = " ") -> Array:
    """In valid JSON a raw line break can only lie between tokens, where a space does as well."""
    data = content(cells).to_pybytes()
    for line_break in "\n\r":
        if ord(line_break) in data:
            cells = pc.replace_substring(cells, line_break, blank)
    return cells


def are_json(cells: Array) -> bool:
    """Whether each is one valid JSON value."""
    cells = cells.drop_null()
    # A tab is valid just where a line break is, which leaves line breaks to the separators.
    listed = concatenated(one_line(cells, "\t"), "\n,")
    try:
        values = elements(b"[%b]" % listed)
    except (msgspec.DecodeError, RecursionError):
        return False
    # A value with a line break was made of two cells, such as `[1` and `2]`.
    return len(values) == len(cells) and b"\n" not in b"".join(values)


def unquoted(cells: Array) -> Array:
    """JSON strings as their text, and any other JSON as it stands."""
    data = content(cells).to_pybytes()
    if b'"' not in data:
        return cells
    is_string = pc.starts_with(cells, '"')
    only_strings = pc.all(is_string).as_py()
    strings = cells if only_strings else pc.if_else(is_string, cells, None)
    if b"\\" in data:
        texts = pa.array(_strings(joined(strings)), pa.string())
    else:
        texts = pc.binary_slice(strings.view(pa.binary()), 1, -1).view(pa.string())
    return texts if only_strings else pc.if_else(is_string, texts, cells)


def joined(cells: Array) -> bytes:
    """JSON values as one JSON array."""
    return b"[%b]" % concatenated(cells.fill_null("null"), ",")


def cells_of(values: Iterable[msgspec.Raw]) -> Array:
    """JSON values, none with a line break, as strings. JSON's null is Arrow's."""
    data = encode_lines(values)  # bytes.join would take 80 bytes for each value while it works
    if not data:
        return pa.array([], pa.string())
    cells = pc.split_pattern(pa.array([data], pa.binary()), "\n").values[:-1].cast(pa.string())
    return without_nulls(cells)


def without_nulls(cells: Array) -> Array:
    is_null = pc.equal(cells, "null")
    return pc.if_else(is_null, None, cells) if is_null.true_count else cells
