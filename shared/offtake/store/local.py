"""A store in a folder."""

import errno
import hashlib
import os
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.to_thread import run_sync

from offtake.engine.ports import Writer
from offtake.model.errors import ReadFailed, WriteFailed
from offtake.store.disk import sync_folder, writing_in
from offtake.store.growing import GrowingFile
from offtake.store.keys import UPLOADS, folder, missing, taken, upload_removed, valid_key

T = TypeVar("T")

PIECE_BYTES = 1 << 20
PRUNE_RACES = 20
ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class LocalStore:
    """Uploads grow in one hidden folder, away from anything that reads the objects by glob."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._uploads = self._root / UPLOADS
        self._has_links = False

    @asynccontextmanager
    async def create(self, key: str, *, exclusive: bool = False) -> AsyncIterator[Writer]:
        target = self._path(key)
        staged = self._uploads / f"{_tag(key)}.{secrets.token_hex(8)}"
        with writing_in(self._root):
            file = _in_folder(self._uploads, lambda: GrowingFile(staged, self._root))
        try:
            yield file
            await file.finish(then=partial(self._finish, key, file, target, exclusive))
        except BaseException:
            file.close()
            with anyio.CancelScope(shield=True):
                await run_sync(self._discard, file)
            raise

    async def read(self, key: str) -> AsyncGenerator[bytes]:
        with _reading(self._root):
            try:
                file = self._path(key).open("rb", buffering=0)
            except ABSENT:
                raise missing(key) from None
            with file:
                while piece := await run_sync(file.read, PIECE_BYTES):
                    yield piece

    async def fetch(self, key: str, start: int, size: int) -> bytes:
        with _reading(self._root):
            return await run_sync(self._fetch, key, start, size)

    def url(self, key: str) -> str:
        return str(self._root.resolve() / valid_key(key))

    async def keys(self, prefix: str) -> list[str]:
        with _reading(self._root):
            return await run_sync(sorted, self._walk(folder(prefix)))

    async def move(self, source: str, target: str) -> None:
        with writing_in(self._root):
            await run_sync(self._move, source, target)

    async def remove(self, key: str) -> None:
        with writing_in(self._root):
            await run_sync(self._remove, key)

    async def abandon(self, key: str) -> None:
        with writing_in(self._root):
            await run_sync(self._abandon, valid_key(key))

    async def check(self) -> None:
        with writing_in(self._root):
            self._root.mkdir(parents=True, exist_ok=True)

    async def check_exclusive(self) -> None:
        """It rests on hard links, which some file systems lack."""
        if not self._has_links:
            with writing_in(self._root):
                await run_sync(self._try_link)
            self._has_links = True

    def _path(self, key: str) -> Path:
        return self._root / valid_key(key)

    def _fetch(self, key: str, start: int, size: int) -> bytes:
        try:
            with self._path(key).open("rb") as file:
                file.seek(start)
                return file.read(size)
        except ABSENT:
            raise missing(key) from None

    def _try_link(self) -> None:
        probe = self._uploads / secrets.token_hex(8)
        link = probe.with_suffix(".link")
        _in_folder(self._uploads, probe.touch)
        try:
            os.link(probe, link)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            raise WriteFailed(
                f"The file system of {self._root} has no hard links, which a commit needs.",
                fix="Use another disk. For a mounted bucket, give its s3:// address.",
            ) from None
        finally:
            link.unlink(missing_ok=True)
            probe.unlink()
            self._prune(self._uploads)

    def _finish(self, key: str, file: GrowingFile, target: Path, new: bool) -> None:
        try:
            # Unlike a rename, a link fails if the target exists.
            self._place(file.path, target, os.link if new else os.replace)
        except FileNotFoundError:
            raise upload_removed(key) from None
        except FileExistsError:
            if target.is_file():
                raise taken(key) from None
            raise
        self._discard(file)

    def _discard(self, file: GrowingFile) -> None:
        with suppress(OSError):
            file.path.unlink()
        self._prune(self._uploads)

    def _move(self, source: str, target: str) -> None:
        old, new = self._path(source), self._path(target)
        if not old.is_file():
            raise missing(source)
        try:
            self._place(old, new, os.replace)
        except FileNotFoundError:
            raise missing(source) from None
        self._prune(old.parent)

    def _remove(self, key: str) -> None:
        target = self._path(key)
        with suppress(*ABSENT):
            target.unlink()
        self._prune(target.parent)

    def _abandon(self, key: str) -> None:
        with suppress(FileNotFoundError):  # pruned meanwhile
            for staged in list(self._uploads.glob(f"{_tag(key)}.*")):
                staged.unlink(missing_ok=True)
        self._prune(self._uploads)

    def _place(self, source: Path, target: Path, put: Callable[[Path, Path], None]) -> None:
        try:
            _in_folder(target.parent, lambda: put(source, target))
        except OSError:
            self._prune(target.parent)
            raise
        # Any of the folders on the way may be new.
        for parent in target.relative_to(self._root).parents:
            with suppress(FileNotFoundError):  # the object was moved on or removed already
                sync_folder(self._root / parent)

    def _prune(self, start: Path) -> None:
        with suppress(OSError):  # the first folder that is not empty
            while start != self._root:
                start.rmdir()
                start = start.parent

    def _walk(self, prefix: str) -> Iterator[str]:
        with suppress(*ABSENT), os.scandir(self._root / prefix) as entries:
            for entry in entries:
                if entry.is_file():
                    yield prefix + entry.name
                elif entry.is_dir() and prefix + entry.name != UPLOADS:
                    yield from self._walk(f"{prefix}{entry.name}/")


def _in_folder(path: Path, action: Callable[[], T]) -> T:
    """Make the folder and act in it; again if someone prunes it in between."""
    for _ in range(PRUNE_RACES):
        with suppress(FileNotFoundError):
            with suppress(FileExistsError):
                path.mkdir(parents=True)
            return action()
    return action()


def _tag(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


@contextmanager
def _reading(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReadFailed(f"Could not read in {root}: {error.strerror}.") from error
