import asyncio
import time
from contextlib import AsyncExitStack

import jwt
import pytest

from offtake.model.errors import AccessRefused, Conflict, TenantRefused
from offtake.testing.proxy import Proxy
from tests.console.harness import source
from tests.intake.harness import SHOP, TOKEN, Caller, open_api
from tests.pipeline.harness import in_background, job, sqlite_connection, wiring
from tests.waiting import eventually

SECRET = "0123456789abcdef" * 4


def token(tenant, key=SECRET, algorithm="HS256", **changes):
    claims = {"tenantId": tenant, "iss": "offtake", "aud": "offtake", "exp": time.time() + 900}
    claims = {name: value for name, value in (claims | changes).items() if value is not None}
    return jwt.encode(claims, key, algorithm)


@pytest.fixture
async def service(tmp_path):
    async with in_background(open_api(tmp_path, multi_tenant=True, jwt_key=SECRET)) as api:
        yield api


@pytest.fixture
async def add(service, tmp_path):
    """Adds a tenant as another process would, and gives a caller with its token."""
    async with AsyncExitStack() as stack:

        async def add(tenant, url=None):
            (tmp_path / tenant).mkdir(exist_ok=True)
            async with service.pipeline.wiring.open_tenants() as tenants:
                await tenants.add(tenant, url or f"sqlite:///{tmp_path}/home/{tenant}.db")
            return await stack.enter_async_context(Caller(service.url, token(tenant)))

        yield add


async def test_two_tenants_share_nothing(service, add, tmp_path, postgres_db):
    a, b = await add("a"), await add("b", postgres_db.url)
    request = job(["t"], requestId="same")
    scripts = {name: f"CREATE TABLE t AS SELECT '{name}' AS of_{name}" for name in "ab"}
    connection = sqlite_connection(tmp_path / "a", scripts["a"])
    await a.call(201, "POST", "/v1/connections", connection)

    assert await b.call(200, "GET", "/v1/connections") == {"connections": []}
    for method, rest in [("GET", ""), ("PATCH", ""), ("DELETE", ""), ("POST", "/test")]:
        await b.call(404, method, f"/v1/connections/db{rest}", {})
    await b.call(404, "GET", "/v1/connections/db/schema")
    for path in ("/v1/validate", "/v1/jobs"):
        await b.call(422, "POST", path, request)
    assert (await b.call(422, "POST", "/v1/connections", connection))["code"] == "access_refused"

    await b.call(201, "POST", "/v1/connections", sqlite_connection(tmp_path / "b", scripts["b"]))
    async with service.pipeline.roles():
        for name, mine, other in (("a", a, b), ("b", b, a)):
            (table,) = (await mine.call(200, "GET", "/v1/connections/db/schema"))["tables"]
            assert table["fields"][0]["name"] == f"of_{name}"
            done = [await mine.finish(each) for each in (job(["t"]), request)]
            assert len((await mine.call(200, "GET", "/v1/jobs"))["jobs"]) == 2
            assert done[0]["result"]["path"].startswith(f"{name}/")
            path = f"/v1/jobs/{done[0]['jobId']}"
            assert await mine.call(200, "GET", f"{path}/result/db/t.ndjson") == {f"of_{name}": name}
            for rest in ("", "/result", "/result/db/t.ndjson", "/result/manifest.json"):
                await other.call(404, "GET", path + rest)
            await other.call(404, "POST", f"{path}/cancel")


async def test_a_bad_token_gets_nothing(service, add):
    await (await add("a")).call(200, "GET", "/v1/jobs")
    for status, bad in [
        (401, None),
        (401, TOKEN),
        (401, token("a", exp=time.time() - 60)),
        (401, token("a", exp=None)),
        (401, token("a", nbf=time.time() + 600)),
        (401, token("a", iss="other")),
        (401, token("a", aud="other")),
        (401, token("a", aud=None)),
        (401, token("a", None, "none")),
        (401, token("a", SECRET[::-1])),
        (401, token("a", SECRET, "HS512")),
        *((403, token(tenant)) for tenant in (None, "b", "A", "default", "../a", "a\0", ["a"])),
    ]:
        async with Caller(service.url, bad) as stranger:
            await stranger.call(status, "GET", "/v1/jobs")
            await stranger.call(status, "POST", "/v1/connections", "not even an object")


async def test_tenants_cannot_share_a_name_or_a_database(service, add, tmp_path):
    await add("acme")
    for tenant, file in (("ACME", "new"), ("other", "acme"), ("other", "tenants")):
        with pytest.raises(Conflict):
            await add(tenant, f"sqlite:///{tmp_path}/home/{file}.db")
    assert await service.pipeline.platform.catalogs.tenants() == ["acme"]


