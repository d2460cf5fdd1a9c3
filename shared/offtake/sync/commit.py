"""The last phase: one numbered manifest lands every output and moves every cursor, or none."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from offtake.destinations.bronze import Lake, Landing, Overtaken, SyncTarget
from offtake.destinations.iceberg.catalog import ForeignSnapshot
from offtake.destinations.owners import TableTaken
from offtake.model.drift import Drift
from offtake.model.errors import OfftakeError, WriteFailed
from offtake.model.lake import Extent, SyncManifest, TableFolder, TableState
from offtake.model.manifest import Manifest, TableObject
from offtake.model.mirror import KeyNotUnique
from offtake.store.objects import Staged
from offtake.sync.drift import Drifted, accumulated, compare
from offtake.sync.folders import with_types
from offtake.sync.records import Prepared, Produced

REFUSALS = (Overtaken, Drifted, TableTaken, ForeignSnapshot, KeyNotUnique)


async def commit(
    lake: Lake, prepared: Prepared, produced: Sequence[Produced], staged: Mapping[str, Staged]
) -> SyncManifest:
    """`staged` has the rows of each output that has any. Safe to repeat for the same sync.

    After one of REFUSALS, nothing landed, or later syncs have outlived it. After any other error
    the sync may have committed, so its staging must stay: the next publishes it or sweeps it away.
    """
    target = prepared.target
    landing = lake.of(target)
    results = {each.output: each for each in produced}
    objects, tables, drift = list[TableObject](), list(prepared.carried), list(prepared.table_drift)
    encoding, folders = target.land.encoding, dict(prepared.folders)
    for work in prepared.work:
        result = results[work.output]
        for table, state in zip(work.inputs, result.states, strict=True):
            # A read that started the table afresh has a new shape by the user's own choice.
            before = table.state.fields if state.since == table.state.since else ()
            fields = accumulated(before, state.fields) if table.sampled else state.fields
            drift += compare(state.table, before, fields)
            tables.append(replace(state, fields=fields))
        if result.row_count and encoding.is_typed and not work.mirror:
            folders[work.output] = with_types(folders[work.output], result.types or ())
        objects += result.parts
        if result.row_count:
            objects.append(
                TableObject(
                    config_name=target.source,
                    table=work.output,
                    path=work.path,
                    fields=result.fields,
                    row_count=result.row_count,
                    format=encoding.format,
                    compression=encoding.compression,
                    types=result.types,
                    masks=result.masks,
                    skipped=result.skipped,
                    **dict(staged[work.output]),
                )
            )
    warnings = [*prepared.warnings, *(warning for each in produced for warning in each.warnings)]
    drift = [*dict.fromkeys(drift)]  # two models may read one table
    held = [each.log_held_bytes for each in produced if each.log_held_bytes is not None]
    deletes = [each.deletes for each in produced if each.deletes]
    try:
        if prepared.on_drift == "fail" and {*drift}.difference(prepared.accepted):
            # With those that only a plan can see, or accepting this list would fail the next plan.
            raise Drifted(target.source, [*dict.fromkeys((*prepared.accepted, *drift))])
        mirrored = [work.output for work in prepared.work if work.mirror]
        await landing.owners.claim({*mirrored, *(entry.table for entry in (*objects, *deletes))})
        if mirrored:
            from offtake.sync.mirror.commit import with_mirrors

            folders = await with_mirrors(landing, prepared, results, objects)
        return await land(
            landing,
            target,
            tables,
            objects,
            warnings,
            drift,
            modelled=prepared.modelled,
            folders=folders,
            deletes=deletes,
            extents=_copied(prepared, tables)
            | {it.output: it.extent for it in produced if it.extent},
            log_held_bytes=max(held, default=None),
        )
    except REFUSALS as refusal:
        with suppress(OfftakeError):
            await landing.discard(target)
            # Parts from two moments may share a `key` that is not the one they were split by.
            if isinstance(refusal, KeyNotUnique):
                await landing.discard(landing.shelf(target)[1])
        raise


def _copied(prepared: Prepared, tables: Sequence[TableState]) -> dict[str, Extent]:
    """Whoever rebuilds captured tables by their extents needs one for the others too."""
    if not any(state.method == "cdc" for state in tables):
        return {}
    return {
        work.output: Extent(whole=True, reason="it is not captured")
        for work in prepared.work
        if all(table.state.method == "full" for table in work.inputs)
    }


async def land(
    landing: Landing,
    target: SyncTarget,
    tables: Sequence[TableState],
    objects: Sequence[TableObject] = (),
    warnings: Sequence[str] = (),
    drift: Sequence[Drift] = (),
    *,
    modelled: tuple[str, ...] | None,
    folders: Mapping[str, TableFolder] | None,
    deletes: Sequence[TableObject] = (),
    extents: Mapping[str, Extent] | None = None,
    log_held_bytes: int | None = None,
) -> SyncManifest:
    job = Manifest.of(target.sync_id, target.tenant, datetime.now(UTC), objects, warnings)
    manifest = await landing.create(
        target,
        SyncManifest(
            **dict(job),
            sync_id=target.sync_id,
            source=target.source,
            number=target.number,
            tables=tuple(sorted(tables, key=lambda state: state.id)),
            drift=tuple(drift),
            modelled=modelled,
            folders={n: f for n, f in (folders or {}).items() if f != TableFolder()} or None,
            deletes=tuple(deletes) or None,
            extents=dict(extents or {}) or None,
            log_held_bytes=log_held_bytes,
        ),
    )
    try:
        foreign = await landing.publish(manifest)
    except OfftakeError as error:
        error.message += " The sync is committed, and the next one will finish publishing it."
        raise
    await landing.check_unexpired(manifest.number)
    with suppress(OfftakeError):  # all has landed, and the next sync sweeps again
        await landing.sweep(manifest)
    # Not raised as one of REFUSALS, which say that nothing landed: the other tables have.
    for refusal in map(ForeignSnapshot, foreign):
        raise WriteFailed(refusal.message, fix=refusal.fix)
    return manifest
