"""All that commands print. Names and values come from outside, so they are shown, never obeyed."""

import errno
import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

# Control characters, line separators, overrides of text direction, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = "  "


class OutputLost(Exception):
    """Stdout is closed or full."""


def safe(text: str) -> str:
    """The text on one line, with whatever a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def write(data: bytes) -> None:
    """Exactly these bytes, on stdout."""
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "It is closed")
        rest = memoryview(data)
        while rest:  # an unbuffered stream may take only part
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        if sys.stdout is not None:
            # Otherwise Python tries the buffered bytes again as it exits, and complains.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OutputLost(error.strerror) from None


def line(*lines: str) -> None:
    """Lines of a command's result, on stdout."""
    text = "".join(f"{safe(each)}\n" for each in lines or [""])
    write(text.encode(getattr(sys.stdout, "encoding", "utf-8"), "backslashreplace"))


def note(*lines: str) -> None:
    """Lines about the work, on stderr."""
    if lines and sys.stderr is not None:
        with suppress(OSError):  # there is nowhere left to say so
            print(*map(safe, lines), sep="\n", file=sys.stderr, flush=True)


def document(value: object) -> None:
    """One indented JSON document on stdout. Decimals keep their digits."""
    import msgspec

    from offtake.documents import json

    write(msgspec.json.format(json.dumps(value), indent=2) + b"\n")


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, right: Collection[int] = ()
) -> None:
    """Aligned columns on stdout. `right` holds the positions of those that align right."""
    line(*columns([header, *rows], right=right, rule=True))


def columns(
    rows: Iterable[Sequence[str]], *, right: Collection[int] = (), rule: bool = False
) -> list[str]:
    """Lines of aligned cells, none cut short. `rule` underlines the first row."""
    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    if rule:
        cells.insert(1, ["-" * each for each in widths])

    def pad(position: int, cell: str) -> str:
        space = " " * (widths[position] - width(cell))
        return space + cell if position in right else cell + space

    return [_GAP.join(map(pad, range(len(row)), row)).rstrip(" ") for row in cells]


def width(text: str) -> int:
    """How many of a terminal's cells the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(size_bytes: int) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:,.1f} {unit}"
    return f"{size_bytes} B"
