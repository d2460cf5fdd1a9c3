"""A mirror's table in an Iceberg REST catalog, which gets each snapshot after the folder does.

The folder's metadata is always kept, so the catalog can come, go or lose the table: a sync that
finds it behind makes a new snapshot of the same files, and commits that to both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from offtake.destinations.iceberg.catalog import (
    MOST_SNAPSHOTS,
    OLD_VERSIONS,
    SYNC_NUMBER,
    CatalogRefused,
    CatalogTable,
    Metadata,
    found_in,
    head_of,
    pinned_in,
    shape_of,
)
from offtake.destinations.iceberg.rest_client import SEPARATOR, CatalogClient
from offtake.model.errors import Unavailable
from offtake.model.mirror import MirrorTable
from offtake.store.port import Store

_TRIES = 5
_PROPERTIES = {
    # Syncs remove its files. A purge or a clean-up by way of the catalog would break the folder.
    "gc.enabled": "false",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": str(OLD_VERSIONS),
}


class RestCatalog:
    """`folder` is the table's, under the lake. Its parents are the table's namespace."""

    def __init__(self, client: CatalogClient, store: Store, address: str) -> None:
        self.address = address
        self._client = client
        self._store = store

    async def find(self, folder: str) -> CatalogTable | None:
        with self._reading():
            metadata = await self._load(folder)
            if metadata is None:
                return None
            if not _can_hold(metadata):
                raise CatalogRefused(
                    f"{_name(folder)} in the Iceberg catalog at {self.address} is partitioned, or"
                    " is not of format version 2. It was left as it is.",
                    fix="Drop it from the catalog, or give the source another land.schema.",
                )
            ours = [each for each in _snapshots(metadata) if _number(each)]
            newest = max(ours, key=lambda each: each["sequence-number"], default=None)
            is_newest = newest and newest["snapshot-id"] == head_of(metadata).snapshot_id
            return CatalogTable(
                found=found_in(metadata),
                digest=_digest(metadata),
                number=_number(newest) if newest and is_newest else None,
                shape=_current_shape(metadata),
            )

    async def check_room(self, folder: str) -> None:
        """Learn before any row is read whether it would take a new table at this location."""
        with self._reading():
            await self._stage(folder, [{"id": 1, "name": "id", "required": False, "type": "long"}])

    async def publish(self, folder: str, mirror: MirrorTable, replaces: str | None) -> bool:
        """As `FolderCatalog.publish`. A conflict, even with its own lost reply, looks again."""
        for _ in range(_TRIES):
            with self._reading():
                metadata = await self._load(folder)
                if metadata is None:
                    staged = await self._stage(folder, mirror.columns.fields())
                    if staged is None:
                        continue
                    requirements, updates = [{"type": "assert-create"}], _creation(staged)
                    updates += self._snapshot({}, mirror)
                elif head_of(metadata).snapshot_id == mirror.snapshot.id:
                    requirements, updates = _unchanged(metadata), _expiry(metadata, mirror)
                elif _has_passed(metadata, mirror):
                    return True
                elif _digest(metadata) == replaces and _has_room(metadata, mirror):
                    requirements = _unchanged(metadata)
                    updates = self._snapshot(metadata, mirror) + _expiry(metadata, mirror)
                else:
                    return False
                if not updates:
                    return True
                body = {"requirements": requirements, "updates": updates}
                purpose = f"commit to {_name(folder)}"
                if answer := await self._client.call(purpose, _path(folder), body, unless=409):
                    self._check(folder, answer["metadata"], mirror)
                    return True
        raise Unavailable(f"{_name(folder)} at {self.address} was being written by someone else.")

    def _check(self, folder: str, metadata: Metadata, mirror: MirrorTable) -> None:
        """Under field ids of its own choice, readers would get one column's values for another."""
        is_current = head_of(metadata).snapshot_id == mirror.snapshot.id
        is_right = _current_shape(metadata) == shape_of(mirror.columns.fields())
        if not (is_right if is_current else _has_passed(metadata, mirror)):
            raise CatalogRefused(
                f"The Iceberg catalog at {self.address} altered the commit to {_name(folder)}.",
                fix="Drop the table from it, and read the mirror by its folder.",
            )

    async def _load(self, folder: str) -> Metadata | None:
        answer = await self._client.call(f"load {_name(folder)}", _path(folder), unless=404)
        return None if answer is None else {**answer["metadata"]}

    async def _stage(self, folder: str, fields: list[dict[str, Any]]) -> Metadata | None:
        """Begin a creation, which has no effect until a commit. None if the table exists."""
        *levels, name = folder.split("/")
        for end in range(1, len(levels) + 1):
            # A login may have a namespace, and no right to create one.
            purpose, namespace = f"create the namespace {'.'.join(levels[:end])}", levels[:end]
            if await self._client.call(purpose, _namespace(namespace), unless=404) is None:
                await self._client.call(purpose, "namespaces", {"namespace": namespace}, unless=409)
        body = {
            "name": name,
            "location": self._store.url(folder),
            "schema": {"type": "struct", "schema-id": 0, "fields": fields},
            "stage-create": True,
            "properties": {"format-version": "2"},
        }
        purpose, path = f"create {_name(folder)}", f"{_namespace(levels)}/tables"
        answer = await self._client.call(purpose, path, body, unless=409)
        return None if answer is None else {**answer["metadata"]}

    def _snapshot(self, metadata: Metadata, mirror: MirrorTable) -> list[dict[str, Any]]:
        new, fields, updates = mirror.snapshot, mirror.columns.fields(), []
        # A catalog numbers schemas itself: one that it has keeps its id, and a new one is next.
        shapes = {each["schema-id"]: shape_of(each["fields"]) for each in _schemas(metadata)}
        same = [number for number, shape in shapes.items() if shape == shape_of(fields)]
        schema_id = max(same, default=max(shapes, default=-1) + 1)
        if not same:
            schema = {"type": "struct", "schema-id": schema_id, "fields": fields}
            last = max(metadata.get("last-column-id", 0), mirror.columns.last_id)
            updates.append({"action": "add-schema", "schema": schema, "last-column-id": last})
        if metadata.get("current-schema-id") not in same:
            updates.append({"action": "set-current-schema", "schema-id": schema_id if same else -1})
        else:
            schema_id = metadata["current-schema-id"]
        if not metadata:
            updates += _UNPARTITIONED
        if metadata.get("location") != mirror.head.location:
            updates.append({"action": "set-location", "location": mirror.head.location})
        parent = head_of(metadata).snapshot_id if metadata and mirror.continues else None
        snapshot = {
            "snapshot-id": new.id,
            **({"parent-snapshot-id": parent} if parent else {}),
            "sequence-number": new.sequence,
            # A catalog refuses a history that goes back in time, as after a late publish.
            "timestamp-ms": max(new.timestamp_ms, metadata.get("last-updated-ms", 0)),
            "schema-id": schema_id,
            "manifest-list": self._store.url(new.manifests[0].path),
            "summary": new.summary,
        }
        main = metadata.get("refs", {}).get("main", {}) | {"type": "branch", "snapshot-id": new.id}
        return [
            *updates,
            {"action": "add-snapshot", "snapshot": snapshot},
            {**main, "action": "set-snapshot-ref", "ref-name": "main"},
        ]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
            raise self._client.unreadable() from None


