"""All that reaches inside Faust 0.15: a consumer that takes its offsets from the tables."""

from collections import defaultdict
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from faust.transport.drivers import aiokafka as driver

from offtake.bus.kafka import internals
from offtake.bus.kafka.cluster import Cluster
from offtake.bus.kafka.records import PARTITION_BYTES, ROUND_BYTES
from offtake_audit.tables import Tables

_BATCH = 500


class _Thread(driver.AIOKafkaConsumerThread):
    transport: "Transport"

    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        self._handed: dict[int, int] = {}
        return AIOKafkaConsumer(
            **self.transport.cluster.options,
            group_id=self.app.conf.id,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_bytes=ROUND_BYTES,
            max_partition_fetch_bytes=PARTITION_BYTES,
            retry_backoff_ms=500,  # each try during an outage is several lines of log
        )

    async def on_thread_stop(self) -> None:
        """Faust's own way to close the consumer raises when the broker is away."""
        consumer: Any = self._consumer
        self._consumer = None
        await super().on_thread_stop()
        if consumer is not None:
            await internals.close_consumer(consumer)

    async def seek_to_committed(self) -> Any:
        """After a rebalance Faust has dropped what it had queued, so go back to what was folded."""
        return await self.call_thread(self._rewind)

    async def _rewind(self) -> dict[TopicPartition, int | None]:
        consumer, folded = self._ensure_consumer(), self.transport.tables.offsets
        offsets = {place: folded.get(place.partition) for place in consumer.assignment()}
        for place, offset in offsets.items():
            if offset is None:
                await consumer.seek_to_beginning(place)
            else:
                consumer.seek(place, offset)
        return offsets

    async def _fetch_records(
        self,
        consumer: AIOKafkaConsumer,
        active_partitions: set[Any],
        timeout: float | None = None,
        max_records: int | None = None,
    ) -> dict[TopicPartition, list[Any]]:
        gathered: defaultdict[TopicPartition, list[Any]] = defaultdict(list)
        for _ in range(_BATCH):
            try:
                # One at a time: aiokafka drops what it has gathered when a later one is unreadable.
                fetched = await super()._fetch_records(
                    consumer, active_partitions, 0 if gathered else timeout, 1
                )
            except UnicodeDecodeError:  # a header's name is not text, so this is no event
                place = internals.partition_being_decoded(consumer)
                consumer.seek(place, await consumer.position(place) + 1)
                continue
            if not fetched:
                break
            [(place, [record])] = fetched.items()
            gathered[place].append(record)
            self._handed[place.partition] = record.offset + 1
        if self.transport.tables.backlog is None and self.consumer.flow_active:
            await self._note_backlog(consumer)
        return gathered

    async def _note_backlog(self, consumer: AIOKafkaConsumer) -> None:
        """By position, since a partition's last offsets may hold markers and no message."""
        places = consumer.assignment()
        for place in places:
            state = consumer._subscription.subscription.assignment.state_value(place)
            if not state.has_valid_position or state.lso is None or state.position < state.lso:
                return
        if places:
            self.transport.tables.backlog = dict(self._handed)


class _FaustConsumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)


class Transport(driver.Transport):
    Consumer = _FaustConsumer

    def __init__(self, app: Any, cluster: Cluster, tables: Tables) -> None:
        super().__init__(app.conf.broker, app)
        self.cluster, self.tables = cluster, tables
