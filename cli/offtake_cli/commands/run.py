"""`offtake run`: a job in this process, with no bus or catalog."""

import hashlib
import math
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.model.limits import Limits
    from offtake.model.manifest import Manifest
    from offtake_cli.arguments import Arguments

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake run --from postgresql://reader@localhost/shop --table orders",
        "offtake run --from postgresql://reader@localhost/shop --all --exclude 'audit_*'",
        "offtake run --from shop.db --table orders --fields id,amount --direct",
        "offtake run job.yaml --format parquet --out s3://exports/shop",
    )
)
def run(
    job_file: options.JobFile = None,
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
    format_: options.Format = None,
    compression: options.Compression = None,
    out: options.Out = None,
    direct: Annotated[
        bool, typer.Option("--direct", help="Print the rows as one JSON document instead.")
    ] = False,
    ordered: options.Ordered = False,
    consistency: options.Consistency = None,
    parts: Annotated[
        str | None,
        typer.Option(metavar="N|auto", help="Split each table into this many files."),
    ] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="With --consistency part, keep what a stopped run finished."),
    ] = False,
    deadline: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Fail if the job takes longer.")
    ] = None,
    sign: options.Sign = None,
    as_json: options.Json = False,
) -> None:
    """Extract tables to NDJSON or Parquet files, with a manifest and digests.

    The result appears whole or not at all, and replaces an earlier one in the same place.
    """
    if deadline is not None and not 0 < deadline < math.inf:
        raise typer.BadParameter("Give a positive number of seconds.", param_hint="--deadline")

    from offtake.local.job import DEFAULT_OUT
    from offtake_cli import results
    from offtake_cli.arguments import Arguments

    started = time.monotonic()
    given = Arguments(
        job_file, source, tables, all_, schemas, exclude, query, fields, types, masks, file_options
    )
    keys: dict[str, object] = {"format": format_, "compression": compression, "ordered": ordered}
    keys |= {"consistency": consistency, "mode": direct and "direct"}
    keys["parts"] = int(parts) if parts and re.fullmatch("[0-9]{1,9}", parts) else parts
    manifest, document = run_async(_run, given, keys, out, deadline, sign, resume)
    if document is not None:
        output.write(document)
        digest = hashlib.sha256(document).hexdigest()
        output.note(f"Printed {results.totals(manifest)}.", f"SHA-256 {digest}")
    elif as_json:
        output.write(manifest.render())
    else:
        results.list_objects(manifest, out or DEFAULT_OUT)
        output.line(
            f"Wrote {results.totals(manifest)} in {time.monotonic() - started:.1f} s.",
            f"Digest {manifest.digest}",
        )
    results.warn(manifest)


async def _run(
    given: "Arguments",
    keys: Mapping[str, object],
    out: str | None,
    deadline: float | None,
    sign: str | None,
    resume: bool,
) -> "tuple[Manifest, bytes | None]":
    """The manifest and, in direct mode, the document. `keys` are the request's, from flags."""
    from offtake.local.job import LocalJob, local_limits, run_local
    from offtake.model.errors import DeadlineExceeded
    from offtake_cli.progress import live_progress

    async def load(limits: "Limits") -> LocalJob:
        return (await given.job(limits)).changed(**keys)

    limits = local_limits(deadline)
    try:
        return await run_local(
            load, limits, out, sign=sign, resume=resume, on_wait=output.note, watch=live_progress
        )
    except DeadlineExceeded as error:
        if deadline:
            error.fix = "Ask for less, or raise --deadline."
        raise
