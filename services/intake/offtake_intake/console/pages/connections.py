"""Connections: listing, testing and removing them."""

from starlette.responses import Response

from offtake_intake.connections import ConnectionDesk, masked
from offtake_intake.console.site import PAGE_SIZE, Site, Visit, go


def add(site: Site, connections: ConnectionDesk) -> None:
    @site.page("/connections")
    async def listing(visit: Visit) -> Response:
        page = await connections.page(visit.tenant, limit=PAGE_SIZE, after=visit.query("after"))
        return visit.show("connections.html", page=page)

    @site.page("/connections/{name}")
    async def one(visit: Visit) -> Response:
        connection = await connections.get(visit.tenant, visit.part("name"))
        return visit.show("connection.html", connection=masked(connection), test=None)

    @site.form("/connections/{name}")
    async def test(visit: Visit) -> Response:
        connection = await connections.get(visit.tenant, visit.part("name"))
        outcome = await connections.test(visit.tenant, connection.config_name)
        return visit.show("connection.html", connection=masked(connection), test=outcome)

    @site.form("/connections/{name}/remove")
    async def remove(visit: Visit) -> Response:
        await connections.delete(visit.tenant, visit.part("name"))
        return go("/connections")
