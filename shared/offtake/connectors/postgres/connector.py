"""Reading PostgreSQL: describe and copy a table in one read-only transaction."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from offtake.connectors.access import Access
from offtake.connectors.postgres.catalog import DEFAULT_NAMESPACE, find_relation, list_relations
from offtake.connectors.postgres.connection import PostgresConnection
from offtake.connectors.postgres.coverage import find_coverage
from offtake.connectors.postgres.guard import Guard, TableChanged
from offtake.connectors.postgres.parts import check_key, check_order, split
from offtake.connectors.postgres.ranges import read_ranges
from offtake.connectors.postgres.scan import PostgresScan
from offtake.connectors.postgres.session import PostgresSession, SessionLost, connect
from offtake.connectors.postgres.statement import describe_query, untouched
from offtake.connectors.sql.kept import KeptSession
from offtake.connectors.sql.query import reading, table_gone, withheld_warnings
from offtake.connectors.sql.rows import inexact
from offtake.connectors.sql.stall import server_limit, server_stall_seconds
from offtake.engine.batch import Batch
from offtake.engine.ports import BLOCK_BYTES, Outlet
from offtake.model.consistency import Consistency, LaneLost, SnapshotLost
from offtake.model.errors import InexactValue, ReadFailed
from offtake.model.manifest import Reading
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Schema, Table

if TYPE_CHECKING:  # only change capture waits for its reader to load
    from offtake.connectors.postgres.log.reader import LogReader
    from offtake.engine.capture import Changes, LogCheck

_RESTARTS = 4
_SMALL_BYTES = BLOCK_BYTES // 8


class PostgresConnector:
    consistency: Consistency = "job"
    lanes_reset = True

    def __init__(self, connection: PostgresConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    async def ping(self) -> None:
        async with self._connect(self._connection.config_name) as session:
            # A pooler may accept a login without reaching its server.
            await session.begin()

    async def discover(self, *, sample: bool) -> Schema:
        async with self._session(f"the tables of {self._connection.config_name}") as session:
            await session.begin()
            tables = tuple(relation.table for relation in await list_relations(session))
            coverage = await find_coverage(session)
        return Schema(tables=tables, coverage=coverage, default_namespace=DEFAULT_NAMESPACE)

    async def describe(self, name: str, sql: str) -> Table:
        async with self._connect(f"{self._connection.config_name}.{name}") as session:
            await session.begin()
            return (await describe_query(session, name, sql)).table

    async def split(self, step: Step, parts: Parts) -> Sequence[TablePart]:
        async with self._session(step.label) as session:
            await session.begin()
            found = await find_relation(session, step.namespace or DEFAULT_NAMESPACE, step.relation)
            if found is None:
                raise table_gone(step)
            return await split(session, step, found, parts)

    async def read(self, step: Step, out: Outlet) -> Reading:
        guard = Guard(step)
        async with self._session(step.label, out) as session:
            scan = await self._copy_steady(session, guard, step, out)
            # A foreign server takes its snapshot before its lock too, where no guard can see. A
            # table that was refilled there while we waited looks empty.
            if not scan.counted and any(it.kind == "foreign table" for it in guard.held.values()):
                if session.shares_snapshot:
                    raise SnapshotLost(
                        f"{step.label} came out empty from a foreign server, whose tables a shared"
                        " snapshot cannot vouch for."
                    )
                scan = await self._copy_steady(session, guard, step, out)
        await scan.write(scan.rest)
        if scan.counted != out.rows:
            raise ReadFailed(
                f"PostgreSQL sent {scan.counted:,} rows of {step.label}, and {out.rows:,} arrived.",
                fix="If it is a view, check that no function in it raises INFO messages.",
            )
        warnings = withheld_warnings(step, scan.relation.withheld)
        if self._connection.options.row_security and any(
            each.row_security for each in guard.held.values()
        ):
            warnings.append(
                f"{step.label}: row security applies to this login, so the result may have only"
                " the rows that its policies allow."
            )
        return reading(step, scan.relation.table, warnings)

    async def _copy_steady(
        self, session: PostgresSession, guard: Guard, step: Step, out: Outlet
    ) -> PostgresScan:
        """Start again when a table changes, as long as no row has been passed on."""
        for _ in range(_RESTARTS):
            try:
                return await self._copy(session, guard, step, out)
            except TableChanged:
                if out.rows or session.shares_snapshot:
                    raise
        return await self._copy(session, guard, step, out)

    async def _copy(
        self, session: PostgresSession, guard: Guard, step: Step, out: Outlet
    ) -> PostgresScan:
        await guard.begin(session)
        async with guard.watch(session):
            relation = await (
                describe_query(session, step.table, step.query)
                if step.query
                else find_relation(session, guard.namespace, step.relation)
            )
            if relation is None:
                raise table_gone(step)
            check_key(step, relation)
            scan = PostgresScan(step, relation, out)
            await scan.prepare(session)
            # Its rows are held back until the guard has looked, so one look is enough.
            is_small = relation.size_bytes is not None and relation.size_bytes < _SMALL_BYTES
            if is_small and not step.bounds:
                async with _naming_the_field(session, scan):
                    scan.rest = await scan.copy(session)
                return scan
            plan = await scan.plan(session)
        await check_order(session, step, relation)
        helper = partial(self._connect, step.label, out)
        async with _naming_the_field(session, scan):
            if not await read_ranges(session, scan, plan, guard, helper):
                same = untouched(session, step.label) if step.query else nullcontext()
                async with guard.watch(session), same:
                    scan.rest = await scan.copy(session)
        return scan

    @asynccontextmanager
    async def lane(
        self, shared: Sequence[Step], join: str | None, stall_seconds: float
    ) -> AsyncIterator["PostgresLane"]:
        name, stall = self._connection.config_name, server_limit(stall_seconds)
        login = partial(connect, self._connection, self._access, name, stall)
        async with PostgresLane(self._connection, self._access).keeping(login) as lane:
            async with lane.use() as session:
                await session.expect_many()  # it also waits until a pooler has a server for us
                if shared:
                    lane.token = await _share(session, join, any(it.bounds for it in shared))
                    lane.holds_snapshot = True
            yield lane

    @asynccontextmanager
    async def log_lane(
        self, steps: Sequence[Step], stall_seconds: float
    ) -> AsyncIterator["PostgresLogLane"]:
        from offtake.connectors.postgres.log import reader

        name, stall = self._connection.config_name, server_limit(stall_seconds)
        login = partial(connect, self._connection, self._access, name, stall)
        async with PostgresLogLane(self._connection, self._access).keeping(login) as lane:
            lane.log = reader.LogReader(steps, login)
            async with lane.use() as session:
                await session.expect_many()
                await lane.log.prepare(session)
                await session.share(None)
                lane.holds_snapshot = True
            yield lane

    async def check_log(self, steps: Sequence[Step]) -> Sequence["LogCheck"]:
        from offtake.connectors.postgres.log import reader

        async with self._connect(self._connection.config_name) as session:
            return list(await reader.check_log(session, steps))

    async def release_log(self, consumer: str, positions: Sequence[str]) -> None:
        from offtake.connectors.postgres.log import reader

        async with self._connect(f"the slot {consumer}") as session:
            await reader.release_log(session, consumer, positions)

    async def drop_log(self, consumer: str) -> None:
        from offtake.connectors.postgres.log import reader

        async with self._connect(f"the slot {consumer}") as session:
            await reader.drop_log(session, consumer)

    def _session(
        self, subject: str, out: Outlet | None = None
    ) -> AbstractAsyncContextManager[PostgresSession]:
        """A lane gives its kept session here, where `_connect` always logs in."""
        return self._connect(subject, out)

    def _connect(
        self, subject: str, out: Outlet | None = None
    ) -> AbstractAsyncContextManager[PostgresSession]:
        return connect(self._connection, self._access, subject, server_stall_seconds(out))


async def _share(session: PostgresSession, join: str | None, lasting: bool) -> str | None:
    """Take or join a snapshot, and return the token by which others join this session.

    A server that restarts uses the same names for snapshots again. So a token that may be tried
    long after its session has ended also says which transactions its snapshot sees.
    """
    name, _, expected = (join or "").partition(" ")
    await session.share(name or None)
    token = await session.token()
    if not (lasting or expected):
        return token
    seen = await session.value("SELECT txid_current_snapshot()::text")
    digest = hashlib.sha256(seen.encode()).hexdigest()
    if expected not in ("", digest):
        raise SnapshotLost(f"The snapshot of {session.subject} has ended.")
    return token and f"{token} {digest}"


@asynccontextmanager
async def _naming_the_field(session: PostgresSession, scan: PostgresScan) -> AsyncIterator[None]:
    try:
        yield
    except InexactValue:
        if field := await scan.unconvertible_field(session):
            raise inexact(scan.step, field, "has no UTF-8 form") from None
        raise


class PostgresLane(PostgresConnector, KeptSession[PostgresSession]):
    async def reset(self) -> None:
        async with self.use() as session:
            await session.reset()

    @asynccontextmanager
    async def _session(
        self, subject: str, out: Outlet | None = None
    ) -> AsyncIterator[PostgresSession]:
        async with self.use() as session:
            session.subject = subject
            try:
                yield session
                await session.release()
            except (TableChanged, SessionLost) as error:
                if session.shares_snapshot:
                    kind = LaneLost if isinstance(error, SessionLost) else SnapshotLost
                    raise kind(error.message) from None
                raise


class PostgresLogLane(PostgresLane):
    log: "LogReader"

    async def read_log(self, tables: Sequence["Changes"]) -> int | None:
        async with self._session(f"the log of {self._connection.config_name}") as session:
            return await self.log.read(session, tables)

    async def spell_keys(self, step: Step) -> Batch:
        async with self._session(step.label) as session:
            return await self.log.spell_keys(session, step)
