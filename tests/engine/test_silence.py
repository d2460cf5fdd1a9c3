"""A source that sends nothing fails its read. One that is only slow does not."""

import anyio
import pytest

import offtake
from offtake.model.errors import ReadInterrupted
from offtake.testing.proxy import Proxy
from tests.pipeline.harness import job

STALL_SECONDS = 1


async def extract(connection, request, folder):
    async with offtake.Engine(stall_seconds=STALL_SECONDS) as engine:
        await engine.connections.create("t", connection)
        return await engine.extract("t", request, sink=offtake.FolderSink(folder / "out"))


async def test_a_query_that_sends_nothing_is_cancelled(postgres_db, tmp_path):
    postgres_db.sql("CREATE VIEW mute AS SELECT pg_sleep(600)::text AS nothing")

    with pytest.raises(ReadInterrupted, match=r"db\.mute stopped: the source sent nothing for 1 "):
        await extract(postgres_db.connection(), job(["mute"]), tmp_path)


async def test_a_source_that_is_silent_from_the_start_fails_discovery(postgres_db, tmp_path):
    with Proxy(postgres_db.server.port) as proxy, anyio.fail_after(60):
        proxy.stall()
        with pytest.raises(ReadInterrupted, match="the tables of db stopped"):
            await extract(postgres_db.connection() | {"port": proxy.port}, job(["t"]), tmp_path)


async def test_a_trickle_that_fills_no_block_is_not_silence(postgres_db, tmp_path):
    postgres_db.sql(
        "CREATE VIEW slow AS SELECT repeat('x', 9000) AS x, pg_sleep(0.1)::text AS pause"
        " FROM generate_series(1, 20)"
    )

    result = await extract(postgres_db.connection(), job(["slow"]), tmp_path)

    assert result.manifest.objects[0].row_count == 20
