"""Retries, fresh jobs, and syncs that are asked for with a requestId."""

import json
import time

from sqlalchemy import delete

from offtake.catalog import tables
from tests.pipeline.harness import TENANT, job, sqlite_connection
from tests.service_sync.harness import open_service


async def test_a_retry_has_the_same_request_and_todays_connection(service):
    http, request = service.http, job(["late"], filters={"late": {"v": {"eq": ["hunter2"]}}})
    failed = await http.finish(request | {"requestId": "r", "metadata": {"a": 1}})
    assert failed["status"] == "failed"
    script = "CREATE TABLE late (v TEXT); INSERT INTO late VALUES ('hunter2'), ('other');"
    moved = sqlite_connection(service.root, script, "moved")["path"]
    await http.call(200, "PATCH", "/v1/connections/db", {"path": moved})

    second = await service.json("jobs", "retry", failed["jobId"], "--wait")
    assert (second["requestId"], second["metadata"]) == ("r", {"a": 1})
    assert second["result"]["rowCount"] == 1
    repeat = await http.call(200, "POST", f"/v1/jobs/{failed['jobId']}/retry")
    assert repeat["jobId"] == second["jobId"]
    listed = (await service.json("jobs", "list", "--request-id", "r"))["jobs"]

    third = await http.call(202, "POST", f"/v1/jobs/{second['jobId']}/retry")
    assert "requestId" not in third
    assert (await service.ended(third["jobId"]))["result"]["rowCount"] == 1
    assert (await http.call(200, "GET", "/v1/jobs?requestId=r"))["jobs"] == listed
    assert [each["jobId"] for each in listed] == [second["jobId"], failed["jobId"]]
    assert "hunter2" not in str(http.replies)
    assert not any(b"hunter2" in file.read_bytes() for file in service.home.glob("*.db*"))

    await http.call(204, "DELETE", "/v1/connections/db")
    gone = await http.call(422, "POST", f"/v1/jobs/{third['jobId']}/retry")
    assert gone["failures"][0]["type"] == "datasource_not_found"


async def test_what_cannot_be_retried(idle):
    job_id = await idle.pipeline.submit(job(["t"]))
    assert (
        "still pending" in (await idle.http.call(409, "POST", f"/v1/jobs/{job_id}/retry"))["detail"]
    )
    await idle.pipeline.jobs.cancel(TENANT, job_id)
    async with (await idle.pipeline.platform.catalogs.of(TENANT)).write() as session:
        await session.sql.execute(delete(tables.requests))  # as an earlier version left its jobs
    assert (await idle.http.call(409, "POST", f"/v1/jobs/{job_id}/retry"))[
        "fix"
    ] == "Submit it again."
    await idle.http.call(404, "POST", "/v1/jobs/none/retry")


async def test_a_pruned_job_takes_its_request_with_it(idle):
    job_id = await idle.pipeline.submit(job(["t"]))
    await idle.pipeline.jobs.cancel(TENANT, job_id)
    async with (await idle.pipeline.platform.catalogs.of(TENANT)).write() as session:
        await session.retention.prune([job_id], time.time(), time.time())
        assert await session.requests.get(job_id) is None
    await idle.http.call(404, "POST", f"/v1/jobs/{job_id}/retry")


async def test_fresh_and_request_id_from_the_command(idle):
    file = idle.root / "job.json"
    file.write_text(json.dumps(job(["t"])))
    flags = ([], [], ["--fresh"], ["--request-id", "a"], ["--request-id", "a", "--fresh"])
    ids = [(await idle.json("jobs", "submit", file, *each))["jobId"] for each in flags]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 3]


async def test_an_unknown_parameter_is_refused(service):
    (problem,) = (await service.http.call(400, "GET", "/v1/jobs?requestID=a"))["problems"]
    assert "requestId" in problem["detail"]
    await service.apply()
    await service.sync()
    await service.http.call(400, "DELETE", "/v1/sources/shop/state?tables=empty")
    assert await service.cursor() == 20


async def test_a_sync_by_event_is_answered_as_any_job_is(tmp_path, catalog_url):
    async with open_service(tmp_path, catalog=catalog_url) as service:
        pipeline = service.pipeline
        await service.apply()
        order = {"sync": {"source": "shop"}, "requestId": "r", "metadata": {"run": 7}}
        async with pipeline.roles("planner"):
            for each in (
                order,
                order | {"sync": {"source": "shop", "full": True}},
                order | {"requestId": "during"},
                {"sync": {"source": "shap"}, "requestId": "unknown"},
                {"sync": {"sauce": "shop"}, "requestId": "invalid"},
                order,
            ):
                await pipeline.publish(each)
            events = await pipeline.events(until="job.duplicate")
        rejected = {
            each.data["requestId"]: each.data["error"]["code"]
            for each in events
            if each.type == "offtake.job.rejected"
        }
        codes = {"r": "conflict", "during": "conflict", "unknown": "not_found"}
        assert rejected == codes | {"invalid": "invalid_input"}
        (started,) = (await service.http.call(200, "GET", "/v1/jobs"))["jobs"]
        assert started["metadata"] == {"run": 7, "source": "shop", "trigger": "request"}
        async with pipeline.roles():
            assert (await service.ended(started["jobId"]))["status"] == "completed"
        assert service.ids() == [1, 2]

        await service.apply(drift="fail")
        body = {"requestId": "r", "metadata": {"run": 7}}
        same = await service.http.call(200, "POST", "/v1/sources/shop/sync", body)
        assert same["jobId"] == started["jobId"]


async def test_a_sync_is_retried_with_its_options_but_accepts_no_new_drift(service):
    await service.apply(drift="fail")
    asked = ("--full", "--accept-drift", "--table", "t", "--request-id", "r", "--wait")
    first = await service.json("source", "run", "shop", *asked)
    second = await service.json("jobs", "retry", first["jobId"], "--wait")
    assert [task["table"] for task in second["tasks"]] == ["t"]
    assert (first["requestId"], service.ids()) == ("r", [1, 2, 1, 2])

    third = await service.sync(acceptDrift=True)
    service.sql("ALTER TABLE t ADD COLUMN more TEXT")
    fourth = await service.json("jobs", "retry", third["jobId"], "--wait", status=1)
    assert fourth["drift"][0]["field"] == "more"
