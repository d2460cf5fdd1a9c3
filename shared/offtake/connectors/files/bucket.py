"""A prefix in an S3 bucket. Needs the `s3` extra."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from functools import partial
from typing import Any

from aiobotocore.httpsession import AIOHTTPSession
from botocore.exceptions import HTTPClientError

from offtake import s3
from offtake.connectors.access import Access
from offtake.connectors.files.connection import S3Connection
from offtake.connectors.files.pattern import Pattern
from offtake.connectors.files.place import FileObject, changed
from offtake.connectors.files.sockets import connector_args
from offtake.model.errors import (
    AccessRefused,
    ReadInterrupted,
    SourceUnreachable,
    Transient,
)

_CHANGED = {"PreconditionFailed", "NoSuchKey", "InvalidRange"}


class Bucket:
    def __init__(self, client: s3.S3Client, connection: S3Connection) -> None:
        self._client = client
        self._name = connection.bucket
        self._prefix = connection.prefix

    async def ping(self) -> None:
        with self._translated("", SourceUnreachable):
            await self._client.list_objects_v2(Bucket=self._name, Prefix=self._prefix, MaxKeys=1)

    async def list(self, pattern: Pattern) -> list[FileObject]:
        files = []
        with self._translated("", SourceUnreachable):
            start = self._prefix + pattern.start
            async for entry in s3.list_objects(self._client, self._name, start):
                key = entry["Key"].removeprefix(self._prefix)
                if key and pattern.matches(key):
                    files.append(FileObject(key, entry["ETag"].strip('"'), entry["Size"]))
        return files

    async def fetch(self, file: FileObject, start: int, length: int) -> bytes:
        with self._translated(file.key, ReadInterrupted):
            try:
                reply = await self._client.get_object(
                    Bucket=self._name,
                    Key=self._prefix + file.key,
                    Range=f"bytes={start}-{start + length - 1}",
                    IfMatch=f'"{file.etag}"',
                )
            except s3.FAULTS as error:
                if s3.error_code(error) in _CHANGED:
                    raise changed(file) from None
                raise
            body = reply["Body"]
            async with body:
                # Not every compatible store honours the condition and the range.
                if (reply["ETag"].strip('"'), reply["ContentLength"]) != (file.etag, length):
                    raise changed(file)
                data: bytes = await body.read()
        return data

    def _translated(self, key: str, transient: type[Transient]) -> AbstractContextManager[None]:
        return s3.translated(repr(f"s3://{self._name}/{self._prefix}{key}"), transient=transient)


class _GuardedSession(AIOHTTPSession):  # type: ignore[misc]
    """AioConfig's own `connector_args` refuses a socket factory."""

    def __init__(self, access: Access, **options: Any) -> None:
        options["connector_args"] = options["connector_args"] | connector_args(access)
        super().__init__(**options)

    async def send(self, request: Any) -> Any:
        try:
            return await super().send(request)
        except HTTPClientError as error:
            # Left wrapped, a refusal would be retried for seconds.
            if isinstance(inner := error.kwargs.get("error"), AccessRefused):
                raise inner from None
            raise


@asynccontextmanager
async def open_bucket(connection: S3Connection, access: Access) -> AsyncIterator[Bucket]:
    keys, token = None, connection.session_token
    if connection.access_key_id and connection.secret_access_key:
        secret = connection.secret_access_key.get_secret_value()
        keys = s3.S3Keys(
            connection.access_key_id, secret, token.get_secret_value() if token else None
        )
    async with s3.open_client(
        ambient=access.ambient_credentials,
        endpoint=connection.endpoint,
        region=connection.region,
        keys=keys,
        http_session_cls=partial(_GuardedSession, access),
    ) as client:
        yield Bucket(client, connection)
