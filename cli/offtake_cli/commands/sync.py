"""`offtake sync`: declared sources into bronze, in this process."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output, source_state
from offtake_cli.failure import FAILED, REFUSED
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.model.errors import OfftakeError
    from offtake.model.lake import SyncManifest
    from offtake.sync.local import Synced

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake sync sources/ --out lake",
        "offtake sync sources/shop.yaml --out s3://lake/raw --full --table orders",
    )
)
def sync(
    path: options.SourcePath,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or s3://bucket/prefix.")],
    tables: options.Tables = None,
    name: source_state.Name = None,
    full: options.Full = False,
    accept_drift: options.AcceptDrift = False,
    compare: options.Compare = False,
    follow: Annotated[
        bool,
        typer.Option("--follow", help="With change capture: keep syncing changes until stopped."),
    ] = False,
    sign: options.Sign = None,
    as_json: options.Json = False,
) -> None:
    """Land each source's new and changed rows, with no service.

    A source lands whole or not at all, and one that fails does not stop the others.
    With --table, the other tables are not read, and keep their cursors.
    """
    from offtake.model.errors import Failed, InvalidInput
    from offtake.model.report import ErrorInfo

    if follow:
        if full or tables or compare:
            raise InvalidInput(
                "--follow takes none of --full, --table and --compare.", fix="Run that first."
            )
        raise [*run_async(_follow, path, out, name, accept_drift, sign, as_json).values()][-1]
    flags = {"full": full, "accept_drift": accept_drift, "compare": compare, "tables": tables or ()}
    manifests, errors = run_async(_sync, path, out, name, flags, sign, as_json)
    differed = any(manifest.differed for manifest in manifests)
    if len(manifests) + len(errors) == 1:
        for error in errors.values():
            raise error
        if as_json:
            output.write(manifests[0].render())
        raise typer.Exit(int(differed))
    for name, error in errors.items():
        details = [*map(str, getattr(error, "problems", ())), *filter(None, [error.fix])]
        output.note(f"Error in {name}: {error.message}", *(f"  {each}" for each in details))
    if as_json:
        failures = [{"source": name, **ErrorInfo.of(e).document()} for name, e in errors.items()]
        output.document(
            {
                "rowCount": sum(manifest.row_count for manifest in manifests),
                "syncs": [manifest.document() for manifest in manifests],
                "failures": failures,
            }
        )
    if errors:
        # Exit 2 would say that nothing was done.
        worked = manifests or any(isinstance(error, Failed) for error in errors.values())
        raise typer.Exit(FAILED if worked else REFUSED)
    raise typer.Exit(int(differed))


async def _sync(
    path: str,
    out: str,
    source: str | None,
    flags: Mapping[str, object],
    sign: str | None,
    as_json: bool,
) -> "tuple[list[SyncManifest], dict[str, OfftakeError]]":
    from offtake.local.sources import sync_each
    from offtake_cli.progress import live_progress
    from offtake_cli.source_files import chosen_in

    def report(synced: "Synced") -> None:
        if not as_json:
            _show(synced, out)
        output.note(*_notes(synced))

    sources = chosen_in(path, source, only_one=bool(flags["tables"]), secrets=True)
    return await sync_each(sources, out, flags, sign, live_progress, report)


async def _follow(
    path: str, out: str, source: str | None, accept_drift: bool, sign: str | None, as_json: bool
) -> "dict[str, OfftakeError]":
    """With `as_json`, each manifest is a line."""
    from offtake.documents import json
    from offtake.local.sources import engine_for, open_lake
    from offtake.sync.follow import follow
    from offtake.sync.local import Synced
    from offtake_cli.source_files import chosen_in

    said: dict[str, list[str]] = {}

    def report(name: str, outcome: "Synced | OfftakeError") -> None:
        if not isinstance(outcome, Synced):
            output.note(f"Error in {name}: {outcome}")
            return
        if as_json:
            output.write(json.dumps(outcome.manifest.document()) + b"\n")
        else:
            _show(outcome, out)
        notes = _notes(outcome)
        output.note(*(note for note in notes if note not in said.get(name, ())))
        said[name] = notes

    sources = chosen_in(path, source, only_one=False, secrets=True)
    async with open_lake(out, sign) as lake:
        return await follow(sources, engine_for, lake, report, accept_drift=accept_drift)


def _notes(synced: "Synced") -> list[str]:
    warnings = [*synced.manifest.warnings]
    if synced.unreleased:
        warnings.append(f"All has landed, but the source still keeps its log. {synced.unreleased}")
    drift = (f"Drift: {change}" for change in synced.manifest.drift)
    repairs = (
        f"Repaired: the mirror of {name} had {found}."
        for name, found in synced.manifest.differed.items()
    )
    return [*drift, *repairs, *(f"Warning: {warning}" for warning in warnings)]


def _mirrors(manifest: "SyncManifest", out: str) -> Iterator[tuple[str, str, str]]:
    """Each one's folder, its rows, and what the sync did to it."""
    written = {entry.table: entry.row_count for entry in manifest.objects}
    for name, extent in (manifest.extents or {}).items():
        if mirror := manifest.folder(name).mirror:
            done = f"{written.get(name, 0):,} new or changed, {extent.removed or 0:,} gone"
            if extent.whole:
                done = f"copied whole, as {extent.reason}"
            elif extent.compared:
                done += "; equal to the source"
            folder = mirror.snapshot.manifests[0].path.rpartition("/manifests/")[0]
            yield f"{out.rstrip('/')}/{folder}", output.count(mirror.row_count, "row"), done


def _show(synced: "Synced", out: str) -> None:
    from offtake_cli.results import list_objects

    manifest = synced.manifest
    if mirrors := [*_mirrors(manifest, out)]:
        output.line(*output.columns(mirrors, right=(1,)))
    elif manifest.objects:
        list_objects(manifest, out)
    rows = output.count(manifest.row_count, "new row")
    removed = sum(each.removed or 0 for each in (manifest.extents or {}).values())
    if gone := removed + sum(each.row_count for each in manifest.deletes or ()):
        rows += f" and {gone:,} gone"
    tables = output.count(synced.outputs, "table")
    output.line(f"{manifest.source}: {rows} in {tables}, {synced.seconds:.1f} s.")
    if manifest.log_held_bytes is not None:
        output.line(f"The source was holding {output.size(manifest.log_held_bytes)} of log for it.")
