"""The whole console, as routes for intake's app."""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from offtake.pipeline.platform import Platform
from offtake.web.auth import Authenticate
from offtake_intake.connections import ConnectionDesk
from offtake_intake.console.pages import add_source, connection_form, sign_in, tables
from offtake_intake.console.pages import connections as connection_pages
from offtake_intake.console.pages import jobs as job_pages
from offtake_intake.console.pages import sources as source_pages
from offtake_intake.console.site import Site
from offtake_intake.jobs import JobDesk
from offtake_intake.sources import SourceDesk

_STATIC = Path(__file__).with_name("static")


def add_console(
    app: FastAPI,
    platform: Platform,
    authenticate: Authenticate,
    jobs: JobDesk,
    connections: ConnectionDesk,
    sources: SourceDesk,
) -> None:
    site = Site(platform, authenticate)
    sign_in.add(site)
    job_pages.add(site, jobs)
    connection_pages.add(site, connections)
    connection_form.add(site, connections)
    tables.add(site, connections, jobs)
    source_pages.add(site, sources, jobs)
    add_source.add(site, connections, sources)
    for file in _STATIC.iterdir():
        _serve(site.routes, file)
    app.include_router(site.routes)
    app.add_exception_handler(HTTPException, site.no_route)


def _serve(routes: APIRouter, file: Path) -> None:
    @routes.get(f"/static/{file.name}")
    async def static() -> Response:
        return FileResponse(file)
