"""One member of a consumer group."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Self

import anyio
import anyio.lowlevel
import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from offtake.bus.kafka.cluster import Cluster
from offtake.bus.kafka.internals import briefly, cancel
from offtake.bus.kafka.records import fetch, open_consumer
from offtake.bus.port import Message, Revoked, Topic
from offtake.model.errors import Transient

RECONNECT_SECONDS = 1
COMMIT_EVERY_SECONDS = 0.5
# A fetch costs the same for one small message as for many, and so does the transaction that
# follows. So the next fetch waits this long for each job beyond the first that this one brought.
_GATHER_SECONDS_A_JOB = 0.05
_MOST_GATHER_SECONDS = 0.2
_SMALL_ROUND_BYTES = 256 * 1024

log = structlog.get_logger()


class KafkaMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """A task of its own talks to Kafka, so `receive` only ever takes from a buffer."""

    def __init__(self, cluster: Cluster, topic: Topic, group: str) -> None:
        self._cluster, self._topic, self._group = cluster, topic, group
        self._name = cluster.settings.topic_name(topic)
        self._consumer: AIOKafkaConsumer = None
        self._buffer: deque[Message] = deque()
        self._owned: set[int] = set()
        self._revoked: set[int] = set()
        self._uncommitted: dict[int, int] = {}
        self._pauses = 0
        self._failure: Exception | None = None
        self._news = asyncio.Event()  # for the reader
        self._activity = asyncio.Event()  # from the reader
        self._commit_wanted = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        # Not a task group: a subscription need not be left by the task that entered it.
        stop = anyio.CancelScope()
        task = asyncio.create_task(self._run(stop))
        try:
            yield self
        finally:
            with anyio.CancelScope(shield=True):
                await briefly(self._flush())
                stop.cancel()
                await task

    async def receive(self) -> Message | Revoked:
        await anyio.lowlevel.checkpoint()
        self._activity.set()
        while not self._revoked:
            if self._failure:
                raise self._failure
            if self._buffer and not self._pauses:
                return self._buffer.popleft()
            self._news.clear()
            await self._news.wait()
            self._activity.set()
        revoked, self._revoked = Revoked(frozenset(self._revoked)), set()
        return revoked

    async def commit(self, partition: int, offset: int) -> None:
        if partition in self._owned and partition not in self._revoked:
            self._uncommitted[partition] = offset
            self._commit_wanted.set()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        self._pauses += 1
        self._activity.set()
        try:
            yield
        finally:
            self._pauses -= 1
            self._activity.set()
            self._news.set()

    async def _run(self, stop: anyio.CancelScope) -> None:
        """After any fault, join afresh: starting from the committed offsets can skip nothing."""
        with stop:
            while self._failure is None:
                try:
                    await self._cluster.check()
                    with self._cluster.translated():
                        await self._take_part()
                except Transient as error:
                    log.warning("bus.reconnecting", topic=self._name, error=error.message)
                    await anyio.sleep(RECONNECT_SECONDS)
                except Exception as error:
                    self._failure = error
                    self._news.set()

    async def _flush(self) -> None:
        offsets = dict(self._uncommitted)
        if not offsets:
            return
        with suppress(KafkaError):  # a lost commit only means redelivery
            await self._consumer.commit(
                {TopicPartition(self._name, number): offset for number, offset in offsets.items()}
            )
        self._uncommitted = dict(self._uncommitted.items() - offsets.items())

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._give_up_partitions()
        await briefly(self._flush())
        self._uncommitted.clear()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._owned = {place.partition for place in assigned}

    def _give_up_partitions(self) -> None:
        self._revoked |= self._owned
        self._owned = set()
        self._buffer.clear()
        self._news.set()

    async def _take_part(self) -> None:
        async with open_consumer(self._cluster, self._group) as self._consumer:
            self._consumer.subscribe([self._name], listener=self)
            committing = asyncio.create_task(self._keep_committing())
            try:
                await self._keep_fetching()
            finally:
                self._give_up_partitions()
                self._uncommitted.clear()
                with anyio.CancelScope(shield=True):
                    await cancel([committing])

    async def _keep_fetching(self) -> None:
        """Poll only while the reader is active or paused, so a stuck one loses its partitions."""
        nothing = TopicPartition(self._name, -1)
        beat = self._cluster.settings.max_poll_interval_seconds / 4
        while True:
            self._activity.clear()
            if self._buffer or self._revoked or self._pauses:
                await self._consumer.getmany(nothing)
                with anyio.move_on_after(beat if self._pauses else None):
                    await self._activity.wait()
            else:
                await fetch(self._consumer, self._topic, self._buffer)
                if self._buffer:
                    self._news.set()
                    if seconds := self._gather_seconds():
                        await anyio.sleep(seconds)

    def _gather_seconds(self) -> float:
        # A task that waits has a slot, which no other can use meanwhile.
        if self._topic is Topic.TASKS:
            return 0
        if sum(len(message.value) for message in self._buffer) >= _SMALL_ROUND_BYTES:
            return 0
        # A task's key is its job's, then a dot.
        jobs = {(message.key or b"").partition(b".")[0] for message in self._buffer}
        return min((len(jobs) - 1) * _GATHER_SECONDS_A_JOB, _MOST_GATHER_SECONDS)

    async def _keep_committing(self) -> None:
        while True:
            await self._commit_wanted.wait()
            self._commit_wanted.clear()
            await self._flush()
            await anyio.sleep(COMMIT_EVERY_SECONDS)
