"""With retention on, the catalog does not grow, and no request is answered twice."""

import pytest
from sqlalchemy import func, select, update

from offtake.bus.port import Topic
from offtake.catalog import tables
from offtake.model.errors import Conflict
from offtake.pipeline.runtime import running
from offtake_planner.requests import answer
from offtake_sink.service import SinkService
from tests.pipeline.harness import TENANT, job
from tests.waiting import eventually


async def row_counts(pipeline):
    """Of the tables that have any."""
    async with (await pipeline.platform.catalogs.of(TENANT)).read() as session:
        counts = {
            name: await session.sql.scalar(select(func.count()).select_from(table))
            for name, table in tables.metadata.tables.items()
            if name in ("jobs", "inbox") or "job_id" in table.c
        }
    return {name: count for name, count in counts.items() if count}


async def pruned_to(pipeline, expected):
    async def is_there():
        return await row_counts(pipeline) == expected

    timings = pipeline.platform.timings.model_copy(update={"lease_seconds": 0.05})
    async with running([SinkService(pipeline.using(timings=timings).platform, 0.001)]):
        await eventually(is_there, timeout=30)


async def test_ended_jobs_go_and_their_requests_stay_harmless(idle):
    request = job(["orders"], requestId="once")
    await idle.publish(request)
    async with idle.roles():
        [first, *_] = await idle.events(until="job.completed")
        assert (await idle.run(job(["missing"], requestId="failed"))).status == "failed"

    await pruned_to(idle, {"inbox": 2})

    assert idle.stored_files() == []
    assert (await idle.story(first.subject, "result.expired"))[-2] == "job.completed"
    delivered = next(m for m in await idle.messages(Topic.JOBS) if m.key == b"key")
    assert await answer(idle.platform, delivered) is None
    with pytest.raises(Conflict, match="whose result has expired"):
        await idle.submit(request)
    assert await row_counts(idle) == {"inbox": 2}
    await idle.submit(job(["orders"], requestId="failed"))


async def test_a_request_is_forgotten_once_no_topic_can_hold_it(idle):
    async with (await idle.platform.catalogs.of(TENANT)).write() as session:
        for delivery in ("ancient", "from an earlier version"):
            await session.mailbox.first_delivery(delivery, 0)
        undated = update(tables.inbox).where(tables.inbox.c.delivery != "ancient")
        await session.sql.execute(undated.values(at=None))
    await idle.submit(job(["orders"]))
    unfinished = await row_counts(idle)

    await pruned_to(idle, unfinished | {"inbox": 1})
