"""/v1/jobs and /v1/validate"""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response

from offtake.model.errors import InvalidJob
from offtake.model.report import Report
from offtake.model.status import JobView, Status
from offtake.web.api import Tenant, read_json, takes
from offtake.web.documents import JobDetail, JobPage, RetryBody
from offtake.web.replies import reply
from offtake_intake.jobs import JobDesk
from offtake_intake.routes.lists import DEFAULT_LIMIT, Cursor, Limit

MAX_WAIT_SECONDS = 60

JobId = Annotated[str, Path(alias="id", max_length=100)]
Wait = Annotated[
    float,
    Query(
        ge=0,
        allow_inf_nan=False,
        description=f"Wait this many seconds, up to {MAX_WAIT_SECONDS}, for the job to end.",
    ),
]


def router(jobs: JobDesk, max_bytes: int) -> APIRouter:
    routes = APIRouter(tags=["jobs"])

    @routes.post("/v1/validate", response_model=Report, openapi_extra=takes("JobRequest"))
    async def validate_job(tenant: Tenant, request: Request) -> Response:
        """Check a job against its sources' schemas. 422 lists all that is wrong."""
        report = await jobs.validate(tenant, await read_json(request, "body", max_bytes))
        if not report.valid:
            raise InvalidJob(report.failures)
        return reply(report)

    @routes.post("/v1/jobs", **starts_job("JobRequest"))
    async def submit_job(tenant: Tenant, request: Request) -> Response:
        return started(*await jobs.submit(tenant, await read_json(request, "body", max_bytes)))

    @routes.get("/v1/jobs", response_model=JobPage)
    async def list_jobs(
        tenant: Tenant,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
        status: Status | None = None,
        request_id: Annotated[str | None, Query(alias="requestId", max_length=200)] = None,
    ) -> Response:
        """Newest first, without their tasks."""
        found = await jobs.page(
            tenant, limit=limit + 1, before=cursor, status=status, request_id=request_id
        )
        last = found[limit - 1].job_id if len(found) > limit else None
        return reply(JobPage(jobs=tuple(found[:limit]), next_cursor=last))

    @routes.get("/v1/jobs/{id}", response_model=JobDetail)
    async def get_job(tenant: Tenant, job_id: JobId, wait: Wait = 0) -> Response:
        return reply(await jobs.detail(tenant, job_id, wait=min(wait, MAX_WAIT_SECONDS)))

    @routes.post("/v1/jobs/{id}/cancel", response_model=JobView)
    async def cancel_job(tenant: Tenant, job_id: JobId) -> Response:
        """409 once the job has completed or failed."""
        return reply(await jobs.cancel(tenant, job_id))

    @routes.post("/v1/jobs/{id}/retry", **starts_job("RetryBody", required=False))
    async def retry_job(tenant: Tenant, job_id: JobId, request: Request) -> Response:
        """A new job with this one's request. 409 until this one has ended."""
        body = RetryBody.parse(await read_json(request, "body", max_bytes, empty=b"{}"), "body")
        return started(*await jobs.retry(tenant, job_id, body.request_id))

    return routes


def starts_job(body: str, *, required: bool = True) -> dict[str, Any]:
    """Describes a route that answers with `started`."""
    return {
        "status_code": 202,
        "response_model": JobView,
        "response_description": "A new job.",
        "responses": {200: {"model": JobView, "description": "The job that this request repeats."}},
        "openapi_extra": {"requestBody": takes(body)["requestBody"] | {"required": required}},
    }


def started(job: JobView, created: bool) -> Response:
    return reply(job, 202 if created else 200, {"Location": f"/v1/jobs/{job.job_id}"})
