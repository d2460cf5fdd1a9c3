"""A store in S3, or in anything that speaks its protocol."""

import asyncio
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any

from offtake.model.errors import (
    Conflict,
    Failed,
    InvalidInput,
    ReadFailed,
    Unavailable,
    WriteFailed,
)
from offtake.s3 import FAULTS, S3Client, error_code, list_objects, open_client, translated
from offtake.store.keys import UPLOADS, folder, missing, not_exclusive, valid_key
from offtake.store.port import Store
from offtake.store.s3_upload import Upload

# For all open objects together, so that one alone is fast and many stay small in memory.
PARTS_IN_FLIGHT = 8
# One request copies at most 5 GB; this much takes well under the time-out.
COPY_PART_BYTES = 512 << 20
PIECE_BYTES = 1 << 20
FRUITLESS_RESUMES = 3
_DENIED = "AccessDenied"


@asynccontextmanager
async def open_s3_store(bucket: str, prefix: str) -> AsyncIterator[Store]:
    if not re.fullmatch(r"[\w.-]{1,255}", bucket, re.ASCII):
        raise InvalidInput(
            "The S3 location does not begin with a bucket's name.",
            fix="Write s3://bucket/prefix, and give keys and endpoint in the AWS_* variables.",
        )
    root = folder(prefix.strip("/"))
    async with open_client(ambient=True) as client:
        yield S3Store(client, bucket, root)


class S3Store:
    def __init__(self, client: S3Client, bucket: str, root: str) -> None:
        self._client, self._bucket, self._root = client, bucket, root
        self._slots = asyncio.Semaphore(PARTS_IN_FLIGHT)
        self._probing = asyncio.Lock()
        self._is_exclusive = False

    @asynccontextmanager
    async def create(self, key: str, *, exclusive: bool = False) -> AsyncIterator[Upload]:
        if exclusive:
            await self.check_exclusive()
        async with self._upload(valid_key(key), exclusive=exclusive) as upload:
            yield upload

    async def read(self, key: str) -> AsyncGenerator[bytes]:
        with self._translated(key, ReadFailed):
            reply = await self._get(key)
            size, etag, done, fruitless = reply["ContentLength"], reply["ETag"], 0, 0
            while True:
                try:
                    with closing(reply["Body"]) as body:
                        while piece := await body.read(PIECE_BYTES):
                            done, fruitless = done + len(piece), 0
                            yield piece
                except FAULTS:
                    pass  # the count says whether anything is missing
                if done == size:
                    return
                if (fruitless := fruitless + 1) > FRUITLESS_RESUMES:
                    raise ConnectionAbortedError
                reply = await self._client.get_object(
                    **self._at(key), Range=f"bytes={done}-", IfMatch=etag
                )
                if reply["ContentLength"] != size - done:  # the server ignored the range
                    reply["Body"].close()
                    raise ConnectionAbortedError

    async def fetch(self, key: str, start: int, size: int) -> bytes:
        with self._translated(key, ReadFailed), _unless("InvalidRange"):
            reply = await self._get(key, Range=f"bytes={start}-{start + size - 1}")
            with closing(reply["Body"]) as body:
                data: bytes = await body.read()
            # A server that ignores the range sends the whole object.
            return data if "ContentRange" in reply else data[start : start + size]
        return b""

    def url(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._root}{valid_key(key)}"

    async def keys(self, prefix: str) -> list[str]:
        with self._translated(prefix, ReadFailed):
            listed = list_objects(self._client, self._bucket, self._root + folder(prefix))
            found = [item["Key"].removeprefix(self._root) async for item in listed]
        return sorted(key for key in found if not key.startswith(f"{UPLOADS}/"))

    async def move(self, source: str, target: str) -> None:
        old, new = self._at(source), self._at(target)
        with self._translated(source, WriteFailed):
            head = await self._client.head_object(**old)
            size, etag = head["ContentLength"], head["ETag"]
            if old == new:
                return
            if size <= COPY_PART_BYTES:
                await self._client.copy_object(**new, CopySource=old)
            else:
                async with self.create(target) as upload:
                    for start in range(0, size, COPY_PART_BYTES):
                        await upload.copy(old, etag, start, min(size, start + COPY_PART_BYTES))
            await self._client.delete_object(**old)

    async def remove(self, key: str) -> None:
        with self._translated(key, WriteFailed):
            await self._client.delete_object(**self._at(key))

    async def abandon(self, key: str) -> None:
        at = self._at(key)
        pages = self._client.get_paginator("list_multipart_uploads").paginate(
            Bucket=self._bucket, Prefix=at["Key"]
        )
        # Listing and aborting uploads are rights of their own, which a login need not have.
        with self._translated(key, WriteFailed), _unless(_DENIED, "NotImplemented"):
            async for page in pages:
                for upload in page.get("Uploads", ()):
                    if upload["Key"] == at["Key"]:
                        with _unless("NoSuchUpload"):
                            await self._client.abort_multipart_upload(
                                **at, UploadId=upload["UploadId"]
                            )

    async def check(self) -> None:
        with self._translated("", ReadFailed):
            await self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._root, MaxKeys=1)

    async def check_exclusive(self) -> None:
        """Some stores ignore the condition in silence, which only writing a key twice shows."""
        async with self._probing:
            if self._is_exclusive:
                return
            key = f"{UPLOADS}/{secrets.token_hex(8)}"
            try:
                for _ in range(2):
                    async with self._upload(key, exclusive=True):
                        pass
            except Conflict:
                self._is_exclusive = True
            with suppress(*FAULTS):  # an empty object that `keys` leaves out does no harm
                await self._client.delete_object(Bucket=self._bucket, Key=self._root + key)
            if not self._is_exclusive:
                raise not_exclusive(f"s3://{self._bucket}/{self._root}")

    @asynccontextmanager
    async def _upload(self, key: str, *, exclusive: bool) -> AsyncIterator[Upload]:
        path = self._root + key
        with closing(Upload(self._client, self._bucket, path, self._slots, name=key)) as upload:
            try:
                yield upload
                await upload.finish(exclusive=exclusive)
            except BaseException:
                await upload.abort()
                raise

    async def _get(self, key: str, **options: str) -> Any:
        at = self._at(key)
        try:
            return await self._client.get_object(**at, **options)
        except FAULTS as error:
            # S3 may say "denied" for a missing key if the login can list only under a prefix.
            if error_code(error) == _DENIED:
                page = await self._client.list_objects_v2(
                    Bucket=self._bucket, Prefix=at["Key"], MaxKeys=1
                )
                if at["Key"] not in (item["Key"] for item in page.get("Contents", ())):
                    raise missing(key) from None
            raise

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._root + valid_key(key)}

    @contextmanager
    def _translated(self, key: str, failed: type[Failed]) -> Iterator[None]:
        where = f"s3://{self._bucket}/{self._root}{key}"
        with translated(where, failed=failed):
            try:
                yield
            except FAULTS as error:
                if error_code(error) in ("NoSuchKey", "404"):
                    raise missing(key) from None
                if error_code(error) == "PreconditionFailed":
                    raise Unavailable(f"{where} was replaced while it was read.") from None
                raise


@contextmanager
def _unless(*codes: str) -> Iterator[None]:
    """Go on if S3 answers with one of these."""
    try:
        yield
    except FAULTS as error:
        if error_code(error) not in codes:
            raise
