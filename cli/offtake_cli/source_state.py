"""`offtake source state`: the cursors that live beside a source's landed rows."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output
from offtake_cli.interrupts import run_async
from offtake_cli.remote import call

if TYPE_CHECKING:
    from offtake.client import Client
    from offtake.destinations.bronze import Lake, Landing
    from offtake.model.lake import SyncManifest
    from offtake.sources.files import Declared
    from offtake.web.source_documents import SourceState

    Action = Callable[[Declared, Lake, Landing], Awaitable[SyncManifest | None]]
    States = Mapping[str, Sequence[Mapping[str, object]]]

Where = Annotated[
    str,
    typer.Argument(
        metavar="NAME|PATH", help="A source on the service or, with --out, a file or a folder."
    ),
]
LocalOut = Annotated[
    str | None, typer.Option(metavar="DIR", help="With no service: the destination of `sync`.")
]
Out = Annotated[str, typer.Option(metavar="DIR", help="The destination, as given to `sync`.")]
Name = Annotated[
    str | None, typer.Option("--source", metavar="NAME", help="One of several sources in PATH.")
]

app = typer.Typer(rich_markup_mode=None, help="Show, set or reset a source's cursors.")


@app.command(
    epilog=options.examples(
        "offtake source state show shop", "offtake source state show sources/ --out lake"
    )
)
def show(
    path: Where, out: LocalOut = None, name: Name = None, as_json: options.Json = False
) -> None:
    """Show each table's cursor."""
    if out is None:
        _print(_on_service(path, lambda client: client.sources.state(path)), as_json)
        return
    _print(run_async(_each, path, out, name, lambda _, __, landing: landing.chain.last()), as_json)


@app.command(
    "set",
    epilog=options.examples(
        "offtake source state set shop.yaml --out lake --table orders --cursor 2026-01-31T09:30:00Z"
    ),
)
def set_(
    path: Where,
    cursor: Annotated[str, typer.Option(metavar="VALUE", help="A time or a number.")],
    out: LocalOut = None,
    tables: options.Tables = None,
    name: Name = None,
    as_json: options.Json = False,
) -> None:
    """Move cursors. The next sync lands every row from there on, less the window."""
    if out is None:
        moved = _on_service(
            path, lambda client: client.sources.set_cursor(path, cursor, tables or ())
        )
        _print(moved, as_json)
        return

    async def move(declared: "Declared", lake: "Lake", landing: "Landing") -> "SyncManifest":
        from offtake.local.sources import engine_for
        from offtake.model.ids import DEFAULT_TENANT
        from offtake.sync.plan import prepare
        from offtake.sync.state import set_cursor

        engine = await engine_for(declared)
        prepared = await prepare(engine, lake, DEFAULT_TENANT, declared.source, accept_drift=True)
        return await set_cursor(landing, prepared, cursor, tables or ())

    _print(run_async(_each, path, out, name, move, only_one=True, secrets=True), as_json)


@app.command(epilog=options.examples("offtake source state reset shop.yaml --out lake"))
def reset(
    path: Where,
    out: LocalOut = None,
    tables: options.Tables = None,
    name: Name = None,
    as_json: options.Json = False,
) -> None:
    """Forget cursors, so that the next sync lands every row again. No landed row is removed.

    Of change capture, it also drops the slot once no table needs it.
    """
    if out is None:
        left = _on_service(path, lambda client: client.sources.reset(path, tables or ()))
        _print(left, as_json)
        return

    async def forget(declared: "Declared", _: object, landing: "Landing") -> "SyncManifest | None":
        from offtake.local.sources import engine_for
        from offtake.model.ids import DEFAULT_TENANT
        from offtake.sync import state
        from offtake.sync.capture.consumer import LogConsumer

        left = await state.reset(landing, tables or ())
        consumer = LogConsumer(
            landing, DEFAULT_TENANT, declared.source, lambda: engine_for(declared)
        )
        await consumer.was_reset(left)
        return left

    _print(run_async(_each, path, out, name, forget, only_one=True), as_json)


def _on_service(name: str, ask: "Callable[[Client], Awaitable[SourceState]]") -> "States":
    from offtake.model.errors import InvalidInput

    if not re.fullmatch(r"[\w-]+", name):
        raise InvalidInput(
            f"{name!r} is not a source's name.",
            fix="Give the name of a source on the service, or a path and --out.",
        )
    return {name: call(ask).tables}


async def _each(
    path: str,
    out: str,
    name: str | None,
    action: "Action",
    *,
    only_one: bool = False,
    secrets: bool = False,
) -> "States":
    from offtake.local.sources import open_lake
    from offtake.sync.state import describe
    from offtake_cli.source_files import chosen_in, landing_of

    chosen = chosen_in(path, name, only_one=only_one, secrets=secrets)
    async with open_lake(out) as lake:
        return {
            each.source.name: describe(await action(each, lake, landing_of(lake, each)))
            for each in chosen
        }


def _print(states: "States", as_json: bool) -> None:
    if as_json:
        output.document({"sources": [{"source": n, "tables": s} for n, s in states.items()]})
        return
    rows = [
        [name, *("" if t[k] is None else str(t[k]) for k in ("table", "method", "field", "cursor"))]
        for name, tables in states.items()
        for t in tables
    ]
    if rows:
        output.table(("source", "table", "method", "field", "cursor"), rows)
    for name in (name for name, tables in states.items() if not tables):
        output.line(f"{name} has no state here, so its next sync reads everything.")
