"""The pure fold of events into a job's timeline. Neither order nor repeats change the result."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import msgspec

from offtake.documents import json
from offtake.model import event as events
from offtake.model.status import Status
from offtake.pipeline.events import parse_event

ENDINGS = {
    events.JobCompleted.type: "completed",
    events.JobFailed.type: "failed",
    events.JobCancelled.type: "cancelled",
    events.JobRejected.type: "rejected",
}

# Each has a subject of its own, which is no job.
CHANGES = (events.ConnectionChanged.type, events.SourceChanged.type, events.HistoryVouched.type)

_OF_EVERY_EVENT = {"jobId", "seq", "tenantId", "requestId", "metadata"}


class Entry(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """One event, without what every event of its job repeats."""

    seq: int
    time: datetime
    id: str
    type: str
    payload: bytes  # JSON, which takes a fraction of a dict's memory

    @property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(self.payload)
        return data


class JobEvent(msgspec.Struct, frozen=True, array_like=True):
    """An entry, and whose it is."""

    tenant: str
    job_id: str
    echo: bytes  # the caller's requestId and metadata, as JSON
    entry: Entry
    digest: str | None = None  # of the message, if it has no signature


def read_event(value: bytes) -> JobEvent | None:
    """None for anything that is not an event. Checks no HMAC or signature."""
    try:
        event = parse_event(value)
        data = event.data
        seq, tenant = data.get("seq"), data.get("tenantId")
        if type(seq) is not int or not 0 < seq < 2**63 or not isinstance(tenant, str):
            return None
        payload = {key: each for key, each in data.items() if key not in _OF_EVERY_EVENT}
        echo = {"requestId": data.get("requestId"), "metadata": data.get("metadata")}
        when, kind = event.time.astimezone(UTC), sys.intern(event.type)
        entry = Entry(seq, when, event.id, kind, json.canonical(payload))
        digest = hashlib.sha256(value).hexdigest() if event.signature is None else None
        return JobEvent(tenant, event.subject, json.canonical(echo), entry, digest)
    except (ValueError, ArithmeticError, RecursionError):
        return None


class Timeline:
    __slots__ = ("_by_id", "echo", "job_id", "rivals", "tenant")

    def __init__(self, first: JobEvent) -> None:
        """An empty timeline for the job that this event is about."""
        self.tenant, self.job_id, self.echo = first.tenant, first.job_id, first.echo
        self._by_id: dict[str, Entry] = {}
        self.rivals: tuple[Entry, ...] = ()  # other bodies under an id that was already seen

    def fold(self, entry: Entry) -> bool:
        """Take in an event, and say whether its id is new."""
        known = self._by_id.get(entry.id)
        if known is None:
            self._by_id[entry.id] = entry
        elif known != entry and entry not in self.rivals:
            self.rivals += (entry,)
        return known is None

    @property
    def entries(self) -> list[Entry]:
        return sorted([*self._by_id.values(), *self.rivals])

    def of_type(self, *types: str) -> list[Entry]:
        return sorted(entry for entry in self._by_id.values() if entry.type in types)

    def links(self) -> Iterator[tuple[Entry, events.Link]]:
        """Its events that are in the tenant's chain, each with the one that it names."""
        for entry in self._by_id.values():
            if entry.seq == 1 or entry.type == events.ResultDownloaded.type:
                with suppress(KeyError, ValueError):
                    yield entry, events.Link.model_validate(entry.data["previous"], extra="ignore")

    @property
    def is_change(self) -> bool:
        return bool(self.of_type(*CHANGES))

    @property
    def status(self) -> str | None:
        """None where the events are not those of a job."""
        if endings := self.of_type(*ENDINGS):
            return ENDINGS[endings[0].type]
        if self.of_type(events.JobPlanned.type, events.TaskStarted.type):
            return Status.RUNNING.value
        return Status.PENDING.value if self.of_type(events.JobAccepted.type) else None

    @property
    def gaps(self) -> list[tuple[int, int]]:
        """The first and last `seq` of each run of events that is not here."""
        numbers = sorted({0, *(entry.seq for entry in self._by_id.values())})
        return [(low + 1, high - 1) for low, high in pairwise(numbers) if high - low > 1]

    def summary(self) -> dict[str, Any]:
        entries = self.entries
        return {
            "jobId": self.job_id,
            "tenantId": self.tenant,
            **json.loads(self.echo),
            "status": self.status,
            "firstEventAt": entries[0].time,
            "lastEventAt": entries[-1].time,
            "gaps": self.gaps,
        }

    def document(self) -> dict[str, Any]:
        listed = [
            {"seq": each.seq, "id": each.id, "type": each.type, "time": each.time}
            | {"data": msgspec.Raw(each.payload)}
            for each in self.entries
        ]
        return self.summary() | {"events": listed}


def spell_gap(gap: tuple[int, int]) -> str:
    first, last = gap
    return f"Event {first} is" if first == last else f"Events {first} to {last} are"
