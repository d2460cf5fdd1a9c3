"""`offtake preview`: the first rows of a job, or of sources and their models, on the screen."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.model.manifest import Manifest
    from offtake_cli.arguments import Arguments

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake preview --from shop.db --table orders",
        "offtake preview job.yaml --limit 3",
        "offtake preview sources/",
    )
)
def preview(
    path: Annotated[
        str | None,
        typer.Argument(metavar="PATH", help="A job file, a source file or a folder of sources."),
    ] = None,
    source: options.From = None,
    tables: options.Tables = None,
    all_: options.All = False,
    schemas: options.Schemas = None,
    exclude: options.Exclude = None,
    query: options.Query = None,
    fields: options.Fields = None,
    types: options.Types = None,
    masks: options.Masks = None,
    file_options: options.FileOptions = None,
    limit: Annotated[
        int, typer.Option(metavar="ROWS", min=1, max=100_000, help="Rows of each table.")
    ] = 10,
    ordered: options.Ordered = False,
    as_json: options.Json = False,
) -> None:
    """Show the first rows of each table and model. Writes nothing."""
    from offtake_cli import results
    from offtake_cli.arguments import Arguments

    given = Arguments(
        path, source, tables, all_, schemas, exclude, query, fields, types, masks, file_options
    )
    if path and _holds_sources(path):
        if source is not None or given.chooses or ordered:
            raise typer.BadParameter("With sources, the only options are --limit and --json.")
        with _connectors_notes():
            run_async(_preview_sources, path, limit, as_json)
        return
    with _connectors_notes():
        manifest, data = run_async(_read, given, ordered, limit)
    if as_json:
        output.write(data)
    else:
        _show(manifest, data, limit)
    results.warn(manifest)


def _holds_sources(argument: str) -> bool:
    from offtake.sources.files import is_source_file

    path = options.local_path(argument)
    return os.path.isdir(path) or is_source_file(path)  # noqa: PTH112 - pathlib may raise


async def _preview_sources(path: str, limit: int, as_json: bool) -> None:
    import msgspec

    from offtake.local.sources import engine_for
    from offtake.model.ids import DEFAULT_TENANT
    from offtake.sync.preview import previews
    from offtake_cli.rows import show_rows
    from offtake_cli.source_files import declared_in

    decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    document: dict[str, dict[str, dict[str, object]]] = {}
    for declared in declared_in(path):
        name = declared.source.name
        found = document[name] = {"tables": {}, "models": {}}
        engine = await engine_for(declared)
        async for each in previews(engine, DEFAULT_TENANT, declared.source, limit):
            rows = [*map(decode, each.lines)]
            found["models" if each.file else "tables"][each.name] = rows
            if not as_json:
                title = (
                    f"{each.file}, landing as {each.name}" if each.file else f"{name}.{each.name}"
                )
                output.line(_heading(title, len(rows), limit))
                show_rows(rows, [field.name for field in each.reading.fields])
                output.line()
            for warning in each.reading.warnings:
                output.note(f"Warning: {warning}")
    if as_json:
        output.document(document)


def _heading(title: str, rows: int, limit: int) -> str:
    return f"{title}: {'the first ' if rows == limit else ''}{output.count(rows, 'row')}"


async def _read(given: "Arguments", ordered: bool, limit: int) -> "tuple[Manifest, bytes]":
    from offtake.local.job import local_limits
    from offtake.model.ids import DEFAULT_TENANT

    job = (await given.job(local_limits())).changed(ordered=ordered)
    with job.locating():
        result = await job.engine.preview(DEFAULT_TENANT, job.request, limit=limit)
    return result.manifest, result.data


def _show(manifest: "Manifest", data: bytes, limit: int) -> None:
    import msgspec

    from offtake_cli.rows import show_rows

    document = msgspec.json.decode(data, type=dict[str, dict[str, list[dict[str, msgspec.Raw]]]])
    for position, entry in enumerate(manifest.objects):
        if position:
            output.line()
        output.line(_heading(f"{entry.config_name}.{entry.table}", entry.row_count, limit))
        show_rows(document[entry.config_name][entry.table], [field.name for field in entry.fields])


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.note(record.getMessage())


@contextmanager
def _connectors_notes() -> Iterator[None]:
    """Connectors say here what helps to get a connection right, such as the requests they send."""
    from offtake.model.errors import Failed

    logger, handler = logging.getLogger("offtake.preview"), _Notes()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except Failed as error:
        # A source's words may hold its data, and stderr that is not a terminal is somebody's log.
        if error.quote and sys.stderr and sys.stderr.isatty():
            output.note(f"The server said: {error.quote}")
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
