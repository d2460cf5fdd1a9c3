"""A sync as a job, through every role."""

import json

import anyio
import duckdb
import pytest

from offtake.model.errors import WriteFailed
from offtake.model.limits import Limits
from offtake_planner.sweeper import Sweeper
from offtake_sink.finaliser import finalise
from offtake_sink.janitor import tidy
from tests.cli.commandline import EXAMPLES
from tests.folders import files_under
from tests.pipeline.faults import Wrapper
from tests.pipeline.harness import TENANT, in_background
from tests.service_sync.harness import jdbc, open_service
from tests.waiting import eventually


async def test_a_table_that_lost_its_model_does_not_land_raw(service):
    service.declare(incremental={"cursor": "at", "lookback": 120})
    (service.folder / "ingest").mkdir()
    (service.folder / "ingest/t.sql").write_text("SELECT id FROM shop.t")
    await service.offtake("source", "apply", service.folder)
    assert (await service.sync())["status"] == "completed"
    (service.folder / "ingest").rename(service.folder / "models")
    for retired in (False, True):
        if retired:
            await service.offtake("source", "retire", "shop")
        await service.offtake("source", "apply", service.folder)
        refused = await service.sync(full=True)
        assert (refused["error"]["code"], refused["drift"][0]["table"]) == ("drifted", "t")
    assert service.landed() == [{"id": 1}, {"id": 2}]
    assert (await service.sync(acceptDrift=True))["result"]["rowCount"] == 2


async def test_rows_land_once_and_only_in_the_lake(service, tmp_path):
    service.declare()
    await service.offtake("source", "apply", service.folder)
    first = await service.json("source", "run", "shop", "--wait")
    service.sql("INSERT INTO t VALUES (3, 20)")
    assert "shop: 1 new row." in (await service.offtake("source", "run", "shop", "--wait")).stdout
    assert (await service.sync())["result"]["rowCount"] == 0
    assert (service.ids(), await service.cursor()) == ([1, 2, 3], 20)
    assert service.pipeline.stored_files() == []

    assert (first["mode"], first["source"]) == ("sync", "shop")
    story = await service.pipeline.story(first["jobId"])
    assert (story[:2], story[-1], len(story)) == (
        ["job.accepted", "job.planned"],
        "job.completed",
        7,
    )
    manifest = json.loads((service.lake / first["result"]["path"]).read_bytes())
    assert (manifest["syncId"], manifest["digest"]) == (first["jobId"], first["result"]["digest"])
    await service.offtake("jobs", "download", first["jobId"], "--out", tmp_path / "out")
    await service.offtake("verify", tmp_path / "out")
    path = manifest["objects"][0]["path"]
    assert (tmp_path / "out" / path).read_bytes() == (service.lake / path).read_bytes()

    detail = await service.http.call(200, "GET", "/v1/sources/shop")
    assert [(each["result"]["rowCount"], each["expired"]) for each in detail["syncs"]] == [
        (0, False),
        (1, False),
        (2, False),
    ]
    assert detail["lastSync"] == detail["syncs"][0]

    await tidy(service.pipeline.platform, 1e-9, TENANT)
    pruned = await service.http.call(200, "GET", "/v1/sources/shop")
    assert (pruned["syncs"], service.ids()) == ([detail["lastSync"]], [1, 2, 3])


@pytest.mark.parametrize("encrypt", [False, True])
async def test_the_audit_checks_what_landed(service, encrypt):
    await service.apply(land={"schema": "bronze.shop", "encrypt": encrypt})
    job = await service.sync()
    await service.pipeline.story(job["jobId"])
    assert (await service.json("audit"))["objects"] == 1
    path = job["manifest"]["objects"][0]["path"]
    served = await service.http.get(f"/v1/jobs/{job['jobId']}/result/{path}")
    assert served.content == b'{"id":1,"at":10}\n{"id":2,"at":20}\n'
    assert ((service.lake / path).read_bytes() != served.content) == encrypt

    async def findings():
        return [each["kind"] for each in (await service.json("audit", status=1))["findings"]]

    (service.lake / path).unlink()
    assert await findings() == ["missing"]
    manifest = service.lake / job["result"]["path"]
    manifest.write_text(manifest.read_text().replace('"value": "20"', '"value": "99"'))
    assert await findings() == ["altered"]


@pytest.mark.parametrize("keys", [{"format": "parquet", "encrypt": True}, {"compression": "gzip"}])
async def test_each_format_lands_downloads_and_passes_the_audit(service, tmp_path, keys):
    read = {"tables": [{"name": "t", "types": {"id": "TEXT"}}]}
    await service.apply(land={"schema": "bronze.shop", **keys}, read=read)
    job = await service.sync()
    await service.pipeline.story(job["jobId"])
    assert (await service.json("audit"))["objects"] == 1
    await service.offtake("jobs", "download", job["jobId"], "--out", tmp_path / "out")
    await service.offtake("verify", tmp_path / "out")
    (file,) = (tmp_path / "out").rglob("rows.*")
    reader = "read_parquet" if "format" in keys else "read_json"
    with duckdb.connect() as database:
        rows = database.sql(f"FROM {reader}('{file}', hive_partitioning = false)").fetchall()
    assert rows == [("1", 10), ("2", 20)]
    assert (await service.sync())["result"]["rowCount"] == 0
    await service.apply(land={"schema": "bronze.shop"})
    assert "another land.schema" in (await service.sync())["error"]["fix"]


