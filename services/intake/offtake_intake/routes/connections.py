"""/v1/connections"""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from offtake.model.connection import ConnectionTest
from offtake.web.api import Tenant, gives, read_json, takes
from offtake.web.documents import AgedSnapshot, ConnectionPage
from offtake.web.replies import reply
from offtake_intake.connections import ConnectionDesk, masked
from offtake_intake.routes.lists import DEFAULT_LIMIT, Cursor, Limit

Name = Annotated[str, Path(alias="configName", max_length=100)]

_ALL = "/v1/connections"
_ONE = "/v1/connections/{configName}"


def router(connections: ConnectionDesk, max_bytes: int) -> APIRouter:
    routes = APIRouter(tags=["connections"])
    shown = gives("Connection")

    @routes.post(_ALL, status_code=201, responses={201: shown}, openapi_extra=takes("Connection"))
    async def create_connection(tenant: Tenant, request: Request) -> Response:
        """409 if the name is taken. Secrets are sealed, and no reply ever shows them."""
        created = await connections.create(tenant, await read_json(request, "body", max_bytes))
        return reply(
            masked(created), 201, {"Location": _ONE.format(configName=created.config_name)}
        )

    @routes.get(_ALL, response_model=ConnectionPage)
    async def list_connections(
        tenant: Tenant, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
    ) -> Response:
        return reply(await connections.page(tenant, limit=limit, after=cursor))

    @routes.get(_ONE, responses={200: shown})
    async def get_connection(tenant: Tenant, name: Name) -> Response:
        return reply(masked(await connections.get(tenant, name)))

    @routes.patch(_ONE, responses={200: shown}, openapi_extra=takes("ConnectionChanges"))
    async def update_connection(tenant: Tenant, name: Name, request: Request) -> Response:
        """409 while a job uses the connection."""
        changes = await read_json(request, "body", max_bytes)
        return reply(masked(await connections.update(tenant, name, changes)))

    @routes.delete(_ONE, status_code=204)
    async def delete_connection(tenant: Tenant, name: Name) -> Response:
        """409 while a job uses the connection."""
        await connections.delete(tenant, name)
        return Response(status_code=204)

    @routes.post(f"{_ONE}/test", response_model=ConnectionTest)
    async def test_connection(tenant: Tenant, name: Name) -> Response:
        """Connect and log in. A failed test is still a 200, with its cause."""
        return reply(await connections.test(tenant, name))

    @routes.get(f"{_ONE}/schema", response_model=AgedSnapshot)
    async def get_schema(tenant: Tenant, name: Name, refresh: bool = False) -> Response:
        return reply(await connections.schema(tenant, name, refresh=refresh))

    return routes
