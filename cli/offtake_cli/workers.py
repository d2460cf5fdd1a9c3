"""The roles that work through the topics."""

from collections.abc import Collection

from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import Service
from offtake_cli.wiring import Wiring
from offtake_extractor.service import Extractor
from offtake_planner.courier import Courier
from offtake_planner.service import Planner
from offtake_planner.sweeper import recover
from offtake_sink.service import SinkService

WORKERS = ("planner", "extractor", "sink")


async def workers(
    wiring: Wiring, platform: Platform, roles: Collection[str] = WORKERS
) -> list[Service]:
    """Upstream first, which is the order to drain them in."""
    if wiring.embedded:
        await recover(platform)
    settings = wiring.settings
    retention = settings.retention_days and settings.retention_days * 86_400
    services: dict[str, Service] = {
        "planner": Planner(platform),
        "extractor": Extractor(platform, settings.extractor_tasks),
        "sink": SinkService(platform, retention),
    }
    couriers = [Courier(platform, wiring.access)] if "planner" in roles else []
    return [*(service for role, service in services.items() if role in roles), *couriers]
