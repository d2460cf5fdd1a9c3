"""The API's replies, as the service writes them and the client reads them."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from offtake.model.base import Model
from offtake.model.failure import Failure
from offtake.model.job import RequestId
from offtake.model.manifest import Manifest
from offtake.model.schema import Snapshot
from offtake.model.status import JobView

_NEXT = "Send it as `cursor` for the next page. The last page has none."


class Mistake(Model):
    path: tuple[str | int, ...]
    detail: str


class ProblemDocument(Model):
    """An error, as RFC 9457 has it."""

    title: str
    status: int
    code: str = Field(description="Stable, for programs to act on.")
    detail: str
    fix: str | None = None
    problems: tuple[Mistake, ...] | None = Field(None, description="With `invalid_input`.")
    valid: bool | None = Field(None, description="With `invalid_job`, where it is false.")
    failures: tuple[Failure, ...] | None = Field(None, description="With `invalid_job`.")


class CallbackView(Model):
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    next_attempt_at: AwareDatetime | None = None
    error: str | None = Field(None, description="Why the last attempt failed.")


class CallbackSecret(Model):
    secret: str = Field(description="For any Standard Webhooks library.", repr=False)


class JobDetail(JobView):
    manifest: Manifest | None = Field(None, description="While the job's result is kept.")
    callbacks: tuple[CallbackView, ...] | None = Field(
        None, description="The job's, then its source's."
    )


class RetryBody(Model):
    request_id: RequestId | None = Field(
        None, description="For the new job. Left out, a failed or cancelled job passes its own on."
    )


class JobPage(Model):
    jobs: tuple[JobView, ...]
    next_cursor: str | None = Field(None, description=_NEXT)


class ConnectionPage(Model):
    connections: tuple[dict[str, Any], ...] = Field(description="With their secrets masked.")
    next_cursor: str | None = Field(None, description=_NEXT)


class AgedSnapshot(Snapshot):
    age_seconds: float
