"""`offtake discover`: what a source holds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.model.schema import Snapshot, Table

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake discover postgresql://reader@localhost/shop",
        "offtake discover shop.db --table orders",
        "offtake discover job.yaml --json",
    )
)
def discover(
    target: Annotated[
        str,
        typer.Argument(
            metavar="URL_OR_FILE", help="A URL, a job file, a connection file or a data file."
        ),
    ],
    tables: options.Tables = None,
    file_options: options.FileOptions = None,
    as_json: options.Json = False,
) -> None:
    """List a source's tables, with their fields and types."""
    snapshots = run_async(_discover, target, file_options or ())
    if tables:
        snapshots = _only(tables, snapshots)
    if as_json:
        output.document({name: snapshot.document() for name, snapshot in snapshots.items()})
        return
    for position, (name, snapshot) in enumerate(snapshots.items()):
        if position:
            output.line()
        output.line(f"{name}: {output.count(len(snapshot.tables), 'table')}")
        for table in snapshot.tables:
            output.line("", *_describe(table))


async def _discover(target: str, file_options: Sequence[str]) -> "dict[str, Snapshot]":
    from offtake.local.inputs import connections_of
    from offtake.local.job import engine_with
    from offtake.model.ids import DEFAULT_TENANT

    engine = await engine_with(connections_of(target, file_options))
    names = await engine.connections.names(DEFAULT_TENANT)
    return {name: await engine.discover(DEFAULT_TENANT, name) for name in names}


def _only(wanted: Sequence[str], snapshots: "dict[str, Snapshot]") -> "dict[str, Snapshot]":
    from offtake.model.errors import NotFound
    from offtake.model.names import suggest

    for name in wanted:
        if not any(snapshot.table(name) for snapshot in snapshots.values()):
            known = [table.name for snapshot in snapshots.values() for table in snapshot.tables]
            hint = suggest(name, known).strip() or "Leave out --table to list them all."
            raise NotFound(f"There is no table {name!r}.", fix=hint)
    return {
        name: snapshot.model_copy(update={"tables": found})
        for name, snapshot in snapshots.items()
        if (found := tuple(filter(None, map(snapshot.table, wanted))))
    }


def _describe(table: "Table") -> list[str]:
    facts = [table.kind]
    if table.estimated_rows:
        facts.append(f"about {output.count(table.estimated_rows, 'row')}")
    if table.sampled:
        facts.append("fields from a sample")
    rules = {field.name: "not null" for field in table.fields if not field.nullable}
    rules |= dict.fromkeys(table.primary_key, "primary key")
    fields = [(field.name, field.type, rules.get(field.name, "")) for field in table.fields]
    return [f"{table.name} ({', '.join(facts)})", *(f"  {row}" for row in output.columns(fields))]
