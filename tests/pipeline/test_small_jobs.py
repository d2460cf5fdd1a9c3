"""Small jobs share logins and transactions, and none can tell."""

import asyncio
import json

import asyncpg
import pytest
from sqlalchemy import select

from offtake.catalog.batches import Needs
from offtake.catalog.tables import uploads
from offtake.model.errors import Conflict, InvalidJob, Unavailable
from offtake.pipeline.change import changing, changing_job
from tests.pipeline.faults import MeddlingBus
from tests.pipeline.harness import TENANT, job, open_pipeline, sqlite_connection
from tests.waiting import eventually

# Each read tells its login, and whether an earlier one has left it anything.
POSTGRES = """
CREATE FUNCTION left_over() RETURNS int LANGUAGE plpgsql AS $$
DECLARE held int := count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
BEGIN PERFORM pg_advisory_lock_shared(1); RETURN held; END $$;
CREATE VIEW who AS SELECT pg_backend_pid() AS login, left_over() AS left_over;
"""
MARIADB = """
CREATE FUNCTION left_over() RETURNS int NO SQL RETURN (@calls := COALESCE(@calls, 0) + 1);
CREATE VIEW who AS SELECT CONNECTION_ID() AS login, left_over() AS left_over;
"""


@pytest.fixture(autouse=True)
def any_read_is_short(monkeypatch):
    for name in ("_SHORT_SECONDS", "_SUCCESSION_SECONDS"):
        monkeypatch.setattr(f"offtake_extractor.attempt.{name}", 600)
    monkeypatch.setattr("offtake.connectors.sql.kept._IDLE_SECONDS", 600)


async def queued(pipeline, count, name="db"):
    """Planned, while no extractor runs."""
    ids = [await pipeline.submit(job(["who"], name, requestId=f"{name}{n}")) for n in range(count)]
    async with pipeline.roles("planner"):
        for job_id in ids:
            await pipeline.events(job_id, until="job.planned")
    return ids


async def row_of(pipeline, job_id):
    assert (await pipeline.outcome(job_id)).tasks[0].attempt == 1
    return json.loads((await pipeline.objects(job_id))["who"])


@pytest.mark.parametrize(("server", "view"), [("postgres_db", POSTGRES), ("mariadb_db", MARIADB)])
async def test_a_backlog_is_read_on_one_login_that_is_reset(request, tmp_path, server, view):
    source = request.getfixturevalue(server)
    source.sql(view)
    async with open_pipeline(tmp_path, connection_slots=1) as pipeline:
        logins = []
        for name in ("a", "b"):
            await pipeline.connect(source.connection() | {"configName": name})
        backlogs = [await queued(pipeline, 4, name) for name in ("a", "b")]
        async with pipeline.roles():
            for ids in backlogs:
                rows = [await row_of(pipeline, job_id) for job_id in ids]
                assert len({row["left_over"] for row in rows}) == 1
                logins += [{row["login"] for row in rows}]
                assert await pipeline.story(ids[-1]) == await pipeline.story(ids[0])

    # The first of each logs in for itself.
    assert [len(each) for each in logins] == [2, 2]
    assert not logins[0] & logins[1]


async def test_a_job_never_gets_a_login_older_than_itself(tmp_path, postgres_db):
    postgres_db.sql(
        "CREATE TABLE gate (); CREATE VIEW who AS SELECT pg_backend_pid() AS login;"
        "CREATE VIEW held AS SELECT pg_backend_pid() AS login, (SELECT count(*) FROM gate) AS n"
    )
    waits = "SELECT count(*) FROM pg_locks WHERE relation = 'gate'::regclass AND NOT granted"
    async with open_pipeline(tmp_path, connection_slots=1) as pipeline:
        await pipeline.connect(postgres_db.connection())
        await queued(pipeline, 1)
        held = await pipeline.submit(job(["held"]))
        async with pipeline.roles("planner"):
            await pipeline.reaches(held, "waiting")
        gate = await asyncpg.connect(postgres_db.url)
        await gate.execute("BEGIN; LOCK gate")
        async with pipeline.roles():
            await eventually(lambda: gate.fetchval(waits), timeout=30)
            later = await pipeline.submit(job(["who"], requestId="later"))
            await pipeline.reaches(later, "waiting")
            await gate.close()
            login = (await row_of(pipeline, later))["login"]
            await pipeline.outcome(held)

        assert login != json.loads((await pipeline.objects(held))["held"])["login"]


