"""Intake as an HTTP service."""

import socket
from collections.abc import Callable
from typing import Any

from fastapi import Depends

from offtake.connectors.access import Access
from offtake.connectors.json_schema import connection_schema
from offtake.model.job import JobRequest
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import Service
from offtake.web.api import REFERENCE, api_app, known_parameters
from offtake.web.auth import Authenticate
from offtake.web.documents import RetryBody
from offtake.web.probes import platform_checks
from offtake.web.server import HttpService
from offtake.web.source_documents import Application, NewCursor, SyncBody
from offtake_intake.connections import ConnectionDesk
from offtake_intake.console.router import add_console
from offtake_intake.gauges import SourceGauges
from offtake_intake.jobs import JobDesk
from offtake_intake.routes import callbacks as callback_routes
from offtake_intake.routes import connections as connection_routes
from offtake_intake.routes import jobs as job_routes
from offtake_intake.routes import keys as key_routes
from offtake_intake.routes import metrics as metric_routes
from offtake_intake.routes import results as result_routes
from offtake_intake.routes import sources as source_routes
from offtake_intake.sources import SourceDesk


def intake_service(
    platform: Platform,
    authenticate: Authenticate,
    access: Callable[[str], Access],
    listener: socket.socket,
) -> Service:
    async def known_tenant(token: str) -> str:
        tenant = await authenticate(token)
        await platform.engine.check_tenant(tenant)
        return tenant

    jobs, connections = JobDesk(platform), ConnectionDesk(platform, access)
    sources = SourceDesk(platform, access)
    max_bytes = platform.engine.limits.max_request_bytes
    gauges = SourceGauges(platform)
    app = api_app("Offtake", known_tenant, platform_checks(platform), _schemas, gauges.public)
    for routes in (
        connection_routes.router(connections, max_bytes),
        job_routes.router(jobs, max_bytes),
        result_routes.router(jobs),
        source_routes.router(sources, max_bytes),
        callback_routes.router(platform),
        metric_routes.router(gauges),
    ):
        app.include_router(routes, dependencies=[Depends(known_parameters)])
    app.include_router(key_routes.router(platform.keys))
    add_console(app, platform, known_tenant, jobs, connections, sources)
    return HttpService(app, listener, platform.timings.drain_seconds, jobs.stop_waiting)


def _schemas() -> dict[str, Any]:
    """Of the bodies, which FastAPI does not see because it does not parse them."""
    bodies = (JobRequest, RetryBody, Application, SyncBody, NewCursor)
    union, definitions = connection_schema(*bodies, reference=REFERENCE)
    _show_secrets_as_masks(definitions)
    changes = {
        "type": "object",
        "description": "A JSON merge patch: null removes a key, and a masked secret is kept.",
    }
    return definitions | {"Connection": union, "ConnectionChanges": changes}


def _show_secrets_as_masks(node: object) -> None:
    """pydantic marks a secret as never being in a reply, but replies hold a mask in its place."""
    if isinstance(node, dict):
        node.pop("writeOnly", None)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _show_secrets_as_masks(child)
