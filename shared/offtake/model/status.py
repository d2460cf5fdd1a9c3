"""Where a job and its tasks stand."""

from enum import StrEnum
from operator import not_
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from offtake.model.base import Model
from offtake.model.drift import Drift
from offtake.model.failure import Failure
from offtake.model.mirror import Comparison
from offtake.model.report import ErrorInfo

JobMode = Literal["store", "direct", "sync"]


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (Status.PENDING, Status.RUNNING)


class TaskState(StrEnum):
    WAITING = "waiting"  # for a slot on its connection, or for its backoff to pass
    QUEUED = "queued"
    READING = "reading"
    STREAMED = "streamed"  # every chunk is on the bus
    STORED = "stored"
    FAILED = "failed"
    STOPPED = "stopped"  # its job ended first


class ResultRef(Model):
    path: str = Field(description="The manifest's key in the store; for a sync, in the lake.")
    digest: str = Field(description="SHA-256 of SHA256SUMS.")
    hmac: str = Field(description="The manifest's HMAC-SHA256.")
    manifest_sha256: str | None = Field(None, description="Of the manifest, as it is stored.")
    row_count: int
    size_bytes: int
    source: str | None = Field(None, description="The source, if the job is a sync.")
    compared: Comparison | None = Field(
        None,
        description="Of a sync with `compare`: the rows that it repaired, in all its mirrors.",
        exclude_if=not_,
    )


class TaskView(Model):
    config_name: str
    table: str
    part: int | None = None
    state: TaskState
    attempt: int
    row_count: int
    size_bytes: int
    estimated_rows: int | None = None
    sha256: str | None = None


class JobView(Model):
    job_id: str
    status: Status
    mode: JobMode
    source: str | None = Field(None, description="The source, if the job is a sync.")
    request_id: str | None = None
    metadata: dict[str, Any]
    created_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    tasks: tuple[TaskView, ...] = ()
    result: ResultRef | None = None
    expired: bool = False
    error: ErrorInfo | None = None
    failures: tuple[Failure, ...] = ()
    drift: tuple[Drift, ...] | None = Field(None, description="What a sync found changed.")
