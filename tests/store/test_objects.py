"""Objects of any format, written and read back under their digests."""

import errno
import hashlib
import os
import random
from contextlib import suppress

import pytest

from offtake import FolderSink
from offtake.keys import Keyring, generate_key
from offtake.model.errors import Corrupt, WriteFailed
from offtake.model.manifest import Blob
from offtake.store.growing import GrowingFile
from offtake.store.local import LocalStore
from offtake.store.objects import Altered, Missing, read_object, write_object
from offtake.store.seal import Seal

DATA = random.Random(1).randbytes(3_000_000)
KEYS = Keyring.parse(generate_key())


@pytest.fixture
def store(tmp_path):
    return LocalStore(tmp_path)


@pytest.fixture(params=["plain", "sealed"])
def seal(request):
    return Seal(KEYS, 1, "acme", "job", "t") if request.param == "sealed" else None


async def written(store, seal, data=DATA):
    """In pieces on both sides of the size at which hashing moves to a thread."""
    sizes, start = random.Random(2), 0
    async with write_object(store, "a", seal) as out:
        while start < len(data):
            size = sizes.choice([1, 1000, 400_000])
            await out.write(data[start : start + size])
            start += size
    return Blob(path="t", **dict(out.staged()))


@pytest.mark.parametrize("data", [b"", DATA], ids=["empty", "large"])
async def test_an_object_has_the_digests_of_its_bytes(store, seal, data, tmp_path):
    blob = await written(store, seal, data)
    assert (blob.size_bytes, blob.sha256) == (len(data), hashlib.sha256(data).hexdigest())
    assert blob.stored_sha256 == hashlib.sha256((tmp_path / "a").read_bytes()).hexdigest()
    pieces = [piece async for piece in read_object(store, blob, seal, as_stored=True)]
    assert pieces
    assert b"".join(pieces) == data


@pytest.mark.parametrize(
    "damage",
    [lambda d: d[:-1], lambda d: d + b"\n", lambda d: d[:-1] + bytes([d[-1] ^ 1]), lambda d: b""],
    ids=["cut", "grown", "flipped", "emptied"],
)
async def test_a_damaged_object_never_looks_whole(store, seal, damage, tmp_path):
    blob = await written(store, seal)
    (tmp_path / "a").write_bytes(damage((tmp_path / "a").read_bytes()))
    given = []

    async def read():
        async for piece in read_object(store, blob, seal):
            given.append(len(piece))

    with pytest.raises(Altered):
        await read()
    assert sum(given) < len(DATA)


async def test_a_missing_object_and_a_false_stored_digest(store, seal):
    blob = await written(store, seal)
    false = blob.model_copy(update={"stored_sha256": "0" * 64})
    with pytest.raises(Corrupt, match="storedSha256"):
        _ = [piece async for piece in read_object(store, false, seal, as_stored=True)]
    await store.remove("a")
    with pytest.raises(Missing):
        await anext(read_object(store, blob, seal))


@pytest.mark.parametrize("failing", range(4))
@pytest.mark.parametrize("place", ["store", "folder"])
async def test_a_write_that_fails_in_its_thread_is_never_lost(
    store, tmp_path, monkeypatch, place, failing
):
    write = GrowingFile._write

    def full(file, data):
        if data[0] == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, data)

    async def write_four(opening):
        async with opening as out:
            for number in range(4):
                with suppress(WriteFailed):  # even a caller that goes on must not get a file
                    await out.write(bytes([number]) * 40_000)

    monkeypatch.setattr(GrowingFile, "_write", full)
    async with FolderSink(tmp_path) as sink:
        with pytest.raises(WriteFailed, match="Free some space"):
            await write_four(store.create("a") if place == "store" else sink.open("a"))
    assert list(tmp_path.iterdir()) == []


async def test_a_buffer_may_be_used_again_once_it_is_written(store, tmp_path):
    buffer = bytearray(1 << 20)
    async with store.create("a") as out:
        for number in range(8):
            buffer[:] = bytes([number]) * len(buffer)
            await out.write(buffer)
    assert (tmp_path / "a").read_bytes() == b"".join(bytes([n]) * len(buffer) for n in range(8))


async def test_a_disk_without_hard_links_is_named(store, tmp_path, monkeypatch):
    def link(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(WriteFailed, match="no hard links"):
        await store.check_exclusive()
    assert list(tmp_path.iterdir()) == []
