"""The hidden folder in which one run at a time prepares a result, and the moves that publish it.

The moves are written down before the first is made. So if they fail, or the process dies among
them, this run, the next or `verify` can undo them and bring the earlier result back.
"""

import fcntl
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from offtake.destinations.layout import SHELF, STAGING, PlaceInUse, in_the_way, is_inside
from offtake.model.base import Model
from offtake.model.errors import Conflict
from offtake.model.paths import MANIFEST
from offtake.store.disk import sync_folder, write_durably


class _Journal(Model):
    format_version: Literal[1]
    # Each in the order of publishing, so the manifest is last. Staged files go by position.
    old: tuple[str, ...]
    new: tuple[str, ...]


class Staging:
    """Every method blocks, and may raise OSError."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / STAGING
        self._work = self._folder / "work"
        self.shelf = self._folder / SHELF
        self._journal = self._folder / "journal.json"
        self._made: list[Path] = []
        self._lock: int | None = None

    def acquire(self) -> None:
        """Take the folder for this run, and clear up after one that died."""
        if self._lock is not None:
            return
        for _ in range(3):
            self._made += _make_folders(self._root)
            with suppress(FileNotFoundError):  # a run that is just ending took the folder away
                self._try_lock()
            if self._lock is not None:
                break
        else:
            raise PlaceInUse(str(self._root))
        self._clear()
        self._work.mkdir()

    def release(self) -> None:
        """Undo moves that did not finish, and leave nothing of this run but a whole result."""
        try:
            if self._lock is not None:
                self._clear()
                (self._folder / "lock").unlink()
                self._made.append(self._folder)
        finally:
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None
            _remove_if_empty(reversed(self._made))
            self._made.clear()

    def clear_shelf(self) -> None:
        if self.shelf.exists():
            shutil.rmtree(self.shelf)

    def is_unfinished(self) -> bool:
        """Whether a run, live or dead, has begun its moves and not yet put the manifest in."""
        return os.path.lexists(self._journal) and not os.path.lexists(self._root / MANIFEST)

    def file(self, name: str) -> Path:
        return self._work / name

    def holds(self, path: str) -> bool:
        """Whether the path is a file in the root itself, with no link on the way to it."""
        target = self._root / path
        return self._is_plain(path) and (target.is_symlink() or target.is_file())

    def check_free(self, paths: Iterable[str], old: Sequence[str]) -> None:
        # By identity, since some file systems give one file several spellings.
        ours = {(self._root / path).lstat().st_ino for path in old}
        for path in paths:
            target = self._root / path
            if not self._is_plain(path):
                raise in_the_way(str(Path(path).parent), str(self._root))
            if os.path.lexists(target) and target.lstat().st_ino not in ours:
                raise in_the_way(path, str(self._root))

    def publish(self, staged: dict[str, Path], old: Sequence[str]) -> None:
        journal = _Journal(format_version=1, old=tuple(old), new=tuple(staged))
        for position, file in enumerate(staged.values()):
            file.rename(self.file(f"new-{position}"))
        write_durably(self.file("journal"), journal.model_dump_json().encode())
        sync_folder(self._work)
        self.file("journal").rename(self._journal)
        sync_folder(self._folder)

        for position, path in reversed(list(enumerate(old))):
            (self._root / path).rename(self.file(f"old-{position}"))
            if position == len(old) - 1:
                sync_folder(self._root)  # the manifest is gone before anything that it lists
        for position, path in enumerate(staged):
            if position == len(staged) - 1:
                for folder in self._folders_of([*old, *staged]):
                    sync_folder(folder)
            self._move_in(f"new-{position}", path)
        for folder in {self._root, *(made.parent for made in self._made)}:
            sync_folder(folder)

    def _try_lock(self) -> None:
        if self._folder.is_symlink():
            raise in_the_way(STAGING, str(self._root))
        self._folder.mkdir(exist_ok=True)
        path = self._folder / "lock"
        lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            # The system frees this lock when its process dies, however that happens.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(lock), path.stat()):
                self._lock = lock
        except BlockingIOError:
            raise PlaceInUse(str(self._root)) from None
        finally:
            if self._lock is None:
                os.close(lock)

    def _clear(self) -> None:
        if self._work.is_symlink() or self.shelf.is_symlink():
            raise in_the_way(STAGING, str(self._root))
        if self._journal.exists():
            journal = self._read_journal()
            if self.file(f"new-{len(journal.new) - 1}").exists():
                self._undo(journal)
            _remove_if_empty(self._folders_of([*journal.old, *journal.new]) - {self._root})
            self._journal.unlink()
        if self._work.exists():
            shutil.rmtree(self._work)

    def _read_journal(self) -> _Journal:
        with suppress(ValueError):
            journal = _Journal.model_validate_json(self._journal.read_bytes())
            if all(is_inside(path) and self._is_plain(path) for path in journal.old + journal.new):
                return journal
        raise Conflict(
            f"{self._folder} was left by a run that this one cannot clear up after.",
            fix="Delete it.",
        )

    def _undo(self, journal: _Journal) -> None:
        """Safe to repeat, since where each staged file is shows whether it has moved."""
        for position, path in reversed(list(enumerate(journal.new))):
            staged = self.file(f"new-{position}")
            if not staged.exists():
                if self.holds(path):
                    (self._root / path).rename(staged)
                else:
                    staged.touch()
        for position, path in enumerate(journal.old):
            if os.path.lexists(self.file(f"old-{position}")):
                self.check_free([path], old=())
                self._move_in(f"old-{position}", path)
        for folder in self._folders_of(journal.old):
            sync_folder(folder)

    def _move_in(self, name: str, path: str) -> None:
        target = self._root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        self.file(name).rename(target)

    def _is_plain(self, path: str) -> bool:
        folders = (self._root / parent for parent in Path(path).parents[:-1])
        return not any(f.is_symlink() or (f.exists() and not f.is_dir()) for f in folders)

    def _folders_of(self, paths: Iterable[str]) -> set[Path]:
        folders = {self._root / parent for path in paths for parent in Path(path).parents}
        return {folder for folder in folders if folder.is_dir()}


def _make_folders(folder: Path) -> list[Path]:
    """Returns those that were missing, outermost first."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise Conflict(f"{folder} is not a folder.", fix="Write the result elsewhere.") from None
    return missing[::-1]


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
