"""The events on the outcomes topic: CloudEvents 1.0 in structured JSON."""

from collections.abc import Iterable
from operator import not_
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import AwareDatetime, ConfigDict, Field

from offtake.model.base import Model
from offtake.model.drift import Drift
from offtake.model.failure import Failure
from offtake.model.limits import KIB
from offtake.model.manifest import Manifest
from offtake.model.mirror import Comparison
from offtake.model.record import Record
from offtake.model.report import ErrorInfo
from offtake.model.status import JobMode, ResultRef, Status

M = TypeVar("M", bound=Record)

_LIST_BYTES = 256 * KIB


class Event(Model):
    """The envelope. Its `data` is a Subject and a Payload in one object."""

    # Events are kept for ever, and a reader may be older than the writer.
    model_config = ConfigDict(extra="allow")

    specversion: Literal["1.0"] = "1.0"
    id: str = Field(description="The same when the event is sent again.")
    source: str = "offtake"
    type: str
    subject: str = Field(description="The job's id; or an id of its own, if it is of no job.")
    time: AwareDatetime
    datacontenttype: str = "application/json"
    formatversion: int = 1
    keyversion: int
    data: dict[str, Any]
    signature: str | None = Field(
        None, description="Ed25519, in base64, of the canonical event without this key and `hmac`."
    )
    hmac: str = Field(description="HMAC-SHA256 of the canonical event without this key.")


class Link(Model):
    event: str = Field(description="Its `id`.", pattern=r"^.+\.[0-9]{1,18}$")
    time: AwareDatetime


class Subject(Model):
    job_id: str
    seq: int = Field(description="Counts a job's events from 1, so that a gap shows.")
    tenant_id: str
    request_id: str | None
    metadata: dict[str, Any]
    caller: str | None = Field(
        None, description="Whose request over HTTP caused it: a token's `sub`.", exclude_if=not_
    )
    previous: Link | None = Field(
        None,
        description="The tenant's last event that began a subject or told of a download.",
        exclude_if=not_,
    )
    first: bool = Field(
        False, description="The tenant has no earlier event at all.", exclude_if=not_
    )

    @property
    def event_id(self) -> str:
        return f"{self.job_id}.{self.seq}"


class Payload(Model):
    type: ClassVar[str]


def fitted(items: Iterable[M]) -> tuple[M, ...]:
    """As many of the items as an event has room for."""
    kept, size = [], 0
    for item in items:
        size += len(item.model_dump_json().encode())
        if size > _LIST_BYTES:
            break
        kept.append(item)
    return tuple(kept)


class TableRef(Model):
    config_name: str
    table: str


class TaskRef(TableRef):
    part: int | None = Field(None, description="Only in a job that asked for `parts`.")


class RequestedTable(TableRef):
    fields: tuple[str, ...]
    filtered_fields: tuple[str, ...]


class JobAccepted(Payload):
    """The request was admitted as a new job."""

    type = "offtake.job.accepted"
    request_hash: str
    mode: JobMode
    tables: tuple[RequestedTable, ...]
    table_count: int


class JobDuplicate(Payload):
    """The request matched this existing job, and started nothing."""

    type = "offtake.job.duplicate"
    status: Status
    result: ResultRef | None = None


class Ending(Payload):
    error: ErrorInfo
    failures: tuple[Failure, ...] = ()
    failure_count: int = 0


class JobRejected(Ending):
    """The request was refused at admission, and never became a job."""

    type = "offtake.job.rejected"


class JobPlanned(Payload):
    """The job matches its schemas, and has a task for each output."""

    type = "offtake.job.planned"
    tasks: tuple[TaskRef, ...]
    task_count: int


class TaskAttempt(TaskRef, Payload):
    attempt: int


class TaskStarted(TaskAttempt):
    """An extractor claimed the task."""

    type = "offtake.task.started"


class TaskRetried(TaskAttempt):
    """The attempt ended, and another will follow."""

    type = "offtake.task.retried"
    error: ErrorInfo


class TaskFailed(TaskAttempt):
    """The task failed for good, which fails its job."""

    type = "offtake.task.failed"
    error: ErrorInfo


class TaskCompleted(TaskAttempt):
    """The task's object is stored."""

    type = "offtake.task.completed"
    row_count: int
    size_bytes: int
    sha256: str


class JobCompleted(ResultRef, Payload):
    """Every object and the manifest are stored."""

    type = "offtake.job.completed"

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        path: str,
        hmac: str,
        sha256: str,
        source: str | None = None,
        compared: Comparison | None = None,
    ) -> Self:
        return cls(
            path=path,
            digest=manifest.digest,
            hmac=hmac,
            manifest_sha256=sha256,
            row_count=manifest.row_count,
            size_bytes=manifest.size_bytes,
            source=source,
            compared=compared,
        )


class JobFailed(Ending):
    """The job ended with no result."""

    type = "offtake.job.failed"


class JobCancelled(Ending):
    """The job was cancelled, and has no result."""

    type = "offtake.job.cancelled"


class ResultExpired(Payload):
    """Retention removed the job's result."""

    type = "offtake.result.expired"
    path: str


class ResultDownloaded(Payload):
    """A caller began to download an object of the job's result."""

    type = "offtake.result.downloaded"
    path: str


class ConnectionChanged(Payload):
    """A stored connection was created, updated or deleted."""

    type = "offtake.connection.changed"
    config_name: str
    action: Literal["create", "update", "delete"]


class SourceChanged(Payload):
    """A source was applied or retired, or its cursors were changed by hand."""

    type = "offtake.source.changed"
    source: str
    action: Literal["create", "update", "retire", "setCursor", "reset"]


class HistoryVouched(Payload):
    """These events and manifests, which have no signature, are the service's own."""

    type = "offtake.history.vouched"
    digests: tuple[str, ...] = Field(description="SHA-256 of the exact bytes of each.")


class SourceDrifted(Payload):
    """The sync found fields that differ from those of the last one."""

    type = "offtake.source.drifted"
    source: str
    landed: bool = Field(description="False if `drift: fail` stopped the sync.")
    changes: tuple[Drift, ...]
    change_count: int


class SyncSkipped(Payload):
    """A tick of a source's schedule started no sync."""

    type = "offtake.sync.skipped"
    source: str
    scheduled_at: AwareDatetime
    reason: ErrorInfo
