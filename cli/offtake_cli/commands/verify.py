"""`offtake verify`: whether a result or a lake is what its manifests say, and who signed them."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.destinations.lake_verification import VerifiedLake, VerifiedSource
    from offtake.model.manifest import Manifest

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake verify out",
        "offtake verify s3://exports/shop --key acme.pub.pem",
        "offtake verify lake --key acme.pub.pem",
    )
)
def verify(
    where: Annotated[str, typer.Argument(metavar="DIR", help="A folder or s3://bucket/prefix.")],
    keys: options.Keys = None,
    as_json: options.Json = False,
) -> None:
    """Check a result's or a lake's digests, sizes and row counts; and with --key, who signed it."""
    from offtake_cli import results

    manifest, lake = run_async(_verify, where, keys or None)
    if as_json and manifest:
        output.write(manifest.render())
    elif as_json and lake:
        output.document(lake.document())
    elif manifest:
        results.list_objects(manifest, where)
        signed = ", signed by that key" if keys else ""
        output.line(f"Verified {results.totals(manifest)}{signed}.", f"Digest {manifest.digest}")
    for source in lake.sources if lake and not as_json else ():
        _show(source)
    if not keys:
        output.note("No signature was checked. To know who wrote this, give --key.")
    if manifest:
        results.warn(manifest)


async def _verify(
    where: str, keys: list[str] | None
) -> "tuple[Manifest | None, VerifiedLake | None]":
    from offtake.destinations.verification import NoResult
    from offtake.destinations.verify import verify, verify_lake
    from offtake.model.errors import NotFound

    try:
        manifest = await verify(where, output.note, key=keys)
    except NoResult:
        with suppress(NotFound):
            return None, await verify_lake(where, key=keys)
        raise
    if keys:  # or a signed result, copied into a lake, would answer for all of it
        with suppress(NotFound):
            return manifest, await verify_lake(where, key=keys)
    return manifest, None


def _show(source: "VerifiedSource") -> None:
    count = output.count
    output.line(
        f"{source.source}: verified {count(source.row_count, 'row')} in"
        f" {count(source.file_count, 'file')} of {count(source.syncs - source.oldest + 1, 'sync')},"
        f" the last at {source.last_sync_at}."
    )
    if (signed := source.signed_from) and (proved := source.proved_from):
        output.line(f"  Signed by that key: {_syncs(signed, source.syncs)}.")
        if proved < signed:
            output.line(
                f"  Unsigned, and unchanged since sync {signed}: {_syncs(proved, signed - 1)}."
            )
        if proved > source.oldest:
            output.line(f"  Not proved by any signature: {_syncs(source.oldest, proved - 1)}.")
    if source.oldest > 1:
        output.line(f"  Expired, and so not checked: {_syncs(1, source.oldest - 1)}.")
    if not source.published:
        output.line("  The last sync's files are still staged. The next sync puts them in place.")
    for folder in source.moved:
        output.line(
            f"  {folder} was moved. Its metadata sends readers to files that were not checked."
        )
    output.line(f"  Digest {source.digest}")


def _syncs(first: int, last: int) -> str:
    return f"sync {first:,}" if first == last else f"syncs {first:,} to {last:,}"
