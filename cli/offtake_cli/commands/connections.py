"""`offtake connections`: a service's stored connections."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from offtake_cli import options, output
from offtake_cli.failure import FAILED
from offtake_cli.remote import call

if TYPE_CHECKING:
    from offtake.client import Client
    from offtake.documents.document import UserDocument

app = typer.Typer(help="Add, inspect and change the connections of a running service.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The connection's configName.")]


@app.command(epilog=options.examples("offtake connections add shop.yaml"))
def add(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A connection, or a list under `connections`.")
    ],
    as_json: options.Json = False,
) -> None:
    """Store the connections of a YAML or JSON file. ${NAME} comes from this shell's environment."""
    from offtake.local import job_file

    document = job_file.read(options.local_path(file), "connection file")
    several = isinstance(document.data, dict) and "connections" in document.data
    found = job_file.connections_in(document) if several else [job_file.connection_at(document)]

    async def create(client: "Client") -> list[dict[str, Any]]:
        added = []
        for connection in found:
            added.append(await client.connections.create(connection))
            (output.note if as_json else output.line)(f"Added {connection.config_name}.")
        return added

    added = call(create)
    if as_json:
        output.document({"connections": added} if several else added[0])


@app.command("list", epilog=options.examples("offtake connections list"))
def list_(as_json: options.Json = False) -> None:
    """List the connections."""

    async def fetch(client: "Client") -> list[dict[str, Any]]:
        return [connection async for connection in client.connections.list()]

    found = call(fetch)
    if as_json:
        output.document({"connections": found})
    elif found:
        rows = [(each["configName"], each["type"], _place(each)) for each in found]
        output.table(("NAME", "TYPE", "PLACE"), rows)
    else:
        output.note("There are no connections. Add one with `offtake connections add FILE`.")


@app.command(epilog=options.examples("offtake connections show shop"))
def show(name: Name, as_json: options.AlwaysJson = False) -> None:
    """Print a connection as JSON, with its secrets masked."""
    output.document(call(lambda client: client.connections.get(name)))


@app.command("test", epilog=options.examples("offtake connections test shop"))
def try_out(name: Name, as_json: options.Json = False) -> None:
    """Have the service connect and log in. Exits 1 if it cannot."""
    outcome = call(lambda client: client.connections.test(name))
    if as_json:
        output.document(outcome.document())
    elif not outcome.error:
        output.line(f"{name} answered in {outcome.latency_ms:g} ms.")
    if error := outcome.error:
        output.note(f"Error: {error.message}", *([f"  {error.fix}"] if error.fix else []))
        raise typer.Exit(FAILED)


@app.command(
    epilog=options.examples(
        "offtake connections update shop.yaml", "offtake connections update shop password.yaml"
    )
)
def update(
    target: Annotated[
        str, typer.Argument(metavar="NAME_OR_FILE", help="A name, or a file such as `add` takes.")
    ],
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="After a name: the keys to change.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Change the keys that a file gives. Those left out stay, and null removes one."""
    from offtake.local import job_file

    document = job_file.read(options.local_path(file or target), "connection file")
    listed = document.data.get("connections") if isinstance(document.data, dict) else None
    several = bool(not file and isinstance(listed, list) and listed)
    entries: list[tuple[tuple[str | int, ...], Any]] = [((), document.data)]
    if several:
        entries = [(("connections", n), keys) for n, keys in enumerate(listed or ())]
    patches = [(at, *_patch(document, at, keys, target if file else None)) for at, keys in entries]

    async def send(client: "Client") -> list[dict[str, Any]]:
        updated = []
        for at, name, changes in patches:
            with document.locating(*at):
                updated.append(await client.connections.update(name, changes))
            (output.note if as_json else output.line)(f"Updated {name}.")
        return updated

    updated = call(send)
    if as_json:
        output.document({"connections": updated} if several else updated[0])


def _patch(
    document: "UserDocument", at: tuple[str | int, ...], keys: object, given_name: str | None
) -> tuple[str, dict[str, Any]]:
    if not isinstance(keys, dict):
        raise document.invalid(document.problem(at, "Expected keys and values."))
    name = keys.get("configName") if given_name is None else given_name
    if not isinstance(name, str):
        raise document.invalid(document.problem((*at, "configName"), "Give the connection's name."))
    if isinstance(keys.get("path"), str):
        path = document.file.absolute().parent / options.local_path(keys["path"])
        return name, keys | {"path": str(path)}
    return name, keys


@app.command(epilog=options.examples("offtake connections remove shop"))
def remove(name: Name, as_json: options.Json = False) -> None:
    """Delete a connection. The results of its jobs stay."""
    call(lambda client: client.connections.delete(name))
    if as_json:
        output.document({"removed": name})
    else:
        output.line(f"Removed {name}.")


def _place(connection: dict[str, Any]) -> str:
    keys = connection | connection.get("defaults", {})
    known = ("host", "databaseName", "path", "baseUrl", "bucket", "container", "prefix")
    return "/".join(keys[key] for key in known if keys.get(key))
