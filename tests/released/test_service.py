"""Today's service takes over from each release: in a home, and on Kafka with two tenants."""

import json
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import pytest

from tests.released import cluster, home
from tests.released.builds import Today
from tests.released.service import (
    ENDED,
    LONG,
    PEOPLE,
    SOME_ORDERS,
    Caller,
    World,
    request,
    serving,
    some_orders,
    until,
)
from tests.released.stories import PASSWORD, TOKEN

on_kafka = pytest.mark.parametrize("service", ["cluster"], indirect=True)


@dataclass
class Service:
    kept: Path
    world: World
    caller: Caller

    def job(self, request_id):
        (job,) = (job for job in self.caller.jobs() if job.get("requestId") == request_id)
        return self.caller.ended(job["jobId"])

    def download(self, request_id):
        job = self.job(request_id)
        assert job["status"] == "completed", job
        return self.caller.download(job["jobId"])


@pytest.fixture(scope="module", params=["home", "cluster"])
def service(release, request, tmp_path_factory):
    """Once it has ended the jobs that it found, and made up for a schedule's missed ticks."""
    kept, scratch, build = release / request.param, tmp_path_factory.mktemp("service"), Today()
    deployment = {"home": home, "cluster": cluster}[request.param]
    with deployment.open_world(build, scratch, request.getfixturevalue) as world:
        token = deployment.restore(kept, world, scratch)
        for step in range(3):
            world.step(step)
        # The jobs in flight have waited since the fixtures were made.
        build.env |= {"OFFTAKE_PATIENCE_SECONDS": str(10**10), "OFFTAKE_BACKOFF_SECONDS": "0.1"}
        with serving(build, scratch) as url, Caller(url, token) as caller:
            until(lambda: len(caller.call("GET", "/sources/rest")["syncs"]) > 2)
            if deployment is cluster:
                until(lambda: "published" in [job.get("requestId") for job in caller.jobs()])
            until(lambda: all(job["status"] in ENDED for job in caller.jobs()))
            yield Service(kept, world, caller)


