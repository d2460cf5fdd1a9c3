"""Turning a consumer's records into messages, for groups and for replay."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

import anyio
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import TopicAuthorizationFailedError

from offtake.bus.kafka import internals
from offtake.bus.kafka.cluster import Cluster, ms
from offtake.bus.port import Message, Topic

# One round is with the reader while the next is fetched.
ROUND_BYTES = 8 << 20
PARTITION_BYTES = 4 << 20
MESSAGE_OVERHEAD_BYTES = 1024


@asynccontextmanager
async def open_consumer(
    cluster: Cluster, group: str | None = None
) -> AsyncIterator[AIOKafkaConsumer]:
    settings = cluster.settings
    consumer = AIOKafkaConsumer(
        **cluster.options,
        group_id=group and settings.prefix + group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",  # a request in an aborted transaction was never made
        fetch_max_bytes=ROUND_BYTES,
        max_partition_fetch_bytes=PARTITION_BYTES,
        session_timeout_ms=ms(settings.session_timeout_seconds),
        # A member learns of a rebalance from a heartbeat, and the whole group waits for it.
        heartbeat_interval_ms=ms(min(1, settings.session_timeout_seconds / 4)),
        max_poll_interval_ms=ms(settings.max_poll_interval_seconds),
    )
    try:
        await consumer.start()
        internals.fetch_in_rounds(consumer)
        yield consumer
    finally:
        await internals.close_consumer(consumer)


async def fetch(consumer: AIOKafkaConsumer, topic: Topic, into: deque[Message]) -> None:
    """Wait a moment for messages, and take those that have come."""
    internals.check_fetcher(consumer)
    size = 0
    # Twice a round, so that only compressed or tiny messages leave some behind.
    while size < 2 * ROUND_BYTES:
        message = await _next(consumer, topic, wait_ms=0 if size else 500)
        if message is None:
            return
        into.append(message)
        size += len(message.value) + MESSAGE_OVERHEAD_BYTES


async def _next(consumer: AIOKafkaConsumer, topic: Topic, wait_ms: int) -> Message | None:
    try:
        # One at a time: aiokafka drops the records it has gathered when a later one is unreadable.
        batches = await consumer.getmany(timeout_ms=wait_ms, max_records=1)
    except UnicodeDecodeError:
        # A header's name is not text. An empty message goes on to be a dead letter.
        place = internals.partition_being_decoded(consumer)
        offset = await consumer.position(place)
        consumer.seek(place, offset + 1)
        return Message(topic, None, b"", partition=place.partition, offset=offset, timestamp_ms=0)
    if not batches:
        return None
    [[record]] = batches.values()
    return Message(
        topic,
        record.key,
        record.value or b"",
        {name: value or b"" for name, value in record.headers},
        partition=record.partition,
        offset=record.offset,
        timestamp_ms=record.timestamp,
    )


async def replay(cluster: Cluster, topic: Topic, since: datetime | None) -> AsyncGenerator[Message]:
    name, seconds = cluster.settings.topic_name(topic), cluster.settings.timeout_seconds
    since_ms = max(0, int(since.timestamp() * 1000)) if since else None
    places = [TopicPartition(name, number) for number in range((await cluster.check())[topic])]
    with cluster.translated():
        if not places:
            raise TopicAuthorizationFailedError(name)
        async with open_consumer(cluster) as consumer:
            with anyio.fail_after(seconds):
                ends = await _seek(consumer, places, since_ms)
            while ends:
                with anyio.fail_after(seconds):
                    messages = await _advance(consumer, topic, ends)
                for message in messages:
                    # Publishers set the times, so they need not rise with the offsets.
                    if since_ms is None or message.timestamp_ms >= since_ms:
                        yield message


async def _seek(
    consumer: AIOKafkaConsumer, places: list[TopicPartition], since_ms: int | None
) -> dict[TopicPartition, int]:
    """Go to the start of each partition that has something to read, and return their ends."""
    ends = await consumer.end_offsets(places)
    if since_ms is None:
        starts = await consumer.beginning_offsets(places)
    else:
        found = await consumer.offsets_for_times(dict.fromkeys(places, since_ms))
        starts = {place: first.offset for place, first in found.items() if first}
    ends = {place: ends[place] for place, start in starts.items() if start < ends[place]}
    if ends:
        consumer.assign(list(ends))
    for place in ends:
        consumer.seek(place, starts[place])
    return ends


async def _advance(
    consumer: AIOKafkaConsumer, topic: Topic, ends: dict[TopicPartition, int]
) -> list[Message]:
    """Return once there is progress, having dropped the finished partitions from `ends`."""
    limits = {place.partition: end for place, end in ends.items()}
    fetched: deque[Message] = deque()
    while not fetched and len(ends) == len(limits):
        await fetch(consumer, topic, fetched)
        # By position, since the last offsets may hold a transaction's markers and no message.
        for place, end in list(ends.items()):
            if await consumer.position(place) >= end:
                consumer.pause(place)
                del ends[place]
    return [message for message in fetched if message.offset < limits[message.partition]]
