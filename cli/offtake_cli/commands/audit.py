"""`offtake audit`: whether the events are authentic, and the store still holds what they say."""

from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

import typer

from offtake_cli import events, options, output
from offtake_cli.failure import FAILED
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.history.findings import AuditReport
    from offtake_cli.wiring import Wiring

app = typer.Typer()


@app.command(
    epilog=options.examples(
        "offtake audit", "offtake audit --key service.pub.pem --since 7d --json"
    )
)
def audit(
    since: events.Since = None, keys: options.Keys = None, as_json: options.Json = False
) -> None:
    """Check that events and results are authentic and whole. Needs no catalog.

    Reads each object in full. Exits 1, naming whatever is forged, altered or missing.
    With --key it needs no secret, and checks encrypted objects as they are stored.
    """
    report = run_async(_audit, events.parse_since(since), keys)
    if as_json:
        counts = ("events", "jobs", "results", "objects", "expired", "unfinished")
        output.document(
            {"ok": not report.finding_count}
            | {name: getattr(report, name) for name in counts}
            | ({"keptSince": report.kept_since} if report.kept_since else {})
            | {"findingCount": report.finding_count, "findings": report.findings}
        )
    else:
        _show(report)
    if report.finding_count:
        output.note(f"Error: The audit has {output.count(report.finding_count, 'finding')}.")
        raise typer.Exit(FAILED)


async def _audit(since: datetime | None, public: list[str] | None) -> "AuditReport":
    from offtake.history.audit import audit
    from offtake.signatures import PublicKeys
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    events.require_events(wiring)
    wiring.require_shared("store")
    if wiring.embedded and not (wiring.settings.keys or public):
        events.require_home(wiring, "keys", "key file", "Give --key, or set OFFTAKE_KEYS.")
    # A sink that dies while finishing a job is replaced after one lease.
    grace = timedelta(seconds=2 * wiring.settings.lease_seconds)
    keys = PublicKeys.load(*public) if public else wiring.keys()
    async with (
        wiring.open_bus(read_only=True) as bus,
        wiring.open_store() as store,
        wiring.open_land() as land,
    ):
        kept = None if wiring.embedded else partial(_kept_since, wiring)
        return await audit(bus, store, keys, land=land, since=since, grace=grace, kept_since=kept)


async def _kept_since(wiring: "Wiring") -> datetime | None:
    from offtake.bus.kafka_admin import kept_since
    from offtake.bus.port import Topic

    return await kept_since(wiring.kafka, Topic.OUTCOMES)


def _show(report: "AuditReport") -> None:
    for finding in report.findings:
        whose = f"job {finding.job_id} of tenant {finding.tenant_id}: " if finding.job_id else ""
        output.line(f"{finding.kind.replace('_', ' '):<11}  {whose}{finding.detail}")
    if more := report.finding_count - len(report.findings):
        output.line(f"… and {more:,} more.")
    count = output.count
    output.line(
        f"Checked {count(report.events, 'event')} of {count(report.jobs, 'job')}, and"
        f" {count(report.objects, 'object')} of {count(report.results, 'result')}."
        f" Expired: {report.expired:,}. Not ended: {report.unfinished:,}."
    )
    if report.kept_since:
        output.line(
            "The topic is not kept for ever. Events removed from before"
            f" {report.kept_since:%Y-%m-%dT%H:%MZ} do not show."
        )
    if not report.finding_count:
        output.line("Nothing is forged, altered or missing.")
