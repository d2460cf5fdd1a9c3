"""The client's calls on jobs and their results."""

import hashlib
import time
from collections.abc import AsyncGenerator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import anyio

from offtake.client.downloads import download_to_folder, fetch_from, verified
from offtake.client.wire import ApiWire, segment
from offtake.destinations.copy import copy_result
from offtake.destinations.folder import FolderSink
from offtake.engine.ports import Sink
from offtake.model.errors import Conflict, Corrupt, InvalidJob, NotFound, Unavailable
from offtake.model.job import JobRequest
from offtake.model.manifest import Blob, Manifest, checksums
from offtake.model.paths import MANIFEST, SIGNATURE
from offtake.model.report import Report
from offtake.model.status import JobView, Status
from offtake.web.documents import CallbackSecret, JobDetail, JobPage

Request = JobRequest | Mapping[str, Any]

_POLL_SECONDS = 30
_OUTAGE_SECONDS = 60


class RemoteJobs:
    def __init__(self, wire: ApiWire) -> None:
        self._wire = wire

    async def validate(self, request: Request) -> Report:
        try:
            return await self._wire.fetch(Report, "POST", "/v1/validate", _body(request))
        except InvalidJob as error:
            return Report(valid=False, failures=error.failures)

    async def submit(self, request: Request) -> tuple[JobView, bool]:
        """The job, and whether it is new rather than one that the request repeats."""
        return await self._start("/v1/jobs", _body(request))

    async def retry(self, job_id: str, *, request_id: str | None = None) -> tuple[JobView, bool]:
        """As `submit`, with the request of a job that has ended."""
        return await self._start(f"{_path(job_id)}/retry", {"requestId": request_id})

    async def get(self, job_id: str, *, wait: float = 0) -> JobDetail:
        return await self._wire.fetch(JobDetail, "GET", _path(job_id), wait=wait)

    async def wait(self, job_id: str, *, outage_seconds: float = _OUTAGE_SECONDS) -> JobDetail:
        """The job once it has ended, however it did. Outlasts a restart of the service."""
        down_since = None
        while True:
            try:
                job, down_since = await self.get(job_id, wait=_POLL_SECONDS), None
                if job.status.ended:
                    return job
            except Unavailable:
                down_since = down_since or time.monotonic()
                if time.monotonic() - down_since >= outage_seconds:
                    raise
            await anyio.sleep(0.5)

    async def list(
        self, status: Status | None = None, *, request_id: str | None = None
    ) -> AsyncGenerator[JobView]:
        """Newest first, without their tasks. Pages are fetched as they are needed."""
        async for page in self._wire.pages(
            JobPage, "/v1/jobs", status=status, requestId=request_id
        ):
            for job in page.jobs:
                yield job

    async def cancel(self, job_id: str) -> JobView:
        return await self._wire.fetch(JobView, "POST", f"{_path(job_id)}/cancel")

    async def manifest(self, job_id: str) -> Manifest:
        manifest = await self._wire.fetch(Manifest, "GET", f"{_path(job_id)}/result/{MANIFEST}")
        if hashlib.sha256(checksums(manifest.objects)).hexdigest() != manifest.digest:
            raise Corrupt("The manifest does not match its own digest.")
        return manifest

    async def signature(self, job_id: str) -> bytes | None:
        """Of the manifest. None from a service that makes none."""
        try:
            async with self._wire.open("GET", f"{_path(job_id)}/result/{SIGNATURE}") as response:
                return await response.aread()
        except NotFound:
            return None

    def read(
        self, job_id: str, blob: Blob, *, outage_seconds: float = _OUTAGE_SECONDS
    ) -> AsyncGenerator[bytes]:
        """Stream one object of the manifest. It is proved only once this ends without an error."""
        return verified(self._fetch(job_id, outage_seconds, blob, 0), blob)

    async def document(self, job_id: str) -> bytes:
        """A direct job's result, checked against its digest."""
        manifest = await self.manifest(job_id)
        if manifest.direct is None:
            raise Conflict("The job is not in direct mode.", fix="Download it to a folder.")
        return b"".join([piece async for piece in self.read(job_id, manifest.direct)])

    async def download(
        self, job_id: str, sink: Sink, *, outage_seconds: float = _OUTAGE_SECONDS
    ) -> Manifest:
        """Give the sink the tables of any completed job: all of them, checked, or none.

        A transfer that breaks goes on from there. In a folder, so does a later download.
        """
        manifest, signature = await self.manifest(job_id), await self.signature(job_id)
        if isinstance(sink, FolderSink):
            await download_to_folder(
                manifest, partial(self._fetch, job_id, outage_seconds), sink, signature
            )
        else:
            read = partial(self.read, job_id, outage_seconds=outage_seconds)
            await copy_result(manifest, read, sink, signature)
        return manifest

    async def callback_secret(self, *, rotate: bool = False) -> str:
        """What signs callbacks. After `rotate` makes a new one, the old signs too for a day."""
        method = "POST" if rotate else "GET"
        return (await self._wire.fetch(CallbackSecret, method, "/v1/callback-secret")).secret

    async def _start(self, path: str, body: object) -> tuple[JobView, bool]:
        async with self._wire.open("POST", path, body) as response:
            return await self._wire.read(JobView, response), response.status_code == 202

    def _fetch(
        self, job_id: str, outage_seconds: float, blob: Blob, start: int
    ) -> AsyncGenerator[bytes]:
        path = f"{_path(job_id)}/result/{quote(blob.path)}"
        return fetch_from(self._wire, path, start, blob.size_bytes, outage_seconds)


def _path(job_id: str) -> str:
    return f"/v1/jobs/{segment(job_id, 'job')}"


def _body(request: Request) -> dict[str, Any]:
    return JobRequest.parse(request, "job").model_dump(exclude_unset=True, context="reveal")
