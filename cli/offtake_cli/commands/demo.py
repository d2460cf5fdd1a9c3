"""`offtake demo`: the whole pipeline on sample data."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from offtake_cli import options, output
from offtake_cli.interrupts import run_async

app = typer.Typer()


@app.command(epilog=options.examples("offtake demo", "offtake demo --out /tmp/offtake-demo"))
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the result goes.")] = Path(
        "offtake-demo"
    ),
    as_json: options.Json = False,
) -> None:
    """Run the whole pipeline on sample data, with no server."""
    from offtake_cli import results
    from offtake_cli.demo.tour import PUBLIC_KEY, tour
    from offtake_cli.events import event_line
    from offtake_cli.logs import configure_logs

    configure_logs("warning")
    say = output.note if as_json else output.line
    say(
        "Asking a sample shop for its customers, and for January's paid or shipped orders.",
        "The job passes through intake, planner, extractor and sink. Their events:",
        "",
    )
    with TemporaryDirectory(prefix="offtake-demo-") as scratch:
        manifest = run_async(tour, Path(scratch), out, lambda event: say(f"  {event_line(event)}"))
    if as_json:
        output.write(manifest.render())
        return
    say("", "The sink stored the result encrypted and signed. Here it is, decrypted:", "")
    results.list_objects(manifest, str(out))
    say("", "The files are Parquet, with the source's types:", "")
    for entry in manifest.objects:
        types = (f"{each.name} {each.kind}" for each in entry.types or ())
        say(f"  {entry.table}: {', '.join(types)}")
    say(
        "",
        f"Verified {results.totals(manifest)}, and the service's Ed25519 signature.",
        f"Digest {manifest.digest}",
        "",
    )
    say(
        f"Check it yourself:  offtake verify {out} --key {out / PUBLIC_KEY}",
        "Try your own data:  offtake run --from postgresql://user@host/database --table NAME",
    )
