"""Creating, changing and testing a tenant's connections."""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

import anyio

from offtake.engine.ports import CONNECT_SECONDS, ConnectionStore, Connectors, StoredConnection
from offtake.model.connection import MASK, Connection, ConnectionTest
from offtake.model.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    OfftakeError,
    Problem,
    SourceUnreachable,
)
from offtake.model.names import suggest
from offtake.model.report import ErrorInfo

CheckTenant = Callable[[str], Awaitable[None]]
KeyPath = tuple[str | int, ...]


class Connections:
    def __init__(
        self, store: ConnectionStore, connectors: Connectors, check_tenant: CheckTenant
    ) -> None:
        self._store = store
        self._connectors = connectors
        self._check_tenant = check_tenant

    async def create(self, tenant: str, connection: Connection | Mapping[str, Any]) -> Connection:
        await self._check_tenant(tenant)
        parsed = self._connectors.parse(connection)
        _unmask(None, parsed.reveal())  # a copy of what `get` shows has no secrets behind it
        if not await self._store.add(tenant, _revised(parsed)):
            raise Conflict(
                f"A connection named {parsed.config_name!r} already exists.",
                fix="Choose another configName, or update that connection.",
            )
        return parsed

    async def get(self, tenant: str, name: str) -> Connection:
        return (await self.stored(tenant, name)).connection

    async def names(self, tenant: str) -> list[str]:
        await self._check_tenant(tenant)
        return await self._store.names(tenant)

    async def stored(self, tenant: str, name: str) -> StoredConnection:
        await self._check_tenant(tenant)
        stored = await self._store.get(tenant, name)
        if stored is None:
            raise not_found(name, await self._store.names(tenant))
        return stored

    async def update(
        self,
        tenant: str,
        name: str,
        changes: Mapping[str, Any],
        *,
        vet: Callable[[Connection], Awaitable[None]] | None = None,
    ) -> Connection:
        """Apply a JSON merge patch: null removes a key, and a masked secret stays as it is.

        `vet` sees the result before it is stored, and may refuse it.
        """
        stored = await self.stored(tenant, name)
        current = stored.connection
        document = current.reveal()
        if "url" in changes and "url" not in type(current).model_fields:
            changes = self._url_as_changes(current, changes)
        updated = self._connectors.parse(_merge(document, _unmask(document, changes)))
        if (updated.config_name, updated.type) != (name, current.type):
            raise InvalidInput(
                "A connection's configName and type cannot change.", fix="Create a new connection."
            )
        if current.redirects_secrets(updated.model_copy(update={"masks": current.masks})):
            _require_secrets_again(updated, changes)
        if vet:
            await vet(updated)
        if not await self._store.replace(tenant, _revised(updated), stored.revision):
            raise Conflict(f"{name!r} was changed by someone else meanwhile.", fix="Try again.")
        return updated

    def _url_as_changes(self, current: Connection, changes: Mapping[str, Any]) -> dict[str, Any]:
        """A URL with no port means the usual one. The login and TLS stay unless it gives them."""
        named = {"configName": current.config_name, "url": changes["url"]}
        given: dict[str, Any] = {"port": None} | self._connectors.parse(named).reveal()
        rest = {key: value for key, value in changes.items() if key != "url"}
        for key, value in rest.items():
            both = isinstance(value, Mapping) and isinstance(given.get(key), Mapping)
            given[key] = {**given[key], **value} if both else value
        return given

    async def delete(self, tenant: str, name: str) -> None:
        await self._check_tenant(tenant)
        if not await self._store.remove(tenant, name):
            raise not_found(name, await self._store.names(tenant))

    async def test(self, tenant: str, name: str) -> ConnectionTest:
        return await self.probe(tenant, await self.get(tenant, name))

    async def probe(self, tenant: str, connection: Connection) -> ConnectionTest:
        """The test of a connection that need not be stored."""
        await self._check_tenant(tenant)
        started = time.perf_counter()
        try:
            with anyio.move_on_after(CONNECT_SECONDS) as scope:
                await self._connectors.open(tenant, connection).ping()
            if scope.cancelled_caught:
                raise SourceUnreachable(
                    f"{connection.config_name} did not answer within {CONNECT_SECONDS} seconds.",
                    fix="Check the host, the port and any firewall between.",
                )
        except OfftakeError as error:
            return ConnectionTest(status="failed", cause=error.cause, error=ErrorInfo.of(error))
        latency = round((time.perf_counter() - started) * 1000, 1)
        return ConnectionTest(status="ok", latency_ms=latency)


def not_found(name: str, known: list[str]) -> NotFound:
    hint = suggest(name, known).strip() or "Create it first."
    return NotFound(f"There is no connection named {name!r}.", fix=hint)


def _revised(connection: Connection) -> StoredConnection:
    return StoredConnection(connection, secrets.token_hex(8))


def _merge(current: Any, change: Any) -> Any:
    if not isinstance(change, Mapping):
        return change
    merged = dict(current) if isinstance(current, Mapping) else {}
    for key, value in change.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value)
    return merged


def _unmask(current: Any, node: Any, path: KeyPath = ()) -> Any:
    """Put back the secret that each mask stands for."""
    if isinstance(node, Mapping):
        known = current if isinstance(current, Mapping) else {}
        return {key: _unmask(known.get(key), value, (*path, key)) for key, value in node.items()}
    if isinstance(node, list | tuple):
        items = current if isinstance(current, list | tuple) else ()
        stored = {_identity(item, n): item for n, item in enumerate(items)}
        return [
            _unmask(stored.get(_identity(item, n)), item, (*path, n)) for n, item in enumerate(node)
        ]
    if node == MASK and current is None:
        problem = Problem(path, "No stored secret stands behind this mask. Give its value.")
        raise InvalidInput("The connection is not valid.", problems=[problem])
    return current if node == MASK else node


def _identity(item: object, position: int) -> str | int:
    """Its name if it has one, or reordering would give one resource another's secrets."""
    name = (item.get("name") or item.get("into")) if isinstance(item, Mapping) else None
    return name if isinstance(name, str) and name != MASK else position


def _require_secrets_again(updated: Connection, changes: Mapping[str, Any]) -> None:
    """Otherwise anyone who may edit a connection could have its secrets sent to their own host."""
    given = {path for path, value in leaves(changes) if value != MASK}
    kept = [
        Problem(path, "Give this secret again.")
        for path, value in leaves(updated.model_dump())
        if value == MASK and path not in given
    ]
    if kept:
        raise InvalidInput("This update changes where or how secrets are sent.", problems=kept)


def leaves(node: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    if isinstance(node, Mapping | list | tuple):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from leaves(child, (*path, key))
    else:
        yield path, node
