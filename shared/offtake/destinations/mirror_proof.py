"""What a source's manifests say of one mirror, and whether Iceberg's metadata says the same.

The metadata is written after the commit, and other programs may add to it, so no manifest has its
digest. Each part of it that decides a reader's rows is compared instead.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from offtake.model.manifest import Blob
from offtake.model.mirror import MirrorTable
from offtake.store.manifests import read_record
from offtake.store.port import Store

_VERSION = re.compile(r"v([1-9][0-9]{0,11})\.metadata\.json")
_HINT = "version-hint.text"
# A REST catalog keeps its own beside ours. No reader of the folder takes one of these.
_OF_CATALOG = re.compile(r"[0-9]{5,}-[0-9a-f-]{36}(\.gz)?\.metadata\.json")


class MirrorProof:
    def __init__(self, folder: str, table: MirrorTable) -> None:
        self.folder = folder
        self.table = table
        self.before: MirrorTable | None = None
        # By path: every file that a sync put in its folder. Old ones may have expired.
        self.blobs: dict[str, Blob] = {}
        self._had_catalog = False
        self._snapshots: dict[int, tuple[object, ...]] = {}

    def add(self, table: MirrorTable, staged: Iterable[Blob]) -> None:
        """Take in a sync that changed it, or the oldest that is kept."""
        self.before, self.table = self.table if self._snapshots else None, table
        self._had_catalog |= table.had_catalog or table.catalog is not None
        self.blobs |= {blob.path: blob for blob in (*table.blobs, *staged)}
        snapshot = table.snapshot
        listing = table.head.location + snapshot.manifests[0].path.removeprefix(self.folder)
        facts = (listing, snapshot.sequence, snapshot.timestamp_ms, table.head.schema_id)
        self._snapshots[snapshot.id] = facts

    async def metadata(self, store: Store, *, unpublished: bool) -> tuple[set[str], str | None]:
        """The metadata's own files, and what is wrong with it."""
        folder = f"{self.folder}/metadata/"
        listed = [key.removeprefix(folder) for key in await store.keys(folder)]
        found = map(_VERSION.fullmatch, listed)
        versions = {int(each[1]): folder + each[0] for each in found if each}
        names, latest = {*versions.values(), folder + _HINT}, max(versions, default=0)
        if self._had_catalog:
            names |= {folder + name for name in listed if _OF_CATALOG.fullmatch(name)}
        if not latest:
            return names, None if unpublished and not self.table.replaces else "It is missing."
        # Some readers follow the hint, and others look for the highest version.
        hint = await read_record(store.read, folder + _HINT)
        hinted = int(hint) if hint and re.fullmatch(rb"[0-9]{1,12}", hint) else 0
        if hinted not in versions and not (unpublished and hint is None):
            return names, f"{_HINT} names no version that is there."
        tables = [self.table, *filter(None, [self.before] if unpublished else [])]
        for version in {latest, hinted or latest}:
            data = await read_record(store.read, versions[version])
            if not any(self._matches(data or b"", table) for table in tables):
                return names, f"Version {version} is not the table that the last sync committed."
        return names, None

    def _matches(self, data: bytes, table: MirrorTable) -> bool:
        head = table.head
        wanted = {
            "format-version": head.format_version,
            "table-uuid": head.uuid,
            "location": head.location,
            "current-snapshot-id": head.snapshot_id,
            "current-schema-id": head.schema_id,
        }
        try:
            metadata: dict[str, Any] = json.loads(data)
            schemas = [e for e in metadata["schemas"] if e["schema-id"] == head.schema_id]
            snapshots = [(each["snapshot-id"], _facts(each)) for each in metadata["snapshots"]]
            return (
                all(metadata[key] == value for key, value in wanted.items())
                and metadata["refs"]["main"]["snapshot-id"] == head.snapshot_id
                and [each["fields"] for each in schemas] == [table.columns.fields()]
                and not any(spec["fields"] for spec in metadata["partition-specs"])
                and head.snapshot_id in dict(snapshots)
                and all(self._snapshots.get(key) == facts for key, facts in snapshots)
            )
        except (ValueError, LookupError, TypeError, RecursionError):
            return False


def _facts(snapshot: dict[str, Any]) -> tuple[object, ...]:
    keys = ("manifest-list", "sequence-number", "timestamp-ms", "schema-id")
    return tuple(snapshot[key] for key in keys)
