"""Callers in events, the events of downloads and changes, and a download's signature."""

from datetime import timedelta

import anyio

import offtake
from offtake.client import Client
from offtake.history.audit import audit
from offtake.signatures import PublicKeys
from tests.intake.harness import SHOP, TOKEN, Caller, open_api, serving
from tests.pipeline.harness import job, sqlite_connection

SOURCE = {
    "apiVersion": "offtake/v1",
    "kind": "Source",
    "metadata": {"name": "shop"},
    "spec": {
        "type": "connection",
        "connection": "db",
        "read": {"tables": ["orders"]},
        "incremental": {"cursor": "id"},
    },
}
SECRET = {"configName": "pg", "url": "postgresql://reader:hunter2@127.0.0.1/shop"}


async def test_changes_and_downloads_are_events_and_all_is_signed(tmp_path):
    async with (
        open_api(tmp_path) as api,
        api.pipeline.roles(),
        Client(api.url, token=TOKEN) as ours,
    ):
        call, platform = api.http.call, api.pipeline.platform
        await call(201, "POST", "/v1/connections", sqlite_connection(tmp_path, SHOP))
        await call(201, "POST", "/v1/connections", SECRET)
        await call(409, "POST", "/v1/connections", SECRET)
        await call(200, "PATCH", "/v1/connections/pg", {"password": "hunter3"})
        await call(204, "DELETE", "/v1/connections/pg")
        await call(404, "DELETE", "/v1/connections/pg")
        for dry in (True, False, False):
            await call(200, "POST", "/v1/sources", {"sources": [{"source": SOURCE}], "dryRun": dry})
        key = (await api.http.get("/v1/keys")).text
        sync = (await call(202, "POST", "/v1/sources/shop/sync"))["jobId"]
        for job_id in (sync, (await api.http.finish(job(["orders"])))["jobId"]):
            await ours.jobs.wait(job_id)
            await ours.jobs.download(job_id, offtake.FolderSink(tmp_path / job_id))
            await offtake.verify(tmp_path / job_id, key=key)
        await call(200, "DELETE", "/v1/sources/shop/state")
        await call(204, "DELETE", "/v1/sources/shop")

        [source] = (await offtake.verify_lake(tmp_path / "home/land", key=key)).sources
        assert (source.signed_from, source.syncs, source.row_count) == (1, 2, 2)
        events = await api.pipeline.events()
        report = await audit(
            platform.bus,
            platform.store,
            PublicKeys.load(key),
            land=platform.land,
            since=None,
            grace=timedelta(),
        )
    assert (report.findings, report.jobs, report.objects) == ([], 2, 2)
    assert "hunter" not in "".join(event.model_dump_json() for event in events)
    called = sorted((each for each in events if "caller" in each.data), key=lambda each: each.time)
    assert {each.data["caller"] for each in called} == {"api-token"}
    assert [(each.type.removeprefix("offtake."), each.data.get("action")) for each in called] == [
        *(("connection.changed", action) for action in ("create", "create", "update", "delete")),
        ("source.changed", "create"),
        *[("job.accepted", None)] * 2,
        *[("result.downloaded", None)] * 2,
        ("source.changed", "reset"),
        ("source.changed", "retire"),
    ]
    assert called[0].data["first"]
    assert [each.data["previous"]["event"] for each in called[1:]] == [e.id for e in called[:-1]]


async def test_each_tenant_has_its_own_key_and_its_tokens_name_their_callers(tmp_path):
    (tmp_path / "acme").mkdir()
    with serving(tmp_path, OFFTAKE_MULTI_TENANT="true") as served:
        for tenant in ("acme", "globex"):
            served.offtake("tenants", "add", tenant)
            public = served.offtake("keys", "public", "--tenant", tenant).stdout
            (tmp_path / f"{tenant}.pem").write_text(public)
        ann, bob = (
            served.offtake("tenants", "token", "acme", "--caller", name).stdout.strip()
            for name in ("ann", "bob")
        )
        async with Caller(served.url, ann) as http:
            assert (await http.get("/v1/keys")).text == (tmp_path / "acme.pem").read_text()
            await http.call(
                201, "POST", "/v1/connections", sqlite_connection(tmp_path / "acme", SHOP)
            )
            job_id = (await http.finish(job(["orders"])))["jobId"]
        out = tmp_path / "out"
        served.offtake("jobs", "download", job_id, "--out", out, OFFTAKE_API_TOKEN=bob)
        history = served.json("replay")
        served.offtake("verify", out, "--key", tmp_path / "globex.pem", status=1)
        (tmp_path / "events.pem").write_text(served.offtake("keys", "public").stdout)
        assert served.json("audit", "--key", tmp_path / "events.pem")["objects"] == 1
    check = "openssl pkeyutl -verify -rawin -pubin -inkey ../acme.pem -in manifest.json"
    await anyio.run_process([*check.split(), "-sigfile", "manifest.json.sig"], cwd=out)
    [[change], [timeline]] = history["changes"], history["jobs"]
    callers = [each["data"].get("caller") for each in change["events"] + timeline["events"]]
    assert callers == ["ann", "ann", None, None, None, None, "bob"]
