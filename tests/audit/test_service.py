"""`offtake serve audit` as a process of its own, on real Kafka."""

import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import httpx
import pytest
from aiokafka import AIOKafkaProducer

from offtake.bus.kafka import open_kafka_bus
from offtake.bus.kafka_admin import apply_topics
from offtake.bus.port import Outgoing, Topic
from offtake.keys import Keyring, generate_key
from offtake.model.errors import InvalidInput, MissingExtra
from offtake.model.event import ConnectionChanged
from offtake.web.jwt import Key, TokenClaims
from offtake_cli.audit_role import audit_service
from offtake_cli.roles import chosen_roles
from tests.bus.helpers import admin_of, settings_for
from tests.cli.commandline import COMMAND
from tests.history.stories import FAILED, KEY, STRANGER, accepted, edited, read, story
from tests.pipeline.harness import wiring
from tests.servers.ports import free_port
from tests.waiting import eventually

MONDAY = datetime(2026, 3, 2, 23, 59, tzinfo=UTC).timestamp()
SECRET = "a-secret-for-signing-the-tests-tokens"


def environment(kafka, settings, **more):
    return os.environ | {
        "OFFTAKE_KAFKA": kafka.sasl_bootstrap,
        "OFFTAKE_KAFKA_PREFIX": settings.prefix,
        "OFFTAKE_KAFKA_SASL_MECHANISM": "SCRAM-SHA-512",
        "OFFTAKE_KAFKA_SASL_USERNAME": kafka.user,
        "OFFTAKE_KAFKA_SASL_PASSWORD": kafka.password,
        "OFFTAKE_KAFKA_TLS_CA_FILE": str(kafka.ca),
        "OFFTAKE_KEYS": KEY,
        "OFFTAKE_MULTI_TENANT": "true",
        "OFFTAKE_JWT_KEY": SECRET,
        "OFFTAKE_JWT_ISSUER": "tests",
        "OFFTAKE_JWT_AUDIENCE": "offtake",
        **more,
    }


class Served:
    def __init__(self, process, client):
        self.process, self.client = process, client

    async def get(self, path, tenant="acme"):
        token = Key.parse(SECRET).issue(tenant, TokenClaims("tests", "offtake"), 600)
        return await self.client.get(path, headers={"Authorization": f"Bearer {token}"})

    async def usage(self, tenant="acme", query=""):
        """The first answer that the service is willing to give."""

        async def answered():
            assert self.process.poll() is None
            try:
                reply = await self.get(f"/v1/audit/usage{query}", tenant)
            except httpx.TransportError:
                return None
            return None if reply.status_code == 503 else reply

        rows = (await eventually(answered, 90)).json()["usage"]
        return [tuple(row.values()) for row in rows]

    async def comes_to(self, expected):
        async def there():
            return await self.usage() == expected

        await eventually(there, 60)


@asynccontextmanager
async def serving(env, folder):
    port = free_port()
    command = [*COMMAND, "serve", "audit", "--port", str(port)]
    with subprocess.Popen(command, env=env, cwd=folder) as process:
        try:
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=30) as client:
                yield Served(process, client)
        finally:
            process.kill()


async def publish_oddities(kafka, topic):
    """What no Offtake would send: no value, a header that is not text, a transaction's marker."""
    kcat = ["kcat", "-P", "-b", kafka.bootstrap, "-t", topic, "-p", "1", "-H", b"\xff=x"]
    subprocess.run(kcat, input=b"{}", check=True, timeout=60)
    out = AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, transactional_id=topic)
    async with out, out.transaction():
        await out.send(topic, None, b"\xff", partition=0)


