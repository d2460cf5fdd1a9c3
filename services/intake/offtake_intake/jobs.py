"""Submitting, following and cancelling jobs."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

import anyio

from offtake.catalog.callbacks import Callback
from offtake.catalog.events import BriefEvent
from offtake.catalog.records import JobRecord, Task
from offtake.destinations.service import StoredResult
from offtake.engine.deadline import Deadline
from offtake.engine.read import Block
from offtake.model.drift import Drift
from offtake.model.errors import Conflict, Corrupt, NotFound, ResultGone, UnknownKey
from offtake.model.event import Ending, ResultDownloaded
from offtake.model.job import JobRequest
from offtake.model.limits import MIB
from offtake.model.manifest import Manifest
from offtake.model.report import Report
from offtake.model.status import JobView, ResultRef, Status, TaskView
from offtake.model.sync_order import SyncOrder
from offtake.pipeline import lifecycle
from offtake.pipeline.admission import admit, needs_of
from offtake.pipeline.change import changing, changing_job, no_such_job
from offtake.pipeline.kinds import kind_of
from offtake.pipeline.messages import JobPointer
from offtake.pipeline.platform import Platform
from offtake.pipeline.retry import kept_request, retry
from offtake.web.documents import CallbackView, JobDetail

_PREVIEW_ROW_BYTES = 16 * MIB


class JobDesk:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._draining = False

    def stop_waiting(self) -> None:
        """End every wait, now and later, so that none holds up a shutdown."""
        self._draining = True

    async def validate(self, tenant: str, request: object) -> Report:
        return await self._platform.engine.validate(tenant, JobRequest.parse(request, "job"))

    async def preview(self, tenant: str, request: object, rows: int) -> list[bytes]:
        """The first lines of NDJSON that a job of one table would write. No job is made."""
        engine = self._platform.engine
        (step,) = (await engine.plan(tenant, JobRequest.parse(request, "job"))).steps
        most = min(engine.limits.max_row_bytes, _PREVIEW_ROW_BYTES)
        limits, data = engine.limits.model_copy(update={"max_row_bytes": most}), bytearray()

        async def keep(block: Block) -> None:
            data.extend(block.data)

        with Deadline(limits.deadline_seconds).enforced():
            await engine.read(tenant, step.model_copy(update={"limit": rows}), keep, limits=limits)
        return bytes(data).split(b"\n")[:-1]

    async def submit(self, tenant: str, request: object) -> tuple[JobView, bool]:
        """The job, and whether it is new."""
        parsed = JobRequest.parse(request, "job")
        async with changing(self._platform, tenant, needs_of(tenant, parsed)) as change:
            admission = await admit(change, parsed)
            if admission.created:
                change.send(JobPointer(tenant=tenant, job_id=admission.job.id).outgoing())
        return job_view(admission.job, []), admission.created

    async def retry(
        self, tenant: str, job_id: str, request_id: str | None = None
    ) -> tuple[JobView, bool]:
        """As `submit`, with the request of a job that has ended."""
        async with changing(self._platform, tenant) as change:
            admission = await retry(change, job_id, request_id)
        return job_view(admission.job, []), admission.created

    async def get(self, tenant: str, job_id: str, *, wait: float = 0) -> JobView:
        """The job as it stands when it ends, or after `wait` seconds."""
        return (await self._waited(tenant, job_id, wait))[0]

    async def _waited(
        self, tenant: str, job_id: str, wait: float
    ) -> tuple[JobView, list[Callback]]:
        job = await self._load(tenant, job_id)
        pause = 0.01
        with anyio.move_on_after(wait):
            while not (job.status.ended or self._draining):
                await anyio.sleep(pause)
                pause = min(pause * 1.2, 0.5)
                job = await self._load(tenant, job_id)
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            callbacks = await session.callbacks.of_job(job_id) if job.calls_back else []
            return job_view(job, await session.tasks.of_job(job_id)), callbacks

    async def detail(self, tenant: str, job_id: str, *, wait: float = 0) -> JobDetail:
        """As `get`, with the manifest while the result is kept, and the callbacks."""
        view, callbacks = await self._waited(tenant, job_id, wait)
        try:
            manifest = (await self.result(tenant, job_id))[1] if view.result else None
        except ResultGone:  # of a mirror's sync, only the lake knows
            view, manifest = view.model_copy(update={"expired": True}), None
        told = tuple(map(_callback_view, callbacks))
        return JobDetail(**dict(view), manifest=manifest, callbacks=told or None)

    async def page(
        self,
        tenant: str,
        *,
        limit: int,
        before: str | None = None,
        status: Status | None = None,
        request_id: str | None = None,
        find: str | None = None,
    ) -> list[JobView]:
        """Newest first, without their tasks."""
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            found = await session.jobs.page(limit, before, status, request_id, find)
        return [job_view(job, []) for job in found]

    async def events(
        self, tenant: str, job_id: str, *, limit: int, before: int | None = None
    ) -> list[BriefEvent]:
        """The job's latest, or those just before that `seq`, in order."""
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            return await session.events.of_job(job_id, limit, before)

    async def first_events(self, tenant: str, job_ids: Collection[str]) -> dict[str, BriefEvent]:
        """Each job's `job.accepted`, which says what it reads."""
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            return await session.events.first_of(job_ids)

    async def request(self, tenant: str, job_id: str) -> JobRequest | SyncOrder | None:
        """What the job was asked, if that was kept and can still be unsealed."""
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            with suppress(Corrupt, UnknownKey):
                if kept := await kept_request(session, self._platform.keys, tenant, job_id):
                    return (SyncOrder if "sync" in kept else JobRequest).parse(kept, "request")
        return None

    def public_keys(self, tenant: str) -> str:
        """PEM, of the keys that check the tenant's manifests."""
        return self._platform.keys.public(tenant).pem()

    async def cancel(self, tenant: str, job_id: str) -> JobView:
        async with changing_job(self._platform, tenant, job_id) as (change, job):
            await lifecycle.cancel(change, job)
        return await self.get(tenant, job_id)

    async def result(self, tenant: str, job_id: str) -> tuple[StoredResult, Manifest]:
        job = await self._load(tenant, job_id)
        if job.status is not Status.COMPLETED:
            raise Conflict(f"The job has no result: its status is {job.status}.")
        if job.kept_since is None:
            raise ResultGone("The job's result has expired.", fix="Retry the job.")
        try:
            return await kind_of(self._platform, tenant, job).result()
        except ResultGone:
            raise
        except NotFound:
            raise Corrupt("The job's manifest is missing from the store.") from None

    async def note_download(self, tenant: str, job_id: str, path: str) -> None:
        """Before the first byte, so that no row leaves untold."""
        async with changing_job(self._platform, tenant, job_id) as (change, job):
            change.emit(job, ResultDownloaded(path=path))

    async def _load(self, tenant: str, job_id: str) -> JobRecord:
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            job = await session.jobs.get(job_id)
        if job is None:
            raise no_such_job()
        return job


