"""Schemas, read from the source and cached."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import cast

import anyio

from offtake.engine.discretion import discreetly
from offtake.engine.masks import MaskPolicy, all_masks
from offtake.engine.ports import Connectors, QueryConnector, SchemaCache, StoredConnection
from offtake.engine.slots import Turns
from offtake.engine.waits import awaiting, listening
from offtake.model.connection import Connection, QueryConnection
from offtake.model.errors import InvalidQuery, OfftakeError, SourceUnreachable
from offtake.model.names import table_spelling
from offtake.model.schema import Snapshot, Table

CACHE_FOR = timedelta(seconds=300)
DISCOVER_SECONDS = 120


@dataclass
class _Flight:
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: Snapshot | OfftakeError | None = None


class Discovery:
    def __init__(
        self, cache: SchemaCache, connectors: Connectors, turns: Turns, stall_seconds: float
    ) -> None:
        self._stall_seconds = stall_seconds
        self._cache = cache
        self._connectors = connectors
        self._turns = turns
        self._flights: dict[tuple[str, str, bool], _Flight] = {}

    async def cached(
        self, tenant: str, stored: StoredConnection, *, sample: bool = False
    ) -> Snapshot | None:
        snapshot = await self._cache.get(tenant, stored.connection.config_name, stored.revision)
        if snapshot is None or datetime.now(UTC) - snapshot.taken_at > CACHE_FOR:
            return None
        return snapshot if snapshot.with_samples or not sample else None

    async def fresh(
        self, tenant: str, stored: StoredConnection, *, sample: bool = False
    ) -> Snapshot:
        """Ask the source. Callers that arrive together share one answer, to go easy on it."""
        key = (tenant, stored.revision, sample)
        asked_at = datetime.now(UTC)
        while flight := self._flights.get(key):
            with awaiting():
                await flight.done.wait()
            if isinstance(flight.outcome, OfftakeError):
                raise flight.outcome
            # A look that began before this call may have missed a table made just before it.
            if flight.outcome and flight.outcome.taken_at >= asked_at:
                return flight.outcome
        flight = self._flights[key] = _Flight()
        try:
            visit = partial(self._discover, tenant, stored, sample)
            flight.outcome = await self._turns.take(tenant, visit)
            return flight.outcome
        except OfftakeError as error:
            flight.outcome = error
            raise
        finally:
            del self._flights[key]
            flight.done.set()

    async def describe(self, tenant: str, connection: Connection, name: str, sql: str) -> Table:
        """A user's query as a table of that name. Raises InvalidQuery."""
        check_runs_queries(connection)
        connector = cast(QueryConnector, self._connectors.open(tenant, connection))

        async def describe() -> Table:
            with listening(f"{connection.config_name}.{name}", self._stall_seconds):
                return await connector.describe(name, sql)

        return await self._turns.take(tenant, describe)

    async def _discover(self, tenant: str, stored: StoredConnection, sample: bool) -> Snapshot:
        name = stored.connection.config_name
        taken_at, bound = datetime.now(UTC), stored.connection.masks
        with (
            listening(f"the tables of {name}", self._stall_seconds),
            discreetly(all_masks(bound)),
            anyio.move_on_after(DISCOVER_SECONDS) as scope,
        ):
            schema = await self._connectors.open(tenant, stored.connection).discover(sample=sample)
        if scope.cancelled_caught:
            raise SourceUnreachable(
                f"{name} did not list its tables within {DISCOVER_SECONDS} seconds.",
                fix="Check the source's load and the network to it.",
            )
        tables = map(MaskPolicy(name, schema, bound, {}).shown, schema.tables)
        snapshot = Snapshot(
            tables=tuple(sorted(map(_as_spelled, tables), key=lambda table: table.name)),
            coverage=schema.coverage,
            default_namespace=schema.default_namespace,
            fold_upper=schema.fold_upper,
            taken_at=taken_at,
            with_samples=sample or not any(table.sampled for table in schema.tables),
        )
        await self._cache.put(tenant, name, stored.revision, snapshot)
        return snapshot


def _as_spelled(table: Table) -> Table:
    name = table_spelling(table.name)
    return table if name == table.name else table.model_copy(update={"name": name})


def check_runs_queries(connection: Connection) -> None:
    if not isinstance(connection, QueryConnection):
        raise InvalidQuery("Queries run on PostgreSQL, MySQL, MariaDB and SQLite only.")
    if all_masks(connection.masks):
        raise InvalidQuery("This connection has masks, which a query could read behind.")
    if not connection.allow_queries:
        raise InvalidQuery(
            "This connection does not run queries. Set allowQueries: true on it, if its login can"
            " do nothing but read."
        )
