"""Where an Iceberg table's metadata is committed. Its files are in the lake either way.

<table>/metadata/v<N>.metadata.json     created only if absent, so one of two writers wins
<table>/metadata/version-hint.text      N, for readers
"""

import gzip
import json
import re
import time
from contextlib import suppress
from typing import Any, NamedTuple

from offtake.model.base import Model
from offtake.model.errors import Conflict, Corrupt, Failed, NotFound, Unavailable
from offtake.model.mirror import MirrorTable, TableHead
from offtake.store.manifests import read_record
from offtake.store.port import Store, read_all, write_all

# In each snapshot's summary.
SYNC_NUMBER = "offtake.sync-number"
# Every reader parses the whole list. The files of those beyond it stay for `land.keep` too.
MOST_SNAPSHOTS = 1000
OLD_VERSIONS = 100
_TRIES = 5
_VERSION = re.compile(r".*/v(\d+)(\.gz)?\.metadata\.json")

Metadata = dict[str, Any]


class ForeignSnapshot(Failed):
    code = "foreign_snapshot"

    def __init__(self, folder: str) -> None:
        super().__init__(
            f"The Iceberg table in {folder} is not as this source left it: another program has"
            " written to it. It was left as it is.",
            fix=f"To replace it, sync with --full --table {folder.rpartition('/')[2]}. To keep it,"
            " give the source another land.schema.",
        )


class CatalogRefused(Failed):
    code = "catalog_refused"


class FoundTable(Model):
    head: TableHead
    # The highest that it has used.
    sequence: int
    column_id: int
    schema_id: int
    # The oldest snapshot that a tag or another branch holds, by its sequence number.
    pinned: int | None = None


class CatalogTable(NamedTuple):
    """As a REST catalog has it."""

    found: FoundTable
    digest: str  # of its head
    # Of the sync that made its current snapshot. None if another program made it, or went back.
    number: int | None
    shape: object  # of its current schema


class FolderCatalog:
    """`folder` is the table's, under the lake."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def find(self, folder: str) -> FoundTable | None:
        version, metadata = await self._latest(folder)
        if metadata is None:
            return None
        if await read_record(self._store.read, _hint(folder)) != b"%d" % version:
            await self._point(folder)
        return found_in(metadata)

    async def publish(self, folder: str, mirror: MirrorTable) -> bool:
        """Make it the mirror's snapshot, if its head is the one that the mirror `replaces`.

        Safe to repeat, and to run twice at once or late. False if another program wrote first.
        """
        for _ in range(_TRIES):
            version, metadata = await self._latest(folder)
            if (metadata and head_of(metadata)) != mirror.replaces:
                await self._point(folder)
                return _has_passed(metadata, mirror)
            base = metadata if metadata and mirror.continues else _blank(mirror)
            after = _with_snapshot(base, mirror, self._store.url(mirror.snapshot.manifests[0].path))
            with suppress(Conflict):
                if after != metadata:
                    now = max(time.time_ns() // 10**6, mirror.snapshot.timestamp_ms)
                    data = json.dumps(after | {"last-updated-ms": now}, separators=(",", ":"))
                    key = f"{folder}/metadata/v{version + 1}.metadata.json"
                    await write_all(self._store, key, data.encode(), exclusive=True)
                await self._point(folder)
                return True
        raise Unavailable(f"{folder}/metadata was being written by someone else.")

    async def _versions(self, folder: str) -> dict[int, str]:
        found = map(_VERSION.fullmatch, await self._store.keys(f"{folder}/metadata"))
        return {int(each[1]): each[0] for each in found if each}

    async def _latest(self, folder: str) -> tuple[int, Metadata | None]:
        versions = await self._versions(folder)
        if not versions:
            return 0, None
        key = versions[max(versions)]
        try:
            data = await read_all(self._store, key)
            if key.endswith(".gz.metadata.json"):
                data = gzip.decompress(data)
            metadata = json.loads(data)
            head_of(metadata)
        except NotFound:
            raise Unavailable(f"{key} was removed while it was read.") from None
        except (ValueError, LookupError, TypeError, OSError):
            raise Corrupt(
                f"{key} is not an Iceberg table's metadata.",
                fix=f"Move {folder} out of the lake. The next sync copies the table again.",
            ) from None
        return max(versions), metadata

    async def _point(self, folder: str) -> None:
        """Look again after writing, or a slow writer could leave the hint at an older version."""
        written = 0
        while (latest := max(versions := await self._versions(folder), default=0)) > written:
            await write_all(self._store, _hint(folder), b"%d" % latest)
            written = latest
        for version, key in versions.items():
            if version < latest - OLD_VERSIONS:
                await self._store.remove(key)


def _hint(folder: str) -> str:
    return f"{folder}/metadata/version-hint.text"


def found_in(metadata: Metadata) -> FoundTable:
    held = pinned_in(metadata)
    snapshots = (each for each in metadata.get("snapshots", ()) if each["snapshot-id"] in held)
    return FoundTable(
        head=head_of(metadata),
        sequence=metadata.get("last-sequence-number", 0),
        column_id=metadata["last-column-id"],
        schema_id=max((each["schema-id"] for each in metadata.get("schemas", ())), default=0),
        pinned=min((each.get("sequence-number", 0) for each in snapshots), default=None),
    )


def shape_of(type_: Any) -> object:
    """Of a type or a list of fields: all that decides a reader's rows, however it is spelled."""
    if isinstance(type_, list):
        return [(each["id"], each["name"], shape_of(each["type"])) for each in type_]
    if isinstance(type_, str):
        return type_.replace(" ", "")
    if "element" in type_:
        return type_["element-id"], shape_of(type_["element"])
    return shape_of(type_.get("fields", "map"))


