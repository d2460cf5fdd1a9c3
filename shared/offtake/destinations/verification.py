"""Checking a result's files against its manifest."""

import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeVar

import anyio

from offtake.destinations.layout import result_manifest
from offtake.destinations.proof import signature_fault
from offtake.engine.background import Background, StreamDigest
from offtake.engine.tasks import task_group
from offtake.formats.counters import counter_for
from offtake.model.errors import Corrupt, NotFound, Problem, ReadFailed
from offtake.model.limits import MIB
from offtake.model.manifest import Blob, Manifest, TableObject, checksums
from offtake.model.paths import CHECKSUMS, MANIFEST, SIGNATURE
from offtake.store.manifests import ReadKey, read_record
from offtake.store.objects import Altered, checked
from offtake.store.port import Store

if TYPE_CHECKING:
    from offtake.signatures import PublicKeys

B = TypeVar("B", bound=Blob)

MISSING = "It is missing."
# Each handover between threads costs the same, so large blocks make fewer of them.
_BLOCK_BYTES = 4 * MIB
# One file's SHA-256 can use only one core.
_FILES_AT_ONCE = 4


class Mismatch(Corrupt):
    """Each problem's path is the one file that it is about."""

    def __init__(self, message: str, problems: Sequence[Problem], fix: str) -> None:
        super().__init__(message, fix=fix)
        self.problems = tuple(problems)

    def __str__(self) -> str:
        return "\n  ".join([self.message, *map(str, self.problems)])


class NoResult(Corrupt):
    def __init__(self, where: str) -> None:
        super().__init__(
            f"There is no {MANIFEST} in {where}, so it holds no complete result.",
            fix="Check the path, or run the job again.",
        )


async def verify_folder(root: Path, keys: "PublicKeys | None") -> Manifest:
    if not root.is_dir():
        raise NotFound(f"There is no folder {root}.", fix=f"Give the folder that holds {MANIFEST}.")

    async def read(path: str) -> AsyncGenerator[bytes]:
        try:
            if not (root / path).is_file():
                raise NotFound(path)
            with (root / path).open("rb", buffering=0) as stream:
                while piece := await anyio.to_thread.run_sync(stream.read, _BLOCK_BYTES):
                    yield piece
        except OSError as error:
            raise ReadFailed(f"{root / path} cannot be read: {error.strerror}.") from None

    return await verify_files(read, str(root), keys)


async def verify_files(read: ReadKey, where: str, keys: "PublicKeys | None") -> Manifest:
    data = await read_record(read, MANIFEST)
    if data is None:
        raise NoResult(where)
    if keys and (fault := signature_fault(keys, data, await read_record(read, SIGNATURE))):
        raise Mismatch(
            f"The result in {where} is not signed by that key.",
            [Problem((SIGNATURE,), fault)],
            "Check that the key is the sender's. If it is, do not trust the result.",
        )
    manifest = result_manifest(data, where)
    found = {MANIFEST: _totals(manifest), CHECKSUMS: await _checksums(read, manifest)}
    found |= await faults_of(read, manifest.objects, fault_of)
    if problems := [Problem((path,), detail) for path, detail in found.items() if detail]:
        # A service's own store holds the objects encrypted, or under other keys.
        fix = "Fetch it with `offtake jobs download`." if manifest.hmac else "Run the job again."
        raise Mismatch(f"The result in {where} does not match its manifest.", problems, fix)
    return manifest


async def refuse_strays(store: Store, manifest: Manifest, where: str) -> None:
    """A reader that takes the result by a glob would take these for signed rows."""
    paths = {entry.path for entry in manifest.objects}
    tops = {path.partition("/")[0] for path in paths}
    endings = tuple({PurePosixPath(path).suffix for path in paths})
    unlisted = (key for key in await store.keys("") if key not in paths)
    if strays := [it for it in unlisted if it.partition("/")[0] in tops or it.endswith(endings)]:
        raise Mismatch(
            f"The result in {where} has files that were not signed.",
            [Problem((key,), "The manifest does not list it.") for key in strays],
            "Move them away.",
        )


async def faults_of(
    read: ReadKey, entries: Sequence[B], check_one: Callable[[ReadKey, B], Awaitable[str | None]]
) -> dict[str, str]:
    """By path, in order, for the files that differ from their entries."""
    found: dict[str, str | None] = dict.fromkeys(entry.path for entry in entries)
    waiting = iter(entries)

    async def check() -> None:
        for entry in waiting:
            found[entry.path] = await check_one(read, entry)

    async with task_group() as group:
        for _ in range(_FILES_AT_ONCE):
            group.start_soon(check)
    return {path: fault for path, fault in found.items() if fault}


async def stored_fault(read: ReadKey, blob: Blob) -> str | None:
    """The check of a file that may be encrypted, for one who cannot decrypt it."""
    digest = StreamDigest()
    try:
        async with aclosing(read(blob.path)) as pieces:
            async for piece in pieces:
                await digest.update(piece)
    except NotFound:
        return MISSING
    return None if digest.sha256 == (blob.stored_sha256 or blob.sha256) else "Its SHA-256 differs."


def _totals(manifest: Manifest) -> str | None:
    if manifest.digest != hashlib.sha256(checksums(manifest.objects)).hexdigest():
        return "Its digest is not that of the objects it lists."
    if manifest.row_count != sum(entry.row_count for entry in manifest.objects):
        return "Its rowCount is not the sum of its objects'."
    return None


async def _checksums(read: ReadKey, manifest: Manifest) -> str | None:
    data = await read_record(read, CHECKSUMS)
    if data is None:
        return MISSING
    return None if data == checksums(manifest.objects) else "It differs from the manifest."


async def fault_of(read: ReadKey, entry: TableObject) -> str | None:
    """How the file differs from its entry. It is read, hashed and counted in three threads."""
    counter, background = counter_for(entry), Background()
    try:
        async with aclosing(checked(read(entry.path), entry)) as pieces:
            async for piece in pieces:
                await background.add(counter.update, piece)
        await background.finish()
        rows = counter.total()
    except NotFound:
        return MISSING
    except Altered as error:
        return error.detail
    except ValueError:
        return "It is damaged: its rows cannot be counted."
    return (
        None if rows == entry.row_count else f"Its row count is {rows:,}, not {entry.row_count:,}."
    )
