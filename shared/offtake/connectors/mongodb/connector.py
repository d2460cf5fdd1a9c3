"""Reading MongoDB: choose a server, then stream its documents in one session."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from offtake.connectors.access import Access
from offtake.connectors.mongodb.catalog import describe, list_tables
from offtake.connectors.mongodb.connection import MongoConnection
from offtake.connectors.mongodb.identity import unchanged
from offtake.connectors.mongodb.keys import lines_of
from offtake.connectors.mongodb.parts import split
from offtake.connectors.mongodb.scan import MongoScan
from offtake.connectors.mongodb.session import MongoSession, connect
from offtake.connectors.mongodb.stream import ChangeStream, check_log
from offtake.engine.batch import Lines
from offtake.engine.capture import Changes, LogCheck
from offtake.engine.ports import Outlet
from offtake.model.manifest import Reading
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Schema, Table


class MongoConnector:
    def __init__(self, connection: MongoConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    async def ping(self) -> None:
        async with self._connect(self._connection.config_name) as session:
            # The server accepts any database's name, and even no login, until it is asked to read.
            await list_tables(session, self._connection.database_name)

    async def discover(self, *, sample: bool) -> Schema:
        async with self._connect(f"the collections of {self._connection.config_name}") as session:
            listed = await list_tables(session, self._connection.database_name)
            return Schema(tables=await describe(session, listed, sample))

    async def split(self, step: Step, parts: Parts) -> Sequence[TablePart]:
        async with self._connect(step.label) as session:
            session.database = step.namespace or session.database
            async with unchanged(session, step) as identity:
                return await split(session, step, identity, parts)

    async def read(self, step: Step, out: Outlet) -> Reading:
        async with self._connect(step.label) as session:
            session.database = step.namespace or session.database
            async with unchanged(session, step) as identity:
                return await MongoScan(session, step, identity, out).run(
                    self._connection.options.snapshot
                )

    @asynccontextmanager
    async def log_lane(
        self, steps: Sequence[Step], stall_seconds: float
    ) -> AsyncIterator["MongoLogLane"]:
        async with self._connect(f"the changes of {self._connection.config_name}") as session:
            stream = await ChangeStream.open(session, steps)
            yield MongoLogLane(self._connection, self._access, session, stream)

    async def check_log(self, steps: Sequence[Step]) -> Sequence[LogCheck]:
        async with self._connect(self._connection.config_name) as session:
            return await check_log(session, steps)

    async def release_log(self, consumer: str, positions: Sequence[str]) -> None:
        """The oplog has a set size, and is kept for no reader."""

    async def drop_log(self, consumer: str) -> None:
        pass

    def _connect(self, subject: str) -> AbstractAsyncContextManager[MongoSession]:
        return connect(self._connection, self._access, subject)


class MongoLogLane(MongoConnector):
    holds_snapshot = True
    token = None

    def __init__(
        self,
        connection: MongoConnection,
        access: Access,
        session: MongoSession,
        stream: ChangeStream,
    ) -> None:
        super().__init__(connection, access)
        self._session = session
        self._stream = stream

    async def read_log(self, tables: Sequence[Changes]) -> None:
        await self._stream.read(tables)

    async def spell_keys(self, step: Step) -> Lines:
        table = Table(name=step.table, relation=step.relation, sampled=True)
        return Lines(table.with_fields(step.selected(table)), lines_of(step.row_keys or ()))

    async def read(self, step: Step, out: Outlet) -> Reading:
        session = self._session
        session.subject = step.label
        session.database = step.namespace or self._connection.database_name or session.database
        async with unchanged(session, step) as identity:
            return await MongoScan(session, step, identity, out, self._stream.time).run(steady=True)
