"""/v1/jobs/{id}/result"""

import base64
import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Response
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from offtake.destinations.service import StoredResult
from offtake.model.encoding import MEDIA_TYPES
from offtake.model.errors import NotFound
from offtake.model.manifest import Blob, Manifest, checksums
from offtake.model.paths import CHECKSUMS, DOCUMENT, MANIFEST, SIGNATURE
from offtake.pipeline.runtime import until
from offtake.web.api import Tenant
from offtake.web.replies import PastTheEnd, problem
from offtake_intake.jobs import JobDesk
from offtake_intake.routes.jobs import JobId
from offtake_intake.routes.ranges import span_asked

JSON, TEXT = "application/json", "text/plain"
# The files beside a result's objects, with their media types.
PROOFS = {CHECKSUMS: TEXT, MANIFEST: JSON, SIGNATURE: "application/octet-stream"}


def router(jobs: JobDesk) -> APIRouter:
    routes = APIRouter(tags=["results"])

    @routes.get("/v1/jobs/{id}/result", responses=_described(JSON))
    async def get_result(tenant: Tenant, job_id: JobId) -> Response:
        """The manifest or, for a direct job, the document. 409 unless the job has completed."""
        result, manifest = await jobs.result(tenant, job_id)
        if manifest.direct:
            await jobs.note_download(tenant, job_id, DOCUMENT)
            return Download(result, manifest.direct, JSON)
        return _whole(manifest.render(), JSON)

    @routes.get(
        "/v1/jobs/{id}/result/{path:path}", responses=_described(JSON, TEXT, *MEDIA_TYPES.values())
    )
    async def get_object(tenant: Tenant, job_id: JobId, path: str) -> Response:
        """A `path` of the manifest, decrypted as it streams; or a file beside the manifest."""
        return await object_reply(jobs, tenant, job_id, path)

    return routes


async def object_reply(jobs: JobDesk, tenant: str, job_id: str, path: str) -> Response:
    result, manifest = await jobs.result(tenant, job_id)
    if path in PROOFS:
        return _whole(proof(result, manifest, path), PROOFS[path])
    if path == DOCUMENT and manifest.direct:
        await jobs.note_download(tenant, job_id, path)
        return Download(result, manifest.direct, JSON)
    for entry in manifest.objects:
        if entry.path == path:
            await jobs.note_download(tenant, job_id, path)
            return Download(result, entry, MEDIA_TYPES[entry.encoding.ending])
    raise NotFound("The result has no such object.", fix="Use a `path` from its manifest.")


def proof(result: StoredResult, manifest: Manifest, path: str) -> bytes:
    if path == CHECKSUMS:
        return checksums(manifest.objects)
    return manifest.render() if path == MANIFEST else result.signature(manifest)


class Download(Response):
    """Never looks whole unless it is: the last bytes wait for the digest, under Content-Length.

    A range has no digest of its own. Its reader checks the whole, once it has the rest.
    """

    def __init__(self, result: StoredResult, blob: Blob, media_type: str) -> None:
        headers = {
            "Content-Length": str(blob.size_bytes),
            "Accept-Ranges": "bytes",
            **_digest_headers(blob.sha256),
        }
        super().__init__(headers=headers, media_type=media_type)
        self._result = result
        self._blob = blob

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        result, blob, size = self._result, self._blob, self._blob.size_bytes
        span = span_asked(Headers(scope=scope), size, self.headers["ETag"])
        if span is not None:
            if not span:
                refusal = problem(PastTheEnd(f"The object has only {size:,} bytes."))
                refusal.headers["Content-Range"] = f"bytes */{size}"
                await refusal(scope, receive, send)
                return
            self.status_code = 206
            self.headers["Content-Length"] = str(len(span))
            self.headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        body = result.read_span(blob, span) if span and len(span) < size else result.read(blob)
        await stream(self, body, receive, send)


async def stream(head: Response, body: AsyncGenerator[bytes], receive: Receive, send: Send) -> None:
    async def gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    async with until(gone), aclosing(body) as pieces:
        # Read before answering, so that most damage still gets a proper error.
        piece: bytes | None = await anext(pieces)
        await send(
            {"type": "http.response.start", "status": head.status_code, "headers": head.raw_headers}
        )
        while piece is not None:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            piece = await anext(pieces, None)
        await send({"type": "http.response.body", "body": b""})


def _whole(data: bytes, media_type: str) -> Response:
    return Response(data, 200, _digest_headers(hashlib.sha256(data).hexdigest()), media_type)


def _digest_headers(sha256: str) -> dict[str, str]:
    encoded = base64.b64encode(bytes.fromhex(sha256)).decode()
    return {"Repr-Digest": f"sha-256=:{encoded}:", "ETag": f'"{sha256}"'}


def _described(*media_types: str) -> dict[int | str, dict[str, Any]]:
    digest = {"description": "The whole object's SHA-256 (RFC 9530).", "schema": {"type": "string"}}
    content: dict[str, Any] = {media_type: {} for media_type in media_types}
    whole = {"content": content, "headers": {"Repr-Digest": digest}}
    return {200: whole, 206: whole | {"description": "The bytes that `Range` asked for."}}
