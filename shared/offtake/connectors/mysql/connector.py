"""Reading MySQL: lock, describe and stream a table in one read-only transaction."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from anyio import to_thread

from offtake.connectors.access import Access
from offtake.connectors.mysql.binlog.keys import among, spelled
from offtake.connectors.mysql.binlog.reader import BinlogReader, check_log
from offtake.connectors.mysql.catalog import MysqlRelation, find_relation, find_schema
from offtake.connectors.mysql.connection import MysqlConnection
from offtake.connectors.mysql.dialect import MysqlDialect, holds
from offtake.connectors.mysql.errors import DENIED
from offtake.connectors.mysql.packets import LONGEST_ROW, Packets, WireRows
from offtake.connectors.mysql.parts import conditions, split
from offtake.connectors.mysql.session import MysqlSession, connect
from offtake.connectors.mysql.snapshot import hold_steady, lock_definitions, name_of
from offtake.connectors.mysql.statement import describe_query
from offtake.connectors.mysql.values import Values
from offtake.connectors.sql.kept import KeptSession
from offtake.connectors.sql.query import reading, select, table_gone
from offtake.connectors.sql.stall import server_limit, server_stall_seconds
from offtake.engine.capture import Changes, LogCheck
from offtake.engine.ports import BLOCK_BYTES, Outlet
from offtake.engine.read import row_too_large
from offtake.formats.arrow.columns import Columns, batch_bytes
from offtake.model.consistency import Consistency
from offtake.model.errors import InexactValue, ReadFailed
from offtake.model.filter import Like, OneOf
from offtake.model.manifest import Reading
from offtake.model.names import quoted
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Schema, Table

# The server only warns when it cuts a GROUP_CONCAT, or drops a value longer than a packet.
_CUT_SHORT = {"1260", "1301"}
# And MariaDB, when it gives up on a recursive query.
_ROWS_MISSING = "1931"


class MysqlConnector:
    consistency: Consistency = "table"
    lanes_reset = True

    def __init__(self, connection: MysqlConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    async def ping(self) -> None:
        async with self._connect(self._connection.config_name):
            pass

    async def discover(self, *, sample: bool) -> Schema:
        async with self._connect(f"the tables of {self._connection.config_name}") as session:
            return await find_schema(session)

    async def describe(self, name: str, sql: str) -> Table:
        async with self._connect(f"{self._connection.config_name}.{name}") as session:
            return (await describe_query(session, name, sql)).table

    async def split(self, step: Step, parts: Parts) -> Sequence[TablePart]:
        async with self._connect(step.label) as session:
            found = await _relation(session, step)
            dialect = MysqlDialect(found, await _unheld(session, step, found))
            return await split(session, dialect, step, found, parts)

    async def read(self, step: Step, out: Outlet) -> Reading:
        async with self._connect(step.label, out) as session:
            if step.query:
                result = await describe_query(session, step.table, step.query)
                await _stream(session, step, result, out)
                return reading(step, result.table)
            await lock_definitions(session, [step])
            found = await _relation(session, step)
            warnings = []
            every_field = f"SELECT * FROM {quoted('`', *name_of(session, step))} LIMIT 0"
            if step.fields is None and await session.attempt(every_field, DENIED) is None:
                warnings.append(f"{step.label}: * leaves out fields that this login may not read.")
            await _stream(session, step, found, out, self._narrowed(step))
        return reading(step, found.table, warnings)

    @asynccontextmanager
    async def lane(
        self, shared: Sequence[Step], join: str | None, stall_seconds: float
    ) -> AsyncIterator["MysqlLane"]:
        name, stall = self._connection.config_name, server_limit(stall_seconds)
        login = partial(connect, self._connection, self._access, name, stall)
        async with MysqlLane(self._connection, self._access).keeping(login) as lane:
            async with lane.use() as session:
                if shared:
                    await hold_steady(session, shared)
                    lane.holds_snapshot = True
            yield lane

    @asynccontextmanager
    async def log_lane(
        self, steps: Sequence[Step], stall_seconds: float
    ) -> AsyncIterator["MysqlLogLane"]:
        name, stall = self._connection.config_name, server_limit(stall_seconds)
        login = partial(connect, self._connection, self._access, name, stall)
        async with MysqlLogLane(self._connection, self._access).keeping(login) as lane:
            async with lane.use() as session:
                lane.log = await BinlogReader.open(session, login, steps)
                lane.holds_snapshot = True
            yield lane

    async def check_log(self, steps: Sequence[Step]) -> Sequence[LogCheck]:
        async with self._connect(self._connection.config_name) as session:
            return await check_log(session, steps)

    async def release_log(self, consumer: str, positions: Sequence[str]) -> None:
        """The server keeps its log for a set time, and for no reader."""

    async def drop_log(self, consumer: str) -> None:
        pass

    def _narrowed(self, step: Step) -> list[str]:
        """More conditions for its rows."""
        return []

    def _connect(
        self, subject: str, out: Outlet | None = None
    ) -> AbstractAsyncContextManager[MysqlSession]:
        return connect(self._connection, self._access, subject, server_stall_seconds(out))


class MysqlLane(MysqlConnector, KeptSession[MysqlSession]):
    async def reset(self) -> None:
        async with self.use() as session:
            await session.begin_afresh()

    @asynccontextmanager
    async def _connect(
        self, subject: str, out: Outlet | None = None
    ) -> AsyncIterator[MysqlSession]:
        async with self.use() as session:
            session.subject = subject
            yield session
            await session.reset(keep_snapshot=self.holds_snapshot)


class MysqlLogLane(MysqlLane):
    log: BinlogReader

    async def read_log(self, tables: Sequence[Changes]) -> None:
        async with self._connect(f"the binary log of {self._connection.config_name}"):
            await self.log.read(tables)

    async def spell_keys(self, step: Step) -> Columns:
        async with self._connect(step.label) as session:
            relation = await _relation(session, step)
            table = relation.table.with_fields(step.selected(relation.table))
            outputs = MysqlDialect(relation, set()).outputs(table.fields)
            await session.start(
                spelled(self.log.key_of(step), step.row_keys or (), outputs, session.mariadb)
            )
            packets = Packets()
            while not packets.ended:
                await session.receive(packets)
            columns = session.columns(packets.take(), len(table.fields))
            return Values(step, table, session.mariadb, session.max_packet).batch(columns)

    def _narrowed(self, step: Step) -> list[str]:
        return [] if step.row_keys is None else [among(self.log.key_of(step), step.row_keys)]


async def _relation(session: MysqlSession, step: Step) -> MysqlRelation:
    found = await find_relation(session, *name_of(session, step))
    if found is None:
        raise table_gone(step)
    return found


async def _stream(
    session: MysqlSession,
    step: Step,
    relation: MysqlRelation,
    out: Outlet,
    also: Sequence[str] = (),
) -> None:
    table = out.declare(relation.table)
    values = Values(step, table, session.mariadb, session.max_packet)

    def batch(rows: WireRows) -> Columns:
        return values.batch(session.columns(rows, len(table.fields)))

    async def write(rows: WireRows) -> None:
        if rows:
            await out.write(await to_thread.run_sync(batch, rows))

    dialect = MysqlDialect(relation, await _unheld(session, step, relation))
    within = await conditions(session, step, relation)
    await session.start(select(dialect, step, relation.table, [*within, *also]))
    packets, most = Packets(), min(out.max_row_bytes, LONGEST_ROW)
    enough = batch_bytes(len(table.fields), most=2)
    while not packets.ended:
        if packets.whole_bytes >= enough:
            await write(packets.take())
        await session.receive(packets)
        if packets.unfinished_bytes > most + BLOCK_BYTES:
            raise row_too_large(step, most)
    if packets.warnings:
        _refuse_losses(step, {row[1] for row in await session.fetch("SHOW WARNINGS")})
    await write(packets.take())


def _refuse_losses(step: Step, warnings: set[str]) -> None:
    if _ROWS_MISSING in warnings:
        raise ReadFailed(
            f"MariaDB stopped {step.label} before its last row.",
            fix="If it is a recursive view, raise the server's max_recursive_iterations.",
        )
    if warnings & _CUT_SHORT:
        raise InexactValue(
            f"The server cut a value of {step.label} short.",
            fix="Raise its max_allowed_packet, or leave out the largest fields.",
        )


async def _unheld(
    session: MysqlSession, step: Step, relation: MysqlRelation
) -> set[tuple[str, str]]:
    """Each field and text of a filter that the field's character set cannot hold."""
    doubtful = []
    for predicate in step.predicates(relation.table):
        column = relation.columns[predicate.field.name]
        if column.charset not in (None, "utf8mb4") and isinstance(predicate, Like | OneOf):
            values = [predicate.pattern] if isinstance(predicate, Like) else predicate.values
            doubtful += [(column, v) for v in values if isinstance(v, str) and not v.isascii()]
    if not doubtful:
        return set()
    tests = ", ".join(holds(column, value) for column, value in doubtful)
    [(answers,)] = await session.fetch(f"SELECT CONCAT({tests}) AS answers")
    pairs = zip(doubtful, answers, strict=True)
    return {(column.field.name, value) for (column, value), held in pairs if held == "0"}
