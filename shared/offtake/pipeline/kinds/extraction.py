"""An extraction: tables into objects in the store, under a signed manifest."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial

from offtake.catalog.records import JobRecord, Task
from offtake.destinations.direct import render
from offtake.destinations.service import StoredResult, job_prefix
from offtake.engine.core import Core
from offtake.engine.extraction import Extraction
from offtake.engine.read import BorrowSlots, Emit
from offtake.model.errors import Conflict, Corrupt
from offtake.model.event import JobCompleted
from offtake.model.job import JobRequest
from offtake.model.manifest import Document, Manifest, Reading
from offtake.model.paths import DOCUMENT
from offtake.model.plan import Step
from offtake.pipeline.change import instruction
from offtake.pipeline.kinds.port import Committed, Output, Planned, receipts_of
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import persist
from offtake.store.port import write_all


class ExtractionKind:
    def __init__(self, platform: Platform, tenant: str, job: JobRecord) -> None:
        self.limits = platform.engine.limits
        self._platform = platform
        self._tenant = tenant
        self._job = job
        self._result = platform.result_of(tenant, job)

    @property
    def _extraction(self) -> Extraction:
        job = self._job
        at = datetime.fromtimestamp(job.finalising_at or job.created_at, UTC)
        return Extraction(
            self._platform.engine, self._tenant, job.id, self._publish, completed_at=at
        )

    async def plan(self) -> Planned | None:
        request = await instruction(self._platform, self._tenant, self._job.id, JobRequest)
        if request is None:
            return None
        return Planned([(step, step) for step in await self._extraction.plan(request)])

    async def read(self, task_id: str, emit: Emit, borrow: BorrowSlots) -> Reading | None:
        step = await persist(partial(instruction, self._platform, self._tenant, task_id, Step))
        if step is None:
            return None
        return await self._extraction.read(step, emit, borrow)

    async def engine(self) -> Core:
        return self._platform.engine

    async def output(self, task_id: str) -> Output | None:
        step = await instruction(self._platform, self._tenant, task_id, Step)
        if step is None:
            return None
        key = self._upload_key(step.path)
        return Output(step, partial(self._result.create, key, step.path), [key])

    def begin_commit(self) -> Sequence[str]:
        document = [self._document_key] if self._job.mode == "direct" else []
        return [self._result.manifest_key, *document]

    async def commit(self, tasks: Sequence[Task]) -> Committed:
        """The first manifest written stands."""
        manifest = await self._extraction.commit(receipts_of(tasks, Reading))
        key, blobs = self._result.manifest_key, [*manifest.objects, manifest.direct]
        kept = [key, *(blob.key for blob in blobs if blob and blob.key)]
        sha256 = hashlib.sha256(manifest.render()).hexdigest()
        return Committed(JobCompleted.of(manifest, key, manifest.hmac or "", sha256), kept)

    async def result(self) -> tuple[StoredResult, Manifest]:
        platform, job = self._platform, self._job
        result, manifest = await StoredResult.open(
            platform.store, platform.keys, self._tenant, job.id
        )
        # Exported keys can make a true HMAC, and a download would then sign the forgery.
        if job.outcome and manifest.hmac != job.outcome.get("hmac"):
            raise Corrupt(f"{result.manifest_key} is not the manifest that the job announced.")
        return result, manifest

    @cached_property
    def _document_key(self) -> str:
        return self._upload_key(DOCUMENT)

    def _upload_key(self, path: str) -> str:
        """Each upload has its own key, so a sink that was fenced out cannot touch the winner's."""
        return f"{job_prefix(self._tenant, self._job.id)}/{secrets.token_hex(6)}/{path}"

    async def _publish(self, manifest: Manifest) -> Manifest:
        if self._job.mode == "direct":
            manifest = manifest.model_copy(update={"direct": await self._write_document(manifest)})
        return await self._write_manifest(self._result.sign(manifest))

    async def _write_document(self, manifest: Manifest) -> Document:
        result = self._result
        signer = result.keys.signer(result.key_version, result.tenant)
        async with result.create(self._document_key, DOCUMENT) as upload:
            async for piece in render(manifest.objects, result.read, self.limits.max_result_bytes):
                signer.update(piece)
                await upload.write(piece)
        size, sha256 = upload.size_bytes, upload.sha256
        return upload.located(
            Document(path=DOCUMENT, size_bytes=size, sha256=sha256, hmac=signer.hexdigest())
        )

    async def _write_manifest(self, manifest: Manifest) -> Manifest:
        result = self._result
        with suppress(Conflict):
            await write_all(result.store, result.manifest_key, manifest.render(), exclusive=True)
            return manifest
        _, standing = await self.result()
        if standing.digest != manifest.digest:
            raise Corrupt(f"{result.manifest_key} was written by another, with other objects.")
        return standing
