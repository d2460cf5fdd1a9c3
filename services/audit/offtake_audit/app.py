"""The tables over HTTP. A tenant sees only its own rows."""

from dataclasses import asdict
from datetime import date
from typing import Annotated, Any

from fastapi import FastAPI, Path, Query
from starlette.responses import Response

from offtake.model.errors import NotFound
from offtake.web.api import Tenant, api_app
from offtake.web.auth import Authenticate
from offtake.web.replies import reply
from offtake_audit.service import AuditService

Limit = Annotated[int, Query(ge=1, le=200)]


def audit_app(audit: AuditService, authenticate: Authenticate) -> FastAPI:
    app = api_app("Offtake audit", authenticate, {"tables": audit.check})

    @app.get("/v1/audit/jobs")
    async def list_timelines(
        tenant: Tenant, limit: Limit = 50, cursor: str | None = None
    ) -> Response:
        """The tenant's jobs, without their events."""
        found = audit.tables().timelines(tenant, cursor, limit + 1)
        return _page("jobs", [timeline.summary() for timeline in found], limit)

    @app.get("/v1/audit/changes")
    async def list_changes(
        tenant: Tenant, limit: Limit = 50, cursor: str | None = None
    ) -> Response:
        """Who changed the tenant's connections and sources."""
        found = audit.tables().timelines(tenant, cursor, limit + 1, changes=True)
        return _page("changes", [timeline.document() for timeline in found], limit)

    @app.get("/v1/audit/jobs/{id}")
    async def get_timeline(tenant: Tenant, job_id: Annotated[str, Path(alias="id")]) -> Response:
        """One job's events, in order."""
        timeline = audit.tables().timeline(tenant, job_id)
        if timeline is None:
            raise NotFound("No job with that id has events.", fix="List the jobs to find it.")
        return reply(timeline.document())

    @app.get("/v1/audit/usage")
    async def get_usage(tenant: Tenant, since: date = date.min, until: date = date.max) -> Response:
        """Jobs, rows, bytes and failures of each UTC day and connection. Both ends count."""
        rows = [
            {"day": day, "configName": name, **asdict(usage)}
            for day, name, usage in audit.tables().usage(tenant, since, until)
        ]
        return reply({"usage": rows})

    return app


def _page(name: str, found: list[dict[str, Any]], limit: int) -> Response:
    more = {"nextCursor": found[limit - 1]["jobId"]} if len(found) > limit else {}
    return reply({name: found[:limit], **more})
