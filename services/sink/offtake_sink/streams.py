"""One attempt's chunks, checked and written into one object."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import TypeVar

import anyio

from offtake.catalog.records import JobRecord
from offtake.model.errors import OfftakeError, StreamLost, Unavailable
from offtake.model.event import TaskCompleted
from offtake.model.manifest import Reading
from offtake.model.plan import Step
from offtake.model.status import TaskState
from offtake.pipeline import lifecycle, metrics
from offtake.pipeline.change import Change, changing, changing_job
from offtake.pipeline.cipher import REPORT_CHUNKS, ChunkCipher
from offtake.pipeline.kinds import running_kind
from offtake.pipeline.kinds.port import Output
from offtake.pipeline.messages import Chunk, Close, StreamMessage
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import explain, persist
from offtake.store.objects import ObjectWriter
from offtake_sink.inbox import Inbox

T = TypeVar("T")


class _Superseded(Exception):
    """The attempt is over, so its chunks are no longer wanted."""


class StreamWriter:
    def __init__(self, platform: Platform, first: StreamMessage, inbox: Inbox) -> None:
        self._platform = platform
        self._tenant = first.tenant
        self._job_id = first.job_id
        self._task_id = first.task_id
        self._stream = first.stream
        self._inbox = inbox
        self._chunks = 0

    async def store(self) -> bool:
        """Store the object, or send the task round again. True if it was the job's last."""
        try:
            return await self._store()
        except _Superseded:
            return False
        except Exception as error:
            await self._patiently(partial(self._fail, explain(error)))
            return False

    async def _store(self) -> bool:
        platform, tenant = self._platform, self._tenant
        output = await self._patiently(self._output)
        job = await self._patiently(partial(self._begin, output.leftovers))
        cipher = ChunkCipher(platform.keys, job.key_version, tenant, self._stream)
        try:
            async with output.open() as upload:
                await self._copy(cipher, upload)
            return await self._patiently(partial(self._finish, output.step, upload))
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(Unavailable):
                for key in output.leftovers:
                    await self._discard(key)
            raise

    async def _output(self) -> Output:
        kind = await running_kind(self._platform, self._tenant, self._job_id)
        output = await kind.output(self._task_id) if kind else None
        if output is None:
            raise _Superseded
        return output

    async def _discard(self, key: str) -> None:
        """A sink that was frozen may have written this long after its job's leftovers went."""
        async with changing(self._platform, self._tenant) as change:
            await change.session.jobs.get(self._job_id, lock=True)  # None if it was pruned
            task = await change.session.tasks.get(self._task_id)
            if not (task and task.stored and task.stored["key"] == key):
                await change.session.uploads.discard(self._job_id, key, change.now)

    async def _begin(self, leftovers: Sequence[str]) -> JobRecord:
        async with self._changing() as (change, job):
            task = await lifecycle.current_task(change, self._task_id, self._stream)
            if task is None or task.job_id != job.id:
                raise _Superseded
            for key in leftovers:
                await change.session.uploads.add(job.id, key)
        return job

    async def _copy(self, cipher: ChunkCipher, out: ObjectWriter) -> None:
        while True:
            header, sealed = await self._next()
            if header.seq > self._chunks:
                raise StreamLost(f"Chunk {self._chunks} never reached the sink.")
            if isinstance(header, Close):
                if (header.seq, header.size_bytes) != (self._chunks, out.size_bytes):
                    raise StreamLost("The chunks do not add up to what the extractor sent.")
                return
            if isinstance(header, Chunk) and header.seq == self._chunks:
                data = cipher.open(header.seq, sealed)
                await out.write(data)
                self._chunks += 1
                metrics.BYTES_WRITTEN.inc(len(data))
                if self._chunks % REPORT_CHUNKS == 0:
                    await self._patiently(self._report)

    async def _next(self) -> tuple[StreamMessage, bytes]:
        while True:
            with anyio.move_on_after(self._platform.timings.heartbeat_seconds):
                return await self._inbox.receive()
            await self._patiently(self._report)

    async def _report(self) -> None:
        async with (await self._platform.catalogs.of(self._tenant)).write() as session:
            if not await session.tasks.note_received(self._task_id, self._stream, self._chunks):
                raise _Superseded

    async def _finish(self, step: Step, upload: ObjectWriter) -> bool:
        """The compare-and-set that names the winner."""
        async with self._changing() as (change, job):
            tasks = change.session.tasks
            task = await tasks.get(self._task_id, lock=True)
            if task and task.stored and task.stored["key"] == upload.key:
                # An earlier try did commit, though its answer was lost.
                return job.finalising_at is not None
            if task is None or not task.is_on(self._stream):
                raise _Superseded
            # The closing message is not sealed, so the catalog has the last word.
            recorded = (task.state, task.chunks_sent, task.size_bytes)
            if recorded != (TaskState.STREAMED, self._chunks, upload.size_bytes):
                raise StreamLost("The stream was closed before the extractor had finished.")
            reading = Reading.model_validate(task.reading, extra="ignore")
            entry = upload.located(upload.describe(step, reading, task.row_count))
            is_last = await tasks.others_stored(task)
            task.state, task.stored, task.due_at = TaskState.STORED, entry.document(), None
            await tasks.save(task)
            completed = TaskCompleted(
                config_name=task.config_name,
                table=task.table_name,
                part=task.part,
                attempt=task.attempt,
                row_count=entry.row_count,
                size_bytes=entry.size_bytes,
                sha256=entry.sha256,
            )
            change.emit(job, completed)
            job.progress_at = change.now
            if is_last:
                lifecycle.begin_finalising(change, job)
        return job.finalising_at is not None

    async def _fail(self, error: OfftakeError) -> None:
        async with changing_job(self._platform, self._tenant, self._job_id) as (change, job):
            task = await lifecycle.current_task(change, self._task_id, self._stream)
            if task and task.job_id == job.id:
                await lifecycle.end_attempt(change, job, task, error)

    def _changing(self) -> AbstractAsyncContextManager[tuple[Change, JobRecord]]:
        return changing_job(
            self._platform, self._tenant, self._job_id, batch=True, task_id=self._task_id
        )

    async def _patiently(self, operation: Callable[[], Awaitable[T]]) -> T:
        """Ride out a catalog's restart, but never let one tenant's outage block a partition."""
        return await persist(operation, self._platform.timings.lease_seconds)
