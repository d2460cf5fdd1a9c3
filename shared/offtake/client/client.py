"""The client, and its calls on connections."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Self

import anyio
from pydantic import RootModel

from offtake.client.jobs import RemoteJobs
from offtake.client.sources import RemoteSources
from offtake.client.wire import DEFAULT_URL, ApiWire, segment
from offtake.model.connection import Connection, ConnectionTest
from offtake.web.documents import AgedSnapshot, ConnectionPage

Masked = dict[str, Any]  # a connection's keys, with `********` for each secret
_Keys = RootModel[Masked]


class Client:
    """Use it with `async with`. It raises the errors of `offtake.model.errors`."""

    def __init__(self, url: str = DEFAULT_URL, *, token: str) -> None:
        self._wire = ApiWire(url, token)
        self.connections = RemoteConnections(self._wire)
        self.jobs = RemoteJobs(self._wire)
        self.sources = RemoteSources(self._wire)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._wire.close()


class RemoteConnections:
    def __init__(self, wire: ApiWire) -> None:
        self._wire = wire

    async def create(self, connection: Connection | Mapping[str, Any]) -> Masked:
        keys = connection.reveal() if isinstance(connection, Connection) else dict(connection)
        return (await self._wire.fetch(_Keys, "POST", "/v1/connections", keys)).root

    async def get(self, name: str) -> Masked:
        return (await self._wire.fetch(_Keys, "GET", _path(name))).root

    async def list(self) -> AsyncIterator[Masked]:
        """All of them, by name."""
        async for page in self._wire.pages(ConnectionPage, "/v1/connections"):
            for connection in page.connections:
                yield connection

    async def update(self, name: str, changes: Mapping[str, Any]) -> Masked:
        """`changes` is a JSON merge patch, in which None removes a key."""
        return (await self._wire.fetch(_Keys, "PATCH", _path(name), dict(changes))).root

    async def delete(self, name: str) -> None:
        async with self._wire.open("DELETE", _path(name)):
            pass

    async def test(self, name: str) -> ConnectionTest:
        return await self._wire.fetch(ConnectionTest, "POST", f"{_path(name)}/test")

    async def schema(self, name: str, *, refresh: bool = False) -> AgedSnapshot:
        return await self._wire.fetch(AgedSnapshot, "GET", f"{_path(name)}/schema", refresh=refresh)


def _path(name: str) -> str:
    return f"/v1/connections/{segment(name, 'connection')}"
