"""One large table as ranges of pages, read over several connections under one snapshot."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from itertools import pairwise
from typing import Any

import anyio

from offtake.connectors.postgres.guard import Guard
from offtake.connectors.postgres.scan import PostgresScan
from offtake.connectors.postgres.session import LOCK_WAIT, PostgresSession
from offtake.engine.tasks import task_group
from offtake.model.errors import OfftakeError
from offtake.model.limits import MIB

Connect = Callable[[], AbstractAsyncContextManager[PostgresSession]]
Range = list[str]  # conditions

# Below this, a login costs more than a second connection saves.
_LEAST_BYTES = 16 * MIB
_HELPERS = 3
# Many more than connections, so that all finish together even if one joins late.
_RANGES = 32
# Earlier servers would scan the whole table for each range.
TID_RANGE_SCANS_SINCE = 14

_PAGES = """
    SELECT pg_catalog.pg_relation_size(c.oid) AS size, current_setting('block_size')::int AS page,
        c.relkind = 'p' OR (c.relkind = 'r' AND m.amname = 'heap') AS has_pages,
        current_setting('max_locks_per_transaction')::int AS share
    FROM pg_class c LEFT JOIN pg_am m ON m.oid = c.relam WHERE c.oid = ANY ($1::oid[])
"""


async def plan_ranges(
    session: PostgresSession, scan: PostgresScan, plan: dict[str, Any], guard: Guard
) -> list[Range]:
    """Ranges that hold each of the scan's rows once; none where one stream is right."""
    if scan.step.ordered or scan.step.limit is not None or session.version < TID_RANGE_SCANS_SINCE:
        return []
    if scan.step.bounds:
        return []  # the other parts have more use for the connections
    if scan.step.row_keys is not None:
        return []
    if scan.step.query:
        return []  # its rows have no ctid
    if not scan.relation.granted:
        return []  # column grants do not reach ctid
    if set(_table_scans(plan)) != {"Seq Scan"}:
        return []  # an index serves the filter, or an extension does the reading
    held = guard.held.values()
    if any(each.kind != "table" or each.row_security for each in held):
        return []  # a policy may read more tables, which a range cannot be pinned to
    family = await session.fetch(_PAGES, list(guard.held))
    if not all(table["has_pages"] for table in family):
        return []
    if sum(table["size"] for table in family) < _LEAST_BYTES:
        return []
    # Each helper takes all the leader's locks again, from a table that every session shares.
    if max(each.locks for each in held) > family[0]["share"]:
        return []
    pages = max(table["size"] // table["page"] for table in family)
    cuts = sorted({pages * part // _RANGES for part in range(1, _RANGES)} - {0})
    # A table that is attached midway would otherwise show in the later ranges only.
    members = f"t.tableoid = ANY ('{{{','.join(map(str, guard.held))}}}'::oid[])"
    return [
        [members, f"t.ctid >= '({start},0)'::tid", *[f"t.ctid < '({end},0)'::tid"] * bool(end)]
        for start, end in pairwise([0, *cuts, None])
    ]


def _table_scans(node: dict[str, Any]) -> Iterator[str]:
    if "Relation Name" in node or node["Node Type"] == "Custom Scan":
        yield node["Node Type"]
    for child in node.get("Plans", ()):
        yield from _table_scans(child)


async def read_ranges(
    leader: PostgresSession,
    scan: PostgresScan,
    plan: dict[str, Any],
    guard: Guard,
    connect: Connect,
) -> bool:
    """False, having read nothing, where ranges do not apply or no slot is free.

    The leader starts at once and never waits for a helper to join. So a server or a pooler with
    no connection to spare costs only speed.
    """
    ranges = deque(await plan_ranges(leader, scan, plan, guard))
    helpers = await scan.out.borrow_slots(_HELPERS) if ranges else 0
    if not helpers:
        return False
    snapshot = await leader.token()
    if snapshot is None:
        return False
    joining = {anyio.CancelScope() for _ in range(helpers)}

    async def work(session: PostgresSession) -> None:
        async with guard.watch(session, pinned=True):
            while ranges:
                await scan.write(await scan.copy(session, ranges.popleft()))

    async def help_out(scope: anyio.CancelScope) -> None:
        try:
            with scope:
                async with connect() as session:
                    await session.begin(snapshot=snapshot)
                    await scan.prepare(session)
                    # Queueing behind a DDL statement that waits for the leader would deadlock.
                    await session.execute("SET LOCAL lock_timeout = '20ms'")
                    await scan.plan(session)
                    await session.execute(f"SET LOCAL lock_timeout = '{LOCK_WAIT}'")
                    if not scope.cancel_called:
                        joining.remove(scope)
                        await work(session)
        except OfftakeError:
            if scope not in joining:
                raise

    async def keep_awake() -> None:
        """Left idle while a helper finishes, it would be taken for a stalled reader."""
        while True:
            with anyio.move_on_after(leader.stall_seconds / 3):
                return await finished.wait()
            await leader.execute("SELECT")

    finished = anyio.Event()
    async with task_group() as waiting:
        async with task_group() as group:
            for scope in joining:
                group.start_soon(help_out, scope)
            await work(leader)
            for scope in joining:
                scope.cancel()
            await leader.release()
            waiting.start_soon(keep_awake)
        finished.set()
    return True
