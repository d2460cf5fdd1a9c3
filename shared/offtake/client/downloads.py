"""Fetching an object from where an earlier try stopped. Its digest is always checked whole."""

import hashlib
import os
import shutil
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path

import anyio

from offtake.client.wire import ApiWire
from offtake.destinations.copy import commit_copy
from offtake.destinations.folder import FolderSink
from offtake.destinations.layout import in_the_way
from offtake.engine.ports import BLOCK_BYTES
from offtake.model.errors import Corrupt, Unavailable
from offtake.model.manifest import Blob, Manifest
from offtake.store.disk import writing_in
from offtake.store.objects import Altered, checked

PARTIAL = ".offtake-download"

# Yields an object's bytes from an offset.
Fetch = Callable[[Blob, int], AsyncGenerator[bytes]]


async def fetch_from(
    wire: ApiWire, path: str, start: int, size: int, outage_seconds: float
) -> AsyncGenerator[bytes]:
    """Asks again for the rest after each break, until no byte has come for `outage_seconds`."""
    held, heard_at, pause = bytearray(), time.monotonic(), 0.0
    while True:
        try:
            async with wire.open_from(path, start) as response:
                # A proxy may pass over the range.
                surplus = 0 if response.status_code == 206 else start
                async for piece in response.aiter_bytes():
                    new, surplus = piece[surplus:], max(surplus - len(piece), 0)
                    held += new
                    start += len(new)
                    if len(held) >= BLOCK_BYTES:
                        yield bytes(held)
                        held.clear()
                    if new:
                        heard_at, pause = time.monotonic(), 0
            break
        except Unavailable:
            if start >= size:
                break
            if time.monotonic() - heard_at >= outage_seconds:
                yield bytes(held)  # for a later download to go on from
                raise
        await anyio.sleep(pause)
        pause = min(pause * 2 + 0.1, 2)
    yield bytes(held)


async def verified(pieces: AsyncGenerator[bytes], blob: Blob) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(checked(pieces, blob)) as proved:
            async for piece in proved:
                yield piece
    except Altered:
        raise Corrupt(f"{blob.path} does not match its digest.", fix="Download it again.") from None


async def download_to_folder(
    manifest: Manifest, fetch: Fetch, sink: FolderSink, signature: bytes | None
) -> None:
    """What has arrived waits in a hidden folder, which outlives a failure or a killed process."""
    folder = sink.path / PARTIAL
    held = False
    try:
        await sink.reserve(entry.path for entry in manifest.objects)  # and so takes the lock
        if folder.is_symlink():
            raise in_the_way(PARTIAL, str(sink.path))
        with writing_in(sink.path):
            folder.mkdir(exist_ok=True)
            held = True
            for entry in manifest.objects:
                name = hashlib.sha256(f"{entry.sha256} {entry.path}".encode()).hexdigest()
                await _complete(folder / name, entry, fetch)
                sink.adopt(entry.path, folder / name)
        await commit_copy(manifest, sink, signature)
        shutil.rmtree(folder, ignore_errors=True)  # with any parts of other results
    except BaseException:
        with suppress(OSError):
            if held:
                folder.rmdir()
        await sink.abort()
        raise


async def _complete(file: Path, blob: Blob, fetch: Fetch) -> None:
    resumed = file.exists()
    try:
        async with aclosing(verified(_extended(file, blob, fetch), blob)) as pieces:
            async for _ in pieces:
                pass
    except Corrupt:
        file.unlink()
        if not resumed:
            raise
        # The fault may be in what was kept, as after a loss of power.
        await _complete(file, blob, fetch)


async def _extended(file: Path, blob: Blob, fetch: Fetch) -> AsyncGenerator[bytes]:
    """Yield what the file has, and then the rest as it is added."""
    with open(file, "a+b", opener=_never_a_link) as part:  # noqa: ASYNC230 - the slow calls are in threads
        part.seek(0)
        while piece := await anyio.to_thread.run_sync(part.read, BLOCK_BYTES):
            yield piece
        if part.tell() < blob.size_bytes:
            async with aclosing(fetch(blob, part.tell())) as pieces:
                async for piece in pieces:
                    await anyio.to_thread.run_sync(part.write, piece)
                    yield piece
        part.flush()
        await anyio.to_thread.run_sync(os.fsync, part.fileno())


def _never_a_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)
