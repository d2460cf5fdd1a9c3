"""What every store promises."""

import asyncio
import random
import subprocess
import sys

import anyio
import pytest

from offtake.model.errors import Conflict, InvalidInput, NotFound, Unavailable
from offtake.store.location import open_store
from offtake.store.port import read_all, write_all

LARGE = random.Random(1).randbytes(11 << 20)  # three parts on S3
SIZES = pytest.mark.parametrize("data", [b"small", LARGE], ids=["small", "large"])

UPLOADER = """
import asyncio, sys
from offtake.store.location import open_store

async def main():
    async with open_store(sys.argv[1]) as store, store.create("a/b") as out:
        await out.write(bytes(6 << 20))
        print("ready", flush=True)
        sys.stdin.read()

asyncio.run(main())
"""


class Folder:
    def __init__(self, root):
        self.root, self.location = root, str(root)

    def leftovers(self):
        return list(self.root.rglob("*"))


class Bucket:
    def __init__(self, minio, name):
        self.minio, self.name, self.location = minio, name, f"s3://{name}/some/prefix/"

    def leftovers(self):
        with self.minio.client() as client:
            uploads = client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
            return uploads + client.list_objects_v2(Bucket=self.name).get("Contents", [])


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    if request.param == "local":
        return Folder(tmp_path / "store")
    return Bucket(request.getfixturevalue("minio"), request.getfixturevalue("bucket"))


@pytest.fixture
async def store(place):
    async with open_store(place.location) as store:
        await store.check()
        yield store


async def test_objects_read_back_exactly_in_bounded_pieces(store):
    for size in (0, 1, 5 << 20, (5 << 20) + 1, len(LARGE)):
        data = LARGE[:size]
        async with store.create("a/b") as out:
            for start in range(0, size, 700_001):
                await out.write(data[start : start + 700_001])
        pieces = [piece async for piece in store.read("a/b")]
        assert b"".join(pieces) == data
        assert all(len(piece) <= 1 << 20 for piece in pieces)


async def test_an_object_appears_only_when_it_is_whole(store):
    await write_all(store, "old", b"before")
    async with store.create("new") as new, store.create("old") as old:
        await new.write(LARGE)
        await old.write(LARGE)
        assert await store.keys("") == ["old"]
        assert await read_all(store, "old") == b"before"
        with pytest.raises(NotFound):
            await read_all(store, "new")
    assert await read_all(store, "old") == await read_all(store, "new") == LARGE


@SIZES
async def test_a_failed_or_cancelled_upload_leaves_nothing(store, place, data):
    async def write(then):
        async with store.create("a/b") as out:
            await out.write(data)
            then()
            await anyio.sleep_forever()

    def fail():
        raise ConnectionResetError  # the caller's own, which the store must not translate

    with pytest.raises(ConnectionResetError):
        await write(then=fail)
    with anyio.CancelScope() as scope:
        await write(then=scope.cancel)
    task = asyncio.create_task(write(then=lambda: task.cancel()))
    await asyncio.wait([task])
    assert place.leftovers() == []


@SIZES
async def test_of_exclusive_writers_exactly_one_wins(store, place, data):
    offers = [data + bytes([number]) for number in range(3)]
    writes = [write_all(store, "a/b", offer, exclusive=True) for offer in offers]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == ["Conflict"] * 2 + ["NoneType"]
    with pytest.raises(Conflict):
        await write_all(store, "a/b", data, exclusive=True)
    assert await read_all(store, "a/b") == offers[results.index(None)]
    await store.remove("a/b")
    assert place.leftovers() == []


async def test_keys_lists_a_folder_in_order(store):
    keys = ["a-b", "a/.hidden", "a/b c+%20é?#*.ndjson", "a/b/c", "a/z", "ab/c"]
    for key in reversed(keys):
        await write_all(store, key, key.encode())
    assert await store.keys("") == keys
    assert await store.keys("a") == await store.keys("a/") == keys[1:5]
    assert await store.keys("none") == await store.keys("a-b") == []
    for absent in ("a", "a-b/c"):
        with pytest.raises(NotFound):
            await read_all(store, absent)
        await store.remove(absent)
    assert await store.keys("") == keys


async def test_move(store, place):
    source = "staged/a b+%20é?versionId=1"
    await write_all(store, source, b"new")
    await write_all(store, "final/a", b"old")
    await store.move(source, "final/a")
    await store.move("final/a", "final/a")
    with pytest.raises(NotFound):
        await store.move(source, "other/a")
    assert await store.keys("") == ["final/a"]
    assert await read_all(store, "final/a") == b"new"
    await store.remove("final/a")
    assert place.leftovers() == []


async def test_abandon_clears_the_upload_of_a_killed_process(store, place):
    command = [sys.executable, "-c", UPLOADER, place.location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.kill()
    assert await store.keys("") == []
    assert place.leftovers() != []
    await store.abandon("a/b")
    assert place.leftovers() == []


async def test_abandon_stops_an_upload_at_that_key_and_no_other(store):
    async def write_while_removing(key):
        async with store.create(key) as out:
            await out.write(LARGE)
            await store.abandon("a/b")

    await write_while_removing("a/b2")
    with pytest.raises(Unavailable, match="removed"):
        await write_while_removing("a/b")
    assert await store.keys("") == ["a/b2"]


async def test_keys_cannot_leave_the_root(store, place):
    for key in ("../x", "/x", "a/../../x", "a//b", "a/", ".", "a\\b", "a\0", ".uploads/x", ""):
        for attempt in (
            write_all(store, key, b""),
            read_all(store, key),
            store.move("a", key),
            store.remove(key),
            store.abandon(key),
        ):
            with pytest.raises(InvalidInput):
                await attempt
    with pytest.raises(InvalidInput):
        await store.keys("..")
    assert place.leftovers() == []
