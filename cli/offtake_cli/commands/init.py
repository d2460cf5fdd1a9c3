"""`offtake init`: a small project of sources and models that syncs at once, offline."""

import shlex
from typing import Annotated

import typer

from offtake_cli import options, output

app = typer.Typer()


@app.command(epilog=options.examples("offtake init", "offtake init my-project"))
def init(
    folder: Annotated[str, typer.Argument(metavar="[DIR]", help="Made if it is missing.")] = ".",
    as_json: options.Json = False,
) -> None:
    """Write a small working project of sources and SQL models. No file is ever replaced."""
    from offtake.model.errors import InvalidInput
    from offtake.sql_models.starter import write_starter

    if not folder:
        raise InvalidInput("The path is empty.", fix="Is a shell variable unset?")
    root = options.local_path(folder)
    files = [str(file) for file in write_starter(root)]
    if as_json:
        output.document({"files": files})
        return
    sources, lake = (shlex.quote(str(root / name)) for name in ("sources", "lake"))
    steps = [
        (f"  offtake preview {sources}", "see each table and model"),
        (f"  offtake sync {sources} --out {lake}", "mirror them as Iceberg tables"),
        (f"  offtake source read {sources} --out {lake} --table revenue_by_city", "print one"),
        (f"  offtake source lint {sources}", "check them after a change"),
    ]
    output.line(*(f"Wrote {file}" for file in files), "", "Next:", *output.columns(steps))