def head_of(metadata: Metadata) -> TableHead:
    snapshot = metadata.get("current-snapshot-id")
    return TableHead(
        uuid=metadata.get("table-uuid", ""),
        format_version=metadata["format-version"],
        location=metadata["location"],
        snapshot_id=None if snapshot == -1 else snapshot,
        schema_id=metadata.get("current-schema-id", 0),
    )


def pinned_in(metadata: Metadata) -> set[int]:
    return {ref["snapshot-id"] for name, ref in metadata.get("refs", {}).items() if name != "main"}


def _has_passed(metadata: Metadata | None, mirror: MirrorTable) -> bool:
    """Whether the table has had this sync's snapshot, or a later sync's."""
    if metadata is None:
        return False
    summaries = (each.get("summary", {}) for each in metadata.get("snapshots", ()))
    is_later = any(int(each.get(SYNC_NUMBER, 0)) > mirror.number for each in summaries)
    return is_later or head_of(metadata) == mirror.head


def _blank(mirror: MirrorTable) -> Metadata:
    return {
        "format-version": 2,
        "table-uuid": mirror.head.uuid,
        "location": mirror.head.location,
        "schemas": [],
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "default-spec-id": 0,
        "last-partition-id": 999,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "default-sort-order-id": 0,
        "properties": {},
        "snapshots": [],
        "snapshot-log": [],
        "refs": {},
    }


def _with_snapshot(metadata: Metadata, mirror: MirrorTable, manifest_list: str) -> Metadata:
    """It keeps whatever else another program has set, such as properties and tags."""
    new, schema_id = mirror.snapshot, mirror.head.schema_id
    snapshots, log = [*metadata["snapshots"]], [*metadata.get("snapshot-log", ())]
    if (parent := metadata.get("current-snapshot-id")) != new.id:
        log.append({"snapshot-id": new.id, "timestamp-ms": new.timestamp_ms})
        snapshots.append(
            {
                **log[-1],
                **({"parent-snapshot-id": parent} if parent else {}),
                "sequence-number": new.sequence,
                "schema-id": schema_id,
                "manifest-list": manifest_list,
                "summary": new.summary,
            }
        )
    recent = (e for e in snapshots[-MOST_SNAPSHOTS:] if e["sequence-number"] >= mirror.kept_from)
    kept = {new.id, *pinned_in(metadata), *(each["snapshot-id"] for each in recent)}
    snapshots = [each for each in snapshots if each["snapshot-id"] in kept]
    # Readers take each entry to hold until the next, so the log may have no gap.
    gaps = (at + 1 for at, each in enumerate(log) if each["snapshot-id"] not in kept)
    schemas = {each["schema-id"]: each for each in metadata["schemas"]}
    schemas.setdefault(
        schema_id, {"type": "struct", "schema-id": schema_id, "fields": mirror.columns.fields()}
    )
    used = {each.get("schema-id") for each in snapshots}
    main = metadata["refs"].get("main", {}) | {"snapshot-id": new.id, "type": "branch"}
    return metadata | {
        "last-sequence-number": max(metadata.get("last-sequence-number", 0), new.sequence),
        "last-column-id": max(metadata.get("last-column-id", 0), mirror.columns.last_id),
        "schemas": [schema for number, schema in schemas.items() if number in used],
        "current-schema-id": schema_id,
        "snapshots": snapshots,
        "snapshot-log": log[max(gaps, default=0) :],
        "current-snapshot-id": new.id,
        "refs": metadata["refs"] | {"main": main},
    }
