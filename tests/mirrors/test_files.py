"""A mirror's files, which threads read and write through the store."""

import io
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest
from anyio import from_thread

from offtake.destinations.iceberg.files import TableFiles, in_thread
from offtake.model.mirror import MirrorFile

FILE = MirrorFile(path="t/data/a.parquet", size_bytes=100, sha256="0" * 64, row_count=1)


async def slow(*arguments):
    await anyio.sleep(10)
    pytest.fail("The cancellation did not reach the store.")


@asynccontextmanager
async def slow_stage(path):
    yield await slow()


@pytest.mark.parametrize(
    "use",
    [lambda files: files.open(FILE), lambda files: files.put(FILE.path, io.BytesIO())],
    ids=["read", "write"],
)
async def test_a_thread_that_reaches_the_store_after_a_cancellation_stops(use):
    def work():
        from_thread.run_sync(scope.cancel)
        use(TableFiles(SimpleNamespace(fetch=slow), "t", slow_stage))

    with anyio.CancelScope() as scope:
        await in_thread(work)
    assert scope.cancelled_caught