def as_far_as(old, new):
    """`new` without the keys that `old` lacks, since a later version may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [*map(as_far_as, old, new)]
    return new


def test_it_says_of_old_connections_jobs_and_results_what_the_release_said(service):
    said = json.loads((service.kept / "replies.json").read_bytes())
    now = {path: service.caller.call("GET", path) for path in said}
    assert as_far_as(said, now) == said
    assert PASSWORD not in json.dumps(now)
    assert TOKEN not in json.dumps(now)


def test_old_results_download(service, tmp_path):
    assert service.download("stored") == {"orders": SOME_ORDERS}
    build = service.world.build
    build.run("jobs", "download", service.job("direct")["jobId"], "--out", tmp_path / "out")
    build.run("verify", tmp_path / "out")
    assert (tmp_path / "out/crm/people.ndjson").read_bytes() == PEOPLE


@pytest.mark.parametrize("service", ["home"], indirect=True)
def test_an_old_result_that_is_not_sealed_downloads(service):
    assert service.download("unsealed") == {"orders": SOME_ORDERS}


def test_old_syncs_download(service):
    first = service.caller.call("GET", "/sources/rest")["syncs"][-1]
    rows = service.caller.download(first["jobId"])["deals"].splitlines()
    assert [json.loads(row)["tag"] for row in rows] == ["old", "two"]


def test_an_old_request_is_still_the_same_job(service):
    assert service.caller.submit(some_orders("stored")) == service.job("stored")["jobId"]
    other = service.caller.post("/jobs", json=request("stored", "crm", "people"))
    assert other.status_code == 409


def test_old_connections_log_in_with_their_sealed_secrets(service):
    service.caller.submit(some_orders("new-orders"))
    service.caller.submit(request("new-people", "crm", "people"))
    assert service.download("new-orders") == {"orders": SOME_ORDERS}
    assert service.download("new-people") == {"people": PEOPLE}


def test_a_job_that_waited_for_an_extractor_completes(service):
    assert service.download("queued") == {"orders": SOME_ORDERS}


def test_a_read_that_was_cut_short_starts_again_and_has_each_row_once(service):
    assert sha256(service.download("reading")["long"]).digest() == sha256(LONG + PEOPLE).digest()
    assert [task["attempt"] for task in service.job("reading")["tasks"]] == [2]


def test_the_sync_in_flight_and_the_schedule_land_only_what_is_new(service):
    caller, world = service.caller, service.world
    for story in (world.database, world.rest):
        syncs = caller.call("GET", f"/sources/{story.name}")["syncs"]
        assert {sync["status"] for sync in syncs} == {"completed"}
        landed = {table: [] for table in story.lands}
        for sync in syncs:
            for table, rows in caller.download(sync["jobId"]).items():
                landed[table] += [json.loads(row)["tag"] for row in rows.splitlines()]
        assert {table: sorted(landed[table]) for table in landed} == story.expected(0, 1, 2)
        assert caller.completed(caller.sync(story.name))["result"]["rowCount"] == 0


def test_the_same_files_are_no_change_to_the_stored_sources(service):
    changes = service.world.build.json("source", "diff", service.world.sources)["changes"]
    assert [change["action"] for change in changes] == ["unchanged"] * 2


def test_a_secret_is_still_bound_to_its_host(service):
    spec = service.world.database.spec() | {"port": 14099}
    source = {"apiVersion": "offtake/v1", "kind": "Source", "metadata": {"name": "elsewhere"}}
    body = {"sources": [{"source": source | {"spec": spec}}]}
    reply = service.caller.post("/sources", json=body)
    assert reply.status_code == 409
    assert "shop-reader" in reply.text


def test_old_and_new_events_replay_and_audit_cleanly(service):
    build, jobs = service.world.build, service.caller.jobs()
    statuses = {(job["jobId"], job["status"]) for job in jobs}

    def replayed():
        jobs = build.json("replay")["jobs"]
        return statuses <= {(job["jobId"], job["status"]) for job in jobs if not job["gaps"]}

    until(replayed)
    audit = build.json("audit")
    assert audit["findings"] == []
    assert audit["results"] >= sum(job["status"] == "completed" for job in jobs)


@on_kafka
def test_old_events_audit_with_public_keys_once_vouched_for(service, tmp_path):
    build, key = service.world.build, tmp_path / "service.pub.pem"
    key.write_text(build.json("keys", "public")["pem"])
    vouched = build.json("keys", "vouch")
    assert vouched["manifests"] > 0 == vouched["passedOver"]
    assert build.json("audit", "--key", key)["results"] >= vouched["manifests"]


def test_old_secrets_move_to_a_new_key(service):
    service.world.build.run("keys", "rotate")
    assert service.caller.call("POST", "/connections/shop/test")["status"] == "ok"


@on_kafka
def test_requests_on_the_jobs_topic_are_answered(service):
    assert service.download("pending") == service.download("published") == {"orders": SOME_ORDERS}


@on_kafka
def test_old_chunks_are_stored_without_another_read(service):
    assert service.download("streamed") == {"orders": SOME_ORDERS}
    sync = service.caller.call("GET", "/sources/postgres")["syncs"][-3]
    for job in (service.job("streamed"), service.caller.ended(sync["jobId"])):
        assert {task["attempt"] for task in job["tasks"]} == {1}


@on_kafka
def test_no_old_message_becomes_a_dead_letter_and_new_letters_keep_their_keys(service):
    topics = service.world.topics
    topics.publish("offtake.jobs", "not JSON", "acme")
    until(lambda: len(topics.values("offtake.dead-letters")) > 1)
    old, new = map(json.loads, topics.values("offtake.dead-letters"))
    assert new.keys() >= old.keys()
    for key in ("formatVersion", "topic", "sizeBytes", "sha256"):
        assert new[key] == old[key]


@on_kafka
def test_each_tenant_keeps_its_own(service):
    with Caller(service.world.build.env["OFFTAKE_URL"], cluster.token("globex")) as globex:
        (job,) = globex.jobs()
        assert globex.download(job["jobId"]) == {"people": PEOPLE}
    assert service.caller.get(f"/jobs/{job['jobId']}").status_code == 404
