"""What only Kafka has: logins, outages, poll intervals and other people's publishers."""

import asyncio
import os
import random
import signal
import subprocess

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete

from offtake.bus.kafka import open_kafka_bus
from offtake.bus.kafka_admin import apply_topics
from offtake.bus.kafka_settings import KafkaSettings
from offtake.bus.port import Outgoing, Revoked, Topic
from offtake.model.errors import InvalidInput, LoginRefused, NotFound, TlsFailed, Unavailable
from tests.bus.helpers import (
    PATIENCE,
    admin_of,
    collecting,
    create_topic,
    messages_in,
    numbered,
    replayed,
    settings_for,
    take,
    values,
)
from tests.servers.programs import system_program
from tests.waiting import eventually


@pytest.fixture
def own_kafka(kafka):
    if kafka.external:
        pytest.skip("needs a broker that the tests started")
    return kafka


async def prepared(kafka, **changes):
    settings = settings_for(kafka, **changes)
    await apply_topics(settings)
    return settings


def login(kafka):
    return {
        "servers": kafka.sasl_bootstrap,
        "tls_ca_file": kafka.ca,
        "sasl_username": kafka.user,
        "sasl_password": kafka.password,
    }


async def test_missing_topics_name_the_command(kafka):
    async with open_kafka_bus(settings_for(kafka)) as bus:
        for attempt in (
            bus.check,
            lambda: bus.publish(numbered(1)),
            lambda: replayed(bus, Topic.OUTCOMES),
            bus.subscribe(Topic.TASKS, "group").__aenter__,
        ):
            with pytest.raises(NotFound, match="offtake topics apply"):
                await attempt()


async def test_sasl_over_tls(own_kafka):
    settings = await prepared(own_kafka, **login(own_kafka))
    for mechanism in own_kafka.mechanisms:
        async with open_kafka_bus(settings.model_copy(update={"sasl_mechanism": mechanism})) as bus:
            await bus.publish([Outgoing(Topic.JOBS, b"key", mechanism.encode())])
    async with open_kafka_bus(settings) as bus, bus.subscribe(Topic.JOBS, "group") as subscription:
        assert values(await take(subscription, 3)) == [m.encode() for m in own_kafka.mechanisms]


@pytest.mark.parametrize(
    ("changes", "error", "hint"),
    [
        ({"sasl_password": "wrong-s3cret"}, LoginRefused, "SASL_USERNAME"),
        (
            {"sasl_password": "wrong-s3cret", "sasl_mechanism": "SCRAM-SHA-512"},
            LoginRefused,
            "SASL",
        ),
        ({"tls_ca_file": None}, TlsFailed, "TLS_CA_FILE"),
        ({"tls_ca_file": "/no/such.pem"}, InvalidInput, "PEM"),
        ({"tls_ca_file": None, "tls": False}, Unavailable, "TLS and SASL match"),
    ],
)
async def test_a_wrong_login_is_explained(own_kafka, changes, error, hint):
    with pytest.raises(error, match=hint) as caught:
        async with open_kafka_bus(settings_for(own_kafka, **login(own_kafka) | changes)) as bus:
            await bus.publish(numbered(1))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("OFFTAKE_KAFKA", "kafka://me:s3cret@localhost:9092", "OFFTAKE_KAFKA: Expected HOST:PORT"),
        ("OFFTAKE_KAFKA_SASL_PASSWORD", "s3cret", "OFFTAKE_KAFKA_SASL_USERNAME"),
        ("OFFTAKE_KAFKA_TLS", "s3cret", "OFFTAKE_KAFKA_TLS:"),
    ],
)
def test_a_wrong_setting_is_named_and_not_shown(monkeypatch, variable, value, named):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InvalidInput, match=named) as caught:
        KafkaSettings.load()
    assert "s3cret" not in str(caught.value)


def test_only_offtakes_own_variable_names_the_cluster(monkeypatch):
    monkeypatch.setenv("SERVERS", "localhost:1")
    monkeypatch.setenv("OFFTAKE_KAFKA", "")
    assert KafkaSettings.load().servers is None
    monkeypatch.setenv("OFFTAKE_KAFKA", "localhost:1, [::1]:2,")
    assert KafkaSettings.load().addresses == ["localhost:1", "[::1]:2"]


