"""Fetching a resource for each record of its parent: a few at a time, and in the parents' order."""

from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any

import anyio

from offtake.connectors.rest.jsonpath import Node
from offtake.connectors.rest.keys import (
    PARENT_ID,
    PARENT_UPDATED_AT,
    carried_paths,
    value_at,
)
from offtake.connectors.rest.pager import Give
from offtake.connectors.rest.resource import Lineage
from offtake.documents import json
from offtake.documents.raw import (
    members,
)
from offtake.engine.tasks import Subtasks
from offtake.model.errors import ReadFailed
from offtake.model.limits import MIB
from offtake.model.moment import parse_moment

AT_ONCE = 4
# What a fetch may hold while those before it finish.
_HELD_BYTES = MIB

FetchFor = Callable[[dict[str, Any], Give], Awaitable[None]]


class Children:
    """`since` is a sync's watermark. A parent that last changed before it is not visited."""

    def __init__(
        self,
        lineage: Lineage,
        since: object,
        fetch_for: FetchFor,
        give: Give,
        group: Subtasks,
    ) -> None:
        resource, self._parent, *_ = lineage
        self._name = resource.name
        self._paths = carried_paths(lineage)
        self._since = _position(since)
        self._fetch_for = fetch_for
        self._give = give
        self._group = group
        self._slots = anyio.Semaphore(AT_ONCE)
        self._last_done: anyio.Event | None = None

    async def visit(self, parents: list[bytes]) -> None:
        """Start a fetch for each, waiting while too many are under way."""
        for parent in parents:
            carried = self._carried(Node(parent))
            changed = _position(carried.get(PARENT_UPDATED_AT))
            # The API may have ignored the watermark, or not have been sent it.
            if changed and self._since and changed[0] == self._since[0] and changed < self._since:
                continue
            await self._slots.acquire()
            before, self._last_done = self._last_done, anyio.Event()
            self._group.start_soon(self._one, parent, carried, before, self._last_done)

    def _carried(self, parent: Node) -> dict[str, Any]:
        """The fields that each of its children's rows start with."""
        carried = {name: value_at(parent, path) for name, path in self._paths.items()}
        if carried[PARENT_ID] is None:
            raise ReadFailed(
                f"A record of {self._parent.name} has nothing at {self._paths[PARENT_ID]}, so the"
                f" rows of {self._name} could not name it.",
                fix=f"Set extract.idPath of {self._parent.name}.",
            )
        return carried

    async def _one(
        self, parent: bytes, carried: dict[str, Any], before: anyio.Event | None, done: anyio.Event
    ) -> None:
        start, held, size = json.dumps(carried)[:-1], list[bytes](), 0

        async def flush() -> None:
            nonlocal held
            if before:
                await before.wait()
            rows, held = held, []
            await self._give(rows)

        async def take(records: list[bytes]) -> None:
            nonlocal size
            held.extend(self._row(start, record, carried) for record in records)
            size += sum(map(len, records))
            if before is None or before.is_set() or size > _HELD_BYTES:
                await flush()

        await self._fetch_for(json.loads(parent), take)
        await flush()
        done.set()
        self._slots.release()

    def _row(self, start: bytes, record: bytes, carried: dict[str, Any]) -> bytes:
        if b'"_parent_' in record and (clash := carried.keys() & members(record).keys()):
            raise ReadFailed(
                f"A record of {self._name} has its own field {min(clash)}, which is where its"
                " parent is named.",
                fix="Fetch it with `enrich` in place of `parent`.",
            )
        rest = record[1:].lstrip()
        return start + rest if rest == b"}" else b"%s,%s" % (start, rest)


def _position(value: object) -> tuple[str, int | Decimal] | None:
    """Its scale and its place on it, if it is a time or a number."""
    if isinstance(value, str) and (spelling := parse_moment(value)):
        return "time", spelling.moment.nanos
    if isinstance(value, str) and value.isascii() and value.replace(".", "", 1).isdigit():
        return "number", Decimal(value)
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return "number", value
    return None
