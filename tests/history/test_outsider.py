"""An auditor who has the topic, the store and the public keys, and no secret."""

import asyncio
import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from offtake.bus.kafka import open_kafka_bus
from offtake.bus.kafka_admin import apply_topics, kept_since
from offtake.bus.port import Outgoing, Topic
from offtake.documents.json import canonical
from offtake.history.audit import audit
from offtake.model.event import Link, ResultExpired, Subject
from offtake.pipeline.events import event_message
from offtake.store.local import LocalStore
from offtake_sink.janitor import tidy
from tests.bus.helpers import admin_of, settings_for
from tests.cli.commandline import EXAMPLES
from tests.history.conftest import SHOP, Past
from tests.history.stories import FAILED, KEYS, STRANGER, accepted, edited, job_id_at, signed, story
from tests.history.test_audit import SETTLED, flip
from tests.pipeline.harness import TENANT, job, open_pipeline, sqlite_connection
from tests.service_sync.harness import open_service
from tests.sync.project import Project
from tests.waiting import eventually


class Outsider:
    def __init__(self, past, folder):
        self._past, self.file = past, folder / "service.pub.pem"
        self.file.write_text(past.offtake("keys", "public").stdout)

    def findings(self, *arguments, status=1):
        keys, hidden = self._past.home / "keys", self.file.with_name("keys")
        keys.rename(hidden)
        found = self._past.json("audit", "--key", self.file, *arguments, status=status, **SETTLED)
        assert not keys.exists()
        hidden.rename(keys)
        return [(each["kind"], each["jobId"]) for each in found["findings"]]


@pytest.fixture
def outsider(past, tmp_path):
    return Outsider(past, tmp_path)


def unsigned(message, keys):
    """As the first release sent it, or as one who holds the exported keys can forge it."""
    event = json.loads(message.value)
    del event["signature"], event["hmac"]
    for key in ("previous", "first", "manifestSha256"):
        event["data"].pop(key, None)
    event["hmac"] = keys.sign(1, "default", canonical(event))
    return replace(message, value=json.dumps(event).encode())


def remove_job(past, job_id):
    assert past.sql("DELETE FROM messages WHERE key = ? RETURNING 1", job_id.encode())


@pytest.mark.parametrize("name", ["object", "document", "manifest"])
def test_an_altered_and_a_removed_encrypted_object(past, outsider, name):
    assert outsider.findings(status=0) == []
    path = past.file(past.direct, name)
    if name == "manifest":
        path.write_bytes(path.read_bytes() + b" ")
    else:
        flip(path)
    assert outsider.findings() == [("altered", past.direct)]
    path.unlink()
    assert outsider.findings() == [("missing", past.direct)]


def test_no_forged_event_excuses_a_removed_object(past, outsider):
    past.file(past.stored, "object").unlink()
    excuse = signed(past.stored, 6, ResultExpired(path="x"), keys=past.keys)
    stranger = signed(past.stored, 6, ResultExpired(path="x"), keys=STRANGER)
    past.publish(stranger, edited(excuse, path="y"), unsigned(excuse, past.keys))
    expected = [(kind, past.stored) for kind in ("forged", "forged", "unsigned", "missing")]
    assert outsider.findings() == expected
    assert [each[:2] for each in past.findings()] == expected
    assert past.json("keys", "vouch")["passedOver"] == 1
    assert outsider.findings() == expected


@pytest.mark.parametrize("which", ["stored", "direct"])
def test_a_job_that_is_removed_with_its_result(past, outsider, which):
    job_id = getattr(past, which)
    remove_job(past, job_id)
    assert outsider.findings() == [("missing", job_id)]
    past.file(job_id, "manifest").unlink()
    assert outsider.findings() == outsider.findings("--since", "1d") == [("missing", job_id)]
    assert [each[:2] for each in past.findings()] == [("missing", job_id)]


def test_an_older_offtakes_events_are_believed_once_vouched_for_and_no_others(past, outsider):
    sent = past.sql("DELETE FROM messages WHERE topic = 'outcomes' RETURNING key, value")
    past.publish(*(unsigned(Outgoing(Topic.OUTCOMES, *each), past.keys) for each in sent))
    assert past.json("audit", **SETTLED)["ok"]
    assert ("unsigned", past.stored) in outsider.findings()
    vouched = past.json("keys", "vouch")
    assert (vouched["events"], vouched["manifests"]) == (12, 2)
    assert outsider.findings(status=0) == []

    (backdated,) = story(accepted("db"), keys=past.keys, at=time.time() - 86400)
    past.publish(unsigned(backdated, past.keys))
    manifest = past.file(past.stored, "manifest")
    manifest.write_bytes(manifest.read_bytes() + b" ")
    assert outsider.findings() == [("unsigned", backdated.key.decode()), ("altered", past.stored)]
    assert [each[0] for each in past.findings()] == ["unsigned"]


