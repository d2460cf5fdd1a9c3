"""Compressed files and zip archives."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from isal import igzip, isal_zlib

from offtake.connectors.files.endings import is_plain_text, is_readable, is_unread_data
from offtake.connectors.files.pattern import Pattern
from offtake.connectors.files.table import FileTable, option
from offtake.model.errors import ReadFailed, TooLarge

# Each member that is read has the archive's whole index parsed again.
MAX_MEMBERS = 1000
_MAX_LISTED = 20
# An encrypted member raises RuntimeError, and one of an unknown method a subclass of it.
DAMAGE: Any = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    isal_zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def _by_arrow(codec: str, stream: Any) -> Any:
    """Arrow fails at a stream that is cut off, where zstandard just stops."""
    import pyarrow as pa  # slow to import, and JSON does without it

    return pa.CompressedInputStream(stream, codec)


_OPENERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "gz": ("gzip", igzip.open),
    "xz": ("xz", lzma.open),
    "bz2": ("bzip2", partial(_by_arrow, "bz2")),
    "zst": ("zstd", partial(_by_arrow, "zstd")),
    "zstd": ("zstd", partial(_by_arrow, "zstd")),
}


class Unpacked:
    """A stream whose library's faults name the file."""

    def __init__(self, name: str, kind: str, opener: Callable[[], IO[bytes]]) -> None:
        self._name = name
        self._kind = kind
        with _whole(name, kind):
            self._stream = opener()

    def read(self, size: int) -> bytes:
        with _whole(self._name, self._kind):
            return self._stream.read(size)


def decompressed(name: str, packing: str, stream: Any) -> Any:
    if packing not in _OPENERS:
        return stream
    kind, opener = _OPENERS[packing]
    return Unpacked(name, kind, lambda: opener(_Borrowed(stream)))


def member_of(name: str, archive: Any, member: str) -> Unpacked:
    return Unpacked(name, "zip", lambda: zipfile.ZipFile(archive).open(member))


def members(name: str, archive: Any, table: FileTable) -> list[str]:
    """Those that are the table's. Several may well be several tables, so they must be asked for."""
    with _whole(name, "zip"):
        listed = zipfile.ZipFile(archive).namelist()
    if len(set(listed)) < len(listed):
        raise ReadFailed(f"{name} holds two files of one name.", fix="Pack it again.")
    visible, wanted = Pattern("**"), Pattern(table.member or "**")
    files = sorted(each for each in listed if not each.endswith("/") and visible.matches(each))
    matching = [each for each in files if each == table.member or wanted.matches(each)]
    data = [each for each in matching if is_readable(each) or is_unread_data(each)]
    found = [each for each in data if not is_plain_text(each)] or data or matching
    if len(found) > MAX_MEMBERS:
        raise TooLarge(f"{name} holds more than {MAX_MEMBERS:,} files.", fix="Unpack it.")
    if len(found) == 1 or (found and table.member):
        return found
    if not files:
        raise ReadFailed(f"{name} holds no file.")
    shown = ", ".join(map(repr, (found or files)[:_MAX_LISTED]))
    raise ReadFailed(
        f"{name} holds {'several files' if found else 'no file that `member` matches'}: {shown}.",
        fix=f"To read one, set {option(member=(found or files)[0])}. To read all as one table, set"
        f" {option(member='**')}.",
    )


class _Borrowed:
    """What a decompressor needs of a stream. It would close the stream itself."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self.read = stream.read

    def readinto(self, buffer: memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        pass


@contextmanager
def _whole(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE:
        or_locked = ", or has a password or a rare method" if kind == "zip" else ""
        raise ReadFailed(
            f"{name} is cut off or damaged {kind}{or_locked}.",
            fix="Write or copy it again, or unpack it.",
        ) from None
