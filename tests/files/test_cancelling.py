"""A parser's thread carries on for a moment after its job is cancelled or another file fails."""

import asyncio
import threading
from types import SimpleNamespace

import anyio
import pytest

from offtake.connectors.files.place import FileObject
from offtake.connectors.files.stream import FileStream, preloaded


@pytest.mark.parametrize("read", [FileStream.read, lambda source: next(preloaded(iter([source])))])
async def test_a_fetch_that_starts_after_the_cancellation_is_cancelled_too(read):
    resume, fetched = threading.Event(), []

    async def fetch(file, start, length):
        await anyio.sleep(1)
        fetched.append(file)
        return b"x"

    def parse():
        anyio.from_thread.run_sync(scope.cancel)
        loop.call_soon_threadsafe(loop.call_later, 0.05, resume.set)
        resume.wait()
        read(FileStream(SimpleNamespace(fetch=fetch), FileObject("a.csv", "1", 1), "csv", 100))

    loop = asyncio.get_running_loop()
    with anyio.CancelScope() as scope:
        await anyio.to_thread.run_sync(parse)
    assert (scope.cancelled_caught, fetched) == (True, [])
