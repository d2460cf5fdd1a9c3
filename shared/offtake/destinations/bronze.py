"""Staging, committing and publishing one source's syncs. `lake_layout.py` names the files.

A sync works under the number of the manifest that it means to create. Once that manifest exists
no other sync can use the number, so whatever else lies under it can go, with no clock or lock.

A signature is staged before its manifest is created, and published with the rows. So no signed
sync commits without one, and whoever finishes it after a crash needs no key.
"""

import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from uuid import UUID

from offtake.connectors.access import Access
from offtake.destinations.chain import ManifestChain
from offtake.destinations.expiry import Expiry
from offtake.destinations.iceberg.catalog import FolderCatalog
from offtake.destinations.lake_layout import (
    published_key,
    published_numbers,
    staged_signature,
    work_folder,
    work_number,
)
from offtake.destinations.log_files import LogFiles
from offtake.destinations.owners import Owners
from offtake.destinations.proof import Sign
from offtake.keys import Keyring
from offtake.model.base import Model
from offtake.model.errors import (
    Conflict,
    Corrupt,
    Failed,
    NotFound,
    OfftakeError,
    Unavailable,
    UnknownKey,
)
from offtake.model.ids import new_id
from offtake.model.lake import MIRROR, ROWS, SEALED, SyncManifest
from offtake.model.manifest import Blob
from offtake.model.mirror import CatalogEntry, MirrorTable
from offtake.model.paths import SIGNED
from offtake.sources.model import BOOKKEEPING, Land, Secrets
from offtake.sources.rest_catalog import CatalogKeys
from offtake.sources.secrets import SecretFinder
from offtake.store.manifests import sign_manifest
from offtake.store.marks import mark_begun, remove_staged
from offtake.store.objects import ObjectWriter, read_object, write_object
from offtake.store.port import Store, write_all
from offtake.store.prefixed import PrefixedStore
from offtake.store.seal import Seal

if TYPE_CHECKING:
    from offtake.destinations.iceberg.rest import RestCatalog

_SHELF = "parts"
_OWN_FOLDERS = ("manifests", "work")


class SyncTarget(Model):
    """One sync of one source."""

    tenant: str
    source: str
    land: Land
    sync_id: str
    # Of the manifest that it means to create.
    number: int
    key_version: int | None = None


class Overtaken(Failed):
    """Another sync of the source committed first. This one landed nothing."""

    code = "overtaken"

    def __init__(self, source: str) -> None:
        super().__init__(
            f"Another sync of {source} committed first, so this one landed nothing.",
            fix="Sync again for anything newer.",
        )