async def test_changes_that_come_together_share_a_commit_but_not_a_refusal(idle):
    requests = [job(["orders"], requestId=str(n // 2)) for n in range(20)]
    requests[7] = job(["refunds"], requestId="3")
    requests[12] = job(["orders"], "missing")
    bus = MeddlingBus(idle.platform.bus, lambda message, n: [message])
    publish, sends = bus.publish, []
    bus.publish = lambda messages: (sends.append(len(messages)), publish(messages))[1]
    pipeline = idle.using(bus=bus)

    answers = await asyncio.gather(*map(pipeline.submit, requests), return_exceptions=True)

    assert [type(answers[n]) for n in (7, 12)] == [Conflict, InvalidJob]
    assert len({each for each in answers if isinstance(each, str)}) == 10
    assert len(sends) == 1
    events = await idle.events()
    assert [event.data["seq"] for event in events if event.subject == answers[0]] == [1, 2]
    firsts = sorted((e for e in events if e.data["seq"] == 1), key=lambda event: event.time)
    assert [e.data["previous"]["event"] for e in firsts[1:]] == [e.id for e in firsts[:-1]]


async def test_changes_that_have_met_wait_for_each_other_again(idle, monkeypatch):
    monkeypatch.setattr("offtake.catalog.batches._MOST_WAIT_SECONDS", 600)

    async def session_of(after=0, taking=0):
        await asyncio.sleep(after)
        async with changing(idle.platform, TENANT, Needs()) as change:
            await asyncio.sleep(taking)
        return change.session

    await asyncio.gather(session_of(), session_of(taking=0.3))
    first, straggler = await asyncio.gather(session_of(), session_of(after=0.1))

    assert first is straggler
    assert await session_of() is not first  # though its fellow never comes


@pytest.mark.parametrize("was_sent", [False, True])
async def test_a_change_that_fails_half_way_leaves_nothing(idle, was_sent):
    async def change_keys(key):
        async with changing(idle.platform, TENANT, Needs()) as change:
            if was_sent:
                await change.session.uploads.discard("job", key, 0)
            await change.session.uploads.add("job", key)
            if key == "bad":
                raise KeyError

    errors = await asyncio.gather(*map(change_keys, ["good", "bad"]), return_exceptions=True)

    async with (await idle.platform.catalogs.of(TENANT)).read() as session:
        keys = await session.sql.scalars(select(uploads.c.key))
    assert [type(error) for error in errors] == [Unavailable if was_sent else type(None), KeyError]
    assert keys == ([] if was_sent else ["good"])


async def test_a_job_that_another_process_holds_keeps_no_other_waiting(tmp_path, postgres_db):
    async def touch(job_id):
        async with changing_job(pipeline.platform, TENANT, job_id, batch=True) as (_, record):
            record.failures += 1

    async with open_pipeline(tmp_path, catalog=postgres_db.url) as pipeline:
        await pipeline.connect(sqlite_connection(tmp_path, ""))
        held, free = [await pipeline.submit(job([name])) for name in ("held", "free")]
        other = await asyncpg.connect(postgres_db.url)
        await other.execute(f"BEGIN; UPDATE jobs SET failures = 1 WHERE id = '{held}'")

        waiting = asyncio.create_task(touch(held))
        await touch(free)

        assert not waiting.done()
        await other.execute("COMMIT")
        await waiting
        failures = await other.fetch("SELECT failures FROM jobs ORDER BY failures")
        await other.close()
    assert [row[0] for row in failures] == [1, 2]