async def test_whatever_others_publish_holds_nothing_up(kafka):
    settings = await prepared(kafka)
    name, codecs = settings.topic_name(Topic.JOBS), ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, compression_type=codec) as p:
            await p.send_and_wait(name, codec.encode() * 1000, partition=0)
    kcat = [system_program("kcat"), "-P", "-b", kafka.bootstrap, "-t", name, "-p", "0"]
    subprocess.run([*kcat, "-Z", "-K:", "-H", "tenant"], input=b"null value:\n", check=True)
    subprocess.run([*kcat, "-H", b"\xff=not text"], input=b"unreadable\n", check=True)
    subprocess.run(kcat, input=b"last\n", check=True)

    expected = [*(codec.encode() * 1000 for codec in codecs), b"", b"", b"last"]
    async with open_kafka_bus(settings) as bus, bus.subscribe(Topic.JOBS, "group") as subscription:
        received = await take(subscription, 7)
        assert values(received) == values(await replayed(bus, Topic.JOBS)) == expected
    assert [message.offset for message in received] == list(range(7))
    assert (received[0].key, received[4].headers) == (None, {"tenant": b""})


async def test_no_record_is_too_large_and_an_expired_offset_means_the_oldest(kafka):
    settings, large = settings_for(kafka), random.Random(1).randbytes(9 << 20)
    name = settings.topic_name(Topic.JOBS)
    async with admin_of(kafka) as admin:
        await create_topic(admin, name, 6, {"max.message.bytes": str(20 << 20)})
        await apply_topics(settings)
        async with AIOKafkaProducer(
            bootstrap_servers=kafka.bootstrap, max_request_size=20 << 20
        ) as p:
            for partition in (0, 1):
                for value in (b"first", large, b"last"):
                    await p.send_and_wait(name, value, partition=partition)

        async with open_kafka_bus(settings) as bus:
            async with bus.subscribe(Topic.JOBS, "group") as subscription:
                sizes = sorted(map(len, values(await take(subscription, 6))))
                assert sizes == [4, 4, 5, 5, len(large), len(large)]
                await subscription.commit(0, 1)
                await subscription.commit(1, 3)
            await admin.delete_records({TopicPartition(name, 0): RecordsToDelete(2)})
            async with bus.subscribe(Topic.JOBS, "group") as subscription:
                assert values(await take(subscription, 1)) == [b"last"]


async def test_a_paused_member_keeps_its_partitions_and_a_stuck_one_loses_them(kafka):
    settings = await prepared(kafka, max_poll_interval_seconds=2)
    async with (
        open_kafka_bus(settings) as bus,
        bus.subscribe(Topic.JOBS, "paused") as paused,
        bus.subscribe(Topic.JOBS, "stuck") as stuck,
    ):
        await bus.publish([Outgoing(Topic.JOBS, b"key", b"%d" % n) for n in range(3)])
        await take(paused, 1)
        async with paused.paused(), admin_of(kafka) as admin:
            await take(stuck, 1)

            async def stuck_has_left():
                [reply] = await admin.describe_consumer_groups([f"{settings.prefix}stuck"])
                return reply.groups[0][2] == "Empty"

            await eventually(stuck_has_left, PATIENCE)
        assert (await paused.receive()).value == b"1"
        # The broker shows the group empty before the member has its reply, and until then the
        # member gives what it had fetched.
        async with asyncio.timeout(PATIENCE):
            while not isinstance(received := await stuck.receive(), Revoked):
                assert received.value in (b"1", b"2")
        assert values(await take(stuck, 1)) == [b"0"]


async def test_an_outage_fails_publishing_and_then_all_carries_on(own_kafka):
    settings = await prepared(own_kafka)
    hasty = settings.model_copy(update={"timeout_seconds": 1})

    async def published(bus, messages):
        try:
            await bus.publish(messages)
        except Unavailable:
            return False
        return True

    async with (
        open_kafka_bus(settings) as patient,
        open_kafka_bus(hasty) as bus,
        patient.subscribe(Topic.TASKS, "group") as subscription,
        collecting(subscription, commit=True) as events,
    ):
        await eventually(lambda: published(bus, numbered(10)), PATIENCE)
        await patient.publish(numbered(10, start=10))
        await eventually(lambda: len(events) >= 20, PATIENCE)
        try:
            os.kill(own_kafka.pid, signal.SIGSTOP)
            lost = [published(bus, numbered(1, Topic.JOBS)) for _ in range(3)]
            assert await asyncio.gather(*lost) == [False] * 3
            own_kafka.kill()
            assert not await published(bus, numbered(1, Topic.JOBS))
            with pytest.raises(Unavailable):
                await replayed(bus, Topic.TASKS)
            joining = patient.subscribe(Topic.TASKS, "joined-in-the-outage")
            latecomer = await joining.__aenter__()
        finally:
            own_kafka.kill()
            await asyncio.to_thread(own_kafka.start)

        try:
            await eventually(lambda: published(bus, numbered(10, start=20)), PATIENCE)
            await eventually(lambda: published(patient, numbered(10, start=30)), PATIENCE)
            everything = set(values(numbered(40)))
            await eventually(lambda: set(values(messages_in(events))) == everything, PATIENCE)
            assert await take(latecomer, 40)
        finally:
            await joining.__aexit__(None, None, None)
