"""Further requests for each record, whose replies become fields of it."""

import anyio
import msgspec

from offtake.connectors.rest import wire
from offtake.connectors.rest.connection import Defaults
from offtake.connectors.rest.pager import Pager
from offtake.connectors.rest.request import NullInPath
from offtake.connectors.rest.resource import Enrich
from offtake.connectors.rest.rules import Skip
from offtake.connectors.rest.session import RestSession
from offtake.connectors.rest.values import Scope
from offtake.documents import json
from offtake.documents.raw import members
from offtake.engine.tasks import task_group
from offtake.model.errors import TooLarge
from offtake.model.limits import MIB

AT_ONCE = 4


class Enricher:
    def __init__(self, session: RestSession, defaults: Defaults, calls: tuple[Enrich, ...]) -> None:
        self.skipped = 0
        self.pagers = {
            call.into: Pager(session, defaults, call.as_fetch(), whole=not call.gives_list)
            for call in calls
        }

    async def enrich(self, records: list[bytes], scope: Scope) -> list[bytes]:
        """In the same order."""
        enriched = list(records)
        waiting = iter(enumerate(records))

        async def work() -> None:
            for index, record in waiting:
                enriched[index] = await self._one(record, scope)

        async with task_group() as group:
            for _ in range(AT_ONCE):
                group.start_soon(work)
        return enriched

    async def _one(self, record: bytes, scope: Scope) -> bytes:
        # One after another, so that a request can use what an earlier one added.
        for into, pager in self.pagers.items():
            value = b"null"
            try:
                value = await _value(pager, {**scope, "record": json.loads(record)})
            except NullInPath:
                await anyio.lowlevel.checkpoint()  # the record refers to nothing
            except Skip:
                self.skipped += 1
            record = json.dumps(members(record) | {into: msgspec.Raw(value)})
        return record


async def _value(pager: Pager, scope: Scope) -> bytes:
    found, size = list[bytes](), 0

    async def keep(records: list[bytes]) -> None:
        nonlocal size
        found.extend(records)
        if (size := size + sum(map(len, records))) > wire.MAX_REPLY_BYTES:
            raise TooLarge(
                f"{pager.label} gives over {wire.MAX_REPLY_BYTES // MIB} MiB for one record.",
                fix="Make it a resource of its own, with `parent`.",
            )

    await pager.read(scope, keep)
    if pager.whole:
        return found[0] if found else b"null"
    return b"[%s]" % b",".join(found)
