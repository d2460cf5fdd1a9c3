"""/v1/sources"""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from offtake.model.limits import MIB
from offtake.web.api import Tenant, read_json, takes
from offtake.web.replies import reply
from offtake.web.source_documents import (
    Applied,
    NewCursor,
    SourceDetail,
    SourcePage,
    SourceState,
    SyncBody,
)
from offtake_intake.routes.jobs import started, starts_job
from offtake_intake.routes.lists import DEFAULT_LIMIT, Cursor, Limit
from offtake_intake.sources import SourceDesk

Name = Annotated[str, Path(max_length=100, pattern=r"^[^\x00]*$")]
Tables = Annotated[list[str] | None, Query(description="Left out, every table.")]

_ALL = "/v1/sources"
_ONE = "/v1/sources/{name}"
# A whole folder of sources and their SQL comes in one request.
_APPLICATION_BYTES = 8 * MIB


def router(sources: SourceDesk, max_bytes: int) -> APIRouter:
    routes = APIRouter(tags=["sources"])

    @routes.post(_ALL, response_model=Applied, openapi_extra=takes("Application"))
    async def apply_sources(tenant: Tenant, request: Request) -> Response:
        """Create, update and retire sources together. 409 if a secret would go to a new host."""
        body = await read_json(request, "body", max(max_bytes, _APPLICATION_BYTES))
        return reply(await sources.apply(tenant, body))

    @routes.get(_ALL, response_model=SourcePage)
    async def list_sources(
        tenant: Tenant, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
    ) -> Response:
        return reply(await sources.page(tenant, limit=limit, after=cursor))

    @routes.get(_ONE, response_model=SourceDetail)
    async def get_source(tenant: Tenant, name: Name) -> Response:
        return reply(await sources.get(tenant, name))

    @routes.delete(_ONE, status_code=204)
    async def retire_source(tenant: Tenant, name: Name) -> Response:
        """Remove its schedule and its cursors. What has landed stays."""
        await sources.retire(tenant, name)
        return Response(status_code=204)

    @routes.post(f"{_ONE}/sync", **starts_job("SyncBody", required=False))
    async def sync_source(tenant: Tenant, name: Name, request: Request) -> Response:
        """Start a sync, as a job. 409 while another is running."""
        body = await read_json(request, "body", max_bytes, empty=b"{}")
        return started(*await sources.order(tenant, name, SyncBody.parse(body, "body")))

    @routes.get(f"{_ONE}/state", response_model=SourceState)
    async def get_state(tenant: Tenant, name: Name) -> Response:
        return reply(await sources.state(tenant, name))

    @routes.put(f"{_ONE}/state", response_model=SourceState, openapi_extra=takes("NewCursor"))
    async def set_cursor(tenant: Tenant, name: Name, request: Request) -> Response:
        """The next sync lands every row from there on, less the window. 409 during a sync."""
        new = NewCursor.parse(await read_json(request, "body", max_bytes), "body")
        return reply(await sources.set_cursor(tenant, name, new.cursor, new.tables))

    @routes.delete(f"{_ONE}/state", response_model=SourceState)
    async def reset_state(tenant: Tenant, name: Name, table: Tables = None) -> Response:
        """The next sync lands every row. 409 during a sync."""
        return reply(await sources.reset(tenant, name, table or ()))

    return routes
