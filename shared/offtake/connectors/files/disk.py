"""A folder on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anyio import from_thread, to_thread

from offtake.connectors.access import Access
from offtake.connectors.files.pattern import Pattern
from offtake.connectors.files.place import FileObject, changed
from offtake.model.errors import AccessRefused, DatabaseNotFound, ReadFailed


class Disk:
    def __init__(self, path: str, access: Access) -> None:
        self._access = access
        self._root = access.path(path)
        if not os.path.isdir(self._root):  # noqa: PTH112 - Path.is_dir raises when it may not look
            raise DatabaseNotFound(
                f"There is no folder {path!r}.",
                fix="Give the folder as `path`, and its files as a table's `match`.",
            )

    async def ping(self) -> None:
        with _opening("."):
            os.scandir(self._root).close()

    async def list(self, pattern: Pattern) -> list[FileObject]:
        return await to_thread.run_sync(lambda: [*self._walk("", pattern, ())])

    async def fetch(self, file: FileObject, start: int, length: int) -> bytes:
        return await to_thread.run_sync(self._read, file, start, length)

    def _walk(self, folder: str, pattern: Pattern, above: tuple[Path, ...]) -> Iterator[FileObject]:
        from_thread.check_cancelled()
        with _opening(folder or "."):
            real = self._real(folder)
            if real in above:
                return  # a link back up, whose files are listed already
            with os.scandir(real) as found:
                entries = [*found]
        for entry in entries:
            key = folder + entry.name
            is_file, is_folder = pattern.matches(key), pattern.may_match_under(key)
            with _opening(key):
                if is_folder and entry.is_dir():
                    yield from self._walk(f"{key}/", pattern, (*above, real))
                elif is_file and not entry.is_dir():
                    # A broken link fails the table that reads it, and no other.
                    status = entry.stat(follow_symlinks=entry.is_file())
                    yield FileObject(key, _etag(status), status.st_size if entry.is_file() else 1)

    def _read(self, file: FileObject, start: int, length: int) -> bytes:
        # Following links costs more than reading a small file, and only a guard needs it done.
        path, is_guarded = self._root / file.key, self._access.file_roots is not None
        with _opening(file.key):
            real = self._real(file.key) if is_guarded else path
            if not real.is_file():
                if not real.exists() and not path.is_symlink():
                    raise changed(file)
                real.stat()  # which says what is wrong with a link
                raise ReadFailed(f"{file.key!r} is not a regular file.", fix="Save it to one.")
            with real.open("rb", buffering=0) as opened:
                opened.seek(start)
                data = opened.read(length)
                status = os.fstat(opened.fileno())
            # A link put in place between the check and the opening shows as another file.
            is_other = is_guarded and not os.path.samestat(status, self._real(file.key).lstat())
            if is_other or _etag(status) != file.etag:
                raise changed(file)
        return data

    def _real(self, key: str) -> Path:
        real = self._access.path(self._root / key)
        if self._access.file_roots is not None and not real.is_relative_to(self._root):
            raise AccessRefused(
                f"{key!r} is a link that leads out of the connection's folder.",
                fix="Remove the link, or narrow `match` to leave it out.",
            )
        return real


def _etag(status: os.stat_result) -> str:
    # A copy can keep the size and the time of modification, but not the time of change.
    return f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


@contextmanager
def _opening(key: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # Resolving a loop of links raises RuntimeError.
        cause = error.strerror if isinstance(error, OSError) else "Too many levels of links"
        raise ReadFailed(f"{key!r} could not be read: {cause}.") from None