class Outlived(Overtaken):
    """Its number has expired, so nothing says whether it had committed before the others."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.message = (
            f"Other syncs of {source} committed while this one took longer than land.keep."
            " The lake is as they left it."
        )


@dataclass(frozen=True)
class Lake:
    """A destination. `keys` are needed only for sources that encrypt."""

    store: Store
    keys: Keyring | None = None
    sign: Sign | None = None
    # For a source's `land.catalog`.
    secrets: Secrets = field(default=SecretFinder(None, None), repr=False)
    access: Access = field(default_factory=Access)
    _catalogs: dict[CatalogKeys, "RestCatalog"] = field(
        default_factory=dict, init=False, repr=False
    )

    def catalog(self, keys: CatalogKeys) -> "RestCatalog":
        """The same one each time, so that `--follow` does not log in for every look."""
        # Only here, since most syncs need not wait for an HTTP client to load.
        from offtake.destinations.iceberg.rest import RestCatalog
        from offtake.destinations.iceberg.rest_client import CatalogClient

        if keys not in self._catalogs:
            client = CatalogClient(keys, self.secrets, self.access)
            self._catalogs[keys] = RestCatalog(client, self.store, keys.address)
        return self._catalogs[keys]

    def of(self, target: SyncTarget) -> "Landing":
        return Landing(self, target.tenant, target.source, target.land)


class Landing:
    def __init__(self, lake: Lake, tenant: str, source: str, land: Land) -> None:
        self._lake = lake
        self._keys = lake.keys
        self._sign = lake.sign
        self._tenant = tenant
        self._source = source
        self._land = land
        self._root = f"{land.folder}/{BOOKKEEPING}/{source}"
        self.store = lake.store
        self.catalog = FolderCatalog(lake.store)
        self.owners = Owners(lake.store, source, land)
        self.log = LogFiles(lake.store, self._root, source)
        self.expiry = Expiry(lake.store, self._root)
        self.chain = ManifestChain(lake.store, self._root, tenant, source, land, self._keyring)

    @property
    def rest_catalog(self) -> "RestCatalog | None":
        return self._lake.catalog(self._land.catalog) if self._land.catalog else None

    def catalog_of(self, entry: CatalogEntry | None) -> "RestCatalog | None":
        """None if the source has left it since. A manifest never says where a secret goes."""
        catalog = self.rest_catalog
        return catalog if catalog and entry and entry.address == catalog.address else None

    def target(self, last: SyncManifest | None, sync_id: str | None = None) -> SyncTarget:
        return SyncTarget(
            tenant=self._tenant,
            source=self._source,
            land=self._land,
            sync_id=sync_id or _id_after(last),
            number=last.number + 1 if last else 1,
            key_version=self._keyring().current if self._land.encrypt else None,
        )

    async def settled(self) -> SyncManifest | None:
        """The last manifest, with its publish finished if a crash cut that short."""
        last = await self.chain.last()
        if last:
            await self.publish(last)
        return last

    async def has_rows(self, table: str) -> bool:
        return bool(await self.endings(table))

    async def endings(self, table: str) -> set[str]:
        """Of the landed files in a table's folder, sealed or not."""
        folder = f"{self._land.folder}/{table}"
        if await self.store.keys(f"{folder}/metadata"):
            return {MIRROR}
        keys = (
            key for key in await self.store.keys(folder) if key.startswith(f"{folder}/sync_id=")
        )
        names = {key.rpartition("/")[2].removesuffix(SEALED) for key in keys}
        return {name.removeprefix(ROWS) for name in names if name.startswith(f"{ROWS}.")}

    async def first_own(self, paths: Sequence[str]) -> str | None:
        """Of files anywhere, one that this source wrote. A sync's id gives its rows away."""
        by_id: dict[str, str] = {}
        for path in paths:
            if any(f"/{BOOKKEEPING}/{self._source}/{each}/" in f"/{path}" for each in _OWN_FOLDERS):
                return path
            by_id |= {part: path for part in path.split("/") if part.startswith("sync_id=")}
        for key in await self.store.keys(self._land.folder) if by_id else ():
            table, _, rest = key.removeprefix(f"{self._land.folder}/").partition("/")
            found = by_id.get(rest.partition("/")[0])
            if found and await self.owners.of(table) in (None, self._source):
                return found
        return None

    async def create(self, target: SyncTarget, manifest: SyncManifest) -> SyncManifest:
        """The commit point. Raises Overtaken unless the number is free or already this sync's."""
        manifest = await self.chain.linked(manifest, signed=bool(self._sign))
        await self.check_unexpired(target.number)
        if target.key_version is not None:
            manifest = sign_manifest(manifest, self._keyring(), target.key_version, encrypted=True)
        key = self.chain.key(target.number)
        whole = await self._all_there(manifest)
        if whole:
            data = manifest.render()
            if self._sign:
                staged = staged_signature(self._root, manifest)
                await write_all(self.store, staged, self._sign(data))
            with suppress(Conflict):
                await write_all(self.store, key, data, exclusive=True)
                if not await self.expiry.covers(target.number):
                    return manifest
                await self.store.remove(key)
        winner = await self.chain.stored(target.number)
        await self.check_unexpired(target.number)
        if winner is None and whole:
            raise Unavailable(f"{key} was being written by someone else.", fix="Sync again.")
        if winner is None:
            raise Corrupt("The sync's staged files were removed.", fix="Sync again.")
        if winner.sync_id != target.sync_id:
            raise Overtaken(self._source)
        return winner

    async def check_unexpired(self, number: int) -> None:
        if await self.expiry.covers(number):
            raise Outlived(self._source)

    async def publish(self, manifest: SyncManifest) -> list[str]:
        """Safe to repeat, and to run twice at once.

        Returns the folders of any mirrors that another program wrote to first. They stay so.
        """
        published = await published_numbers(self.store, self._root)
        if manifest.number in published or await self.expiry.covers(manifest.number):
            return []
        for entry in manifest.staged:
            try:
                await self.store.move(entry.key or entry.path, entry.path)
            except NotFound:
                if entry.path not in await self.store.keys(entry.path.rpartition("/")[0]):
                    if await self.expiry.covers(manifest.number):
                        return []
                    raise Corrupt(
                        f"The rows of {entry.path} were removed before they were published.",
                        fix=f"Delete {self.chain.key(manifest.number)} and any other folder"
                        " of that sync_id, and sync again.",
                    ) from None
        foreign = []
        for output, mirror in manifest.mirrors.items():
            if await self._show(folder := f"{self._land.folder}/{output}", mirror):
                for path in mirror.removed:
                    await self.store.remove(path)
            else:
                foreign.append(folder)
        if manifest.signed:
            signature = self.chain.key(manifest.number) + SIGNED
            with suppress(NotFound):  # it has moved already
                await self.store.move(staged_signature(self._root, manifest), signature)
        await write_all(self.store, published_key(self._root, manifest.number), b"")
        return foreign

    async def sweep(self, manifest: SyncManifest) -> None:
        """After a publish, remove what no sync can use any more."""
        kept = {table.file.key for table in manifest.tables if table.file}
        kept.add(published_key(self._root, manifest.number))
        keys = await self.store.keys(f"{self._root}/work")
        spent = [key for key in keys if work_number(self._root, key) <= manifest.number]
        moved = {entry.key for entry in manifest.staged}
        await remove_staged(self.store, spent, kept=kept, finished=moved)
        if manifest.oldest:
            await self.expiry.remove_below(manifest.first_kept)

    async def discard(self, target: SyncTarget) -> None:
        """Remove a sync's staging. Only for one that has not begun to commit, or was overtaken."""
        # It may have committed, and left state that is still in use. A sweep can tell.
        if await self.expiry.covers(target.number):
            return
        keys = await self.store.keys(f"{self._work(target.number)}/{target.sync_id}")
        await remove_staged(self.store, keys)

    @asynccontextmanager
    async def stage(self, target: SyncTarget, path: str) -> AsyncIterator[ObjectWriter]:
        """An object under a key of its own. A sealed one opens only under the name `path`."""
        key = f"{self._work(target.number)}/{target.sync_id}/{secrets.token_hex(8)}"
        await self.store.check_exclusive()  # the commit would refuse too, but after every row
        await mark_begun(self.store, key)
        seal = self._seal(target.sync_id, target.key_version, path)
        async with write_object(self.store, key, seal) as out:
            yield out

    def shelf(self, target: SyncTarget) -> tuple[Store, SyncTarget]:
        """For what a sync that stops leaves to the next: its store, and the target to stage under.

        It lasts until a manifest has this number.
        """
        store = PrefixedStore(self.store, f"{self._work(target.number)}/{_SHELF}")
        return store, target.model_copy(update={"sync_id": _SHELF})

    def read(self, blob: Blob, sync_id: str, key_version: int | None) -> AsyncGenerator[bytes]:
        """The plaintext, ending in Corrupt unless it has the blob's digest."""
        return read_object(self.store, blob, self._seal(sync_id, key_version, blob.path))

    @asynccontextmanager
    async def racing(self, target: SyncTarget) -> AsyncIterator[None]:
        """A winner sweeps away what a loser uses, so say that it lost and not what it missed."""
        try:
            yield
        except OfftakeError:
            winner, has_expired = None, False
            with suppress(OfftakeError):
                winner = await self.chain.stored(target.number)
                has_expired = await self.expiry.covers(target.number)
            if has_expired:
                raise Outlived(self._source) from None
            if winner and winner.sync_id != target.sync_id:
                raise Overtaken(self._source) from None
            raise

    async def _show(self, folder: str, mirror: MirrorTable) -> bool:
        if not await self.catalog.publish(folder, mirror):
            return False
        catalog, entry = self.catalog_of(mirror.catalog), mirror.catalog
        return not (catalog and entry) or await catalog.publish(folder, mirror, entry.replaces)

    async def _all_there(self, manifest: SyncManifest) -> bool:
        states = (table.file for table in manifest.tables if table.file)
        new = [*manifest.staged, *(file for file in states if file.sync_id == manifest.sync_id)]
        keys = {blob.key or blob.path for blob in new}
        for folder in {key.rpartition("/")[0] for key in keys}:
            keys -= set(await self.store.keys(folder))
        return not keys

    def _work(self, number: int) -> str:
        return work_folder(self._root, number)

    def _keyring(self) -> Keyring:
        if self._keys is None:
            raise UnknownKey(
                f"The rows of {self._source} are encrypted, and there is no key.",
                fix="Set OFFTAKE_KEYS. `offtake keys generate` makes a new key.",
            )
        return self._keys

    def _seal(self, sync_id: str, key_version: int | None, path: str) -> Seal | None:
        if key_version is None:
            return None
        return Seal(self._keyring(), key_version, self._tenant, sync_id, path)


def _id_after(last: SyncManifest | None) -> str:
    """Readers take the largest id for a key's latest row, so a slow clock must not decide it."""
    sync_id = new_id()
    if last is None or sync_id > last.sync_id:
        return sync_id
    tick = 1 << 80  # the millisecond comes first
    return str(UUID(int=(UUID(last.sync_id).int // tick + 1) * tick + UUID(sync_id).int % tick))
