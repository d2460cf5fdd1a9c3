"""The inbox of requests already answered, and the outbox of messages not yet sent."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress

import anyio
from sqlalchemy import bindparam, delete, insert, select

from offtake.bus.port import Outgoing, Topic
from offtake.catalog.database import Database, insert_new
from offtake.catalog.jobs import BATCH
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import inbox, outbox
from offtake.model.errors import Unavailable

_GATHER_SECONDS = 0.25
_POST = insert(outbox)
_UNSENT = (
    select(outbox).where(outbox.c.due_at <= bindparam("due_by")).order_by(outbox.c.id).limit(BATCH)
)
_SENT = delete(outbox).where(outbox.c.id.in_(bindparam("ids")))


class Mailbox:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def first_delivery(self, delivery: str, at: float) -> bool:
        return await insert_new(self._sql, inbox, delivery=delivery, at=at)

    async def post(self, messages: Mapping[str, Outgoing], due_at: float) -> None:
        rows = [
            {
                "id": message_id,
                "topic": message.topic,
                "key": message.key,
                "value": message.value,
                "headers": {name: value.decode() for name, value in message.headers.items()},
                "due_at": due_at,
            }
            for message_id, message in messages.items()
        ]
        await self._sql.execute(_POST, rows)

    async def unsent(self, due_by: float) -> dict[str, Outgoing]:
        """Oldest first."""
        return {
            row.id: Outgoing(
                Topic(row.topic),
                row.key,
                row.value,
                {name: value.encode() for name, value in row.headers.items()},
            )
            for row in await self._sql.execute(_UNSENT, {"due_by": due_by})
        }

    async def sent(self, message_ids: Collection[str]) -> None:
        await self._sql.execute(_SENT, {"ids": list(message_ids)})


class Receipts:
    """Takes sent messages out of the outbox a moment later, many to a transaction.

    No change waits for that. A receipt that is lost only means that its message is sent again.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sent: list[str] = []
        self._closing = anyio.Event()
        # Not in a task group: a catalog need not be closed by the task that opened it.
        self._clearing: asyncio.Task[None] | None = None

    def add(self, message_ids: Collection[str]) -> None:
        self._sent += message_ids
        if self._clearing is None or self._clearing.done():
            self._clearing = asyncio.create_task(self._clear())

    async def close(self) -> None:
        self._closing.set()
        if self._clearing:
            with anyio.CancelScope(shield=True):
                await self._clearing

    async def _clear(self) -> None:
        while self._sent:
            with anyio.move_on_after(_GATHER_SECONDS):
                await self._closing.wait()
            with suppress(Unavailable):
                sent, self._sent = self._sent, []
                async with self._database.write() as sql:
                    for start in range(0, len(sent), BATCH):
                        await Mailbox(sql).sent(sent[start : start + BATCH])
