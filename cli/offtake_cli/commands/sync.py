"""`offtake sync`: declared sources into bronze, in this process."""

from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output, source_state
from offtake_cli.running import run_async

if TYPE_CHECKING:
    from offtake.model.errors import OfftakeError
    from offtake.model.lake import SyncManifest

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake sync sources/ --out lake",
        "offtake sync sources/shop.yaml --out s3://lake/raw --full --table orders",
    )
)
def sync(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A source file, or a folder of them.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or s3://bucket/prefix.")],
    tables: options.Tables = None,
    name: source_state.Name = None,
    full: options.Full = False,
    accept_drift: options.AcceptDrift = False,
    sign: options.Sign = None,
    as_json: options.Json = False,
) -> None:
    """Land each source's new and changed rows, with no service.

    A source lands whole or not at all, and one that fails does not stop the others.
    With --table, the other tables are not read, and keep their cursors.
    """
    from offtake.model.errors import Failed
    from offtake.model.report import ErrorInfo

    manifests, errors = run_async(
        _sync, path, out, name, tables or [], full, accept_drift, sign, as_json
    )
    if len(manifests) + len(errors) == 1:
        for error in errors.values():
            raise error
        if as_json:
            output.write(manifests[0].render())
        return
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
        raise typer.Exit(1 if worked else 2)


async def _sync(
    path: str,
    out: str,
    source: str | None,
    tables: list[str],
    full: bool,
    accept_drift: bool,
    sign: str | None,
    quiet: bool,
) -> "tuple[list[SyncManifest], dict[str, OfftakeError]]":
    from offtake.local.sources import engine_for, open_lake
    from offtake.sync.local import Synced, sync_each
    from offtake_cli.progress import live_progress
    from offtake_cli.syncing import chosen_in

    sources = chosen_in(path, source, only_one=bool(tables), secrets=True)
    manifests, errors = [], {}
    async with open_lake(out, sign) as lake:
        async for name, outcome in sync_each(
            sources,
            engine_for,
            lake,
            full=full,
            accept_drift=accept_drift,
            tables=tables,
            watch=live_progress,
        ):
            if not isinstance(outcome, Synced):
                errors[name] = outcome
                continue
            manifest = outcome.manifest
            manifests.append(manifest)
            if not quiet:
                _show(manifest, out, outcome.outputs, outcome.seconds)
            for change in manifest.drift:
                output.note(f"Drift: {change}")
            for warning in manifest.warnings:
                output.note(f"Warning: {warning}")
    return manifests, errors


def _show(manifest: "SyncManifest", out: str, tables: int, seconds: float) -> None:
    from offtake_cli.destination import list_objects

    if manifest.objects:
        list_objects(manifest, out)
    rows = output.count(manifest.row_count, "new row")
    output.line(f"{manifest.source}: {rows} in {output.count(tables, 'table')}, {seconds:.1f} s.")
