"""From what a sync read to each mirror's next snapshot, staged for the manifest to commit."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from uuid import uuid4

from offtake.destinations.bronze import Landing, SyncTarget
from offtake.destinations.iceberg.catalog import SYNC_NUMBER, ForeignSnapshot, FoundTable
from offtake.destinations.iceberg.compaction import compacted
from offtake.destinations.iceberg.files import TableFiles, in_thread, paired
from offtake.destinations.iceberg.keys import MirrorKey, SortedKeys
from offtake.destinations.iceberg.merge import gather
from offtake.model.errors import Corrupt, InexactValue, OfftakeError
from offtake.model.lake import TableFolder
from offtake.model.manifest import Blob, TableObject
from offtake.model.mirror import CatalogStanding, MirrorFile, MirrorSnapshot, MirrorTable, TableHead
from offtake.sync.mirror.catalog import check_unchanged, standing_of
from offtake.sync.mirror.cleanup import Cleanup
from offtake.sync.mirror.files import files_of
from offtake.sync.records import MirrorChange, MirrorWork, Prepared, Produced, Work


async def with_mirrors(
    landing: Landing,
    prepared: Prepared,
    results: Mapping[str, Produced],
    objects: Sequence[TableObject],
) -> dict[str, TableFolder]:
    """The manifest's folders. Nothing that a reader can see changes.

    Once the manifest exists, by this sync's hand or another's, the files here may be gone. They
    are then not needed: creating it again gives the one that stands, or says who won.
    """
    number = prepared.target.number
    try:
        if not await landing.chain.is_taken(number):
            return await _folders(landing, prepared, results, objects)
    except OfftakeError:
        if not await landing.chain.is_taken(number):
            raise
    return {}


async def _folders(
    landing: Landing,
    prepared: Prepared,
    results: Mapping[str, Produced],
    objects: Sequence[TableObject],
) -> dict[str, TableFolder]:
    folders, cleanup = dict(prepared.folders), Cleanup(landing, prepared.target)
    by_output = defaultdict[str, list[TableObject]](list)
    for each in objects:
        by_output[each.table].append(each)
    for work in prepared.work:
        mirror, result = work.mirror, results[work.output]
        if not (mirror and result.mirror and result.extent):
            continue
        table, own = mirror.base, by_output[work.output]
        if not table or result.extent.whole or own or result.mirror.deletes or _owes(work, table):
            files = files_of(landing, work)
            build = partial(_next, files, work, mirror, result.mirror, own, result.extent.whole)
            try:
                table = await in_thread(build)
            except Corrupt as error:
                error.fix = f"Sync with --full --table {work.output}."
                raise
        table = await cleanup.of(work.output, table, _pinned(mirror.found, mirror.standing))
        if table.number == prepared.target.number:
            found = await landing.catalog.find(mirror.folder)
            if (found and found.head) != table.replaces:
                raise ForeignSnapshot(mirror.folder)
            await check_unchanged(landing, mirror.folder, mirror.standing)
        folders[work.output] = replace(folders[work.output], mirror=table)
    for output in sorted(folders.keys() - {work.output for work in prepared.work}):
        if (unread := folders[output].mirror) and unread.has_retired_files:
            unread = await _cleaned_unread(landing, prepared.target, cleanup, output, unread)
            folders[output] = replace(folders[output], mirror=unread)
    return {
        name: replace(folder, mirror=folder.mirror.repeated())
        if folder.mirror and folder.mirror.number != prepared.target.number
        else folder
        for name, folder in folders.items()
    }


async def _cleaned_unread(
    landing: Landing, target: SyncTarget, cleanup: Cleanup, output: str, table: MirrorTable
) -> MirrorTable:
    """A table that has left the source would else hold its old files and manifests for ever."""
    if (cleaned := await cleanup.of(output, table, None)).number != target.number:
        return cleaned  # no file is due, so no catalog is asked
    folder = f"{target.land.folder}/{output}"
    found = await landing.catalog.find(folder)
    standing = await standing_of(landing, folder, table) if table.catalog else None
    if not (found and found.head == table.head) or (standing and standing.is_foreign):
        # Whoever has the table now may need those files, so they are left to them.
        return table.model_copy(update={"cleaned": table.last_retired})
    cleaned = await cleanup.of(output, table, _pinned(found, standing))
    if table.catalog and not (standing and standing.is_level):
        # Publishing would put it back in a catalog that it was dropped from.
        return cleaned.model_copy(update={"catalog": None, "had_catalog": True})
    return cleaned


def _pinned(found: FoundTable | None, standing: CatalogStanding | None) -> int | None:
    pins = (each.pinned for each in (found, standing) if each)
    return min((each for each in pins if each is not None), default=None)


def _owes(work: Work, table: MirrorTable) -> bool:
    """Whether it needs a new snapshot of the same rows, for its catalog or its `deleteFiles`."""
    is_behind = work.mirror and work.mirror.owes_catalog
    return bool(is_behind or (table.deletes and not work.target.land.delete_files))


def _next(
    table: TableFiles,
    work: Work,
    mirror: MirrorWork,
    change: MirrorChange,
    objects: Sequence[TableObject],
    is_whole: bool,
) -> MirrorTable:
    target, base, found, columns = work.target, mirror.base, mirror.found, change.columns
    key = MirrorKey.of(work.inputs[0].step.label, mirror.key, columns.types)
    if any(each.types != columns.types for each in objects):
        raise InexactValue(f"The parts of {work.output} have different types.", fix="Sync again.")
    new = [*map(MirrorFile.of, objects)]
    old, old_deletes = (base.files, base.deletes) if base and not is_whole else ((), ())
    live = paired([*old, *new], [*old_deletes, *change.deletes])
    if is_whole and key:
        with SortedKeys(unique=key) as keys:
            gather(keys, key, columns, (table.open(*file) for file in live))
    # The rows of a source's file are found by their order.
    in_order = work.inputs[0].state.method == "files"
    live = compacted(table, columns, live, delete_files=target.land.delete_files, in_order=in_order)
    files: Sequence[MirrorFile] = [
        it.data.model_copy(update={"deleted": it.deleted}) for it in live
    ]
    deletes: Sequence[MirrorFile] = [each for it in live for each in it.deletes]
    snapshot_id = secrets.randbits(62) + 1
    sequence = max(each.sequence if each else 0 for each in (found, mirror.standing)) + 1
    bounded = key.bounded if key else None

    def landed(file: MirrorFile) -> MirrorFile:
        if not file.key:
            return file
        bounds = table.open(file).bounds(bounded) if bounded and not file.data_path else None
        added = {"snapshot_id": snapshot_id, "sequence": sequence, "bounds": bounds}
        return file.model_copy(update={**added, "key": None, "stored_sha256": None})

    published = {file.path for file in new}  # as the sync's objects
    staged = [file for file in (*files, *deletes) if file.key and file.path not in published]
    files, deletes = tuple(map(landed, files)), tuple(map(landed, deletes))
    last = base if mirror.continues else None
    schema_id = found.schema_id + 1 if found else 0
    if last and last.columns.fields() == columns.fields():
        schema_id = last.head.schema_id
    # Only here, since a sync that changes nothing need not wait for pyiceberg to load.
    from offtake.destinations.iceberg.snapshot import write_manifests

    manifests = write_manifests(
        table,
        columns,
        files,
        deletes,
        bounded=bounded,
        schema_id=schema_id,
        snapshot_id=snapshot_id,
        parent_id=last.snapshot.id if last else None,
        sequence=sequence,
    )
    is_append = not (change.deletes or staged or (is_whole and last and last.files))
    summary = {
        "operation": "append" if is_append else "overwrite",
        "total-records": sum(file.row_count for file in files),
        "total-data-files": len(files),
        "total-delete-files": len(deletes),
        "total-position-deletes": sum(file.deleted for file in files),
        "total-equality-deletes": 0,
        "total-files-size": sum(file.size_bytes for file in (*files, *deletes)),
        SYNC_NUMBER: target.number,
    }
    after = MirrorTable(
        number=target.number,
        head=TableHead(
            uuid=(found and found.head.uuid) or str(uuid4()),
            location=table.store.url(mirror.folder),
            snapshot_id=snapshot_id,
            schema_id=schema_id,
        ),
        columns=columns,
        settings=mirror.settings,
        files=files,
        deletes=deletes,
        snapshot=MirrorSnapshot(
            id=snapshot_id,
            sequence=sequence,
            # Readers refuse a history that goes back in time, as under a slow clock.
            timestamp_ms=max(
                time.time_ns() // 10**6, last.snapshot.timestamp_ms + 1 if last else 0
            ),
            summary={name: str(value) for name, value in summary.items()},
            manifests=tuple(each.model_copy(update={"key": None}) for each in manifests),
        ),
        staged=(*_blobs(staged), *manifests),
        replaces=found.head if found else None,
        catalog=mirror.standing.entry if mirror.standing else None,
        had_catalog=bool(base and (base.catalog or base.had_catalog)),
        continues=mirror.continues,
        cleaned=base.cleaned if base and base.has_retired_files else target.number - 1,
        kept_from=last.kept_from if last else 0,
    )
    retired = tuple(sorted(published.union(base.paths if base else ()) - after.paths))
    return after.model_copy(
        update={"retired": retired, "last_retired": target.number * bool(retired)}
    )


def _blobs(files: Iterable[MirrorFile]) -> list[Blob]:
    return [Blob.model_validate(dict(file), extra="ignore") for file in files]
