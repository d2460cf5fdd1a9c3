"""One session on one server, whose methods raise only our errors."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
from bson import Int64, Timestamp
from bson.raw_bson import RawBSONDocument

from offtake.connectors.access import Access
from offtake.connectors.mongodb.connection import MongoConnection
from offtake.connectors.mongodb.driver import Document, MongoLink
from offtake.connectors.mongodb.errors import DRIVER_ERRORS, code_of, reading_error
from offtake.connectors.mongodb.servers import find_server
from offtake.connectors.mongodb.values import RAW, decode, fitting
from offtake.engine.deadline import hang_up
from offtake.engine.ports import BLOCK_BYTES
from offtake.engine.tasks import task_group
from offtake.engine.waits import heard

Take = Callable[[list[bytes]], Awaitable[None]]

# The server forgets an idle session, and its cursors, after thirty minutes.
REFRESH_SECONDS = 60
BATCH_DOCUMENTS = 2000
_BATCH_BYTES = 2 * BLOCK_BYTES
_MAX_DOCUMENTS = 20_000
_CLOSE_SECONDS = 3
_MONGODB_5 = 13  # its wire version


class _Bytes(RawBSONDocument):
    """The driver makes one for each document of a batch, and gets the document's own bytes."""

    def __new__(cls, data: bytes, options: object) -> Any:
        return data


_AS_BYTES = RAW.with_options(document_class=_Bytes)


@dataclass(frozen=True)
class CursorReply:
    """One reply of a cursor, or the code of the error that came in its place."""

    documents: list[bytes] = field(default_factory=list)  # as BSON
    cursor: int = 0  # 0 after the last batch
    collection: str = ""
    code: int | None = None
    time: Timestamp | None = None  # of its snapshot
    token: str = ""  # of a change stream: where it has got to


class MongoSession:
    """Its methods take `unless`: the server's error codes that the caller will deal with."""

    def __init__(self, link: MongoLink, session: Any, database: str, subject: str) -> None:
        self.server = link.name
        self.database = database  # where commands go
        self.wire_version: int = link.hello.get("maxWireVersion", 0)
        self.is_router = link.hello.get("msg") == "isdbgrid"
        self._replicated = self.is_router or "setName" in link.hello
        self._client = link.client
        self._session = session
        self.subject = subject
        # What the server may still be holding for this session.
        self._commands = 0
        self._cursors: set[int] = set()

    @property
    def time(self) -> Timestamp | None:
        """Of the newest write that the server had at the last command."""
        time: Timestamp | None = self._session.operation_time
        return time

    @property
    def has_snapshots(self) -> bool:
        return self._replicated and self.wire_version >= _MONGODB_5 and self.time is not None

    async def command(self, command: Document, unless: tuple[int, ...] = ()) -> Document:
        """Empty if it fails with one of the codes in `unless`."""
        reply = await self._send(command, unless)
        return {} if isinstance(reply, int) else reply

    async def fetch(self, command: Document, unless: tuple[int, ...] = ()) -> CursorReply:
        reply = await self._send(command, unless, codec_options=RAW)
        self._cursors.discard(command.get("getMore", 0))
        if isinstance(reply, int):
            return CursorReply(code=reply)
        cursor = RawBSONDocument(reply["cursor"].raw, _AS_BYTES)
        documents = cursor["nextBatch" if "getMore" in command else "firstBatch"]
        if cursor["id"]:
            self._cursors.add(cursor["id"])
        name = cursor["ns"].partition(".")[2]
        resume = cursor.get("postBatchResumeToken")
        token = decode(bytes(resume))["_data"] if resume else ""
        return CursorReply(documents, cursor["id"], name, None, cursor.get("atClusterTime"), token)

    async def open(
        self, name: str, options: Document | None = None, unless: tuple[int, ...] = ()
    ) -> CursorReply:
        """A cursor on a collection or a view, which has yet to read anything."""
        command = {"aggregate": name, "pipeline": [{"$limit": 1}], "cursor": {"batchSize": 0}}
        return await self.fetch(command | (options or {}), unless)

    async def drain(
        self,
        batch: CursorReply,
        take: Take | None = None,
        unless: tuple[int, ...] = (),
        *,
        ahead: bool = True,
    ) -> int | None:
        """Pass the documents of this batch and the rest of its cursor to `take`. Returns None after
        the last one, or else the code that stopped it.

        The server prepares the next batch while `take` works. A `take` that uses the session itself
        must turn `ahead` off, as the driver allows a session one command at a time.
        """

        async def advance() -> None:
            nonlocal batch
            batch = await self.fetch(_get_more(batch), unless)

        while True:
            documents, more = batch.documents, batch.cursor
            async with task_group() as group:
                if more and ahead:
                    group.start_soon(advance)
                    await anyio.lowlevel.checkpoint()
                if take and documents:
                    await take(documents)
            if not more:
                return batch.code
            if not ahead:
                await advance()

    async def scan(self, command: Document, take: Take, unless: tuple[int, ...] = ()) -> int | None:
        return await self.drain(await self.fetch(command, unless), take, unless)

    async def close(self, batch: CursorReply) -> None:
        if batch.cursor:
            await self.command({"killCursors": batch.collection, "cursors": [Int64(batch.cursor)]})
            self._cursors.discard(batch.cursor)

    async def keep_alive(self) -> None:
        while True:
            await anyio.sleep(REFRESH_SECONDS)
            with suppress(*DRIVER_ERRORS):  # the read will meet whatever went wrong
                await self._client.admin.command("refreshSessions", [self._session.session_id])

    async def cancel(self) -> None:
        """End any query or cursor that is still on the server."""
        if self._commands or self._cursors:
            with hang_up(_CLOSE_SECONDS), suppress(*DRIVER_ERRORS):
                await self._client.admin.command("killSessions", [self._session.session_id])

    async def _send(
        self, command: Document, unless: tuple[int, ...], **options: object
    ) -> Document | int:
        database = self._client[self.database]
        self._commands += 1  # and it stays counted if it is cancelled or its connection is lost
        try:
            reply: Document | int = await database.command(
                command, session=self._session, read_preference=database.read_preference, **options
            )
        except DRIVER_ERRORS as error:
            code = code_of(error)
            if code is None or code not in unless:
                raise reading_error(error, self.subject) from None
            reply = code
        self._commands -= 1
        heard()
        return reply


def _get_more(batch: CursorReply) -> Document:
    # The server would send 16 MB at a time, which the driver copies several times over.
    size = min(fitting(batch.documents, _BATCH_BYTES), _MAX_DOCUMENTS)
    return {"getMore": Int64(batch.cursor), "collection": batch.collection, "batchSize": size}


@asynccontextmanager
async def connect(
    connection: MongoConnection, access: Access, subject: str
) -> AsyncIterator[MongoSession]:
    """`subject` is what errors say was being read."""
    link = await find_server(connection, access)
    try:
        database = connection.database_name or "admin"
        session = MongoSession(link, await link.client.start_session(), database, subject)
        try:
            async with task_group() as group:
                group.start_soon(session.keep_alive)
                yield session
                group.cancel_scope.cancel()
        finally:
            await session.cancel()
    finally:
        await link.close()
