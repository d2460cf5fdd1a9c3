"""Telling a manifest that expired from one that somebody removed."""

from offtake.destinations.lake_layout import manifest_key, published_numbers, split_key
from offtake.model.errors import Corrupt
from offtake.model.lake import SyncManifest
from offtake.model.paths import SIGNED
from offtake.signatures import PublicKeys
from offtake.sources.model import BOOKKEEPING
from offtake.store.manifests import parse_manifest, read_record
from offtake.store.port import Store

# A sync that ends meanwhile can hide the newest manifest from one look.
_TRIES = 3
# How many of the newest are searched for one that is signed.
_MOST_SYNCS = 20


class ExpiryProof:
    """Anyone can write a mark of expiry, so only a signed manifest's `oldest` is believed."""

    def __init__(self, lake: Store, keys: PublicKeys) -> None:
        self._lake = lake
        self._keys = keys
        self._oldest: dict[str, int] = {}

    async def covers(self, key: str) -> bool:
        """Whether the sync whose manifest had this key has expired."""
        root, number = split_key(key)
        if number >= self._oldest.get(root, 1):
            self._oldest[root] = await self._signed_oldest(root)
        return number < self._oldest[root]

    async def _signed_oldest(self, root: str) -> int:
        folder, _, source = root.rpartition(f"/{BOOKKEEPING}/")
        for _try in range(_TRIES):
            newest = max(await published_numbers(self._lake, root), default=0)
            for number in range(newest, 0, -1)[:_MOST_SYNCS]:
                key = manifest_key(root, number)
                if (data := await read_record(self._lake.read, key)) is None:
                    break
                try:
                    manifest = parse_manifest(data, key, SyncManifest).manifest
                except Corrupt:
                    continue
                if manifest.first_kept == 1:
                    return 1
                # The same key signs every other source's manifests, which could be copied here.
                paths = (path for each in manifest.every_mirror.values() for path in each.paths)
                is_own = (manifest.source, manifest.number) == (source, number) and all(
                    path.startswith(f"{folder}/") for path in paths
                )
                signature = await read_record(self._lake.read, key + SIGNED)
                if is_own and signature is not None and self._keys.verifies(data, signature):
                    return manifest.first_kept
        return 1
