"""`offtake schema`: JSON Schema for editors."""

from typing import Annotated

import typer

from offtake_cli import options, output
from offtake_cli.json_schemas import SCHEMAS

app = typer.Typer()


@app.command(epilog=options.examples("offtake schema job > job.schema.json"))
def schema(
    kind: Annotated[str, typer.Argument(metavar="|".join(SCHEMAS), help="The kind of file.")],
    as_json: options.AlwaysJson = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    if kind not in SCHEMAS:
        raise typer.BadParameter(f"Choose from {', '.join(SCHEMAS)}.")
    output.document(SCHEMAS[kind]())
