"""Publishing, and the life of subscriptions."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime

import anyio
from aiokafka import AIOKafkaProducer

from offtake.bus.kafka.cluster import FAULTS, Cluster
from offtake.bus.kafka.internals import close_producer
from offtake.bus.kafka.member import KafkaMember
from offtake.bus.kafka.records import replay
from offtake.bus.kafka_settings import KafkaSettings
from offtake.bus.port import Bus, Message, Outgoing, Subscription, Topic
from offtake.bus.topics import check_sizes
from offtake.model.errors import Transient


@asynccontextmanager
async def open_kafka_bus(settings: KafkaSettings) -> AsyncIterator[Bus]:
    """Connects on first use, so a service can start during an outage. `check` tries it now."""
    bus = KafkaBus(Cluster(settings))
    try:
        yield bus
    finally:
        await bus.drop_producer()


class KafkaBus:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producer: AIOKafkaProducer | None = None
        self._connecting = anyio.Lock(fast_acquire=True)
        self._sending: set[anyio.CancelScope] = set()

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        check_sizes(messages)
        producer = None
        try:
            with anyio.fail_after(self._cluster.settings.timeout_seconds):
                producer = await self._connected()
                await self._send(producer, messages)
        except FAULTS as error:
            # A failed batch leaves a hole in the producer's sequence numbers, for good.
            if producer is self._producer:
                await self.drop_producer()
            raise self._cluster.explain(error) from None

    @asynccontextmanager
    async def subscribe(self, topic: Topic, group: str) -> AsyncIterator[Subscription]:
        with suppress(Transient):  # the member outlasts an outage, but not a wrong setting
            await self.check()
        async with KafkaMember(self._cluster, topic, group).running() as member:
            yield member

    def replay(self, topic: Topic, since: datetime | None = None) -> AsyncGenerator[Message]:
        return replay(self._cluster, topic, since)

    async def check(self) -> None:
        await self._cluster.check()

    async def drop_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            for scope in self._sending:
                scope.cancel()
            await close_producer(producer)

    async def _connected(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                await self.check()
                producer = AIOKafkaProducer(
                    **self._cluster.options, acks="all", enable_idempotence=True
                )
                try:
                    await producer.start()
                except BaseException:
                    await close_producer(producer)
                    raise
                self._producer = producer
            return self._producer

    async def _send(self, producer: AIOKafkaProducer, messages: Sequence[Outgoing]) -> None:
        with anyio.CancelScope() as scope:
            self._sending.add(scope)
            try:
                receipts = [
                    await producer.send(
                        self._cluster.settings.topic_name(message.topic),
                        message.value,
                        message.key,
                        headers=list(message.headers.items()),
                    )
                    for message in messages
                ]
                await asyncio.gather(*receipts)
            finally:
                self._sending.remove(scope)
        if scope.cancelled_caught:  # another publish failed, and took the producer with it
            raise ConnectionAbortedError
