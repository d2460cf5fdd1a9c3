"""The engine's connection store and schema cache, kept in each tenant's catalog."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import bindparam, delete, select, update

from offtake.catalog.catalog import Catalogs, CatalogSession
from offtake.catalog.database import insert_new
from offtake.catalog.tables import connections, pins, schemas
from offtake.documents import json
from offtake.engine.ports import Connectors, StoredConnection
from offtake.keys import Keyring, Sealed
from offtake.model.errors import Conflict
from offtake.model.schema import Snapshot

_CONNECTION = select(connections).where(connections.c.name == bindparam("name"))
_SNAPSHOT = select(schemas.c.snapshot).where(
    schemas.c.name == bindparam("name"), schemas.c.revision == bindparam("revision")
)


@dataclass
class ConnectionEdit:
    session: CatalogSession
    action: Literal["create", "update", "delete"] | None = None  # None if nothing changed


class CatalogConnections:
    """Seals each connection whole, so that no type can leave a secret in the clear."""

    def __init__(self, catalogs: Catalogs, keys: Keyring, connectors: Connectors) -> None:
        self._catalogs = catalogs
        self._keys = keys
        self._connectors = connectors

    async def get(self, tenant: str, name: str) -> StoredConnection | None:
        async with (await self._catalogs.of(tenant)).read() as session:
            row = (await session.sql.execute(_CONNECTION, {"name": name})).first()
        if row is None:
            return None
        document = self._keys.unseal(
            tenant, connection_owner(name), Sealed(row.key_version, row.sealed)
        )
        return StoredConnection(self._connectors.parse(json.loads(document)), row.revision)

    async def names(self, tenant: str) -> list[str]:
        async with (await self._catalogs.of(tenant)).read() as session:
            return sorted(await session.sql.scalars(select(connections.c.name)))

    async def add(self, tenant: str, stored: StoredConnection) -> bool:
        async with self._editing(tenant, stored.connection.config_name) as edit:
            if await insert_new(edit.session.sql, connections, **self._row(tenant, stored)):
                edit.action = "create"
        return bool(edit.action)

    async def replace(self, tenant: str, stored: StoredConnection, revision: str) -> bool:
        name = stored.connection.config_name
        query = update(connections).where(
            connections.c.name == name, connections.c.revision == revision
        )
        async with self._editing(tenant, name) as edit:
            if (await edit.session.sql.execute(query, self._row(tenant, stored))).rowcount:
                edit.action = "update"
            await _changed(edit.session, name)
        return bool(edit.action)

    async def remove(self, tenant: str, name: str) -> bool:
        query = delete(connections).where(connections.c.name == name)
        async with self._editing(tenant, name) as edit:
            if (await edit.session.sql.execute(query)).rowcount:
                edit.action = "delete"
            await _changed(edit.session, name)
        return bool(edit.action)

    @asynccontextmanager
    async def _editing(self, tenant: str, name: str) -> AsyncIterator[ConnectionEdit]:
        async with (await self._catalogs.of(tenant)).write() as session:
            yield ConnectionEdit(session)

    def _row(self, tenant: str, stored: StoredConnection) -> dict[str, Any]:
        name = stored.connection.config_name
        sealed = self._keys.seal(
            tenant, connection_owner(name), json.dumps(stored.connection.reveal())
        )
        return {
            "name": name,
            "revision": stored.revision,
            "key_version": sealed.key_version,
            "sealed": sealed.data,
        }


def connection_owner(name: str) -> str:
    return f"connection {name}"


async def _changed(session: CatalogSession, name: str) -> None:
    # Checked after the write, whose row lock waits for any admission that is pinning it.
    job_id = await session.sql.scalar(
        select(pins.c.job_id).where(pins.c.config_name == name).limit(1)
    )
    if job_id is not None:
        raise Conflict(
            f"Job {job_id} is using the connection {name!r}.",
            fix="Wait for its jobs to end, or cancel them.",
        )
    await session.sql.execute(delete(schemas).where(schemas.c.name == name))


class CatalogSchemas:
    def __init__(self, catalogs: Catalogs) -> None:
        self._catalogs = catalogs

    async def get(self, tenant: str, name: str, revision: str) -> Snapshot | None:
        async with (await self._catalogs.of(tenant)).read() as session:
            snapshot = await session.sql.scalar(_SNAPSHOT, {"name": name, "revision": revision})
        return None if snapshot is None else Snapshot.model_validate_json(snapshot)

    async def put(self, tenant: str, name: str, revision: str, snapshot: Snapshot) -> None:
        text = snapshot.model_dump_json(exclude_defaults=True)
        async with (await self._catalogs.of(tenant)).write() as session:
            await session.sql.execute(delete(schemas).where(schemas.c.name == name))
            await insert_new(session.sql, schemas, name=name, revision=revision, snapshot=text)
