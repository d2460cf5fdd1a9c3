"""A prefix in an Azure Blob container. Needs the `azure` extra."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import anyio
from azure.core import MatchConditions
from azure.core import exceptions as azure
from azure.core.pipeline.transport import AioHttpTransport
from azure.storage.blob.aio import ContainerClient, ExponentialRetry

from offtake.connectors.access import Access
from offtake.connectors.files.connection import AzureBlobConnection
from offtake.connectors.files.pattern import Pattern
from offtake.connectors.files.place import FileObject, changed
from offtake.connectors.files.sockets import connector_args
from offtake.engine.ports import CONNECT_SECONDS
from offtake.model.errors import (
    DatabaseNotFound,
    InvalidInput,
    LoginRefused,
    OfftakeError,
    ReadFailed,
    ReadInterrupted,
    SourceUnreachable,
    TlsFailed,
)


class Container:
    def __init__(self, client: ContainerClient, prefix: str) -> None:
        self._client = client
        self._prefix = prefix

    async def ping(self) -> None:
        with self._translated():
            await anext(self._client.list_blobs(self._prefix or None, results_per_page=1), None)

    async def list(self, pattern: Pattern) -> list[FileObject]:
        files = []
        start = self._prefix + pattern.start
        with self._translated():
            async for blob in self._client.list_blobs(start or None, include=["metadata"]):
                key = blob.name.removeprefix(self._prefix)
                # An account with a hierarchical namespace lists its folders as empty blobs.
                is_folder = (blob.metadata or {}).get("hdi_isfolder") == "true"
                if not is_folder and key.rpartition("/")[2] and pattern.matches(key):
                    files.append(FileObject(key, blob.etag.strip('"'), blob.size))
        return files

    async def fetch(self, file: FileObject, start: int, length: int) -> bytes:
        with self._translated(file):
            download = await self._client.download_blob(
                self._prefix + file.key,
                start,
                length,
                etag=f'"{file.etag}"',
                match_condition=MatchConditions.IfNotModified,
                decompress=False,
            )
            return await download.readall()

    @contextmanager
    def _translated(self, file: FileObject | None = None) -> Iterator[None]:
        try:
            yield
        except (azure.AzureError, aiohttp.ClientError, TimeoutError) as error:
            raise _explain(error, self._client.container_name, file) from None


def _explain(error: Exception, container: str, file: FileObject | None) -> OfftakeError:
    """Azure's own message is left out: it can quote the signed request."""
    status = getattr(error, "status_code", None) or 0
    if file and status in (404, 412, 416):
        return changed(file)
    if file and getattr(error, "error_code", None) in ("BlobArchived", "BlobBeingRehydrated"):
        return ReadFailed(
            f"{file.key!r} is in Azure's archive tier.",
            fix="Rehydrate it first, or leave it out with a narrower `match`.",
        )
    if status == 404:
        return DatabaseNotFound(f"There is no container {container!r}.", fix="Check its name.")
    if status in (401, 403) or isinstance(error, azure.ClientAuthenticationError):
        return LoginRefused(
            f"Azure refused access to {container!r}.",
            fix="Check the connectionString. A signature must allow list and read.",
        )
    if isinstance(getattr(error, "inner_exception", error), aiohttp.ClientSSLError):
        return TlsFailed(
            "TLS to Azure could not be set up.", fix="Check the endpoint's scheme and certificate."
        )
    if 300 <= status < 500 and status not in (408, 429):
        what = repr(file.key if file else container)
        return ReadFailed(f"Azure answered {status} for {what}.")
    return (ReadInterrupted if file else SourceUnreachable)(
        "Azure could not be reached, or the connection broke.",
        fix="Check the endpoint in the connectionString.",
    )


@asynccontextmanager
async def open_container(
    connection: AzureBlobConnection, access: Access
) -> AsyncIterator[Container]:
    # The SDK does not close a response whose download is cancelled.
    responses: list[aiohttp.ClientResponse] = []

    async def track(session: object, context: object, ended: aiohttp.TraceRequestEndParams) -> None:
        responses[:] = [*(each for each in responses if not each.closed), ended.response]

    tracing = aiohttp.TraceConfig()
    tracing.on_request_end.append(track)
    session = aiohttp.ClientSession(
        trace_configs=[tracing],
        connector=aiohttp.TCPConnector(**connector_args(access)),
        trust_env=access.ambient_credentials,  # proxies and ~/.netrc
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )
    try:
        transport = AioHttpTransport(
            session=session,
            session_owner=False,
            connection_timeout=CONNECT_SECONDS,
            read_timeout=60,
        )
        yield Container(_client(connection, transport), connection.prefix)
    finally:
        for response in responses:
            response.close()
        with anyio.CancelScope(shield=True):
            await session.close()


def _client(connection: AzureBlobConnection, transport: AioHttpTransport) -> ContainerClient:
    try:
        return ContainerClient.from_connection_string(
            connection.connection_string.get_secret_value().strip(),
            connection.container,
            transport=transport,
            # The default waits 15 s before its first retry.
            retry_policy=ExponentialRetry(
                initial_backoff=0, increment_base=1, retry_total=2, random_jitter_range=0
            ),
            permit_redirects=False,
        )
    except ValueError:
        raise InvalidInput(
            "The connectionString could not be read.",
            fix="Give it whole, as in AccountName=...;AccountKey=...;EndpointSuffix=...",
        ) from None