async def test_cursors_are_shown_set_and_reset(service):
    await service.apply(incremental={"cursor": "at", "lookback": "0s"})
    await service.sync()
    shown = await service.json("source", "state", "show", "shop")
    assert [each["cursor"] for each in shown["sources"][0]["tables"]] == [None, 20]
    await service.offtake("source", "state", "set", "shop", "--table", "t", "--cursor", "15")
    await service.sync()
    assert service.ids() == [1, 2, 2]
    await service.offtake("source", "state", "reset", "shop", "--table", "t")
    await service.sync()
    await service.offtake("source", "run", "shop", "--full", "--wait")
    assert service.ids() == [1, 2, 2, 1, 2, 1, 2]
    refused = await service.offtake("source", "state", "show", "shop.yaml", status=2)
    assert "--out" in refused.stderr


async def test_drift_is_an_event_whether_or_not_it_lands(service):
    await service.apply(drift="fail")
    await service.sync()
    service.sql("ALTER TABLE t ADD note TEXT; INSERT INTO t VALUES (3, 30, 'new')")
    stopped = await service.json("source", "run", "shop", "--wait", status=1)
    assert (stopped["error"]["code"], service.ids()) == ("drifted", [1, 2])
    accepted = await service.json("source", "run", "shop", "--wait", "--accept-drift")
    change = [{"table": "t", "field": "note", "after": "TEXT"}]
    for job, landed in ((stopped, False), (accepted, True)):
        events = await service.pipeline.events(job["jobId"], until="source.drifted")
        (data,) = [each.data for each in events if each.type == "offtake.source.drifted"]
        assert (data["changes"], data["landed"], job["drift"]) == (change, landed, change)
    assert (await service.http.call(200, "GET", "/v1/sources/shop"))["drift"] == change
    assert service.ids() == [1, 2, 3]


class Stuck(Wrapper):
    """Connectors that read `empty` only once `go` is set."""

    def __init__(self, engine):
        super().__init__(engine.connectors)
        engine.connectors, self.go, self.error = self, anyio.Event(), None

    def open(self, tenant, connection):
        connector = Wrapper(self.inner.open(tenant, connection))

        async def read(step, out):
            if step.table == "empty":
                await self.go.wait()
                if self.error:
                    raise self.error
            return await connector.inner.read(step, out)

        connector.read = read
        return connector


@pytest.mark.parametrize("status", ["failed", "cancelled"])
async def test_a_sync_that_does_not_complete_leaves_nothing(service, status):
    stuck = Stuck(service.pipeline.platform.engine)
    await service.apply()
    job_id = await service.start()
    await service.pipeline.reaches(job_id, "stored")
    for method, path in (("POST", "sources/shop/sync"), ("DELETE", "sources/shop/state")):
        assert job_id in (await service.http.call(409, method, f"/v1/{path}"))["detail"]
    await service.http.call(409, "DELETE", "/v1/connections/db")
    if status == "cancelled":
        await service.http.call(200, "POST", f"/v1/jobs/{job_id}/cancel")
    stuck.error = WriteFailed("No.")
    stuck.go.set()
    assert (await service.ended(job_id))["status"] == status
    await eventually(lambda: not files_under(service.lake))
    assert await service.cursor() is None
    stuck.error = None
    await service.sync()
    assert service.ids() == [1, 2]


async def test_a_sync_has_no_deadline(tmp_path):
    limits = Limits.model_construct(set(), deadline_seconds=1e-6)  # as a default, not a setting
    async with (
        in_background(open_service(tmp_path, limits=limits, lease_seconds=2)) as service,
        service.pipeline.roles(),
    ):
        stuck = Stuck(service.pipeline.platform.engine)
        await service.apply()
        job_id = await service.start()

        async def spent():
            async with (await service.pipeline.platform.catalogs.of(TENANT)).read() as session:
                return (await session.jobs.get(job_id)).spent_seconds > 0.4

        await eventually(spent, timeout=30)
        stuck.go.set()
        assert (await service.ended(job_id))["status"] == "completed"


class Unmoving(Wrapper):
    tries = 0

    async def move(self, source, target):
        self.tries += 1
        raise WriteFailed("The disk is full.")


async def test_a_committed_sync_never_fails_and_commits_once(idle):
    await idle.apply()
    platform = idle.pipeline.platform
    lake = Unmoving(platform.land(TENANT))
    async with idle.pipeline.using(land=lambda tenant: lake).roles():
        job_id = await idle.start()
        await eventually(lambda: lake.tries > 6, timeout=30)
    impatient = platform.timings.model_copy(update={"patience_seconds": 1e-6})
    await Sweeper(idle.pipeline.using(timings=impatient).platform, TENANT).sweep()
    await idle.http.call(409, "POST", f"/v1/jobs/{job_id}/cancel")
    await idle.http.call(409, "DELETE", "/v1/sources/shop")
    assert ((await idle.pipeline.view(job_id)).status, idle.ids()) == ("running", [])

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(finalise, platform, TENANT, job_id)
    assert (await idle.pipeline.story(job_id)).count("job.completed") == 1
    assert (idle.ids(), len(list(idle.lake.glob("bronze/*/_syncs/*/manifests/*.json")))) == (
        [1, 2],
        1,
    )


