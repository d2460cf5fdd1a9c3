import asyncio
import random

import pytest
from botocore.retries.standard import ExponentialBackoff

from offtake.model.errors import (
    InvalidInput,
    LoginRefused,
    ReadFailed,
    Unavailable,
    WriteFailed,
)
from offtake.s3 import S3Keys, open_client, translated
from offtake.store import s3, s3_upload
from offtake.store.location import open_store
from offtake.store.port import read_all, write_all
from offtake.testing.proxy import Proxy

LARGE = random.Random(1).randbytes(16 << 20)


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)
    with Proxy(minio.port, minio.host) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{proxy.host}:{proxy.port}")
        yield proxy


@pytest.fixture
async def store(bucket, proxy):
    async with open_store(f"s3://{bucket}") as store:
        yield store


def part_count(minio, bucket, key):
    with minio.client() as client:
        return int(client.head_object(Bucket=bucket, Key=key)["ETag"].strip('"').split("-")[1])


async def test_a_cut_download_is_resumed(store, proxy):
    await write_all(store, "a", LARGE)
    proxy.cut_after(3 << 20)
    assert await read_all(store, "a") == LARGE
    assert proxy.received < len(LARGE) + (4 << 20)


async def test_a_resumed_download_never_joins_two_objects(store, proxy, minio, bucket):
    await write_all(store, "a", LARGE)
    proxy.stall_after(30_000)
    pieces = store.read("a")
    await anext(pieces)
    proxy.cut()
    proxy.restore()
    with minio.client() as client:
        client.put_object(Bucket=bucket, Key="a", Body=bytes(len(LARGE)))
    with pytest.raises(Unavailable, match="replaced"):
        _ = [piece async for piece in pieces]


@pytest.mark.parametrize("data", [b"small", LARGE], ids=["small", "large"])
async def test_an_exclusive_write_whose_reply_is_lost_has_still_won(store, proxy, data):
    await store.check_exclusive()
    proxy.received = 0
    await write_all(store, "a", data, exclusive=True)
    replies = proxy.received
    proxy.cut_after(replies - 100)
    await write_all(store, "b", data, exclusive=True)
    assert proxy.received > 2 * replies  # it was sent again
    assert await read_all(store, "b") == data


async def test_parts_grow_and_large_objects_are_moved_in_parts(store, minio, bucket, monkeypatch):
    sizes = [s3_upload.part_bytes(number) for number in range(1, 10_001)]
    assert sum(sizes) > 5 * 10**12
    assert max(sizes) <= 5 << 30

    monkeypatch.setattr(s3_upload, "EQUAL_PARTS", 1)
    monkeypatch.setattr(s3_upload, "PARTS_OF_EACH_SIZE", 1)
    monkeypatch.setattr(s3, "COPY_PART_BYTES", 5 << 20)
    await write_all(store, "a", LARGE)
    assert part_count(minio, bucket, "a") == 3  # 5, 10 and 1 MiB
    await store.move("a", "b")
    assert part_count(minio, bucket, "b") == 4
    assert await store.keys("") == ["b"]
    assert await read_all(store, "b") == LARGE


async def test_listing_goes_past_one_page(bucket, monkeypatch):
    monkeypatch.setattr("offtake.s3.PAGE_KEYS", 2)
    keys = [f"a/{number}" for number in range(5)]
    async with open_store(f"s3://{bucket}") as store:
        await asyncio.gather(*(write_all(store, key, b"") for key in keys))
        assert await store.keys("a") == keys


async def test_an_outage_is_transient_and_a_wrong_setting_is_not(store, proxy, bucket, monkeypatch):
    async with open_store("s3://no-such-bucket") as absent:
        with pytest.raises(ReadFailed, match="no such bucket"):
            await absent.check()
    with pytest.raises(InvalidInput, match="s3://bucket/prefix") as caught:
        await open_store("s3://key:s3cret@bucket").__aenter__()
    assert "s3cret" not in str(caught.value)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    async with open_store(f"s3://{bucket}") as refused:
        with pytest.raises(WriteFailed, match="keys were refused"):
            await write_all(refused, "a", LARGE)

    proxy.refuse()
    proxy.cut()
    with pytest.raises(Unavailable, match="could not be reached"):
        await write_all(store, "a", b"")


async def test_a_client_without_ambient_settings_never_uses_the_hosts_keys(
    minio, bucket, monkeypatch
):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-hosts-token")

    async def list_with(keys):
        async with open_client(ambient=False, endpoint=minio.endpoint, keys=keys) as client:
            with translated("the bucket"):
                return (await client.list_objects_v2(Bucket=bucket))["KeyCount"]

    assert await list_with(S3Keys(minio.access_key, minio.secret_key)) == 0
    with pytest.raises(LoginRefused, match="denied"):
        await list_with(None)