async def test_a_lost_database_is_not_replaced_by_an_empty_one(add, tmp_path):
    a = await add("a")
    with pytest.raises(Conflict):
        await add("a")
    (tmp_path / "home/a.db").unlink()

    await a.call(503, "GET", "/v1/connections")

    with pytest.raises(Conflict):
        await add("a", f"sqlite:///{tmp_path}/home/other.db")
    await add("a")
    await a.call(200, "GET", "/v1/connections")


async def test_a_tenant_moves_only_to_its_own_catalog(tmp_path):
    url = f"sqlite:///{tmp_path}/{{}}.db".format
    settings = wiring(tmp_path, multi_tenant=True)
    async with settings.open_tenants() as tenants:
        await tenants.add("a", url("a"))
        await tenants.add("b", url("b"))
        (tmp_path / "a.db").rename(tmp_path / "moved.db")
        for wrong, says in (("empty", "no catalog"), ("b", "another tenant")):
            with pytest.raises(Conflict, match=says):
                await tenants.move("a", url(wrong))
        with pytest.raises(TenantRefused):
            await tenants.move("c", url("moved"))
        await tenants.move("a", url("moved"))
    async with settings.open_tenants() as tenants:
        assert [(await tenants.of(name)).tenant for name in "ab"] == ["a", "b"]


async def test_a_tenant_cannot_reach_a_private_address(service, add, postgres):
    a = await add("a")
    with Proxy(postgres.port) as proxy:
        keys = {"configName": "x", "type": "POSTGRESQL", "databaseName": "x", "port": proxy.port}
        keys |= {"host": "inside.test", "userName": "me", "password": "mine"}
        assert (await a.call(422, "POST", "/v1/connections", keys))["code"] == "access_refused"
        # As if the name had pointed somewhere public until now.
        engine = service.pipeline.platform.engine
        await engine.connections.create("a", keys)
        tested = await a.call(200, "POST", "/v1/connections/x/test")
        assert tested["error"]["code"] == "access_refused"
        with pytest.raises(AccessRefused):
            await engine.discover("a", "x")
        assert proxy.connections == 0
    assert not service.pipeline.wiring.access("a").ambient_credentials


async def test_a_dead_database_hurts_only_its_tenant(service, add, tmp_path, postgres_db):
    with Proxy(postgres_db.server.port) as proxy:
        url = postgres_db.url.replace(f":{postgres_db.server.port}/", f":{proxy.port}/")
        dead, alive = await add("dead", url), await add("alive")
        proxy.refuse()
        await alive.call(
            201, "POST", "/v1/connections", sqlite_connection(tmp_path / "alive", SHOP)
        )
        async with service.pipeline.roles():
            await dead.call(503, "GET", "/v1/jobs")
            assert (await alive.finish(job(["orders"])))["status"] == "completed"
            await alive.call(200, "GET", "/readyz")
        proxy.restore()
        await asyncio.gather(*(dead.call(200, "GET", "/v1/jobs") for _ in range(20)))
        held = (
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE datname = current_database() AND application_name = 'offtake-catalog'"
        )
        await eventually(lambda: int(postgres_db.sql(held)) <= 2)


async def test_a_published_request_waits_for_its_catalog_and_blocks_no_other(
    service, add, tmp_path, postgres_db
):
    pipeline = service.pipeline
    with Proxy(postgres_db.server.port) as proxy:
        url = postgres_db.url.replace(f":{postgres_db.server.port}/", f":{proxy.port}/")
        for name, caller in (("dead", await add("dead", url)), ("alive", await add("alive"))):
            connection = sqlite_connection(tmp_path / name, SHOP)
            await caller.call(201, "POST", "/v1/connections", connection)
        proxy.refuse()
        proxy.cut()
        await pipeline.publish(job(["orders"]), tenant=b"dead")
        await pipeline.publish(job(["orders"]), tenant=b"alive")
        async with pipeline.roles():
            events = await pipeline.events(until="job.completed")
        assert {event.data["tenantId"] for event in events if ".job." in event.type} == {"alive"}

        async def completed():
            return (
                sum(event.type.endswith("job.completed") for event in await pipeline.events()) == 2
            )

        proxy.restore()
        async with pipeline.roles():
            await eventually(completed, timeout=30)


async def test_gauges_and_callback_secrets_are_each_tenants_own(service, add, tmp_path):
    a, b = await add("a"), await add("b")
    await a.call(201, "POST", "/v1/connections", sqlite_connection(tmp_path / "a", SHOP))
    await a.call(200, "POST", "/v1/sources", source("db", "hidden", schedule={"cron": "0 0 * * *"}))
    assert 'source="hidden"' in (await a.get("/v1/metrics")).text
    for caller, path in ((b, "/v1/metrics"), (a, "/metrics")):
        assert "hidden" not in (await caller.get(path)).raise_for_status().text
    first, again, other = [await each.call(200, "GET", "/v1/callback-secret") for each in (a, a, b)]
    assert first == again != other
