"""Sending an attempt's bytes as sealed chunks, a bounded distance ahead of the sink."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from offtake.bus.port import Outgoing
from offtake.destinations.direct import result_too_large
from offtake.engine.read import Block
from offtake.engine.tasks import task_group
from offtake.pipeline import metrics
from offtake.pipeline.cipher import WINDOW_CHUNKS, ChunkCipher, pieces
from offtake.pipeline.messages import Chunk, Mark
from offtake.pipeline.runtime import persist
from offtake_extractor.attempt import Attempt

H = TypeVar("H", Chunk, Mark)

_BUFFERED_CHUNKS = 8


class ChunkWriter:
    def __init__(self, attempt: Attempt, queue: MemoryObjectSendStream[Outgoing]) -> None:
        self._attempt = attempt
        self._queue = queue
        self._received = 0
        self._cipher = ChunkCipher(
            attempt.platform.keys, attempt.job.key_version, attempt.tenant, attempt.stream
        )

    async def write(self, block: Block) -> None:
        attempt = self._attempt
        attempt.rows += block.rows
        attempt.size_bytes += len(block.data)
        most = attempt.platform.engine.limits.max_result_bytes
        if attempt.job.mode == "direct" and attempt.size_bytes > most:
            raise result_too_large(most)
        for piece in pieces(block.data):
            message = self._header(Chunk).outgoing(self._cipher.seal(attempt.chunks, piece))
            attempt.chunks += 1
            with attempt.waiting():
                await self._queue.send(message)
                if attempt.chunks - self._received >= WINDOW_CHUNKS:
                    await self._wait_for_sink()
        metrics.ROWS_READ.inc(block.rows)
        metrics.BYTES_READ.inc(len(block.data))

    async def _wait_for_sink(self) -> None:
        pause = 0.01
        while True:
            with anyio.move_on_after(self._attempt.platform.timings.lease_seconds):
                while True:
                    self._received = await persist(self._attempt.chunks_received)
                    if self._attempt.chunks - self._received < WINDOW_CHUNKS:
                        return
                    await anyio.sleep(pause)
                    pause = min(pause * 2, 1)
            await self._queue.send(self._header(Mark).outgoing())

    def _header(self, kind: type[H]) -> H:
        attempt = self._attempt
        return kind(
            tenant=attempt.tenant,
            job_id=attempt.job.id,
            task_id=attempt.task_id,
            stream=attempt.stream,
            seq=attempt.chunks,
        )


@asynccontextmanager
async def open_chunks(attempt: Attempt) -> AsyncIterator[ChunkWriter]:
    """Publishes beside the read. On a clean exit, every chunk is on the bus."""
    send, receive = anyio.create_memory_object_stream[Outgoing](_BUFFERED_CHUNKS)
    with send, receive:
        async with task_group() as group:
            group.start_soon(_publish, attempt, receive)
            yield ChunkWriter(attempt, send)
            send.close()


async def _publish(attempt: Attempt, queue: MemoryObjectReceiveStream[Outgoing]) -> None:
    batch: list[Outgoing] = []
    # After its last row a read no longer minds a stall, but a shared snapshot is still held.
    seconds = attempt.platform.engine.stall_seconds if attempt.role else None
    async for message in queue:
        batch.append(message)
        if len(batch) == _BUFFERED_CHUNKS or not queue.statistics().current_buffer_used:
            # The sink drops repeats, so a batch that may have got through is safe to send again.
            await persist(lambda: attempt.platform.bus.publish(batch), seconds)
            batch.clear()
