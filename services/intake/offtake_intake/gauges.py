"""How fresh each source's tables are, for Prometheus. They come from the catalog at each scrape,
so every intake gives the same.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from offtake.catalog.freshness import TableSuccess
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import contained
from offtake.sources.model import Schedule
from offtake.sources.ticks import next_tick

_WAIT_SECONDS = 3


class SourceGauges:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._reading: asyncio.Task[bytes] | None = None

    async def of(self, tenant: str) -> bytes:
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            tables = await session.freshness.all()
            schedules = await session.freshness.schedules()
        oldest: dict[str, float] = {}
        for table in tables:
            oldest[table.source] = min(table.at, oldest.get(table.source, table.at))
        due = {
            name: next_tick(Schedule.model_validate(schedule), oldest.get(name, applied_at))
            for name, schedule, applied_at in schedules
        }
        return generate_latest(_Collector(tables, due))

    async def public(self) -> bytes:
        """For /metrics, which names no tenant, and must answer while the catalog does not."""
        tenant = self._platform.catalogs.sole_tenant
        if tenant is None:
            return b""
        # In a task that can be left behind, since a read of the catalog cannot be cancelled.
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._or_none(tenant))
        done, _ = await asyncio.wait([self._reading], timeout=_WAIT_SECONDS)
        return done.pop().result() if done else b""

    async def _or_none(self, tenant: str) -> bytes:
        with contained("reading the gauges"):
            return await self.of(tenant)
        return b""


@dataclass(frozen=True)
class _Collector:
    tables: list[TableSuccess]
    due: dict[str, float | None]

    def collect(self) -> Iterator[Metric]:
        for name, meaning, field in (
            ("last_success_timestamp_seconds", "When its last successful sync ended.", "at"),
            ("last_success_rows", "The rows that its last successful sync landed.", "row_count"),
            (
                "log_held_bytes",
                "The log kept for its change capture, at that sync.",
                "log_bytes",
            ),
        ):
            gauge = GaugeMetricFamily(f"offtake_table_{name}", meaning, labels=["source", "table"])
            for table in self.tables:
                if (value := getattr(table, field)) is not None:
                    gauge.add_metric([table.source, table.table_name], value)
            yield gauge
        gauge = GaugeMetricFamily(
            "offtake_source_due_timestamp_seconds",
            "The first tick of its schedule since all its tables last synced.",
            labels=["source"],
        )
        for source, due in self.due.items():
            if due:
                gauge.add_metric([source], due)
        yield gauge