_UNPARTITIONED: list[dict[str, Any]] = [
    {"action": "add-spec", "spec": {"spec-id": 0, "fields": []}},
    {"action": "set-default-spec", "spec-id": -1},
    {"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}},
    {"action": "set-default-sort-order", "sort-order-id": -1},
]


def _creation(staged: Metadata) -> list[dict[str, Any]]:
    """Not with the staged schema, whose field ids are the catalog's choice."""
    return [
        {"action": "assign-uuid", "uuid": staged["table-uuid"]},
        {"action": "upgrade-format-version", "format-version": 2},
        {"action": "set-properties", "updates": _PROPERTIES},
    ]


def _unchanged(metadata: Metadata) -> list[dict[str, Any]]:
    head = head_of(metadata)
    return [
        {"type": "assert-table-uuid", "uuid": head.uuid},
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": head.snapshot_id},
        {"type": "assert-current-schema-id", "current-schema-id": head.schema_id},
        {
            "type": "assert-last-assigned-field-id",
            "last-assigned-field-id": metadata["last-column-id"],
        },
    ]


def _expiry(metadata: Metadata, mirror: MirrorTable) -> list[dict[str, Any]]:
    others = [each for each in _snapshots(metadata) if each["snapshot-id"] != mirror.snapshot.id]
    others.sort(key=lambda each: each["sequence-number"])
    kept = set[int]()
    if mirror.continues:
        recent = (
            e for e in others[1 - MOST_SNAPSHOTS :] if e["sequence-number"] >= mirror.kept_from
        )
        kept = {*pinned_in(metadata), *(each["snapshot-id"] for each in recent)}
    # One each, since catalogs on older releases of Iceberg take no more.
    return [
        {"action": "remove-snapshots", "snapshot-ids": [each["snapshot-id"]]}
        for each in others
        if each["snapshot-id"] not in kept
    ]


def _has_passed(metadata: Metadata, mirror: MirrorTable) -> bool:
    """Whether the table has had this sync's snapshot, or a later sync's."""
    return any(
        each["snapshot-id"] == mirror.snapshot.id
        or (_number(each) > mirror.number and each["sequence-number"] > mirror.snapshot.sequence)
        for each in _snapshots(metadata)
    )


def _has_room(metadata: Metadata, mirror: MirrorTable) -> bool:
    """A commit to another branch takes a sequence number too."""
    return found_in(metadata).sequence < mirror.snapshot.sequence


def _can_hold(metadata: Metadata) -> bool:
    """A mirror's manifests are all of the partition spec 0."""
    specs = {each["spec-id"]: each["fields"] for each in metadata.get("partition-specs", ())}
    return bool(metadata["format-version"] == 2 and specs.get(0) == [])


def _digest(metadata: Metadata) -> str:
    """Of its head, so that none of the catalog's text reaches a manifest."""
    return sha256(head_of(metadata).model_dump_json().encode()).hexdigest()[:32]


def _current_shape(metadata: Metadata) -> object:
    shapes = {each["schema-id"]: each["fields"] for each in _schemas(metadata)}
    return shape_of(shapes[metadata["current-schema-id"]])


def _schemas(metadata: Metadata) -> list[dict[str, Any]]:
    return metadata.get("schemas") or []


def _snapshots(metadata: Metadata) -> list[dict[str, Any]]:
    return [{"sequence-number": 0} | each for each in metadata.get("snapshots") or ()]


def _number(snapshot: dict[str, Any]) -> int:
    """Of the sync that made it, or 0."""
    return int(snapshot.get("summary", {}).get(SYNC_NUMBER, 0))


def _name(folder: str) -> str:
    return folder.replace("/", ".")


def _namespace(levels: list[str]) -> str:
    return f"namespaces/{SEPARATOR.join(quote(each, safe='') for each in levels)}"


def _path(folder: str) -> str:
    *levels, name = folder.split("/")
    return f"{_namespace(levels)}/tables/{quote(name, safe='')}"
