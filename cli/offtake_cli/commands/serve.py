"""`offtake serve`: the service, whole or one role at a time."""

from contextlib import suppress
from typing import Annotated

import typer

from offtake_cli import options
from offtake_cli.failure import Interrupted
from offtake_cli.interrupts import run_async

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake serve",
        "offtake serve intake --host 0.0.0.0",
        "offtake serve extractor --port 9100",
    )
)
def serve(
    roles: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ROLE...",
            help="Any of intake, planner, extractor, sink and audit.  [default: all but audit]",
        ),
    ] = None,
    host: Annotated[
        str, typer.Option("--host", metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(
            "--port",
            min=0,
            max=65535,
            metavar="PORT",
            help="By default 8420 for intake and 8421 for audit, which takes the next one up if"
            " intake is beside it. Other roles listen only if given one.",
        ),
    ] = None,
) -> None:
    """Run the service. Settings come from OFFTAKE_* variables, and none is needed.

    SIGTERM or Ctrl-C lets the work under way end or move on; a second one stops it at once.
    """
    from offtake_cli.logs import configure_logs
    from offtake_cli.roles import chosen_roles, serve_roles
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    chosen = chosen_roles(wiring, roles or ())
    configure_logs(wiring.settings.log_level)
    with suppress(Interrupted):  # while still starting, when there is nothing to drain
        run_async(serve_roles, wiring, chosen, host, port)