def test_after_a_rotation_the_new_public_keys_check_everything(past, outsider, tmp_path):
    past.offtake("keys", "rotate")
    (later,) = story(accepted("db"), keys=past.keys)
    past.publish(later)
    assert outsider.findings() == [("unknown_key", later.key.decode())]
    assert Outsider(past, tmp_path).findings(status=0) == []

    def checks(value):
        script = [sys.executable, EXAMPLES / "kafka/check_signature.py", outsider.file]
        return not subprocess.run(script, input=value, capture_output=True, check=False).returncode

    assert checks(past.remove_event(past.stored, 5))
    assert checks(later.value)
    assert not checks(edited(later, mode="direct").value)


async def test_only_the_topics_own_retention_excuses_its_trimmed_start(kafka, tmp_path):
    settings = settings_for(kafka)
    await apply_topics(settings)
    name, then = settings.topic_name(Topic.OUTCOMES), time.time() - 7200
    old, new = job_id_at(then), job_id_at(time.time())
    link = Link(event=f"{old}.1", time=datetime.fromtimestamp(then, UTC))
    about = Subject(job_id=new, seq=1, tenant_id="default", request_id=None, metadata={})
    linked = about.model_copy(update={"previous": link})
    events = [
        *story(accepted("db"), FAILED, job_id=old, at=then),
        event_message(KEYS, linked, accepted("db"), time.time() - 60),
    ]

    async def findings():
        report = await audit(
            bus,
            LocalStore(tmp_path),
            KEYS.public(None),
            since=None,
            grace=timedelta(),
            kept_since=lambda: kept_since(settings, Topic.OUTCOMES),
        )
        return [(each.kind, each.job_id) for each in report.findings]

    async def excused():
        return await findings() == []

    async with open_kafka_bus(settings) as bus, admin_of(kafka) as admin:
        await bus.publish([replace(event, key=b"one partition") for event in events])
        [partition] = {message.partition async for message in bus.replay(Topic.OUTCOMES)}
        await admin.delete_records({TopicPartition(name, partition): RecordsToDelete(2)})
        assert await findings() == [("missing", old)]
        for limit in ({"retention.bytes": "1000000000"}, {"retention.ms": "3600000"}):
            config = {"retention.ms": "-1"} | limit
            await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, name, config)])
            await eventually(excused, 30)


async def test_the_chain_is_one_line_through_racing_jobs_and_pruning(tmp_path, postgres_db):
    async with open_pipeline(tmp_path, catalog=postgres_db.url) as pipeline:
        platform = pipeline.platform
        await pipeline.connect(sqlite_connection(tmp_path, SHOP))

        async def cancelled(number):
            job_id = await pipeline.submit(job(["orders"], requestId=f"r{number}"))
            await pipeline.jobs.cancel(TENANT, job_id)

        await asyncio.gather(*map(cancelled, range(12)))
        await tidy(platform, 1e-6, TENANT)
        assert await pipeline.jobs.page(TENANT, limit=1) == []
        await cancelled(12)
        links = [event for event in await pipeline.events() if event.data["seq"] == 1]
        keys = platform.keys.public(None)
        report = await audit(platform.bus, platform.store, keys, since=None, grace=timedelta())
    assert (report.findings, report.jobs) == ([], 13)
    named = [event.data["previous"]["event"] for event in links if "first" not in event.data]
    assert sorted(named) == [event.id for event in links[:-1]]


async def test_a_sync_whose_last_events_or_all_of_them_are_removed(tmp_path):
    async with open_service(tmp_path) as service, service.pipeline.roles():
        await service.apply()
        job_id = (await service.sync())["jobId"]
        await service.pipeline.story(job_id)
    past = Past(service.home, job_id, "", "")

    def check():
        # The lake may hold syncs that no service ran.
        (tmp_path / "own").mkdir()
        own = Project(tmp_path / "own").on_sqlite("CREATE TABLE t AS SELECT 1 AS id")
        own.declare(land={"schema": "bronze.own"}).sync()
        shutil.copytree(own.lake, service.lake, dirs_exist_ok=True)
        outsider = Outsider(past, tmp_path)
        assert outsider.findings(status=0) == []
        assert past.sql(
            "DELETE FROM messages WHERE instr(CAST(value AS TEXT), 'job.completed') RETURNING 1"
        )
        assert outsider.findings() == [("missing", job_id)]
        remove_job(past, job_id)
        assert outsider.findings() == outsider.findings("--since", "1d") == [("missing", job_id)]
        assert [each[:2] for each in past.findings(**SETTLED)] == [("missing", job_id)]

    await asyncio.to_thread(check)
