"""The sink's loop: routes chunks to their objects, and commits only what is safely stored."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

import anyio

from offtake.bus.port import Message, Revoked, Subscription, Topic
from offtake.engine.tasks import Subtasks, task_group
from offtake.engine.waits import Activity
from offtake.model.limits import MIB
from offtake.pipeline import metrics
from offtake.pipeline.consumer import Offsets, dead_letter
from offtake.pipeline.messages import Finalise, StreamMessage, Unreadable, read_chunk_message
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import beside, contained, for_each_tenant, until
from offtake_sink.finaliser import finalise
from offtake_sink.inbox import Inbox
from offtake_sink.janitor import tidy
from offtake_sink.streams import StreamWriter

GROUP = "offtake-sink"
_BUFFERED_CHUNKS = 4
# Beyond those, for all the objects that wait for their tenants' catalogs.
PARKED_BYTES = 64 * MIB
_LOOK_SECONDS = 0.25


class SinkService:
    def __init__(self, platform: Platform, retention_seconds: float | None = None) -> None:
        self._platform = platform
        self._retention_seconds = retention_seconds

    async def run(self, stop: anyio.Event) -> None:
        platform = self._platform
        chore = partial(tidy, platform, self._retention_seconds)
        async with (
            beside(partial(for_each_tenant, platform, "tidying", chore)),
            platform.bus.subscribe(Topic.CHUNKS, GROUP) as chunks,
            task_group() as workers,
        ):
            router = _Router(platform, chunks, workers)
            async with until(partial(self._drained, stop, router)):
                await router.route()
            workers.cancel_scope.cancel()

    async def _drained(self, stop: anyio.Event, router: "_Router") -> None:
        """What is still open after this is rebuilt from the topic by the next sink."""
        await stop.wait()
        with anyio.move_on_after(self._platform.timings.drain_seconds):
            await router.idle()


@dataclass
class _Open:
    tenant: str
    first_offset: int
    inbox: Inbox = field(default_factory=Inbox)
    activity: Activity = field(default_factory=Activity)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


@dataclass
class _Partition(Offsets):
    """An open object needs its first chunk, so that the next sink could rebuild it."""

    open: dict[str, _Open] = field(default_factory=dict)


class _Router:
    def __init__(self, platform: Platform, chunks: Subscription, workers: Subtasks) -> None:
        self._platform = platform
        self._chunks = chunks
        self._workers = workers
        self._partitions: dict[int, _Partition] = {}
        self._finalising: set[str] = set()

    async def idle(self) -> None:
        while True:
            await anyio.sleep(0.05)
            if not self._finalising and not any(p.open for p in self._partitions.values()):
                return

    async def route(self) -> NoReturn:
        while True:
            received = await self._chunks.receive()
            if isinstance(received, Revoked):
                for number in received.partitions & self._partitions.keys():
                    for entry in self._partitions.pop(number).open.values():
                        entry.scope.cancel()
                continue
            partition = self._partitions.setdefault(
                received.partition, _Partition(next=received.offset)
            )
            try:
                await self._deliver(partition, received)
            except Unreadable as error:
                await dead_letter(self._platform.bus, received, error)
            partition.next = received.offset + 1
            await self._chunks.commit(received.partition, partition.safe)

    async def _deliver(self, partition: _Partition, message: Message) -> None:
        header, sealed = read_chunk_message(message)
        if isinstance(header, Finalise):
            self._start_finalising(header.tenant, header.job_id)
            return
        entry = partition.open.get(header.stream)
        if entry is None:
            entry = partition.open[header.stream] = _Open(header.tenant, message.offset)
            partition.needed.add(message.offset)
            self._workers.start_soon(self._write, message.partition, partition, header)
        while len(entry.inbox) >= _BUFFERED_CHUNKS and not self._passes(entry):
            with anyio.move_on_after(_LOOK_SECONDS):
                await entry.inbox.taken()
        entry.inbox.put(header, sealed)

    def _passes(self, entry: _Open) -> bool:
        """Whether to go on without waiting for this writer, because its tenant's catalog is down.

        Its chunks are kept while there is room. Otherwise its table is read again.
        """
        if self._platform.catalogs.sole_tenant:
            return False
        entries = [
            each for partition in self._partitions.values() for each in partition.open.values()
        ]
        if not any(each.activity.is_idle for each in entries if each.tenant == entry.tenant):
            return False
        parked = (each.inbox for each in entries if len(each.inbox) > _BUFFERED_CHUNKS)
        if sum(inbox.size_bytes for inbox in parked) >= PARKED_BYTES:
            entry.scope.cancel()
            entry.inbox.close()
        return True

    async def _write(self, number: int, partition: _Partition, first: StreamMessage) -> None:
        entry = partition.open[first.stream]
        entry.activity.adopt()
        ids = {"tenant": first.tenant, "job_id": first.job_id, "task_id": first.task_id}
        counted = metrics.OBJECTS_OPEN.track_inprogress()
        with entry.scope, closing(entry.inbox), counted, contained("storing", **ids):
            if await StreamWriter(self._platform, first, entry.inbox).store():
                self._start_finalising(first.tenant, first.job_id)
        partition.needed.discard(partition.open.pop(first.stream).first_offset)
        if self._partitions.get(number) is partition:
            await self._chunks.commit(number, partition.safe)

    def _start_finalising(self, tenant: str, job_id: str) -> None:
        async def run() -> None:
            with contained("finalising", tenant=tenant, job_id=job_id):
                await finalise(self._platform, tenant, job_id)
            self._finalising.discard(job_id)

        if job_id not in self._finalising:
            self._finalising.add(job_id)
            self._workers.start_soon(run)
