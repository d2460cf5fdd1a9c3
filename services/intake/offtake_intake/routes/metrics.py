"""/v1/metrics"""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from offtake.web.api import Tenant
from offtake_intake.gauges import SourceGauges


def router(gauges: SourceGauges) -> APIRouter:
    routes = APIRouter(tags=["sources"])

    @routes.get("/v1/metrics", response_class=PlainTextResponse)
    async def get_metrics(tenant: Tenant) -> Response:
        """How fresh this tenant's sources and tables are, for Prometheus."""
        return Response(await gauges.of(tenant), media_type=CONTENT_TYPE_LATEST)

    return routes
