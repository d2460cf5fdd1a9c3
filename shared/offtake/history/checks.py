"""The checks that need no store: of one message, of a timeline, and of both against a manifest."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from offtake.bus.port import Message
from offtake.history.findings import Finding, FindingKind
from offtake.history.spool import place_of
from offtake.history.timeline import ENDINGS, JobEvent, Timeline, spell_gap
from offtake.keys import Keyring
from offtake.model.errors import UnknownKey
from offtake.model.event import JobCompleted, TaskCompleted, TaskFailed
from offtake.model.manifest import Manifest
from offtake.pipeline.events import is_authentic, parse_event
from offtake.signatures import PublicKeys

_QUOTED = 100  # a forger chooses how long an id is


def doubt(keys: Keyring | PublicKeys, value: bytes, event: JobEvent | None) -> FindingKind | None:
    """Why this message cannot be believed. One that is not signed needs more than None here."""
    if event is None:
        return "unreadable"
    try:
        return None if is_authentic(keys, value) else "forged"
    except UnknownKey:
        return "unknown_key"
    except RecursionError:
        return "unreadable"


def about_message(kind: FindingKind, message: Message, event: JobEvent | None) -> Finding:
    place = place_of(message)
    if event is None:
        return Finding(kind, None, None, f"The message at {place} is not an event.")
    why = "its HMAC or its signature does not match"
    if kind == "unknown_key":
        version = str(parse_event(message.value).keyversion)[:_QUOTED]
        why = f"it names key version {version}, which is not among the keys"
    detail = f"Event {event.entry.seq} ({event.entry.type[:_QUOTED]}) at {place}: {why}."
    return Finding(kind, event.tenant[:_QUOTED], event.job_id[:_QUOTED], detail)


def about_unsigned(event: JobEvent, place: str) -> Finding:
    detail = (
        f"Event {event.entry.seq} ({event.entry.type[:_QUOTED]}) at {place} has no signature. It is"
        " forged, or is an older Offtake's and waits for `offtake keys vouch`."
    )
    return Finding("unsigned", event.tenant[:_QUOTED], event.job_id[:_QUOTED], detail)


def about(timeline: Timeline, kind: FindingKind, detail: str) -> Finding:
    return Finding(kind, timeline.tenant, timeline.job_id, detail)


def check_timeline(timeline: Timeline, settled: datetime, *, trimmed: bool) -> Iterator[Finding]:
    """Whatever happened before `settled` has had time to reach the topic.

    With `trimmed`, the topic's retention may have dropped the job's first events.
    """
    for gap in timeline.gaps:
        if not (trimmed and gap[0] == 1):
            yield about(timeline, "missing", f"{spell_gap(gap)} not on the topic.")
    for rival in timeline.rivals:
        yield about(timeline, "conflict", f"Two different events have the id {rival.id}.")
    endings = timeline.of_type(*ENDINGS)
    if len(endings) > 1:
        listed = ", ".join(f"{entry.type} (event {entry.seq})" for entry in endings)
        yield about(timeline, "conflict", f"The job ends more than once: {listed}.")
    if not endings and any(entry.time < settled for entry in timeline.of_type(TaskFailed.type)):
        yield about(timeline, "missing", "A task failed, but job.failed is not on the topic.")


def check_manifest(
    timeline: Timeline, manifest: Manifest, key: str, source: str | None
) -> Iterator[Finding]:
    """The manifest is authentic, but may not be the one that the events announced."""
    whole = {
        "path": key,
        "digest": manifest.digest,
        "hmac": manifest.hmac,
        "rowCount": manifest.row_count,
        "sizeBytes": manifest.size_bytes,
    }
    tables = {
        (each.config_name, each.table, each.part): {
            "sha256": each.sha256,
            "rowCount": each.row_count,
            "sizeBytes": each.size_bytes,
        }
        for each in manifest.objects
    }
    # A table is completed again after its job has lost a snapshot, and the last attempt stands.
    in_order = sorted(timeline.of_type(TaskCompleted.type), key=lambda entry: entry.data["attempt"])
    standing = {_object_of(entry.data): entry for entry in in_order}
    for entry in (*standing.values(), *timeline.of_type(JobCompleted.type)):
        data = entry.data
        is_task = entry.type == TaskCompleted.type
        if is_task and source and not (data["rowCount"] and data["sizeBytes"]):
            continue  # a sync lands no empty file, and a mirror's parts are not its task's object
        held = tables.get(_object_of(data, source)) if is_task else whole
        event = f"event {entry.seq} ({entry.type})"
        if held is None:
            yield about(timeline, "altered", f"{key} lacks the table of {event}.")
        elif different := [name for name, value in held.items() if data.get(name) != value]:
            detail = f"{key} differs from {event} in {', '.join(different)}."
            yield about(timeline, "altered", detail)


def _object_of(data: dict[str, Any], source: str | None = None) -> tuple[str, str, int | None]:
    return source or data["configName"], data["table"], data.get("part")
