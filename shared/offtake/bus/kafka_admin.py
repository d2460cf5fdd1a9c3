"""Making a cluster match `topics.yaml`, without ever shrinking or deleting."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import anyio
from aiokafka import TopicPartition
from aiokafka import errors as kafka
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from offtake.bus.kafka.cluster import Cluster
from offtake.bus.kafka.records import open_consumer
from offtake.bus.kafka_settings import KafkaSettings
from offtake.bus.port import Topic
from offtake.bus.topics import TopicSpec, topics
from offtake.model.errors import InvalidInput

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588  # Kafka's own
REPLICAS = 3
SET_ON_TOPIC = 1  # a setting's source, as opposed to a default of the broker

_REFUSALS = (
    kafka.InvalidReplicationFactorError,
    kafka.InvalidConfigurationError,
    kafka.InvalidTopicError,
    kafka.PolicyViolationError,
)


@dataclass
class AppliedTopic:
    """What happened to one topic. `kept` lists where it exceeds the file, and was left so."""

    name: str
    created: bool = False
    changes: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def apply_topics(settings: KafkaSettings) -> list[AppliedTopic]:
    cluster = Cluster(settings)
    await cluster.partitions()  # says why, if the cluster cannot be reached
    with cluster.translated():
        async with _admin(cluster) as admin:
            with anyio.fail_after(settings.timeout_seconds):
                replicas = await _least_replicas(settings, admin)
            applied = []
            for topic in Topic:
                with anyio.fail_after(settings.timeout_seconds):
                    applied.append(await _apply(cluster, admin, topic, replicas))
            return applied


async def kept_since(settings: KafkaSettings, topic: Topic) -> datetime | None:
    """The time before which the topic's retention may have dropped messages, if it has any.

    A login that may not see the topic's settings gets None: nothing is then excused.
    """
    cluster, name, times = Cluster(settings), settings.topic_name(topic), []
    places = [TopicPartition(name, number) for number in range((await cluster.check())[topic])]
    with cluster.translated(), anyio.fail_after(settings.timeout_seconds):
        try:
            async with _admin(cluster) as admin:
                config = {key: value for key, value, *_ in await _describe(admin, name)}
        except kafka.TopicAuthorizationFailedError:
            return None
        now = datetime.now(UTC)
        if (age := _amount(config.get("retention.ms", "-1"))) < now.timestamp() * 1000:
            times.append(now - timedelta(milliseconds=age))
        if _amount(config.get("retention.bytes", "-1")) < math.inf:
            async with open_consumer(cluster) as consumer:
                firsts = await consumer.offsets_for_times(dict.fromkeys(places, 0))
            trimmed = (first for first in firsts.values() if first and first.offset)
            times += (
                min(now, datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=each.timestamp))
                for each in trimmed
            )
    return max(times, default=None)


@asynccontextmanager
async def _admin(cluster: Cluster) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**cluster.options)
    try:
        await admin.start()
        yield admin
    finally:
        with anyio.CancelScope(shield=True):
            await admin.close()


async def _apply(
    cluster: Cluster, admin: AIOKafkaAdminClient, topic: Topic, replicas: int
) -> AppliedTopic:
    spec, applied = topics()[topic], AppliedTopic(cluster.settings.topic_name(topic))
    count = (await cluster.partitions()).get(topic)
    if count is None:
        applied.created = await _create(cluster.settings, admin, applied.name, spec, replicas)
    elif count < spec.partitions:
        await admin.create_partitions({applied.name: NewPartitions(spec.partitions)})
        applied.changes.append(f"partitions: {count} -> {spec.partitions}")
    elif count > spec.partitions:
        applied.kept.append(f"partitions: {count}, above {spec.partitions}")
    # The controller answers before the brokers have heard.
    while (await cluster.partitions()).get(topic, 0) < spec.partitions:  # noqa: ASYNC110
        await anyio.sleep(0.05)
    if not applied.created:
        await _configure(admin, spec, applied)
        [described] = await admin.describe_topics([applied.name])
        if (held := min(len(each["replicas"]) for each in described["partitions"])) < replicas:
            applied.warnings.append(
                f"{applied.name} has a replication factor of {held}, below {replicas}."
                " Raise it with kafka-reassign-partitions."
            )
    return applied


def _wanted(spec: TopicSpec) -> dict[str, str]:
    for_ever = {"retention.ms": "-1", "retention.bytes": "-1"}
    return {
        # Compaction would keep only the last message of each key.
        "cleanup.policy": "delete",
        "max.message.bytes": str(DEFAULT_MAX_MESSAGE_BYTES),
    } | (for_ever if spec.retention_ms is None else {"retention.ms": str(spec.retention_ms)})


async def _least_replicas(settings: KafkaSettings, admin: AIOKafkaAdminClient) -> int:
    """Kafka lists only the brokers that are up, but topics still name those that are down."""
    brokers = {broker["node_id"] for broker in (await admin.describe_cluster())["brokers"]}
    for topic in await admin.describe_topics():
        brokers.update(*(partition["replicas"] for partition in topic["partitions"]))
    return settings.replication_factor or min(REPLICAS, len(brokers))


async def _create(
    settings: KafkaSettings, admin: AIOKafkaAdminClient, name: str, spec: TopicSpec, least: int
) -> bool:
    # A KRaft controller places replicas on brokers that are down, so it is asked for the most.
    for replicas in range(settings.replication_factor or REPLICAS, least - 1, -1):
        # With Kafka's default of one, acks=all can come to mean a single copy.
        config = _wanted(spec) | ({"min.insync.replicas": "2"} if replicas >= 3 else {})
        reply = await admin.create_topics(
            [NewTopic(name, spec.partitions, replicas, topic_configs=config)]
        )
        [(_, code, message)] = reply.topic_errors
        if kafka.for_code(code) is not kafka.InvalidReplicationFactorError:
            break
    if kafka.for_code(code) is kafka.TopicAlreadyExistsError:  # another `apply` was quicker
        return False
    _raise_for(name, code, message)
    return True


async def _configure(admin: AIOKafkaAdminClient, spec: TopicSpec, applied: AppliedTopic) -> None:
    entries = await _describe(admin, applied.name)
    current = {key: value for key, value, *_ in entries}
    updates = {}
    for key, wanted in _wanted(spec).items():
        held = current.get(key, wanted)
        if held == wanted:
            continue
        if key != "cleanup.policy" and _amount(held) > _amount(wanted):
            applied.kept.append(f"{key}: {held}, above {wanted}")
        else:
            updates[key] = wanted
            applied.changes.append(f"{key}: {held} -> {wanted}")
    if not updates:
        return
    # This request resets whatever it does not name, so the operator's own settings go with it.
    own = {key: value for key, value, _, source, *_ in entries if source == SET_ON_TOPIC}
    resource = ConfigResource(ConfigResourceType.TOPIC, applied.name, own | updates)
    [reply] = await admin.alter_configs([resource])
    [(code, message, *_)] = reply.resources
    _raise_for(applied.name, code, message)
    while not updates.items() <= {  # noqa: ASYNC110
        (key, value) for key, value, *_ in await _describe(admin, applied.name)
    }:
        await anyio.sleep(0.05)


async def _describe(admin: AIOKafkaAdminClient, name: str) -> list[Any]:
    [reply] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    [(code, message, _, _, entries)] = reply.resources
    _raise_for(name, code, message)
    return list(entries)


def _amount(value: str) -> float:
    return math.inf if int(value) < 0 else int(value)


def _raise_for(name: str, code: int, message: str | None) -> None:
    error = kafka.for_code(code)
    if error in _REFUSALS:
        raise InvalidInput(
            f"Kafka refused the topic {name}: {message}",
            fix="Check that every broker is up; and OFFTAKE_KAFKA_REPLICATION_FACTOR, _PREFIX and"
            " the cluster's policies.",
        )
    if error is not kafka.NoError:
        raise error(name)
