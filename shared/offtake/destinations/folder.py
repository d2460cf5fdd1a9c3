"""A result as files in a folder."""

import os
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Self, TypeVarTuple

import anyio

from offtake.destinations import layout
from offtake.destinations.proof import Pem, Sign, signer
from offtake.destinations.staging import Staging
from offtake.engine.ports import Writer
from offtake.model.errors import InvalidInput, OfftakeError
from offtake.model.manifest import Manifest
from offtake.model.paths import MANIFEST
from offtake.store.disk import local_path, write_durably, writing_in
from offtake.store.growing import GrowingFile
from offtake.store.local import LocalStore
from offtake.store.location import is_url
from offtake.store.manifests import MAX_MANIFEST_BYTES

Arguments = TypeVarTuple("Arguments")

_MOVES_SECONDS = 60


class FolderSink:
    """Replaces the folder's earlier result, and nothing else there, once the new one is whole.

    The engine aborts a sink that it was given. Other callers use `async with`, which aborts
    unless there was a commit.
    """

    reopens = True

    def __init__(self, path: str | os.PathLike[str], *, sign: Pem | Sign | None = None) -> None:
        if is_url(os.fspath(path)):
            raise InvalidInput(
                "FolderSink takes a folder, not a URL.", fix="Use offtake.open_destination for S3."
            )
        self.path = local_path(os.fspath(path))
        self.sign = signer(sign)
        self._staging = Staging(self.path)
        # Held in the worker thread, which outlives a task that asyncio cancels.
        self._turn = threading.Lock()
        self._reserved: set[str] = set()
        self._files: dict[str, Path] = {}
        self.shelf = LocalStore(self._staging.shelf)

    async def __aenter__(self) -> Self:
        await self.recover()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.abort()

    async def recover(self) -> None:
        """Undo the moves of a run that died among them. Otherwise this only reads."""
        with anyio.move_on_after(_MOVES_SECONDS):
            while self._staging.is_unfinished():
                try:
                    await self._in_turn(self._recover)
                except layout.PlaceInUse:  # it is alive, and its moves take a moment
                    await anyio.sleep(0.05)

    async def reserve(self, paths: Iterable[str]) -> None:
        """Refuse now what `open` would: a folder in use, or a file that is not ours to replace."""
        wanted = [path for path in paths if path not in self._reserved]
        if wanted or not self._reserved:
            await self._in_turn(self._reserve, wanted)

    @asynccontextmanager
    async def open(self, path: str) -> AsyncIterator[Writer]:
        await self.reserve([path])
        with writing_in(self.path):
            file = GrowingFile(self._staging.file(os.urandom(8).hex()), self.path)
        with closing(file):
            yield file
            await file.finish()
            self.adopt(path, file.path)

    def adopt(self, path: str, file: Path) -> None:
        """In place of `open`: a finished file under the folder, which `commit` moves."""
        self._files[path] = file

    def unshelve(self, path: str, key: str, size_bytes: int) -> None:
        self.adopt(path, self._staging.shelf / key)

    async def clear_shelf(self) -> None:
        await self._in_turn(self._staging.clear_shelf)

    async def commit(self, manifest: Manifest) -> None:
        await self._in_turn(self._commit, manifest)

    async def abort(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._in_turn(self._release)

    async def _in_turn(self, work: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        def alone() -> None:
            with self._turn:
                work(*arguments)

        # Once started, the work runs to its end even if the caller is cancelled.
        with writing_in(self.path):
            await anyio.to_thread.run_sync(alone)

    def _recover(self) -> None:
        try:
            self._staging.acquire()
        finally:
            self._release()

    def _reserve(self, paths: list[str]) -> list[str]:
        """Returns the earlier result's files."""
        for path in paths:
            layout.check_object_path(path)
        self._staging.acquire()
        earlier = None
        if (self.path / MANIFEST).is_file():
            with (self.path / MANIFEST).open("rb") as stream:
                earlier = stream.read(MAX_MANIFEST_BYTES)
        old = list(filter(self._staging.holds, layout.earlier_paths(earlier, str(self.path))))
        self._staging.check_free([*paths, *layout.RECORDS], old)
        self._reserved.update(paths)
        return old

    def _commit(self, manifest: Manifest) -> None:
        paths = [entry.path for entry in manifest.objects]
        old = self._reserve(paths)  # again, since the folder may have changed during the read
        sizes = {path: file.stat().st_size for path, file in self._files.items()}
        records = layout.records_of(manifest, sizes, self.sign)
        staged = {path: self._files[path] for path in paths}
        for path, data in records.items():
            staged[path] = self._staging.file(path)
            write_durably(staged[path], data)
        self._staging.publish(staged, old)
        with suppress(OSError):
            self._staging.clear_shelf()
        self._release()

    def _release(self) -> None:
        self._reserved.clear()
        self._files.clear()
        # The next run clears what this one cannot, and the run's own outcome matters more.
        with suppress(OSError, OfftakeError):
            if self._staging.is_unfinished():  # a job can fail before it has opened anything
                self._staging.acquire()
        with suppress(OSError, OfftakeError):
            self._staging.release()
