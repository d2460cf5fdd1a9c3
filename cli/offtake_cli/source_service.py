"""The `offtake source` commands that talk to a running service."""

import difflib
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output
from offtake_cli.job_report import RequestId, followed, report_started
from offtake_cli.remote import call

if TYPE_CHECKING:
    from offtake.client import Client
    from offtake.model.status import JobView
    from offtake.web.source_documents import Applied, Difference, SourceView

Name = Annotated[str, typer.Argument(metavar="NAME", help="The source's name.")]
Rebind = Annotated[
    bool, typer.Option("--rebind-secrets", help="Let a secret go to a host that is new to it.")
]

_MARKS = {"create": "+", "update": "~", "retire": "-", "unchanged": "="}

app = typer.Typer(rich_markup_mode=None)


@app.command(epilog=options.examples("offtake source diff sources/"))
def diff(path: options.SourcePath, rebind: Rebind = False, as_json: options.Json = False) -> None:
    """Show what `apply` would do, with secrets masked."""
    _apply(path, rebind, as_json, dry_run=True)


@app.command(epilog=options.examples("offtake source apply sources/"))
def apply(path: options.SourcePath, rebind: Rebind = False, as_json: options.Json = False) -> None:
    """Give the service these sources and their models, all or none.

    In a folder, a file that was deleted retires its source. One file retires nothing.
    """
    _apply(path, rebind, as_json, dry_run=False)


@app.command(epilog=options.examples("offtake source run shop --wait"))
def run(
    name: Name,
    wait: options.Wait = False,
    tables: options.Tables = None,
    full: options.Full = False,
    accept_drift: options.AcceptDrift = False,
    compare: options.Compare = False,
    request_id: RequestId = None,
    as_json: options.Json = False,
) -> None:
    """Sync a source now, on the service. Without --wait, print only the job's id."""

    async def start(client: "Client") -> "JobView":
        job = await client.sources.sync(
            name,
            full=full,
            accept_drift=accept_drift,
            compare=compare,
            tables=tables or (),
            request_id=request_id,
        )
        return await followed(client, job) if wait else job

    report_started(call(start), wait, as_json)


@app.command("list", epilog=options.examples("offtake source list"))
def list_(as_json: options.Json = False) -> None:
    """List the service's sources, with their last and next syncs."""
    found = call(_listed)
    if as_json:
        output.document({"sources": [each.model_dump(exclude_none=True) for each in found]})
    elif found:
        header = ("NAME", "TYPE", "LANDS IN", "LAST SYNC (UTC)", "STATUS", "ROWS", "NEXT (UTC)")
        output.table(header, map(_row, found), right=(5,))
    else:
        output.note("The service has no sources. Give it some with `offtake source apply`.")


@app.command(epilog=options.examples("offtake source retire shop"))
def retire(name: Name, as_json: options.Json = False) -> None:
    """Remove a source's schedule and cursors from the service. What has landed stays."""
    from offtake.web.source_documents import Application

    application = Application.parse({"retire": [name]}, "name")
    _show(call(lambda client: client.sources.apply(application)), as_json, dry_run=False)


async def _listed(client: "Client") -> "list[SourceView]":
    return [each async for each in client.sources.list()]


def _apply(path: str, rebind: bool, as_json: bool, *, dry_run: bool) -> None:
    from offtake.sources.files import no_source
    from offtake.web.source_documents import Application, Offered
    from offtake_cli.source_files import declared_in
    from offtake_cli.source_origins import Project

    declared = declared_in(path, empty_ok=True)
    place = options.local_path(path)
    folder = (place if place.is_dir() else place.parent).resolve()
    project = Project.of(folder)
    offered = [
        Offered(source=each.source.reveal(), origin=project.origin(each.file)) for each in declared
    ]

    async def send(client: "Client") -> "Applied":
        applied = await _listed(client) if place.is_dir() else []
        gone, kept = project.orphans(folder, declared, applied)
        for name, file in kept.items():
            output.note(
                f"Warning: {file} declares no source, so {name} stays as it is."
                f" To retire it, delete the file or run `offtake source retire {name}`."
            )
        if not (offered or gone):
            raise no_source(place)
        return await client.sources.apply(
            Application(
                sources=tuple(offered), retire=tuple(gone), rebind_secrets=rebind, dry_run=dry_run
            )
        )

    _show(call(send), as_json, dry_run=dry_run)


def _show(applied: "Applied", as_json: bool, *, dry_run: bool) -> None:
    if as_json:
        output.document({"applied": not dry_run} | applied.model_dump(exclude_none=True))
        return
    for change in applied.changes:
        output.line(f"{_MARKS[change.action]} {change.name}: {change.action}")
        for each in change.differences if dry_run or change.action == "update" else ():
            output.line(*(f"    {line}" for line in _spelled(each)))
    for moved in applied.rebindings:
        output.line(
            f"! secret {moved.secret}: {', '.join(moved.before)} -> {', '.join(moved.after)}"
        )
    changed = output.count(sum(each.action != "unchanged" for each in applied.changes), "change")
    output.line(f"{changed} to apply." if dry_run else f"Applied {changed}.")


def _spelled(difference: "Difference") -> list[str]:
    from offtake.documents import json

    path, sides = difference.path, (difference.before, difference.after)
    if any(isinstance(side, str) and "\n" in side for side in sides):
        old, new = (str(side or "").expandtabs().splitlines() for side in sides)
        lines = [*difflib.unified_diff(old, new, lineterm="")][2:]
        return [f"{path}:", *(f"  {line}" for line in lines)]
    before, after = ("(none)" if each is None else json.dumps(each).decode() for each in sides)
    return [f"{path}: {after}" if sides[0] is None else f"{path}: {before} -> {after}"]


def _row(source: "SourceView") -> tuple[str, ...]:
    last, due = source.last_sync, source.next_sync_at
    return (
        source.name,
        source.type,
        source.land,
        f"{last.created_at:%Y-%m-%d %H:%M:%S}" if last else "",
        last.status if last else "",
        f"{last.result.row_count:,}" if last and last.result else "",
        f"{due:%Y-%m-%d %H:%M}" if due else "",
    )