async def test_a_sync_that_a_local_one_overtakes_fails_with_nothing_landed(service):
    stuck = Stuck(service.pipeline.platform.engine)
    await service.apply()
    job_id = await service.start()
    await service.pipeline.reaches(job_id, "stored")
    service.declare()
    connection = {"configName": "db", "type": "SQLITE", "path": "../db.sqlite"}
    (service.folder / "db.yaml").write_text(json.dumps(connection))
    await service.offtake("sync", service.folder, "--out", service.lake)
    stuck.go.set()
    assert (await service.ended(job_id))["error"]["code"] == "overtaken"
    assert (await service.sync())["result"]["rowCount"] == 0
    assert service.ids() == [1, 2]


async def test_a_missing_connection_and_a_folder_with_no_files(service):
    await service.apply()
    await service.http.call(204, "DELETE", "/v1/connections/db")
    assert (await service.sync())["failures"][0]["type"] == "datasource_not_found"
    await service.apply("drop", {"type": "files", "path": str(service.folder)})
    assert (await service.sync("drop"))["result"]["rowCount"] == 0


async def test_apply_carries_the_sql(service, api):
    api.script([{"id": n, "name": f"u{n}", "company": {"name": f"c{n}"}} for n in (10, 11)])
    await service.offtake("source", "apply", EXAMPLES / "models/users", API_URL=api.url)
    await service.offtake("source", "run", "users_api", "--wait")
    assert service.landed("users_api/users") == [{"id": 10, "name": "u10", "company_name": "c10"}]


async def test_postgres_to_s3_with_a_secret_read_when_it_connects(
    tmp_path,
    postgres_db,
    minio,
    bucket,
    monkeypatch,
):
    postgres_db.sql("CREATE TABLE t AS SELECT 1 AS id, 0.10::numeric(5, 2) AS price")
    server = postgres_db.server
    login = {"user": server.user, "secretRef": "shop-reader"}
    spec = jdbc(port=server.port, database=postgres_db.name, credentials=login)
    opened = open_service(tmp_path, land=f"s3://{bucket}/lake")
    async with in_background(opened) as service, service.pipeline.roles():
        await service.apply(spec=spec)
        assert "'shop-reader' was not found" in (await service.sync())["error"]["message"]
        monkeypatch.setenv("OFFTAKE_SECRET_SHOP_READER", server.password)
        (entry,) = (await service.sync())["manifest"]["objects"]
    with minio.client() as client:
        landed = client.get_object(Bucket=bucket, Key=f"lake/{entry['path']}")["Body"].read()
    assert landed == b'{"id":1,"price":0.10}\n'


async def test_a_table_that_another_source_landed_fails_the_job(service):
    await service.apply()
    await service.sync()
    await service.apply(read={"tables": ["empty"]})
    await service.apply("other", read={"tables": ["t"]}, land={"schema": "bronze.shop"})
    assert "the source shop" in (await service.sync("other"))["error"]["message"]
    assert service.ids() == [1, 2]
    await service.offtake("source", "retire", "shop")
    assert (await service.sync("other"))["status"] == "completed"


async def test_a_schema_is_synced_with_each_tables_settings_or_only_some_tables(service, logs):
    tables = [{"name": "t", "cursor": None, "filters": {"id": {"ne": [987654321, 2]}}}]
    service.declare(read={"schemas": ["*"], "tables": tables})
    await service.offtake("source", "apply", service.folder)
    assert (await service.sync())["result"]["rowCount"] == 1
    service.sql("CREATE TABLE late (id INTEGER, at INTEGER); INSERT INTO late VALUES (1, 1)")
    assert [each["table"] for each in (await service.sync())["drift"]] == ["late"]
    assert service.ids() == [1, 1]
    await service.offtake("source", "run", "shop", "--wait", "--full", "--table", "late")
    assert (service.ids(), len(service.landed("shop/late"))) == ([1, 1], 2)
    events = repr(await service.pipeline.events())
    assert "'filteredFields': ['id']" in events
    assert "987654321" not in events + repr(logs)


async def test_a_stored_connection_runs_a_query_only_while_it_allows_them(service, logs):
    read = {"tables": [{"as": "t", "query": "SELECT id FROM t WHERE id < 987654321"}]}
    assert "allowQueries" in json.dumps(await service.apply(status=422, read=read))
    await service.http.call(200, "PATCH", "/v1/connections/db", {"allowQueries": True})
    await service.apply(read=read)
    assert (await service.sync())["result"]["rowCount"] == 2
    await service.http.call(200, "PATCH", "/v1/connections/db", {"allowQueries": False})
    assert "allowQueries" in (await service.sync())["error"]["message"]
    assert "987654321" not in repr((await service.pipeline.events(), logs))
