"""A large table over several connections."""

import asyncio

import pytest

from offtake.model.errors import ReadInterrupted
from offtake.testing import MemorySink, SourceClient
from tests.connectors.postgres.test_faults import other_session, ours
from tests.files.reading import TENANT, engine_with, job
from tests.servers.pgbouncer import PgBouncer
from tests.waiting import eventually

ROWS = 2400
# One row a page, so that few rows make a large table.
SPARSE = "WITH (fillfactor = 10, autovacuum_enabled = off)"
COLUMNS = "(id int PRIMARY KEY, pad text)"
FILL = f"INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(1, {ROWS}) n"
PLAIN = f"CREATE TABLE t {COLUMNS} {SPARSE}; {FILL}"
PARTITIONED = f"""
    CREATE TABLE t {COLUMNS} PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (300) {SPARSE};
    CREATE TABLE empty PARTITION OF t FOR VALUES FROM (-9) TO (0);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (300) TO (9000) {SPARSE}; {FILL}
"""
INHERITED = f"""
    CREATE TABLE t {COLUMNS} {SPARSE}; CREATE TABLE child (more int) INHERITS (t) {SPARSE};
    {FILL}; WITH moved AS (DELETE FROM t WHERE id > 2000 RETURNING *)
    INSERT INTO child SELECT * FROM moved
"""
EVERY_ID = list(range(1, ROWS + 1))
COPYING = "query LIKE 'COPY%'"


def ids(sink):
    return sorted(row["id"] for row in sink.rows)


def once(action):
    """A sink that runs `action` while the first block waits, and so while every range does."""
    done = []

    async def on_write(data):
        if not done:
            done.append(await action())

    return MemorySink(on_write)


@pytest.mark.parametrize("tables", [PLAIN, PARTITIONED, INHERITED], ids=["plain", "parts", "child"])
async def test_ranges_share_one_snapshot_under_concurrent_writes(db, client, tables):
    db.sql(tables)

    async def write():
        await eventually(lambda: ours(db, COPYING) == "4")
        db.sql("""
            DELETE FROM t WHERE id % 7 = 0; UPDATE t SET id = id + 5000 WHERE id % 3 = 0;
            INSERT INTO t VALUES (8999); VACUUM t
        """)

    assert ids(await client.extract("t", sink=once(write))) == EVERY_ID


async def test_a_helper_that_joins_after_a_write_does_not_see_it(db, postgres):
    db.sql(PLAIN)
    with PgBouncer(postgres, pool_size=2) as pooler:
        pooled = type(db)(pooler, db.name)
        async with other_session(pooled) as holder:
            await holder.execute("BEGIN")

            async def write():
                db.sql("DELETE FROM t")
                await holder.execute("COMMIT")
                await eventually(lambda: ours(db, COPYING) == "2")

            sink = await SourceClient(pooled.connection()).extract("t", sink=once(write))
    assert ids(sink) == EVERY_ID


async def test_a_partition_attached_midway_is_left_out_whole(db, client):
    db.sql(f"""{PARTITIONED};
        CREATE TABLE late {COLUMNS} {SPARSE}; INSERT INTO late SELECT id + 9000, pad FROM t
    """)

    async def attach():
        db.sql("ALTER TABLE t ATTACH PARTITION late FOR VALUES FROM (9000) TO (99000)")

    assert ids(await client.extract("t", sink=once(attach))) == EVERY_ID


async def test_filters_apply_to_every_range(db, client):
    db.sql(PLAIN)
    where = {"id": {"nin": list(range(2, ROWS + 1, 2))}}
    sink = once(lambda: eventually(lambda: ours(db, COPYING) == "4"))
    assert ids(await client.extract("t", where=where, sink=sink)) == EVERY_ID[::2]


async def test_only_granted_slots_are_used(db):
    db.sql(PLAIN)
    client = SourceClient(db.connection(), slots=2)
    sink = once(lambda: eventually(lambda: ours(db, COPYING) == ours(db) == "2"))
    assert ids(await client.extract("t", sink=sink)) == EVERY_ID


@pytest.mark.parametrize(("asked", "held"), [({}, "1"), ({"connections": 3}, "3")])
async def test_an_arrow_stream_holds_the_connections_that_it_was_given(db, asked, held):
    db.sql(f"{PLAIN}; ALTER TABLE t ADD more text DEFAULT repeat('y', 10000)")  # too much to buffer
    engine, found = await engine_with(db.connection() | {"configName": "drop"}), []
    async for batch in engine.arrow(TENANT, job(), **asked):
        if not found:
            await eventually(lambda: ours(db, COPYING) == ours(db) == held)
        found += batch["id"].to_pylist()
    assert sorted(found) == EVERY_ID


async def test_one_stream_where_ranges_cannot_apply(db, monkeypatch):
    db.sql(f"{PLAIN}; ANALYZE t; CREATE VIEW v AS TABLE t; CREATE TABLE small AS TABLE t LIMIT 9")

    async def is_one_stream(table, slots=4, **more):
        queries = []

        async def look(data):
            queries.append(ours(db, "state <> 'idle'", "query"))

        sink = MemorySink(look)
        await SourceClient(db.connection(), slots=slots).extract(table, sink=sink, **more)
        return "ctid" not in queries[0]

    assert not await is_one_stream("t")
    assert await is_one_stream("v")
    assert await is_one_stream("small")
    assert await is_one_stream("t", ordered=True)
    assert await is_one_stream("t", where={"id": {"gt": [ROWS - 5]}})
    assert await is_one_stream("t", slots=1)
    monkeypatch.setattr("offtake.connectors.postgres.ranges.TID_RANGE_SCANS_SINCE", 999)
    assert await is_one_stream("t")


async def test_refused_helpers_cost_only_speed(db, role, role_client):
    db.sql(f"{PLAIN}; GRANT SELECT ON t TO {role}")
    await role_client.tables()
    await eventually(lambda: ours(db) == "0")
    db.sql(f"ALTER ROLE {role} CONNECTION LIMIT 1")
    assert await role_client.ids("t") == EVERY_ID


async def test_a_pool_of_one_never_deadlocks(db, postgres):
    db.sql(PLAIN)
    with PgBouncer(postgres, pool_size=1) as pooler:
        clients = [SourceClient(db.connection() | {"port": pooler.port}) for _ in range(3)]
        assert await asyncio.gather(*(client.ids("t") for client in clients)) == [EVERY_ID] * 3


async def test_helpers_do_not_queue_behind_ddl_that_waits_for_the_leader(db):
    db.sql(PLAIN)
    client = SourceClient(db.connection())
    engine = await client.ready()
    plan = await engine.plan("acme", {"dataRequest": {"mappedFields": {"db": {"t": ["id"]}}}})
    waiting = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted"
    rows, altering = [], []

    async def emit(block):
        rows.append(block.rows)

    async with other_session(db) as admin:

        async def borrow(wanted):
            altering.append(asyncio.create_task(admin.execute("TRUNCATE t")))
            await eventually(lambda: db.sql(waiting).strip() == "1")
            return wanted

        await engine.read("acme", plan.steps[0], emit, borrow)
        await altering[0]
    assert sum(rows) == ROWS


async def test_a_lost_helper_fails_the_read(db, client):
    db.sql(PLAIN)

    async def end_a_helper():
        await eventually(lambda: ours(db, COPYING) == "4")
        ours(db, select="pg_terminate_backend((array_agg(pid ORDER BY backend_start DESC))[1])")

    with pytest.raises(ReadInterrupted):
        await client.extract("t", sink=once(end_a_helper))
    await eventually(lambda: ours(db) == "0")
