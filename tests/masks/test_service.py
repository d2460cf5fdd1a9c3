"""Masks on a service with two tenants, and where they meet duplicates and retries."""

import hmac
import json

import pytest

from tests.intake.harness import open_api
from tests.intake.test_tenants import SECRET, add
from tests.masks.tokens import KEY, token
from tests.pipeline.harness import in_background, job, sqlite_connection
from tests.service_sync.harness import application

__all__ = ["add"]

TABLES = "CREATE TABLE t AS SELECT 'ada' AS name; CREATE TABLE u AS SELECT 'ada' AS name"


@pytest.fixture
async def service(tmp_path):
    opened = open_api(tmp_path, multi_tenant=True, jwt_key=SECRET, mask_key=KEY)
    async with in_background(opened) as api:
        yield api


async def names(caller, done):
    paths = (entry["path"] for entry in done["manifest"]["objects"])
    replies = [await caller.get(f"/v1/jobs/{done['jobId']}/result/{path}") for path in paths]
    return [json.loads(reply.content)["name"] for reply in replies]


async def started(caller, path):
    job_id = (await caller.call(202, "POST", path, {}))["jobId"]
    return await caller.call(200, "GET", f"/v1/jobs/{job_id}?wait=60")


async def test_a_tenants_tokens_are_its_own_in_jobs_retries_and_syncs(service, add, tmp_path):
    request = job(["t", "u"])
    spec = {"type": "connection", "connection": "db", "read": {"tables": ["t"]}}
    async with service.pipeline.roles():
        for tenant in "ab":
            caller = await add(tenant)
            key = hmac.digest(KEY.encode(), b"\xfftenant/" + tenant.encode(), "sha256")
            own = hmac.digest(key, b"ada", "sha256").hex()
            assert own != token("ada")
            connection = sqlite_connection(tmp_path / tenant, TABLES)
            await caller.call(201, "POST", "/v1/connections", connection)
            raw = await caller.finish(request)
            assert await names(caller, raw) == ["ada", "ada"]

            # Neither is a duplicate of the raw job, though it is seconds old.
            data = request["dataRequest"] | {"masks": {"db": {"u": {"name": "hash"}}}}
            assert await names(caller, await caller.finish({"dataRequest": data})) == ["ada", own]
            await caller.call(
                200, "PATCH", "/v1/connections/db", {"masks": {"t": {"name": "hash"}}}
            )
            assert await names(caller, await caller.finish(request)) == [own, "ada"]

            again = await started(caller, f"/v1/jobs/{raw['jobId']}/retry")
            assert await names(caller, again) == [own, "ada"]
            await caller.call(200, "POST", "/v1/sources", application("shop", spec))
            assert await names(caller, await started(caller, "/v1/sources/shop/sync")) == [own]
