"""Checking a lake: each source's chain of manifests, their signatures, and the tables' folders.

    1 <- 2    3 <- 4 <- [5] <- [6]        <- names the digest of     [ ] signed

Here the proof reaches back to 3: the signature of 5 holds 4 and 3 as they were when it was made.
Unsigned syncs are taken only at the start. Anyone can add one at the end, and the next signed sync
would name it without knowing whose it is.

The chain must be whole from the number that the newest manifest gives as `oldest`. What lies below
that has expired, and is not read.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from offtake.destinations.lake_layout import manifest_key, published_key, staged_signature
from offtake.destinations.mirror_proof import MirrorProof
from offtake.destinations.proof import signature_fault
from offtake.destinations.verification import MISSING, Mismatch, fault_of, faults_of, stored_fault
from offtake.model.base import Model
from offtake.model.errors import Corrupt, NotFound, Problem
from offtake.model.lake import SyncManifest
from offtake.model.manifest import Blob
from offtake.model.paths import SIGNED
from offtake.sources.model import BOOKKEEPING
from offtake.store.manifests import ReadKey, load_manifest, parse_manifest, read_record
from offtake.store.port import Store

if TYPE_CHECKING:
    from offtake.signatures import PublicKeys

_MANIFEST = re.compile(rf"(.+/{BOOKKEEPING}/[^/]+)/manifests/([0-9]{{12}})\.json")
_MAX_LISTED = 100
_TRIES = 3
_FIX = (
    "Restore those files from a copy. If a sync is the signer's own, and only its signature is"
    " missing or by an old key, `offtake keys sign` signs its manifest."
)


class VerifiedSource(Model):
    source: str
    folder: str
    syncs: int
    oldest: int = 1  # the first sync that has not expired
    file_count: int
    row_count: int
    # Of the newest manifest, and so of the whole chain. Removing the newest syncs changes it.
    digest: str
    last_sync_at: str
    published: bool  # False while the newest sync's files have yet to move into their folders
    # Mirrors whose metadata names their files in another place, where the lake once was.
    moved: tuple[str, ...] = ()
    # With a key: the first sync that is signed, and the first that a signature holds unchanged.
    signed_from: int | None = None
    proved_from: int | None = None


class VerifiedLake(Model):
    sources: tuple[VerifiedSource, ...]


async def verify_sources(store: Store, where: str, keys: "PublicKeys | None") -> VerifiedLake:
    """It has no sources if the store holds no lake. Writes nothing, and can run beside a sync."""
    listed = await store.keys("")
    for _ in range(_TRIES):
        numbers = manifest_numbers(listed)
        check = _LakeCheck(store, keys, set(listed))
        sources = [await check.source(root, numbers[root]) for root in sorted(numbers)]
        if numbers:
            await check.strays(listed)
        # A sync that commits meanwhile moves a mirror on from the manifest that was read.
        if not check.problems or manifest_numbers(listed := await store.keys("")) == numbers:
            break
    if problems := check.problems:
        more = len(problems) - _MAX_LISTED
        rest = [Problem((), f"And {more:,} more.")] if more > 0 else []
        message = f"The lake in {where} does not match its manifests."
        raise Mismatch(message, [*problems[:_MAX_LISTED], *rest], _FIX)
    return VerifiedLake(sources=tuple(filter(None, sources)))


def manifest_numbers(listed: Iterable[str]) -> dict[str, set[int]]:
    """Of each source's manifests, by its own folder."""
    numbers = defaultdict[str, set[int]](set)
    for found in filter(None, map(_MANIFEST.fullmatch, listed)):
        numbers[found[1]].add(int(found[2]))
    return numbers


