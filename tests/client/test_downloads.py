"""Ranges, and downloads that go on from where they stopped."""

import hashlib
from contextlib import asynccontextmanager

import httpx
import pytest

from offtake import FolderSink
from offtake.client import Client
from offtake.destinations.verify import verify
from offtake.model import errors
from offtake.pipeline.runtime import running
from offtake.store import spans
from offtake.web.server import HttpService, listen, url_of
from tests.intake.harness import TOKEN, open_api
from tests.pipeline.harness import in_background, job, sqlite_connection
from tests.store.conftest import bucket

__all__ = ["bucket"]

CHUNK = 16_384
# Each line of `even` is 16 bytes, so that it ends exactly where a sealed chunk does.
TABLES = """
CREATE TABLE big AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2048)
SELECT i, hex(randomblob(600)) AS text FROM n;
CREATE TABLE even AS SELECT i + 100000000 AS i FROM big;
CREATE TABLE none (i INTEGER);
"""


@asynccontextmanager
async def finished(folder, **settings):
    async with open_api(folder, **settings) as api:
        await api.pipeline.connect(sqlite_connection(folder, TABLES))
        async with api.pipeline.roles():
            done = await api.http.finish(job(["big", "even", "none"]))
        yield api, done


@pytest.fixture
async def result(tmp_path):
    async with in_background(finished(tmp_path)) as made:
        yield made


@pytest.mark.parametrize("place", ["sealed", "plain", "s3"])
async def test_every_range_is_that_slice_of_the_whole(tmp_path, request, place, monkeypatch):
    monkeypatch.setattr(spans, "_PIECE_BYTES", 1_000_003)  # so that pieces end within chunks
    store = {"store": f"s3://{request.getfixturevalue('bucket')}"} if place == "s3" else {}
    async with finished(tmp_path, encrypt_results=place != "plain", **store) as (api, done):
        for entry in done["manifest"]["objects"][:2]:
            url = f"/v1/jobs/{done['jobId']}/result/{entry['path']}"
            whole = (await api.http.get(url)).content
            size = len(whole)
            assert hashlib.sha256(whole).hexdigest() == entry["sha256"]
            edges = (0, 1, CHUNK - 1, CHUNK, size - 1)
            cases = {f"{a}-{b}": (a, b + 1) for a in edges for b in edges if a <= b}
            cases |= {"7-": (7, size), "-5": (size - 5, size), f"9-{size * 2}": (9, size)}
            for asked, (start, stop) in cases.items():
                reply = await api.http.get(url, headers={"Range": f"bytes={asked}"})
                assert (reply.status_code, reply.content) == (206, whole[start:stop]), asked
                assert reply.headers["content-range"] == f"bytes {start}-{stop - 1}/{size}"
        assert size == 2 * CHUNK


async def test_ranges_that_are_refused_or_passed_over(result):
    api, done = result
    entry = done["manifest"]["objects"][1]
    url, size = f"/v1/jobs/{done['jobId']}/result/{entry['path']}", entry["sizeBytes"]
    for asked in (f"bytes={size}-", "bytes=-0"):
        reply = await api.http.get(url, headers={"Range": asked})
        assert (reply.status_code, reply.headers["content-range"]) == (416, f"bytes */{size}")
    for asked in ("bytes=0-1,4-5", "bytes=5-2", "rows=1-", "bytes=-", f"bytes={'9' * 5000}-"):
        assert len((await api.http.get(url, headers={"Range": asked})).content) == size
    for etag, status in ((entry["sha256"], 206), ("other", 200)):
        reply = await api.http.get(url, headers={"Range": "bytes=1-", "If-Range": f'"{etag}"'})
        assert reply.status_code == status


async def test_a_sealed_range_reads_and_proves_only_its_own_chunks(result):
    api, done = result
    entry = done["manifest"]["objects"][0]
    url = f"/v1/jobs/{done['jobId']}/result/{entry['path']}"
    stored = bytearray(api.stored(entry).read_bytes())
    stored[100] ^= 1
    api.stored(entry).write_bytes(stored[: 10 * CHUNK])
    for start, status in ((5, 500), (CHUNK, 206), (20 * CHUNK, 500)):
        reply = await api.http.get(url, headers={"Range": f"bytes={start}-{start + 9}"})
        assert reply.status_code == status


class Gateway:
    """Passes requests on, and breaks each reply with an object after `cut` bytes."""

    def __init__(self, api, cut, *, ranges=True):
        self.api, self.cut, self.ranges, self.sent = api, cut, ranges, 0

    async def __call__(self, scope, receive, send):
        headers = [each for each in scope["headers"] if each[0] == b"range" and self.ranges]
        reply = await self.api.http.get(scope["path"], headers=httpx.Headers(headers))
        is_object = scope["path"].endswith(".ndjson")
        body = reply.content[: self.cut(self.sent)] if is_object else reply.content
        self.sent += len(body) * is_object
        start = {"status": reply.status_code, "headers": reply.headers.raw}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": body, "more_body": body != reply.content})

    async def download(self, job_id, folder, **options):
        with listen("127.0.0.1", 0) as listener:
            async with (
                in_background(running([HttpService(self, listener, 1)])),
                Client(url_of(listener), token=TOKEN) as client,
            ):
                await client.jobs.download(job_id, FolderSink(folder), **options)
        assert not [*folder.glob(".*")]
        return (await verify(folder)).digest


async def test_a_transfer_that_keeps_breaking_sends_no_byte_twice(result, tmp_path):
    api, done = result
    gateway = Gateway(api, lambda sent: 700_001)
    assert await gateway.download(done["jobId"], tmp_path / "a") == done["result"]["digest"]
    assert gateway.sent == done["result"]["sizeBytes"]
    deaf = Gateway(api, lambda sent: None if sent else 700_001, ranges=False)
    assert await deaf.download(done["jobId"], tmp_path / "b") == done["result"]["digest"]


@pytest.mark.parametrize("damaged", [False, True])
async def test_a_later_download_goes_on_and_checks_what_was_kept(result, tmp_path, damaged):
    (api, done), out, kept = result, tmp_path / "out", 1_500_000
    with pytest.raises(errors.Unavailable):
        await Gateway(api, lambda sent: kept).download(done["jobId"], out, outage_seconds=0)
    (part,) = [each for each in out.rglob("*") if each.is_file()]
    assert part.stat().st_size == kept
    if damaged:
        part.write_bytes(b"x" + part.read_bytes()[1:])
    gateway = Gateway(api, lambda sent: None)
    assert await gateway.download(done["jobId"], out) == done["result"]["digest"]
    assert (gateway.sent == done["result"]["sizeBytes"] - kept) is not damaged
