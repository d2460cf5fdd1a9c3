"""A source's manifests: numbered from 1, each with the digest of the one before."""

import hashlib
from collections.abc import Callable

from offtake.destinations.expiry import Expiry, oldest_after
from offtake.destinations.lake_layout import listed_numbers, manifest_key, published_numbers
from offtake.keys import Keyring
from offtake.model.errors import Corrupt, NotFound
from offtake.model.lake import SyncManifest
from offtake.sources.model import Land
from offtake.store.manifests import load_manifest, parse_manifest, read_record
from offtake.store.port import Store

_UNSIGNED = (
    "The sync before this one was signed, and this one is not. `offtake verify --key` fails until"
    " `offtake keys sign` has signed {key}."
)


class ManifestChain:
    """It only reads. `keyring` is called only for a manifest of encrypted rows."""

    def __init__(
        self,
        store: Store,
        root: str,
        tenant: str,
        source: str,
        land: Land,
        keyring: Callable[[], Keyring],
    ) -> None:
        self._store = store
        self._root = root
        self._tenant = tenant
        self._source = source
        self._land = land
        self._keyring = keyring
        self._expiry = Expiry(store, root)

    def key(self, number: int) -> str:
        return manifest_key(self._root, number)

    async def get(self, number: int) -> SyncManifest | None:
        """None if there is none yet, or it has expired."""
        manifest = await self.stored(number)
        return None if manifest is None or await self._expiry.covers(number) else manifest

    async def is_taken(self, number: int) -> bool:
        return await self.stored(number) is not None or await self._expiry.covers(number)

    async def stored(self, number: int) -> SyncManifest | None:
        """Whatever has the number. If that has expired, it may be a sync's that never committed."""
        try:
            file = await load_manifest(self._store.read, self.key(number), SyncManifest)
        except NotFound:
            return None
        if file.manifest.key_version is not None:
            file.prove(self._keyring(), self._tenant)
        return file.manifest

    async def last(self) -> SyncManifest | None:
        oldest = 1
        while True:
            last = await self._newest(oldest)
            looked_from, oldest = oldest, await self._expiry.oldest()
            if oldest <= (last.number if last else 1):
                return last
            if oldest == looked_from:
                raise Corrupt(
                    f"The manifests of {self._source} from number {oldest:,} on are missing.",
                    fix=f"Restore them. Or delete {self._root}, and sync with --full.",
                )

    async def linked(self, manifest: SyncManifest, *, signed: bool) -> SyncManifest:
        """With the digest of the one before, and how far back the chain is kept."""
        update: dict[str, object] = {"signed": signed or None}
        key, earlier = self.key(manifest.number), self.key(manifest.number - 1)
        if manifest.number == 1:
            update["oldest"] = 1 if self._land.is_mirror else None
        elif data := await read_record(self._store.read, earlier):
            update["previous"] = hashlib.sha256(data).hexdigest()
            before = parse_manifest(data, earlier, SyncManifest).manifest
            if not signed and before.signed:
                update["warnings"] = (*manifest.warnings, _UNSIGNED.format(key=key))
            if before.oldest:
                update |= await self._kept(before, manifest)
        return manifest.model_copy(update=update)

    async def _newest(self, oldest: int) -> SyncManifest | None:
        # The short list of markers spares listing every manifest there ever was.
        number = max(await published_numbers(self._store, self._root), default=0)
        last = await self.stored(number) if number >= oldest else None
        if last is None:
            number = max(await listed_numbers(self._store, self._root), default=0)
            last = await self.stored(number) if number else None
        while last and (later := await self.stored(last.number + 1)):
            last = later
        return last

    async def _kept(self, before: SyncManifest, manifest: SyncManifest) -> dict[str, object]:
        if before.has_bronze or not self._land.is_mirror:
            has_bronze = before.has_bronze or bool(manifest.files)
            return {"oldest": before.oldest, "has_bronze": has_bronze or None}
        keep = self._land.keep_seconds
        return {"oldest": await oldest_after(before, manifest, keep, self.stored)}