class _LakeCheck:
    def __init__(self, store: Store, keys: "PublicKeys | None", listed: set[str]) -> None:
        self.problems: list[Problem] = []
        self._store = store
        self._keys = keys
        self._listed = listed
        self._named: set[str] = set()
        self._tables: set[str] = set()  # their folders

    async def source(self, root: str, numbers: set[int]) -> VerifiedSource | None:
        folder, _, name = root.rpartition(f"/{BOOKKEEPING}/")
        newest = max(numbers)
        last, digest, files, rows = None, "", 0, 0
        mirrors = dict[str, MirrorProof]()
        chain_start, signed_from, proved_from = 1, None, None
        read_numbers = list[int]()
        async for number, key, data in self._manifests(root, numbers):
            read_numbers.append(number)
            manifest = self._parsed(key, data, folder, name, number)
            if manifest is None:
                continue
            if manifest.previous is None:
                chain_start = number
            elif last and last.number == number - 1 and manifest.previous != digest:
                self._add(key, f"Manifest {last.number} is not the one that this names before it.")
            last, digest = manifest, hashlib.sha256(data).hexdigest()
            if self._keys:
                signature = await self._signature(key, staged_signature(root, manifest))
                if signed_from is None and (signature is not None or manifest.signed):
                    signed_from, proved_from = number, chain_start
                if signed_from and (fault := signature_fault(self._keys, data, signature)):
                    self._add(key + SIGNED, fault)
            outputs = (
                *(each.output for each in manifest.tables),
                *(each.table for each in manifest.files),
                *manifest.every_mirror,
            )
            self._tables.update(f"{folder}/{output}" for output in outputs)
            self._named.update(blob.path for blob in manifest.staged)
            for output, table in manifest.every_mirror.items():
                if output in mirrors and mirrors[output].table.number == table.number != number:
                    continue
                self._named |= table.paths
                proof = mirrors.setdefault(output, MirrorProof(f"{folder}/{output}", table))
                proof.add(table, (e for e in manifest.staged if _is_under(proof.folder, e.path)))
            bronze = [each for each in manifest.files if each.table not in manifest.mirrors]
            # Only the newest can be waiting to be published: the next sync finishes that first.
            read = self._reader(folder, bronze if number >= newest else ())
            found = await faults_of(read, bronze, stored_fault if manifest.encrypted else fault_of)
            for path, fault in found.items():
                self._add(path, fault)
            files += len(bronze)
            rows += sum(e.row_count for e in manifest.objects if e.table not in manifest.mirrors)
        oldest = last.first_kept if last else 1
        self._check_kept(root, read_numbers, oldest)
        if last is None:
            return None
        published = published_key(root, last.number) in self._listed
        for proof in mirrors.values():
            waiting = not published and proof.table.number == last.number
            files += await self._mirror(proof, folder, unpublished=waiting)
            rows += proof.table.row_count
        if self._keys and signed_from is None:
            self._add(root, "None of this source's syncs is signed.")
        return VerifiedSource(
            source=name,
            folder=folder,
            syncs=last.number,
            oldest=oldest,
            file_count=files,
            row_count=rows,
            digest=digest,
            last_sync_at=f"{last.completed_at:%Y-%m-%dT%H:%M:%SZ}",
            published=(published or not last.mirrors)
            and all(entry.path in self._listed for entry in last.staged),
            moved=tuple(
                proof.folder
                for proof in mirrors.values()
                if proof.table.head.location != self._store.url(proof.folder)
            ),
            signed_from=signed_from and max(signed_from, oldest),
            proved_from=proved_from and max(proved_from, oldest),
        )

    async def strays(self, listed: Iterable[str]) -> None:
        """Readers take a table's folder by a glob, and so would take these for rows."""
        found = []
        for key in listed:
            if key not in self._named:
                folders = map(str, PurePosixPath(key).parents)
                # A mirror whose source's manifests were all removed would pass for a signed one.
                is_table = "/sync_id=" in key or (self._keys and key.endswith(".metadata.json"))
                if is_table or not self._tables.isdisjoint(folders):
                    found.append(key)
        # One may have expired since it was listed, with the manifests that named it.
        still = set(await self._store.keys("")) if found else set()
        for key in filter(still.__contains__, found):
            self._add(key, "No manifest lists it.")

    def _check_kept(self, root: str, numbers: Sequence[int], oldest: int) -> None:
        """Those below `oldest` expired while they were read, and may have lost their signatures."""
        expired = {(manifest_key(root, each) + SIGNED,) for each in numbers if each < oldest}
        self.problems = [each for each in self.problems if each.path not in expired]
        wanted = oldest
        for number in (each for each in numbers if each >= oldest):
            if number > wanted:
                rest = f", as are those up to {number - 1:,}" if number > wanted + 1 else ""
                self._add(manifest_key(root, wanted), f"It is missing{rest}.")
            wanted = number + 1

    async def _manifests(
        self, root: str, numbers: set[int]
    ) -> AsyncGenerator[tuple[int, str, bytes]]:
        """Those that were listed and have not expired, and any that a sync has added since."""
        key, wanted, oldest = partial(manifest_key, root), 1, 1
        with suppress(Corrupt, NotFound):
            newest = await load_manifest(self._store.read, key(max(numbers)), SyncManifest)
            oldest = min(newest.manifest.first_kept, max(numbers))
        for number in sorted(each for each in numbers if each >= oldest):
            if (data := await read_record(self._store.read, key(number))) is not None:
                wanted = number + 1
                yield number, key(number), data
        while (data := await read_record(self._store.read, key(wanted))) is not None:
            yield wanted, key(wanted), data
            wanted += 1

    def _parsed(
        self, key: str, data: bytes, folder: str, source: str, number: int
    ) -> SyncManifest | None:
        try:
            manifest = parse_manifest(data, "It", SyncManifest).manifest
        except Corrupt as error:
            self._add(key, error.message)
            return None
        if (manifest.source, manifest.number) != (source, number):
            self._add(key, f"It is manifest {manifest.number} of {manifest.source}.")
            return None
        paths = [staged_signature(folder, manifest), *(entry.path for entry in manifest.staged)]
        for output, table in manifest.every_mirror.items():
            paths += (f"{folder}/{output}", *table.paths)
        listless = any(not table.snapshot.manifests for table in manifest.every_mirror.values())
        if listless or not all(_is_under(folder, path) for path in paths):
            self._add(key, "Its files are not under its own folder. Give the lake's top folder.")
            return None
        return manifest

    async def _signature(self, key: str, staged: str) -> bytes | None:
        for place in (key + SIGNED, staged, key + SIGNED):  # it may move as we look
            if (signature := await read_record(self._store.read, place)) is not None:
                return signature
        return None

    async def _mirror(self, proof: MirrorProof, folder: str, *, unpublished: bool) -> int:
        """Its current files must be there, and any older one that is must be whole. Counts both."""
        names, fault = await proof.metadata(self._store, unpublished=unpublished)
        self._named |= names
        if fault:
            self._add(f"{proof.folder}/metadata", fault)
        needed = proof.table.paths | (proof.before.paths if unpublished and proof.before else set())
        blobs = [it for path, it in proof.blobs.items() if path in needed or path in self._listed]
        read = self._reader(folder, blobs if unpublished else ())
        for path, fault in (await faults_of(read, blobs, stored_fault)).items():
            if path in needed or fault != MISSING:
                self._add(path, fault)
        return len(blobs)

    def _reader(self, folder: str, waiting: Sequence[Blob]) -> ReadKey:
        """It finds those that are `waiting` where they were staged, too."""
        staged = {it.path: it.key for it in waiting if it.key and _is_under(folder, it.key)}

        async def read(path: str) -> AsyncGenerator[bytes]:
            for key in (path, staged[path], path) if path in staged else (path,):
                try:
                    async with aclosing(self._store.read(key)) as pieces:
                        async for piece in pieces:
                            yield piece
                    return
                except NotFound:
                    continue
            raise NotFound(path)

        return read

    def _add(self, key: str, detail: str) -> None:
        self.problems.append(Problem((key,), detail))


def _is_under(folder: str, path: str) -> bool:
    plain = not ({"", ".", ".."} & set(path.split("/")) or {"\\", "\0"} & set(path))
    return plain and path.startswith(f"{folder}/")
