"""Stored connections whose every change is an event, in the same transaction."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from offtake.catalog.connections import CatalogConnections, ConnectionEdit
from offtake.engine.connections import Connections
from offtake.model.event import ConnectionChanged
from offtake.pipeline.change import changing
from offtake.pipeline.platform import Platform


class _Announced(CatalogConnections):
    def __init__(self, platform: Platform) -> None:
        super().__init__(platform.catalogs, platform.keys, platform.engine.connectors)
        self._platform = platform

    @asynccontextmanager
    async def _editing(self, tenant: str, name: str) -> AsyncIterator[ConnectionEdit]:
        async with changing(self._platform, tenant) as change:
            edit = ConnectionEdit(change.session)
            yield edit
            if edit.action:
                change.announce_alone(ConnectionChanged(config_name=name, action=edit.action))


def announced_connections(platform: Platform) -> Connections:
    engine = platform.engine
    return Connections(_Announced(platform), engine.connectors, engine.check_tenant)
