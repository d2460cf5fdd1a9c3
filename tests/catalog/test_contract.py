"""What a catalog promises, on SQLite and on PostgreSQL."""

import asyncio
import shutil
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select, text

from offtake.catalog import postgres, tables, tenants
from offtake.catalog.catalog import open_catalog
from offtake.catalog.database import Database, insert_new, lock
from offtake.catalog.key_checks import release_old_keys
from offtake.catalog.migrate import MIGRATIONS, migrate
from offtake.catalog.rotation import SEALED, reseal_catalog
from offtake.keys import generate_key
from offtake.model.errors import Conflict, Corrupt, InvalidInput, Unavailable, UnknownKey
from tests.intake.harness import ORDERS, SHOP
from tests.pipeline.harness import TENANT, job, open_pipeline, sqlite_connection
from tests.servers.ports import free_port

OPEN = """
import asyncio, sys
import alembic.command
from offtake.catalog.catalog import open_catalog

async def main():
    async with open_catalog(sys.argv[1], "a"):
        pass

upgrade = alembic.command.upgrade
alembic.command.upgrade = lambda *given: (print("migrated"), upgrade(*given))
print("ready", flush=True)
sys.stdin.read()
asyncio.run(main())
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/catalog.db"
    return request.getfixturevalue("postgres_db").url


@asynccontextmanager
async def opened(url):
    database = Database(url)
    try:
        yield database
    finally:
        await database.close()


@pytest.mark.parametrize(
    ("scripts", "metadata"),
    [(MIGRATIONS, tables.metadata), (tenants.MIGRATIONS, tenants.metadata)],
    ids=["catalog", "tenants"],
)
async def test_migrations_make_exactly_the_tables(url, scripts, metadata):
    def check(connection):
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        for name, table in metadata.tables.items():
            key = inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()

    async with opened(url) as database:
        await migrate(database, scripts)
        async with database.schema() as sql:
            await sql.run_sync(check)


async def test_catalogs_that_one_process_migrates_together_each_get_every_table(tmp_path):
    async def tables_made(name):
        async with opened(f"sqlite:///{tmp_path}/{name}.db") as database:
            await migrate(database)
            async with database.schema() as sql:
                return await sql.run_sync(lambda connection: inspect(connection).get_table_names())

    for made in await asyncio.gather(*map(tables_made, "abcd")):
        assert set(made) == {*tables.metadata.tables, "alembic_version"}


async def test_a_migration_may_take_longer_than_other_statements(
    postgres_db, tmp_path, monkeypatch
):
    scripts = shutil.copytree(tenants.MIGRATIONS, tmp_path / "scripts")
    last = max(scripts.glob("versions/1*.py"))
    last.write_text(f'{last.read_text()}    op.execute("SELECT pg_sleep(1.5)")\n')
    monkeypatch.setattr(postgres, "_TIMEOUT_SECONDS", 1)
    async with opened(postgres_db.url) as database:
        await migrate(database, scripts)
    assert postgres_db.sql("SELECT version_num FROM alembic_version").strip() == last.name[:4]


async def test_a_newer_catalog_or_another_tenants_is_refused(url):
    async with open_catalog(url, "a") as catalog:
        with pytest.raises(Conflict, match="another tenant"):
            await open_catalog(url, "b").__aenter__()
        async with catalog.write() as session:
            await session.sql.execute(text("UPDATE alembic_version SET version_num = '0999'"))
    with pytest.raises(Conflict, match="Upgrade Offtake"):
        await open_catalog(url, "a").__aenter__()


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        (MIGRATIONS, tenants.MIGRATIONS, "holds one tenant's catalog, not the list"),
        (tenants.MIGRATIONS, MIGRATIONS, "holds the list of tenants, not one"),
    ],
    ids=["to many tenants", "to one"],
)
async def test_a_catalog_and_the_list_of_tenants_are_told_apart(tmp_path, first, then, message):
    async with opened(f"sqlite:///{tmp_path}/catalog.db") as database:
        await migrate(database, first)
        with pytest.raises(Conflict, match=message):
            await migrate(database, then)


async def test_a_sqlite_file_that_another_process_is_making_is_waited_for(tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalog.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.3, other.rollback)
        async with open_catalog(f"sqlite:///{tmp_path}/catalog.db", TENANT):
            assert other.execute("SELECT tenant FROM owner").fetchall() == [(TENANT,)]


async def test_processes_that_start_together_migrate_once(url):
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    command = (sys.executable, "-c", OPEN, url)
    processes = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(2)]
    for process in processes:
        await process.stdout.readline()
    said = await asyncio.gather(*(process.communicate(b"go") for process in processes))
    assert [process.returncode for process in processes] == [0, 0]
    assert sorted(out for out, _ in said) == [b"", b"migrated\n"]


async def test_a_transaction_is_whole_and_a_lock_excludes(url):
    inbox = tables.inbox

    async def number(catalog):
        async with catalog.write() as session:
            await lock(session.sql, "counter")
            taken = await session.sql.scalars(select(inbox.c.delivery))
            return await insert_new(session.sql, inbox, delivery=str(len(taken)))

    async def abandon(catalog):
        async with catalog.write() as session:
            await insert_new(session.sql, inbox, delivery="0")
            raise KeyError

    async with open_catalog(url, "a") as one, open_catalog(url, "a") as other:
        with pytest.raises(KeyError):
            await abandon(one)
        assert all(await asyncio.gather(*map(number, [one, other] * 5)))
        async with other.write() as session:
            assert not await insert_new(session.sql, inbox, delivery="9")


async def test_a_connection_changes_only_from_its_revision_and_opens_only_in_place(url, tmp_path):
    async with open_pipeline(tmp_path, catalog=url) as pipeline:
        connections = pipeline.platform.engine.connections
        for name in ("a", "B"):
            await pipeline.connect({"configName": name, "type": "SQLITE", "path": "/old"})
        assert await connections.names(TENANT) == ["B", "a"]

        async def overtake(connection):
            await connections.update(TENANT, "a", {"path": "/first"})

        with pytest.raises(Conflict, match="meanwhile"):
            await connections.update(TENANT, "a", {"path": "/second"}, vet=overtake)
        assert (await connections.get(TENANT, "a")).path == "/first"

        async with (await pipeline.platform.catalogs.of(TENANT)).write() as session:
            await session.sql.execute(text("UPDATE connections SET name = 'c' WHERE name = 'a'"))
        with pytest.raises(Corrupt):
            await connections.get(TENANT, "c")


async def test_after_rotation_only_results_need_the_old_key(url, tmp_path):
    old, new = generate_key(1), generate_key(2)
    async with open_pipeline(tmp_path, catalog=url, keys=old) as pipeline:
        await pipeline.connect(sqlite_connection(tmp_path, SHOP))
        before = await pipeline.platform.engine.connections.stored(TENANT, "db")
        async with pipeline.roles():
            finished = (await pipeline.run(job(["orders"]))).job_id
        unfinished = await pipeline.submit(job(["orders"], requestId="later"))

    async with open_pipeline(tmp_path, catalog=url, keys=f"{new},{old}") as pipeline:
        catalog, keys = await pipeline.platform.catalogs.of(TENANT), pipeline.platform.keys
        assert [await reseal_catalog(catalog, keys) for _ in range(2)] == [4, 0]
        await release_old_keys(pipeline.platform.catalogs, keys)
        async with pipeline.roles():
            await pipeline.outcome(unfinished)
        for job_id in (finished, unfinished):
            assert await pipeline.objects(job_id) == {"orders": ORDERS}

    async with open_pipeline(tmp_path, catalog=url, keys=new) as pipeline:
        assert await pipeline.platform.engine.connections.stored(TENANT, "db") == before
        with pytest.raises(UnknownKey):
            await pipeline.objects(finished)


def test_rotation_knows_every_sealed_table():
    sealed = {table for table in tables.metadata.tables.values() if "sealed" in table.c}
    assert {each.key.table for each in SEALED} == sealed


@pytest.mark.parametrize(
    ("form", "error"),
    [
        ("mysql://me:hunter2@127.0.0.1:{}/x", InvalidInput),
        ("postgresql://me:hunter2@127.0.0.1:port/x", InvalidInput),
        ("postgresql://me:hunter2/hunter2@127.0.0.1:{}/x", InvalidInput),
        ("postgresql://me:hunter2@127.0.0.1:{}/x?sslmode=sometimes", Unavailable),
        ("postgresql://me:hunter2@127.0.0.1:{}/x", Unavailable),
    ],
)
async def test_a_bad_url_is_an_error_without_its_password(form, error):
    with pytest.raises(error) as raised:
        await open_catalog(form.format(free_port()), "a").__aenter__()
    assert "hunter2" not in str(raised.value)
