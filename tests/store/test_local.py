import asyncio
import resource

import pytest

from offtake.model.errors import InvalidInput, WriteFailed
from offtake.store.local import LocalStore
from offtake.store.location import open_store
from offtake.store.port import read_all, write_all


async def test_no_glob_for_objects_finds_an_unfinished_one(tmp_path):
    async with LocalStore(tmp_path).create("orders/1.ndjson") as out:
        await out.write(bytes(100_000))
        assert [*tmp_path.rglob("*.ndjson*"), *tmp_path.glob("orders/*")] == []
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["1.ndjson", "orders"]


@pytest.mark.parametrize("size", [2000, 100_000], ids=["when flushed", "when written"])
async def test_running_out_of_room_fails_with_a_fix_and_leaves_nothing(tmp_path, size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        with pytest.raises(WriteFailed, match="Free some space"):
            await write_all(LocalStore(tmp_path), "a/b", bytes(size))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(tmp_path.iterdir()) == []


async def test_a_file_in_place_of_a_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    for root, key in ((tmp_path / "file", "a"), (tmp_path, "file/a")):
        with pytest.raises(WriteFailed, match="folder"):
            await write_all(LocalStore(root), key, b"", exclusive=True)


async def test_pruning_never_breaks_a_neighbours_write(tmp_path):
    store = LocalStore(tmp_path)

    async def churn(name):
        for _ in range(40):
            await write_all(store, f"a/b/{name}", b"x")
            await store.move(f"a/b/{name}", f"a/c/{name}")
            assert await read_all(store, f"a/c/{name}") == b"x"
            await store.remove(f"a/c/{name}")

    await asyncio.gather(*map(churn, "wxyz"))
    assert list(tmp_path.iterdir()) == []


async def test_an_unknown_scheme_is_not_taken_for_a_folder():
    with pytest.raises(InvalidInput, match="s3://bucket/prefix"):
        async with open_store("gs://bucket/prefix"):
            pass
