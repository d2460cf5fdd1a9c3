"""/health, /readyz and /metrics. They need no token, so they tell no tenant of another."""

import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import anyio
import prometheus_client
import structlog
from anyio import to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from offtake.engine.tasks import task_group
from offtake.model.errors import OfftakeError, WriteFailed
from offtake.model.limits import MIB
from offtake.pipeline.platform import Platform
from offtake.web.documents import ProblemDocument
from offtake.web.replies import PROBLEM_TYPE, reply, routing_problem

# By the name of what it checks. A check raises an OfftakeError unless all is well.
Checks = Mapping[str, Callable[[], Awaitable[object]]]
# More metrics, in Prometheus's text.
Gauges = Callable[[], Awaitable[bytes]]

_CHECK_SECONDS = 5
# Not zero, since a write that fails for want of space gives its own back.
_LEAST_FREE_BYTES = 16 * MIB

log = structlog.get_logger()


def platform_checks(platform: Platform) -> Checks:
    return {
        "bus": platform.bus.check,
        "catalog": platform.catalogs.check,
        "store": platform.store.check,
        "disk": partial(to_thread.run_sync, _check_disks, platform.folders),
    }


def _check_disks(folders: Sequence[Path]) -> None:
    for folder in folders:
        # A lake's folder is made by its first sync.
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if shutil.disk_usage(nearest).free < _LEAST_FREE_BYTES:
            raise WriteFailed(f"The disk of {folder} is full.", fix="Free some space.")


def probe_routes(checks: Checks, gauges: Gauges | None = None) -> list[Route]:
    async def health(request: Request) -> Response:
        return reply({"status": "ok"})

    async def ready(request: Request) -> Response:
        if down := await _failing(checks):
            detail = f"Not ready: {', '.join(down)}."
            problem = ProblemDocument(
                title="Service Unavailable", status=503, code="unavailable", detail=detail
            )
            return reply(problem, 503, media_type=PROBLEM_TYPE)
        return reply({"status": "ready"})

    async def metrics(request: Request) -> Response:
        text = prometheus_client.generate_latest() + (await gauges() if gauges else b"")
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return [Route("/health", health), Route("/readyz", ready), Route("/metrics", metrics)]


def probes_app(checks: Checks) -> Starlette:
    """For a role that serves nothing else."""
    return Starlette(
        routes=probe_routes(checks), exception_handlers={HTTPException: routing_problem}
    )


async def _failing(checks: Checks) -> list[str]:
    down = set(checks)

    async def check(name: str) -> None:
        try:
            await checks[name]()
            down.remove(name)
        except OfftakeError as error:
            log.warning("not ready", part=name, error=str(error))

    with anyio.move_on_after(_CHECK_SECONDS):
        async with task_group() as group:
            for name in checks:
                group.start_soon(check, name)
    return sorted(down)
