"""One listed file as an ordinary stream, for a parser that runs in a worker thread."""

import codecs
import io
import shutil
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import webencodings
from anyio import from_thread, to_thread

from offtake.connectors.files.ahead import LARGEST_RANGE, SMALL_FILE_BYTES
from offtake.connectors.files.endings import Format, packing
from offtake.connectors.files.packed import decompressed, member_of
from offtake.connectors.files.place import FileObject, Place, changed
from offtake.connectors.files.table import option
from offtake.engine.tasks import task_group
from offtake.engine.waits import heard
from offtake.engine.workers import on_loop
from offtake.model.errors import ReadFailed, WriteFailed
from offtake.model.limits import KIB, MIB

T = TypeVar("T")

FILES_AT_ONCE = 8
_FIRST_RANGE = 256 * KIB
_GZIP = b"\x1f\x8b"
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class FileStream(io.RawIOBase):
    """Read by ranges of one version, so no connection idles while the consumer is behind."""

    def __init__(self, place: Place, file: FileObject, form: Format, max_row_bytes: int) -> None:
        self.name = repr(file.path)
        self.format = form
        self.warnings: set[str] = set()
        self.max_row_bytes = max_row_bytes
        self.has_bom = False  # known once `utf8` has begun
        self._place = place
        self._file = file._replace(member="")
        self._member = file.member
        self._position = 0
        self._start = 0
        self._range = b""

    def warn(self, what: str) -> None:
        """`what` follows the file's name in a sentence."""
        self.warnings.add(what)

    async def preload(self) -> None:
        if length := min(self._file.size, _FIRST_RANGE):
            await self._load(0, length)

    async def _load(self, start: int, length: int) -> None:
        self._range, self._start = await self._place.fetch(self._file, start, length), start
        heard()
        if len(self._range) != length:
            raise changed(self._file)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError  # as a file does, which tells zipfile that it is too short
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = self._file.size - self._position
        size = left if size < 0 else min(size, left)
        if size <= 0:
            return b""
        offset = self._position - self._start
        if offset < 0 or offset + size > len(self._range):
            # Ranges grow while reading goes straight on: a header costs little, a table few calls.
            onward = 4 * len(self._range) if 0 <= offset <= len(self._range) else 0
            length = min(left, max(size, _FIRST_RANGE, min(onward, LARGEST_RANGE)))
            self._range = b""  # so that two are not held at once
            on_loop(partial(self._load, self._position, length))
            offset = 0
        self._position += size
        return self._range[offset : offset + size]

    def unpacked(self) -> Any:
        """The content. Gzip is known by its start, since a download may have undone it."""
        if self._member:
            stream = member_of(self.name, self, self._member)
            return decompressed(self.name, packing(self._member), stream)
        self.seek(0)
        head, how = self.read(2), packing(self._file.key)
        self.seek(0)
        if (how == "gz" and len(head) < 2) or (how and not head):
            raise ReadFailed(f"{self.name} is cut off.", fix="Write or copy it again.")
        return decompressed(self.name, "gz" if head == _GZIP else how.removeprefix("gz"), self)

    def is_small(self) -> bool:
        """Compressed files never are, whatever their size."""
        return self._file.size <= SMALL_FILE_BYTES and self.unpacked() is self

    def utf8(self, encoding: str) -> Generator[bytes]:
        """The content as UTF-8, in pieces of whole characters. A BOM wins over `encoding`."""
        codec = codecs.lookup(encoding)
        decoder = (
            codec.incrementaldecoder()
            if codec.name.startswith("utf-32")  # its BOM starts as UTF-16's does
            else webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codec), "strict")
        )
        follows_whole_utf8, is_first = False, True
        stream = self.unpacked()
        try:
            while data := stream.read(_FIRST_RANGE):
                from_thread.check_cancelled()
                if is_first:
                    self.has_bom, is_first = data.startswith(_BOMS), False
                text, is_whole = decoder.decode(data), data[-1:].isascii()
                # Encoding it again would give the same bytes, slowly.
                yield data if follows_whole_utf8 and is_whole else text.encode()
                used = getattr(decoder, "encoding", None)
                is_utf8 = used is not None and used.codec_info.name in ("utf-8", "utf-8-sig")
                follows_whole_utf8 = is_whole and is_utf8
            yield decoder.decode(b"", final=True).encode()
        except UnicodeError:
            raise undecodable(self, encoding) from None

    @contextmanager
    def random_access(self) -> Iterator[Any]:
        """The content for a reader that jumps about, which compression does not allow."""
        if (stream := self.unpacked()) is self:
            yield stream
            return
        from offtake.store.scratch import scratch_file  # cryptography is slow to import

        with scratch_file() as copy:
            try:
                shutil.copyfileobj(stream, copy, MIB)
            except OSError as error:
                raise WriteFailed(
                    f"{self.name} could not be unpacked: {error.strerror}.",
                    fix="Point TMPDIR at a folder with room.",
                ) from None
            yield copy


def preloaded(sources: Iterator[FileStream]) -> Iterator[FileStream]:
    """Small objects cost a round trip each, so the starts of several are fetched at once."""

    async def preload(batch: deque[FileStream]) -> None:
        async with task_group() as group:
            for source in batch:
                group.start_soon(source.preload)

    while batch := deque(islice(sources, FILES_AT_ONCE)):
        on_loop(partial(preload, batch))
        while batch:
            yield batch.popleft()


async def look_into(
    files: Sequence[FileObject],
    open_: Callable[[FileObject], FileStream],
    look: Callable[[FileStream], T],
    note: Callable[[FileObject, T], None],
) -> None:
    """`look` at each in a thread, and `note` what it found on the event loop, in any order.

    A large file may need several ranges, so each has a thread to wait in. The small ones share one.
    """
    large = iter([file for file in files if file.size > _FIRST_RANGE])
    small = iter([file for file in files if file.size <= _FIRST_RANGE])

    async def large_ones() -> None:
        for file in large:
            note(file, await to_thread.run_sync(look, open_(file)))

    def look_at_all(some: list[FileObject]) -> list[T]:
        return [*map(look, preloaded(map(open_, some)))]

    async with task_group() as group:
        for _ in range(FILES_AT_ONCE):
            group.start_soon(large_ones)
        while some := [*islice(small, 4 * FILES_AT_ONCE)]:
            for file, found in zip(some, await to_thread.run_sync(look_at_all, some), strict=True):
                note(file, found)


def undecodable(source: FileStream, encoding: str) -> ReadFailed:
    western = option(encoding="windows-1252")
    return ReadFailed(
        f"{source.name} is not {encoding.removesuffix('-sig')} text.",
        fix=f"Save it as UTF-8, or name its `encoding`. For Western Excel, set {western}.",
    )
