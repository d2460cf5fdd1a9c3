"""`offtake replay`: each job's timeline, from the outcomes topic alone."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import events, options, output
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.bus.port import Message
    from offtake.history.spool import EventSpool
    from offtake.history.timeline import JobEvent

app = typer.Typer()


@app.command(epilog=options.examples("offtake replay --since 2h", "offtake replay --job ID --json"))
def replay(
    since: events.Since = None,
    job: Annotated[str | None, typer.Option("--job", metavar="ID", help="Only this job.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show each job's events, oldest job first. Runs nothing, and needs no catalog or keys.

    It shows what is on the topic. `offtake audit` checks whether that is true.
    """
    from offtake.history.spool import open_spool
    from offtake.model.errors import NotFound

    with open_spool() as spool:
        unreadable = run_async(_gather, spool, events.parse_since(since), job)
        if spool.is_empty() and job is not None:
            raise NotFound(
                f"There are no events for that job{' since then' if since else ''}.",
                fix="Give the whole id, as `offtake replay` shows it.",
            )
        if as_json:
            _write_json(spool, unreadable)
        elif spool.is_empty():
            output.note("There are no events.")
        else:
            for timeline in spool.timelines():
                output.line(*events.timeline_lines(timeline), "")
    if unreadable:
        skipped = output.count(unreadable, "unreadable message")
        output.note(f"Skipped {skipped}. `offtake audit` says where.")


async def _gather(spool: "EventSpool", since: datetime | None, job: str | None) -> int:
    """Returns how many messages were not events."""
    from offtake_cli.wiring import Wiring

    wiring, unreadable = Wiring.from_environment(), 0

    def admit(message: "Message", event: "JobEvent | None") -> bool:
        nonlocal unreadable
        unreadable += event is None
        return event is not None and job in (None, event.job_id)

    events.require_events(wiring)
    async with wiring.open_bus(read_only=True) as bus:
        await spool.fill(bus, since, admit)
    return unreadable


def _write_json(spool: "EventSpool", unreadable: int) -> None:
    """One document, written a job at a time, each on its own line."""
    from offtake.documents import json

    output.write(b'{"unreadable":%d' % unreadable)
    for name, is_change in ((b"jobs", False), (b"changes", True)):
        output.write(b',"%s":[' % name)
        chosen = (each for each in spool.timelines() if each.is_change == is_change)
        for position, timeline in enumerate(chosen):
            output.write((b",\n" if position else b"\n") + json.dumps(timeline.document()))
        output.write(b"\n]")
    output.write(b"}\n")
