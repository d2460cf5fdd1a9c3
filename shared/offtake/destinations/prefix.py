"""A result under a prefix of an object store, which has neither locks nor atomic renames.

    .offtake-staging/<run>/<object>     each run stages under its own id
    .offtake-staging/<run>/claim.json   its turn to publish
    .offtake-staging/parts/<object>     kept for a run that resumes
    .offtake-staging/journal.json       its manifest, and the moves that remain

A run writes the journal, and then removes the earlier manifest. Until then the earlier result is
whole. From then on the journal and the staged objects hold all of the new one, so whoever finds a
journal and no manifest can finish the moves.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Literal, Self

from offtake.destinations import layout
from offtake.destinations.claim import CLAIM, CLEAN_UP_SECONDS, PrefixClaim
from offtake.destinations.layout import SHELF, STAGING
from offtake.destinations.proof import Sign
from offtake.destinations.verification import fault_of
from offtake.engine.deadline import clean_up
from offtake.engine.ports import Writer
from offtake.engine.watch import OnWait
from offtake.model.base import Model
from offtake.model.errors import Conflict, Corrupt, NotFound, OfftakeError
from offtake.model.ids import new_id
from offtake.model.manifest import Manifest, checksums
from offtake.model.paths import CHECKSUMS, MANIFEST, SIGNATURE
from offtake.store.manifests import read_record
from offtake.store.marks import mark_begun, remove_staged
from offtake.store.port import Store, write_all
from offtake.store.prefixed import PrefixedStore

_SHELF = f"{STAGING}/{SHELF}"
_JOURNAL = f"{STAGING}/journal.json"


class _Moves(Model):
    format_version: Literal[1] = 1
    run: str
    old: tuple[str, ...]
    # The name in the run's folder of each of the manifest's objects, or its key on the shelf.
    staged: dict[str, str]
    manifest: str
    signature: str | None = None  # in hex, so that whoever finishes the moves needs no key


def _staged_key(run: str, name: str) -> str:
    return name if name.startswith(f"{_SHELF}/") else f"{STAGING}/{run}/{name}"


class _Counted:
    def __init__(self, inner: Writer) -> None:
        self.size = 0
        self._inner = inner

    async def write(self, data: bytes) -> None:
        self.size += len(data)
        await self._inner.write(data)


class PrefixSink:
    """As FolderSink, for one run, at the root of a store. `where` names it in messages."""

    reopens = True

    def __init__(
        self,
        store: Store,
        where: str,
        on_wait: OnWait = lambda text: None,
        sign: Sign | None = None,
    ) -> None:
        self.sign = sign
        self._store = store
        self._where = where
        self._run = new_id()
        self._own = f"{STAGING}/{self._run}"
        self._claim = PrefixClaim(store, self._own, where, on_wait)
        self._reserved: set[str] = set()
        self._names: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self.shelf = PrefixedStore(store, _SHELF)

    async def __aenter__(self) -> Self:
        await self.recover()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.abort()

    async def recover(self) -> None:
        """Finish the moves of a run that stopped among them. Otherwise this only reads."""
        if await self._unfinished():
            await self._claim.wait()
            if await self._unfinished():
                try:
                    async with self._claim.held():
                        await self._finish_earlier()
                except OfftakeError as error:
                    error.message += f" A run that stopped left moves to finish in {self._where}."
                    raise

    async def reserve(self, paths: Iterable[str]) -> None:
        if wanted := [path for path in paths if path not in self._reserved]:
            for path in wanted:
                layout.check_object_path(path)
            await self._replaceable(wanted)
            self._reserved.update(wanted)

    @asynccontextmanager
    async def open(self, path: str) -> AsyncIterator[Writer]:
        await self.reserve([path])
        name = self._names[path] = new_id()
        await mark_begun(self._store, f"{self._own}/{name}")
        async with self._store.create(f"{self._own}/{name}") as target:
            out = _Counted(target)
            yield out
        self._sizes[path] = out.size

    def unshelve(self, path: str, key: str, size_bytes: int) -> None:
        self._names[path], self._sizes[path] = f"{_SHELF}/{key}", size_bytes

    async def clear_shelf(self) -> None:
        await remove_staged(self._store, await self._store.keys(_SHELF))

    async def commit(self, manifest: Manifest) -> None:
        records = layout.records_of(manifest, self._sizes, self.sign)
        names = {entry.path: self._names[entry.path] for entry in manifest.objects}
        async with self._claim.held():
            await self._finish_earlier()
            old = await self._replaceable(names)
            staged = set(await self._store.keys(STAGING))
            if not {_staged_key(self._run, name) for name in names.values()} <= staged:
                raise Conflict(
                    f"A run that started later has already written its result to {self._where}.",
                    fix="Use that result, or write this one elsewhere.",
                )
            moves = _Moves(
                run=self._run,
                old=tuple(sorted(old)),
                staged=names,
                manifest=records[MANIFEST].decode(),
                signature=records[SIGNATURE].hex() if SIGNATURE in records else None,
            )
            self._claim.check()
            self._names.clear()  # the journal needs the staged objects, so `abort` must spare them
            try:
                await write_all(
                    self._store, _JOURNAL, moves.model_dump_json(exclude_none=True).encode()
                )
                self._claim.check()
                await self._store.remove(MANIFEST)
                await self._finish(moves)
            except OfftakeError as error:
                error.message += " The next run or `offtake verify` will find one result whole."
                raise

    async def abort(self) -> None:
        if self._names:
            with clean_up(CLEAN_UP_SECONDS), suppress(OfftakeError):
                await remove_staged(self._store, await self._store.keys(self._own))
            self._names.clear()

    async def _unfinished(self) -> _Moves | None:
        if await self._exists(MANIFEST):
            return None
        data = await read_record(self._store.read, _JOURNAL)
        if data is None:
            return None
        with suppress(ValueError, Corrupt):
            moves = _Moves.model_validate_json(data)
            manifest = layout.result_manifest(moves.manifest.encode(), self._where)
            bytes.fromhex(moves.signature or "")
            complete = {entry.path for entry in manifest.objects} == moves.staged.keys()
            if complete and all(map(layout.is_inside, moves.old)):
                return moves
        raise layout.in_the_way(_JOURNAL, self._where)

    async def _finish_earlier(self) -> None:
        if moves := await self._unfinished():
            with suppress(Corrupt):  # its staging was deleted, and only a new result can mend that
                await self._finish(moves)

    async def _finish(self, moves: _Moves) -> None:
        """Safe to repeat from any point. The claim is held, and there is no manifest."""
        manifest = layout.result_manifest(moves.manifest.encode(), self._where)
        folder = f"{STAGING}/{moves.run}/"
        keys = {path: _staged_key(moves.run, name) for path, name in moves.staged.items()}
        for path in moves.old:
            if path not in keys and path != MANIFEST:
                self._claim.check()
                await self._store.remove(path)
        for entry in manifest.objects:
            self._claim.check()
            try:
                await self._store.move(keys[entry.path], entry.path)
            except NotFound:
                # It has moved already, unless what is there is still the earlier result's file.
                if await fault_of(self._store.read, entry):
                    raise Corrupt(f"The staged rows of {entry.path} were removed.") from None
        records = {CHECKSUMS: checksums(manifest.objects)}
        if moves.signature:
            records[SIGNATURE] = bytes.fromhex(moves.signature)
        records[MANIFEST] = moves.manifest.encode()
        for path, data in records.items():
            self._claim.check()
            await write_all(self._store, path, data)
        with suppress(OfftakeError):
            self._claim.check()
            await self._store.remove(_JOURNAL)
            # Runs that started before this one are dead, or would replace it with older rows.
            spent = [
                key
                for key in await self._store.keys(STAGING)
                if (key < folder or key.startswith((folder, f"{_SHELF}/")))
                and not key.endswith(CLAIM)
            ]
            await remove_staged(self._store, spent, finished=keys.values())

    async def _replaceable(self, paths: Iterable[str]) -> set[str]:
        """The files of earlier runs. Refuses if one of the paths holds any other."""
        claims = await self._claim.others()
        old = {path for claim in claims.values() for path in claim.paths if layout.is_inside(path)}
        if moves := await self._unfinished():
            old.update(moves.old, moves.staged, [CHECKSUMS, SIGNATURE])
        old.update(layout.earlier_paths(await read_record(self._store.read, MANIFEST), self._where))
        for path in (*paths, CHECKSUMS, SIGNATURE):
            if path not in old and await self._exists(path):
                raise layout.in_the_way(path, self._where)
        return old

    async def _exists(self, path: str) -> bool:
        try:
            async with aclosing(self._store.read(path)) as pieces:
                await anext(pieces, None)
        except NotFound:
            return False
        return True
