"""The audit role, wired from settings."""

from dataclasses import dataclass

import anyio

from offtake.extras import needs_extra
from offtake.pipeline.runtime import Service, running
from offtake_cli.wiring import Wiring


@dataclass(frozen=True)
class _Together:
    services: list[Service]

    async def run(self, stop: anyio.Event) -> None:
        async with running(self.services):
            await stop.wait()


def audit_service(wiring: Wiring, host: str, port: int | None) -> Service:
    """With no port it only folds, and logs the messages that it cannot believe."""
    with needs_extra("audit"):
        from offtake_audit.service import AuditService

    audit = AuditService(wiring.kafka, wiring.keys(), wiring.home.path("audit"))
    if port is None:
        return audit

    from offtake.web.server import HttpService, listen
    from offtake_audit.app import audit_app

    app = audit_app(audit, wiring.authenticate())
    return _Together([HttpService(app, listen(host, port), wiring.settings.drain_seconds), audit])
