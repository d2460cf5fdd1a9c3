"""Rows of the catalog, as the services read and change them."""

from dataclasses import dataclass
from typing import Any, Literal

from offtake.model.status import JobMode, Status, TaskState


@dataclass(kw_only=True)
class JobRecord:
    id: str
    status: Status = Status.PENDING
    mode: JobMode
    request_hash: str
    request_id: str | None
    metadata: dict[str, Any]
    # Fixed at admission, so that every sink treats the job's objects alike.
    key_version: int
    encrypted: bool
    seq: int = 0  # of its last event
    failures: int = 0  # transient ones, while planning or finalising
    losses: int = 0  # runs in a row that never reported. See `pipeline.suspects`.
    created_at: float
    # Time during which any of its tasks was reading, counted up to `clock_at`.
    spent_seconds: float = 0
    clock_at: float = 0
    progress_at: float | None = None  # None once it can no longer be given up
    due_at: float | None = None
    finalising_at: float | None = None  # from then on it cannot be cancelled
    finished_at: float | None = None
    kept_since: float | None = None  # set while its result is in the store
    outcome: dict[str, Any] | None = None  # the payload of the event that ended it
    source: str | None = None  # of a sync
    drift: list[dict[str, Any]] | None = None
    revisions: dict[str, str] | None = None  # of the stored connections that it reads, by name
    calls_back: bool | None = None  # spares every other job a look at the callbacks

    def __post_init__(self) -> None:
        self.status = Status(self.status)


@dataclass(kw_only=True)
class Task:
    id: str  # sorts by its job's age, then by its place in the plan
    job_id: str
    config_name: str
    table_name: str
    part: int | None = None
    state: TaskState = TaskState.WAITING
    attempt: int = 0
    failures: int = 0
    losses: int = 0  # attempts in a row whose extractor died or froze
    offers: int = 0  # times it was announced in its present state
    slots: int = 1  # 0 while it stands aside, or has yet to join its leader's snapshot
    stream: str | None = None  # names the current attempt, and so fences out every other
    due_at: float | None = None
    estimated_rows: int | None = None
    row_count: int = 0
    size_bytes: int = 0
    chunks_sent: int = 0
    chunks_received: int = 0
    reading: dict[str, Any] | None = None
    stored: dict[str, Any] | None = None  # its entry in the manifest
    # Only where it shares a snapshot with others. See `pipeline.snapshots`.
    role: Literal["leader", "helper"] | None = None
    snapshot: str | None = None  # the token by which a helper joins it, and then that of its lane
    cohort: str | None = None  # as its step's

    def __post_init__(self) -> None:
        self.state = TaskState(self.state)

    def is_on(self, stream: str) -> bool:
        """Whether that attempt is still the one whose chunks are wanted."""
        return self.stream == stream and self.state in (TaskState.READING, TaskState.STREAMED)
