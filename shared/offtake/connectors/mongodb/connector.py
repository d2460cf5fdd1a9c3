"""Reading MongoDB: choose a server, then stream its documents in one session."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from offtake.connectors.access import Access
from offtake.connectors.mongodb.catalog import describe, list_tables
from offtake.connectors.mongodb.connection import MongoConnection
from offtake.connectors.mongodb.identity import unchanged
from offtake.connectors.mongodb.parts import split
from offtake.connectors.mongodb.scan import MongoScan
from offtake.connectors.mongodb.session import MongoSession, connect
from offtake.engine.ports import Outlet
from offtake.model.manifest import Reading
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Schema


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

    def _connect(self, subject: str) -> AbstractAsyncContextManager[MongoSession]:
        return connect(self._connection, self._access, subject)
