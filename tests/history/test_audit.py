import json
import time
from datetime import timedelta

import anyio
import pytest

from offtake.bus.port import Outgoing, Topic
from offtake.destinations.service import StoredResult
from offtake.history.audit import audit
from offtake.keys import Keyring, generate_key
from offtake.model.errors import Unavailable
from offtake.model.event import ResultExpired, TaskFailed
from offtake.model.manifest import Manifest
from offtake_sink.janitor import tidy
from tests.cli.commandline import offtake
from tests.history.conftest import SHOP
from tests.history.stories import ERROR, FAILED, STRANGER, accepted, edited, read, signed, story
from tests.pipeline.harness import TENANT, job, open_pipeline, sqlite_connection

SETTLED = {"OFFTAKE_LEASE_SECONDS": "0.001"}


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_an_untouched_past_passes_even_with_events_sent_again(past):
    sent = past.sql("SELECT key, value FROM messages WHERE topic = 'outcomes'")
    past.publish(*(Outgoing(Topic.OUTCOMES, key, value) for key, value in reversed(sent)))
    assert past.offtake("audit", **SETTLED).stdout.splitlines() == [
        "Checked 12 events of 3 jobs, and 3 objects of 2 results. Expired: 0. Not ended: 0.",
        "Nothing is forged, altered or missing.",
    ]


@pytest.mark.parametrize("name", ["object", "document", "manifest"])
@pytest.mark.parametrize(("harm", "kind"), [(flip, "altered"), (lambda p: p.unlink(), "missing")])
def test_a_flipped_bit_and_a_removed_object_are_named(past, name, harm, kind):
    path = past.file(past.direct, name)
    harm(path)
    [(found, job_id, detail)] = past.findings()
    assert (found, job_id) == (kind, past.direct)
    assert str(path.relative_to(past.home / "store")) in detail
    assert detail in past.offtake("audit", status=1).stdout


def test_a_forged_event_excuses_nothing(past):
    past.file(past.stored, "object").unlink()
    past.publish(signed(past.stored, 6, ResultExpired(path="x"), keys=STRANGER))
    forged, missing = past.findings()
    assert (forged[:2], missing[:2]) == (("forged", past.stored), ("missing", past.stored))
    assert "Event 6 (offtake.result.expired) at partition" in forged[2]


def test_an_altered_event_does_not_stand_in_for_the_real_one(past):
    real = Outgoing(Topic.OUTCOMES, None, past.remove_event(past.stored, 4))
    past.publish(edited(real, rowCount=2))
    forged, gap = past.findings()
    assert forged[:2] == ("forged", past.stored)
    assert gap == ("missing", past.stored, "Event 4 is not on the topic.")


def test_a_missing_first_event_is_named_with_since_too(past):
    past.remove_event(past.failed, 1)
    assert past.findings("--since", "1d") == [
        ("missing", past.failed, "Event 1 is not on the topic.")
    ]


def test_a_result_with_no_final_event_is_named_once_it_cannot_be_finishing(past):
    past.remove_event(past.stored, 5)
    assert past.json("audit", OFFTAKE_LEASE_SECONDS="86400")["ok"]
    [(kind, job_id, detail)] = past.findings("--since", "1d", **SETTLED)
    assert (kind, job_id) == ("missing", past.stored)
    assert "job.completed is not on the topic" in detail


def test_authentic_events_that_contradict_each_other_are_named(past):
    failure = TaskFailed(config_name="db", table="t", attempt=1, error=ERROR)
    past.publish(
        signed(past.failed, 1, accepted("other"), keys=past.keys),
        signed(past.stored, 6, FAILED, keys=past.keys),
        signed(past.direct, 6, read("db", 9, "orders"), keys=past.keys),
        *story(accepted("db"), failure, keys=past.keys, at=time.time() - 3600),
    )
    unended, twice, mismatch, rival = past.findings()
    assert "job.failed is not on the topic" in unended[2]
    assert twice[:2] == ("conflict", past.stored)
    assert mismatch[2].endswith("(offtake.task.completed) in sha256, rowCount, sizeBytes.")
    assert rival == ("conflict", past.failed, f"Two different events have the id {past.failed}.1.")


def test_a_manifest_that_was_signed_anew_does_not_match_its_event(past):
    path = past.file(past.stored, "manifest")
    document = json.loads(path.read_bytes()) | {"hmac": None}
    document["objects"][0]["storedSha256"] = "0" * 64
    result = StoredResult(None, past.keys, TENANT, past.stored, 1, True)
    path.write_bytes(result.sign(Manifest.model_validate(document)).render())
    manifest, stored = past.findings()
    assert manifest[2].endswith("differs from event 5 (offtake.job.completed) in hmac.")
    assert "does not have its storedSha256" in stored[2]


def test_an_unknown_key_version_is_not_called_forgery(past):
    past.publish(*story(accepted("db"), keys=Keyring.parse(generate_key(7))))
    [(kind, _, detail)] = past.findings()
    assert kind == "unknown_key"
    assert "key version 7" in detail


def test_it_makes_no_keys(past):
    (past.home / "keys").unlink()
    assert "OFFTAKE_KEYS" in past.offtake("audit", status=2).stderr
    assert not (past.home / "keys").exists()


class Meddling:
    """A store that does something before each read."""

    def __init__(self, store, meddle):
        self.keys, self._store, self._meddle = store.keys, store, meddle

    async def read(self, key):
        await self._meddle(key)
        async for piece in self._store.read(key):
            yield piece


async def test_beside_a_running_service_neither_an_expiry_nor_an_outage_is_a_finding(tmp_path):
    async with open_pipeline(tmp_path, encrypt_results=False) as pipeline, pipeline.roles():
        platform = pipeline.platform
        await pipeline.connect(sqlite_connection(tmp_path, SHOP))
        await pipeline.story((await pipeline.run(job(["orders"]))).job_id)

        async def audited(meddle):
            store, grace = Meddling(platform.store, meddle), timedelta(minutes=1)
            return await audit(platform.bus, store, platform.keys, since=None, grace=grace)

        async def command():
            env = {"OFFTAKE_HOME": str(tmp_path / "home")}
            done = await anyio.to_thread.run_sync(lambda: offtake("audit", "--json", env=env))
            return json.loads(done.stdout)

        async def go_down(key):
            if not key.endswith("manifest.json"):
                raise Unavailable("The store is away.")

        async def expire(key):
            while pipeline.stored_files():
                await tidy(platform, 0.001, TENANT)

        assert (await command())["objects"] == 1
        with pytest.raises(Unavailable):
            await audited(go_down)
        report = await audited(expire)
        assert (report.findings, report.expired) == ([], 1)
        assert (await command())["expired"] == 1


async def test_an_event_that_was_overtaken_is_not_missing(tmp_path):
    async with open_pipeline(tmp_path) as pipeline:
        platform = pipeline.platform
        first, second = story(accepted("db"), FAILED, keys=platform.keys, at=time.time() + 60)
        await platform.bus.publish([second])

        class Late:
            async def keys(self, prefix):
                await platform.bus.publish([first])
                return []

        report = await audit(platform.bus, Late(), platform.keys, since=None, grace=timedelta())
    assert (report.findings, report.events) == ([], 2)
