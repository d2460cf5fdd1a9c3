"""`offtake source`: checking source files, applying them, and their state."""

import os
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output, source_service, source_state
from offtake_cli.failure import FAILED, REFUSED
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.model.connection import Connection
    from offtake.sources.files import Declared
    from offtake.sync.checks import Check


app = typer.Typer(rich_markup_mode=None)
app.add_typer(source_service.app)
app.add_typer(source_state.app, name="state", no_args_is_help=True)


@app.callback()
def source() -> None:
    """Check and apply declared sources, and manage their cursors."""


@app.command(epilog=options.examples("offtake source lint sources/"))
def lint(path: options.SourcePath, as_json: options.Json = False) -> None:
    """Report every mistake, with its file, line, rule and fix. Connects to nothing."""
    from offtake.local.sources import loaded_from

    loaded = loaded_from(path, secrets=False)
    errors = len(loaded.errors)
    if as_json:
        names = [each.source.name for each in loaded.declared]
        findings = [vars(finding) for finding in loaded.findings]
        output.document({"valid": not errors, "sources": names, "findings": findings})
    else:
        counts = [
            output.count(len(loaded.declared), "valid source"),
            output.count(errors, "error"),
            output.count(len(loaded.findings) - errors, "warning"),
        ]
        output.line(*map(str, loaded.findings), f"{', '.join(counts)}.")
    if errors:
        raise typer.Exit(REFUSED)


@app.command("test", epilog=options.examples("offtake source test sources/shop.yaml"))
def check(path: options.SourcePath, as_json: options.Json = False) -> None:
    """Check the secret, network, login, tables, cursors and log. Lands nothing."""
    results = run_async(_check, path)
    passed = all(each.ok for checks in results.values() for each in checks)
    if as_json:
        sources = [
            {"source": name, "checks": [each.document() for each in checks]}
            for name, checks in results.items()
        ]
        output.document({"ok": passed, "sources": sources})
    else:
        rows = [
            (name, "ok" if c.ok else "FAILED", f"{c.check} {c.subject or ''}", c.detail or "")
            for name, checks in results.items()
            for c in checks
        ]
        output.line(*output.columns(rows))
    if not passed:
        raise typer.Exit(FAILED)


async def _check(path: str) -> "dict[str, list[Check]]":
    from offtake.local.sources import engine_for
    from offtake.model.ids import DEFAULT_TENANT
    from offtake.sync.checks import checks
    from offtake_cli.source_files import declared_in

    return {
        each.source.name: [
            found async for found in checks(DEFAULT_TENANT, each.source, partial(engine_for, each))
        ]
        for each in declared_in(path)
    }


@app.command(epilog=options.examples("offtake source prereqs sources/shop.yaml > grants.sql"))
def prereqs(path: options.SourcePath, as_json: options.Json = False) -> None:
    """Print the grants of a jdbc source, and the set-up of change capture, as SQL. Runs nothing."""
    from offtake.sources.prereqs import prerequisites
    from offtake_cli.source_files import declared_in

    def stored(declared: "Declared") -> "Connection | None":
        if declared.source.type == "connection" and declared.source.captures:
            return declared.connect(lambda name: "", os.environ)
        return None

    sources = declared_in(path, secrets=False)
    chosen = [it for it in sources if it.source.type == "jdbc" or it.source.captures] or sources
    steps = {each.source.name: prerequisites(each.source, stored(each)) for each in chosen}
    if as_json:
        listed = [
            {"source": name, "steps": [step.document() for step in own]}
            for name, own in steps.items()
        ]
        output.document({"sources": listed})
        return
    for name, own in steps.items():
        for step in own:
            output.line(f"-- {name}, {step.step}: {step.description}", *step.sql)


@app.command(epilog=options.examples("offtake source read shop.yaml --out lake --table orders"))
def read(
    path: options.SourcePath,
    out: source_state.Out,
    table: Annotated[str, typer.Option(metavar="NAME", help="The table, as it landed.")],
    name: source_state.Name = None,
) -> None:
    """Print a table's landed rows, oldest first, or its mirror. Files are checked and unsealed."""
    run_async(_read, path, out, table, name)


async def _read(path: str, out: str, table: str, name: str | None) -> None:
    from offtake.local.sources import open_lake
    from offtake.model.errors import NotFound
    from offtake.sync.history import landed_blocks
    from offtake_cli.source_files import chosen_in, landing_of

    (declared,) = chosen_in(path, name, only_one=True)
    async with open_lake(out) as lake:
        landing = landing_of(lake, declared)
        last = await landing.settled()
        known = sorted({state.output for state in last.tables}) if last else []
        if last is None or not (table in known or await landing.has_rows(table)):
            raise NotFound(
                f"{declared.source.name} has landed no table {table!r} here.",
                fix=f"Choose from {', '.join(known)}." if known else "Check --out.",
            )
        numbers = range(max(last.folder(table).since, last.first_kept), last.number + 1)
        lines = landed_blocks(landing, table, numbers)
        if mirror := last.folder(table).mirror:
            from offtake.sync.mirror.lines import mirror_lines

            lines = mirror_lines(landing, mirror)
        async with aclosing(lines) as blocks:
            async for data in blocks:
                output.write(data)
