"""The pure fold of events into a tenant's daily usage of each connection."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from offtake.history.timeline import Entry, Timeline
from offtake.model.event import JobAccepted, JobFailed, TaskCompleted

# The events whose count depends on another of their job.
COUNTED = (JobAccepted.type, JobFailed.type)


@dataclass(frozen=True, slots=True)
class Usage:
    jobs: int = 0
    rows: int = 0
    bytes: int = 0
    failures: int = 0


def added_by(entry: Entry, timeline: Timeline) -> Iterator[tuple[date, str, Usage]]:
    """What an authentic event, just folded in as new, adds to each UTC day and connection."""
    if entry.type == TaskCompleted.type:
        data = entry.data
        read = Usage(rows=data["rowCount"], bytes=data["sizeBytes"])
        yield entry.time.date(), data["configName"], read
    elif entry.type in COUNTED:
        # Only the first event names the connections, so a failure counts once both have come.
        accepted, failed = timeline.of_type(JobAccepted.type), timeline.of_type(JobFailed.type)
        for name in {table["configName"] for each in accepted for table in each.data["tables"]}:
            if entry.type == JobAccepted.type:
                yield entry.time.date(), name, Usage(jobs=1)
            if failed:
                yield failed[0].time.date(), name, Usage(failures=1)
