"""Running roles in this process. Each role is imported only where it runs."""

import gc
import signal
import sys
from collections.abc import Collection
from contextlib import AsyncExitStack

import anyio
import structlog

from offtake.model.errors import InvalidInput
from offtake.model.names import suggest
from offtake.pipeline.runtime import Service, running
from offtake_cli import output
from offtake_cli.home import TOKEN
from offtake_cli.home_keys import HomeKeys
from offtake_cli.wiring import Wiring

PIPELINE = ("intake", "planner", "extractor", "sink")
ROLES = (*PIPELINE, "audit")
INTAKE_PORT = 8420
AUDIT_PORT = 8421

_STOPS = (signal.SIGINT, signal.SIGTERM)

log = structlog.get_logger()


def chosen_roles(wiring: Wiring, named: Collection[str]) -> list[str]:
    """Refuses a set of roles that could not work with these settings."""
    for role in named:
        if role not in ROLES:
            hint = suggest(role, ROLES).strip() or f"Choose from {', '.join(ROLES)}."
            raise InvalidInput(f"There is no role {role!r}.", fix=hint)
    roles = [role for role in ROLES if role in (named or PIPELINE)]
    if wiring.embedded and "audit" in roles:
        raise InvalidInput(
            "The audit role reads Kafka, and OFFTAKE_KAFKA is not set.",
            fix="On the embedded bus, use `offtake audit` and `offtake replay`.",
        )
    if wiring.embedded and roles != list(PIPELINE):
        raise InvalidInput(
            "The embedded bus lives in one process, so the other roles could never join this one.",
            fix="Run `offtake serve` with no role, or set OFFTAKE_KAFKA.",
        )
    if roles != ["audit"]:
        wiring.require_shared("catalog", "store", *(["land"] if wiring.settings.land else []))
    return roles


async def serve_roles(wiring: Wiring, roles: Collection[str], host: str, port: int | None) -> None:
    async with AsyncExitStack() as stack:
        services = await open_services(stack, wiring, roles, host, port)
        # Or each full collection would walk every module again.
        gc.freeze()
        async with running(services):
            with anyio.open_signal_receiver(*_STOPS) as signals:
                log.info("started", roles=list(roles))
                received = await anext(signals)
            for each in _STOPS:
                signal.signal(each, signal.SIG_DFL)
            log.info("draining", signal=received.name)
    log.info("stopped")


async def open_services(
    stack: AsyncExitStack, wiring: Wiring, roles: Collection[str], host: str, port: int | None
) -> list[Service]:
    """In the order to drain them in."""
    audit_port = AUDIT_PORT if port is None else port
    if "intake" in roles:
        port = INTAKE_PORT if port is None else port
        audit_port = port and port + 1
    elif "audit" in roles:
        port = None  # audit serves the probes
    services: list[Service] = []
    if any(role in PIPELINE for role in roles):
        services += await _pipeline(stack, wiring, roles, host, port)
    if "audit" in roles:
        from offtake_cli.audit_role import audit_service

        services.append(audit_service(wiring, host, audit_port))
    return services


async def _pipeline(
    stack: AsyncExitStack, wiring: Wiring, roles: Collection[str], host: str, port: int | None
) -> list[Service]:
    listener = None
    if port is not None:
        from offtake.web.server import listen

        listener = stack.enter_context(listen(host, port))
    authenticate = wiring.authenticate() if "intake" in roles else None
    platform = await stack.enter_async_context(wiring.open_platform())
    await platform.bus.check()
    await platform.store.check()
    services: list[Service] = []
    if set(roles) - {"intake", "audit"}:
        from offtake_cli.workers import workers

        services += await workers(wiring, platform, roles)
    if isinstance(platform.keys, HomeKeys):
        services.append(platform.keys)
    if listener and authenticate:
        from offtake.web.server import url_of
        from offtake_intake.app import intake_service
        from offtake_intake.scheduler import Scheduler

        intake = intake_service(platform, authenticate, wiring.access, listener)
        services[:0] = [Scheduler(platform), intake]
        _greet(wiring, url_of(listener))
    elif listener:
        from offtake.web.probes import platform_checks, probes_app
        from offtake.web.server import HttpService

        services.append(HttpService(probes_app(platform_checks(platform)), listener, 1))
    return services


def _greet(wiring: Wiring, url: str) -> None:
    """Only for a person: anywhere else, every line of the log is JSON."""
    if not (sys.stderr and sys.stderr.isatty()):
        return
    if wiring.settings.multi_tenant:
        token = "a tenant's JWT, such as `offtake tenants token ID` prints"
    elif wiring.settings.api_token:
        token = "the token in OFFTAKE_API_TOKEN"
    else:
        token = f"the token in {wiring.home.path(TOKEN)}"
    output.note("", f"  The console is at {url}", f"  Sign in with {token}", "")