def job_view(job: JobRecord, tasks: list[Task]) -> JobView:
    completed = job.status is Status.COMPLETED
    ending = Ending.model_validate(job.outcome) if job.outcome and not completed else None
    return JobView(
        job_id=job.id,
        status=job.status,
        mode=job.mode,
        source=job.source,
        request_id=job.request_id,
        metadata=job.metadata,
        created_at=datetime.fromtimestamp(job.created_at, UTC),
        finished_at=datetime.fromtimestamp(job.finished_at, UTC) if job.finished_at else None,
        tasks=tuple(map(_task_view, tasks)),
        result=ResultRef.model_validate(job.outcome) if completed else None,
        expired=completed and job.kept_since is None,
        error=ending.error if ending else None,
        failures=ending.failures if ending else (),
        drift=tuple(map(Drift.model_validate, job.drift)) if job.drift else None,
    )


def _task_view(task: Task) -> TaskView:
    return TaskView(
        config_name=task.config_name,
        table=task.table_name,
        part=task.part,
        state=task.state,
        attempt=task.attempt,
        row_count=task.row_count,
        size_bytes=task.size_bytes,
        estimated_rows=task.estimated_rows,
        sha256=task.stored["sha256"] if task.stored else None,
    )


def _callback_view(callback: Callback) -> CallbackView:
    due = datetime.fromtimestamp(callback.due_at, UTC) if callback.due_at else None
    return CallbackView.model_validate(vars(callback) | {"nextAttemptAt": due}, extra="ignore")
