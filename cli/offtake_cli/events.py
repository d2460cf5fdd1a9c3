"""Events for a person to read, and what `replay` and `audit` share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from offtake_cli import output

if TYPE_CHECKING:
    from offtake.history.timeline import Timeline
    from offtake.model.event import Event
    from offtake_cli.wiring import Wiring

Since = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="TIME",
        help="Only jobs with an event since then: an age such as 30m, 2h or 7d, or an ISO date or"
        " time, in UTC unless it has an offset.",
    ),
]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_since(text: str | None) -> datetime | None:
    from offtake.model.errors import InvalidInput
    from offtake.model.moment import parse_moment

    if text is None:
        return None
    now, since = datetime.now(UTC), None
    if age := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhdw])", text.strip()):
        with suppress(OverflowError):
            since = now - timedelta(**{_UNITS[age[2]]: float(age[1])})
    elif spelling := parse_moment(text.strip()):
        since = spelling.moment.to_datetime().replace(tzinfo=UTC)
    if since is None:
        raise InvalidInput(
            "--since is not a time.",
            fix="Give an age such as 30m, 2h or 7d, or a time such as 2026-03-01T09:00Z.",
        )
    if since > now:  # an audit of nothing would pass
        raise InvalidInput(
            f"--since is in the future: it is now {now:%Y-%m-%dT%H:%M}Z.",
            fix="A time with no offset is read as UTC.",
        )
    return since


def require_home(wiring: "Wiring", name: str, what: str, fix: str) -> None:
    """Looking at a deployment must not make one, as asking the home for a path would."""
    from offtake.model.errors import NotFound

    if not (wiring.home.root / name).exists():
        raise NotFound(f"There is no {what} at {wiring.home.root / name}.", fix=fix)


def require_events(wiring: "Wiring") -> None:
    if wiring.embedded:
        fix = "Set OFFTAKE_HOME to the home of a service that has run, or set OFFTAKE_KAFKA."
        require_home(wiring, "bus.db", "event log", fix)


def event_line(event: "Event") -> str:
    return _line(event.time, event.data["seq"], event.type, event.data)


def timeline_lines(timeline: "Timeline") -> Iterator[str]:
    from offtake.history.timeline import spell_gap

    summary, entries = timeline.summary(), timeline.entries
    day = entries[0].time.date()
    request = [f"requestId {summary['requestId']}"] if summary["requestId"] else []
    status = [summary["status"]] if summary["status"] else []
    yield "  ".join([timeline.job_id, *status, f"tenant {timeline.tenant}", *request, f"{day} UTC"])
    for entry in entries:
        if entry.time.date() != day:
            day = entry.time.date()
            yield f"  {day}"
        yield f"  {_line(entry.time, entry.seq, entry.type, entry.data)}"
    yield from (f"  {spell_gap(gap)} not on the topic." for gap in timeline.gaps)
    yield from (f"  Different events have the id {rival.id}." for rival in timeline.rivals)


def _line(time: datetime, seq: int, kind: str, data: Mapping[str, Any]) -> str:
    facts: list[str] = []
    # An event of a later version, or a forged one, may give these keys other shapes.
    with suppress(TypeError, ValueError, LookupError):
        facts += _facts(data)
    when = time.strftime("%H:%M:%S.%f")[:-3]
    return f"{when}  {seq:>2}  {kind.removeprefix('offtake.'):<14}  {'  '.join(facts)}".rstrip()


def _facts(data: Mapping[str, Any]) -> Iterator[str]:
    if "table" in data:
        yield f"{data['configName']}.{data['table']}"
    if data.get("attempt", 1) > 1:
        yield f"attempt {data['attempt']}"
    for key, noun in (("tableCount", "table"), ("taskCount", "task"), ("rowCount", "row")):
        if key in data:
            yield output.count(data[key], noun)
    for key in ("sha256", "digest"):
        if key in data:
            yield f"{key} {data[key][:12]}…"
    if "status" in data:
        yield str(data["status"])
    if "action" in data:
        yield f"{data['action']} {data.get('configName') or data['source']}"
    if "path" in data and "digest" not in data:
        yield str(data["path"])
    if "caller" in data:
        yield f"by {data['caller']}"
    if "error" in data:
        yield str(data["error"]["message"])
