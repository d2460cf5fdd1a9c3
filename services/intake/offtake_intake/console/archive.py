"""A job's files as one tar archive, made as it is sent."""

import tarfile
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Self

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from offtake.destinations.service import StoredResult
from offtake.model.manifest import Manifest
from offtake_intake.jobs import JobDesk
from offtake_intake.routes.results import PROOFS, proof, stream


def folder_of(job_id: str) -> str:
    return f"job-{job_id[-8:]}"


class Archive(Response):
    """It unpacks as the folder that `offtake jobs download` writes.

    A tar's length is known beforehand, so a browser fails a download that stops at a damaged file.
    """

    def __init__(
        self, result: StoredResult, manifest: Manifest, note: Callable[[str], Awaitable[None]]
    ) -> None:
        self._result = result
        self._manifest = manifest
        self._note_download = note
        # Last, so that an archive that was cut short has no manifest to pass for a whole one.
        self._ending = b""
        for path in PROOFS:
            data = proof(result, manifest, path)
            self._ending += self._header(path, len(data)) + data + _padding(len(data))
        self._ending += bytes(2 * tarfile.BLOCKSIZE)
        length = len(self._ending) + sum(
            len(self._header(it.path, it.size_bytes)) + it.size_bytes + len(_padding(it.size_bytes))
            for it in manifest.objects
        )
        super().__init__(headers={"Content-Length": str(length)}, media_type="application/x-tar")

    @classmethod
    async def of(cls, jobs: JobDesk, tenant: str, job_id: str) -> Self:
        result, manifest = await jobs.result(tenant, job_id)
        return cls(result, manifest, partial(jobs.note_download, tenant, job_id))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await stream(self, self._pieces(), receive, send)

    async def _pieces(self) -> AsyncGenerator[bytes]:
        for entry in self._manifest.objects:
            await self._note_download(entry.path)
            async with aclosing(self._result.read(entry)) as pieces:
                yield self._header(entry.path, entry.size_bytes) + await anext(pieces, b"")
                async for piece in pieces:
                    yield piece
            yield _padding(entry.size_bytes)
        yield self._ending

    def _header(self, path: str, size: int) -> bytes:
        member = tarfile.TarInfo(f"{folder_of(self._manifest.job_id)}/{path}")
        member.size, member.mtime = size, int(self._manifest.completed_at.timestamp())
        return member.tobuf(tarfile.PAX_FORMAT)


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