async def test_the_tables_are_right_after_repeats_forgeries_and_restarts(kafka, tmp_path):
    settings = settings_for(kafka)
    await apply_topics(settings)
    env = environment(kafka, settings, TMPDIR=str(tmp_path))
    acme = {"tenant": "acme", "at": MONDAY}
    good = story(accepted("shop", "crm"), read("shop", 3), read("crm", 5), **acme)
    failed = story(accepted("shop"), FAILED, **acme)
    many = [
        event
        for _ in range(300)
        for event in story(accepted("shop"), read("shop", 1), tenant="acme", at=MONDAY + 60)
    ]
    forged = [*story(accepted("shop"), keys=STRANGER, **acme), edited(good[1], rowCount=999)]
    other = story(accepted("shop"), read("shop", 7), tenant="other", at=MONDAY)
    monday = [("2026-03-02", "crm", 1, 5, 50, 0), ("2026-03-02", "shop", 2, 3, 30, 1)]
    both_days = [*monday, ("2026-03-03", "shop", 300, 300, 3000, 0)]
    job_id = good[0].key.decode()

    async with open_kafka_bus(settings) as bus:
        garbage = Outgoing(Topic.OUTCOMES, None, b"\x00 not an event")
        await bus.publish([garbage, *forged, *good, *reversed(failed), *other, *good])
        await publish_oddities(kafka, settings.topic_name(Topic.OUTCOMES))

        async with serving(env, tmp_path) as service:
            assert await service.usage() == monday
            await bus.publish([*failed, *many[:200]])
            await service.comes_to([*monday, ("2026-03-03", "shop", 100, 100, 1000, 0)])
            await bus.publish(many[200:400])  # and it is killed as it folds them

        # Under other keys, a repeat reaches another partition.
        await bus.publish([*many[400:], *(replace(event, key=b"other") for event in many)])
        async with serving(env, tmp_path) as service:
            assert await service.usage() == both_days
            assert await service.usage(query="?since=2026-03-03") == both_days[2:]
            assert await service.usage("other") == [("2026-03-02", "shop", 1, 7, 70, 0)]
            assert await service.usage("nobody") == []

            timeline = (await service.get(f"/v1/audit/jobs/{job_id}")).json()
            assert [event["data"].get("rowCount") for event in timeline["events"]] == [None, 3, 5]
            assert (await service.get(f"/v1/audit/jobs/{job_id}", "other")).status_code == 404
            assert (await service.client.get("/v1/audit/usage")).status_code == 401
            first = (await service.get("/v1/audit/jobs?limit=200")).json()
            rest = (
                await service.get(f"/v1/audit/jobs?limit=200&cursor={first['nextCursor']}")
            ).json()
            listed = [job["jobId"] for job in first["jobs"] + rest["jobs"]]
            assert listed == sorted({e.key.decode() for e in good + failed + many}, reverse=True)
            assert "nextCursor" not in rest

            assert (await service.client.get("/readyz")).status_code == 200
            metrics = (await service.client.get("/metrics")).text
            assert 'offtake_audit_messages_total{verdict="forged"} 2.0' in metrics
            service.process.send_signal(signal.SIGTERM)
            assert service.process.wait(60) == 0

    async with admin_of(kafka) as admin:
        topics = [name for name in await admin.list_topics() if name.startswith(settings.prefix)]
    assert len(topics) == len(Topic)
    assert {path.name for path in (tmp_path / ".offtake").iterdir()} == {".gitignore", "audit"}


async def test_it_goes_on_from_its_own_tables_unless_the_keys_or_the_topic_differ(kafka, tmp_path):
    settings, other, late_key = settings_for(kafka), settings_for(kafka), generate_key(2)
    acme = {"tenant": "acme", "at": MONDAY}
    change = ConnectionChanged(config_name="shop", action="create")
    first = [*story(change, **acme), *story(accepted("shop"), read("shop", 3), **acme)]
    unknown = story(accepted("crm"), keys=Keyring.parse(late_key), **acme)
    shop = ("2026-03-02", "shop", 1, 3, 30, 0)
    for each, events in ((settings, first + unknown), (other, story(accepted("hr"), **acme) * 9)):
        await apply_topics(each)
        async with open_kafka_bus(each) as bus:
            await bus.publish([replace(event, key=b"one partition") for event in events])

    async def usage(env):
        async with serving(env, tmp_path) as service:
            rows = await service.usage()
            listed = [(await service.get(f"/v1/audit/{n}")).json()[n] for n in ("jobs", "changes")]
            metrics = (await service.client.get("/metrics")).text
            service.process.send_signal(signal.SIGTERM)
            assert service.process.wait(60) == 0
        return rows, [*map(len, listed)], 'verdict="repeated"' in metrics

    env = environment(kafka, settings)
    assert await usage(env) == await usage(env) == ([shop], [1, 1], False)
    crm = ("2026-03-02", "crm", 1, 0, 0, 0)
    assert await usage(env | {"OFFTAKE_KEYS": f"{KEY},{late_key}"}) == ([crm, shop], [2, 1], True)
    assert (await usage(environment(kafka, other)))[0] == [("2026-03-02", "hr", 1, 0, 0, 0)]


def test_missing_topics_stop_it_with_the_fix(kafka, tmp_path):
    env = environment(kafka, settings_for(kafka))
    command = [*COMMAND, "serve", "audit", "--port", "0"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, timeout=90)
    assert done.returncode == 2
    assert b"offtake topics apply" in done.stderr


def test_it_says_that_it_needs_kafka_and_its_extra(tmp_path, monkeypatch):
    embedded = wiring(tmp_path)
    with pytest.raises(InvalidInput, match="OFFTAKE_KAFKA"):
        chosen_roles(embedded, ["audit"])

    monkeypatch.setitem(sys.modules, "faust", None)
    monkeypatch.delitem(sys.modules, "offtake_audit.service", raising=False)
    on_kafka = replace(embedded, kafka=embedded.kafka.model_copy(update={"servers": "127.0.0.1:1"}))
    with pytest.raises(MissingExtra, match=r"\[audit\]"):
        audit_service(on_kafka, "127.0.0.1", None)
