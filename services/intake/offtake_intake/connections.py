"""A tenant's stored connections."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from offtake.connectors.access import Access
from offtake.model.connection import Connection, ConnectionTest
from offtake.model.errors import HostNotFound, InvalidInput, NotFound, Problem, Refused
from offtake.pipeline.connections import announced_connections
from offtake.pipeline.platform import Platform
from offtake.web.documents import AgedSnapshot, ConnectionPage

_LOOKUP_SECONDS = 2


class Unworkable(Refused):
    code = "unworkable"


class ConnectionDesk:
    def __init__(self, platform: Platform, access: Callable[[str], Access]) -> None:
        self._engine = platform.engine
        self._stored = announced_connections(platform)
        self._access = access

    def parse(self, document: object) -> Connection:
        return self._engine.connectors.parse(_keys(document))

    async def create(self, tenant: str, document: object, *, test: bool = False) -> Connection:
        """With `test`, raises Unworkable in place of storing one that fails its test."""
        connection = self.parse(document)
        await (self._prove if test else self.vet)(tenant, connection)
        return await self._stored.create(tenant, connection)

    async def get(self, tenant: str, name: str) -> Connection:
        return await self._stored.get(tenant, name)

    async def page(self, tenant: str, *, limit: int, after: str | None = None) -> ConnectionPage:
        """By name."""
        names = [name for name in await self._stored.names(tenant) if name > (after or "")]
        found = []
        for name in names[:limit]:
            with suppress(NotFound):  # deleted meanwhile
                found.append(masked(await self.get(tenant, name)))
        last = names[limit - 1] if len(names) > limit else None
        return ConnectionPage(connections=tuple(found), next_cursor=last)

    async def update(
        self, tenant: str, name: str, changes: object, *, test: bool = False
    ) -> Connection:
        """The test comes after the refusal to send a stored secret elsewhere."""
        vet = partial(self._prove if test else self.vet, tenant)
        return await self._stored.update(tenant, name, _keys(changes), vet=vet)

    async def delete(self, tenant: str, name: str) -> None:
        await self._stored.delete(tenant, name)

    async def test(self, tenant: str, name: str) -> ConnectionTest:
        return await self._stored.test(tenant, name)

    async def schema(self, tenant: str, name: str, *, refresh: bool = False) -> AgedSnapshot:
        snapshot = await self._engine.discover(tenant, name, refresh=refresh)
        age = max(0, (datetime.now(UTC) - snapshot.taken_at).total_seconds())
        known = {key: getattr(snapshot, key) for key in type(snapshot).model_fields}
        return AgedSnapshot(**known, age_seconds=round(age, 3))

    async def vet(self, tenant: str, connection: Connection) -> None:
        """Refuse early what could never be read. The guard itself is where connectors dial."""
        access = self._access(tenant)
        if path := getattr(connection, "path", None):
            if not Path(path).is_absolute():
                problem = Problem(("path",), "Give an absolute path on the service's machine.")
                raise InvalidInput("The connection is not valid.", problems=[problem])
            access.path(path)
        if host := connection.first_host():
            # A host that is not found may just not exist yet.
            with anyio.move_on_after(_LOOKUP_SECONDS), suppress(HostNotFound):
                await access.resolve(host, 0)

    async def _prove(self, tenant: str, connection: Connection) -> None:
        await self.vet(tenant, connection)
        if error := (await self._stored.probe(tenant, connection)).error:
            raise Unworkable(
                f"The test failed, so nothing was saved. {error.message}", fix=error.fix
            )


def masked(connection: Connection) -> dict[str, Any]:
    """The keys that were given, so that the document is also valid as an update."""
    return connection.model_dump(exclude_unset=True) | {"type": connection.type}


def _keys(document: object) -> Mapping[str, object]:
    if not isinstance(document, Mapping):
        raise InvalidInput("The body must be a JSON object of a connection's keys.")
    return document
