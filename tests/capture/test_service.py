"""Change capture on the service: syncs, `schedule.every`, and the slot's end."""

import anyio
import pytest

from tests.capture.cases import syncs_after
from tests.capture.postgres import PostgresSubject


@pytest.fixture
async def shop(service, postgres_db, monkeypatch):
    """Two captured tables and one with no key, of a source that has a connection of its own."""
    (root := service.root / "subject").mkdir()
    subject, server = PostgresSubject(postgres_db, root), postgres_db.server
    monkeypatch.setenv("OFFTAKE_SECRET_SHOP_READER", server.password)
    for table in "tu":
        subject.create(table)
        subject.insert(table, (1, 10, "a"), (2, 20, "b"))
    subject.project.on_server(
        postgres_db,
        "CREATE TABLE keyless AS SELECT 1 AS n",
        read={"schemas": ["public"]},
        incremental={"method": "cdc"},
        schedule={"every": "1h"},
    )
    await anyio.to_thread.run_sync(subject.prepare)
    subject.project.lake = service.lake
    await service.apply(spec=subject.project.spec)
    assert (await service.sync())["status"] == "completed"
    return subject


async def test_a_sync_lands_changes_and_releases_the_log(service, shop):
    shop.delete("t", 1)
    shop.rekey("u", 2, 3)
    end = shop.execute("SELECT pg_current_wal_lsn()").strip()
    assert (await service.sync())["status"] == "completed"
    shop.project.manifest = shop.manifests()[-1]
    assert (shop.changes("t"), shop.changes("u")) == (([], [1]), ([3], [2]))
    assert shop.confirmed_since(end)
    await anyio.to_thread.run_sync(shop.assert_equal)


async def test_an_idle_source_gets_no_job_and_its_slot_still_moves(service, shop):
    shop.execute("CREATE SCHEMA other; CREATE TABLE other.busy AS SELECT 1")
    end = shop.execute("SELECT pg_current_wal_lsn()").strip()
    assert len(await syncs_after(service, 1)) == len(shop.manifests()) == 1
    assert shop.confirmed_since(end)


async def test_no_slot_outlives_a_reset_a_move_or_retiring(service, shop):
    await service.offtake("source", "state", "reset", "shop", "--table", "t")
    assert len(shop.slots()) == 1
    await service.offtake("source", "state", "reset", "shop")
    assert shop.slots() == []
    await service.sync()
    await service.apply(spec=shop.project.spec, land={"schema": "elsewhere"})
    assert shop.slots() == []
    await service.sync()
    assert len(shop.slots()) == 1
    await service.offtake("source", "retire", "shop")
    assert shop.slots() == []
