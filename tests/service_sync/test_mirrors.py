"""A mirror, kept by the services."""

import os
from datetime import timedelta

from pyiceberg.table import StaticTable

from offtake.history.audit import audit
from tests.mirrors.mirrored import land, ordered
from tests.pipeline.harness import in_background
from tests.service_sync.harness import open_service


async def test_changes_deletes_and_a_key_that_is_not_unique(service):
    def rows():
        table = StaticTable.from_metadata(str(service.lake / "shop/t"))
        return ordered(table.scan().to_arrow().to_pylist())

    await service.apply(land=land(keep="0s"))
    assert (await service.sync())["status"] == "completed"
    for change in ("UPDATE t SET at = 30 WHERE id = 2", "REPLACE INTO t VALUES (3, 30)"):
        service.sql(f"DELETE FROM t WHERE id = 1; {change}")
        assert (await service.sync())["result"]["rowCount"] == 1
    expected = [{"id": 2, "at": 30}, {"id": 3, "at": 30}]
    assert rows() == expected
    assert (await service.sync())["result"]["rowCount"] == 0
    await service.offtake("audit")

    await service.apply(land=land(), read={"tables": [{"name": "t", "key": ["at"]}]})
    assert (await service.sync())["error"]["code"] == "key_not_unique"
    assert rows() == expected


async def test_on_s3_and_compared(tmp_path, bucket):
    lake = f"s3://{bucket}/lake"
    opened = open_service(tmp_path, land=lake)
    async with in_background(opened) as service, in_background(service.pipeline.roles()):
        service.sql("ALTER TABLE t ADD v text; INSERT INTO t VALUES (3, 99999, 'newest')")
        await service.apply(land=land())
        assert not (await service.sync())["result"].get("compared")
        service.sql("DELETE FROM t WHERE id = 2; UPDATE t SET v = 'unseen' WHERE id = 1")
        command = ("source", "run", "shop", "--wait", "--compare")

        repaired = await service.offtake(*command, status=1)

        assert "0 missing, 0 extra and 1 different rows" in repaired.stderr
        service.sql("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4, 99999, NULL)")
        job = await service.json(*command)
        equal = {"missing": 0, "extra": 0, "different": 0}
        assert job["result"]["compared"] == equal
        assert (await service.pipeline.events(job["jobId"], until="job.completed"))[-1].data[
            "compared"
        ] == equal
    table = StaticTable.from_metadata(
        f"{lake}/shop/t", {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"]}
    )
    assert [row["v"] for row in ordered(table.scan().to_arrow().to_pylist())] == ["unseen", None]


async def test_an_expired_sync_is_expired_and_a_removed_one_is_not(service):
    async def findings(keys):
        options = {"land": platform.land, "since": None, "grace": timedelta()}
        report = await audit(platform.bus, platform.store, keys, **options)
        return report.expired, [(each.kind, each.job_id) for each in report.findings]

    platform, jobs = service.pipeline.platform, []
    both = (platform.keys, platform.keys.public(None))
    service.sql("INSERT INTO empty VALUES (1, 1)")
    await service.apply(land=land(keep="0s"))
    for at in range(30, 35):
        service.sql(f"UPDATE t SET at = {at}" + "; ALTER TABLE t ADD v" * (at == 31))
        jobs.append((await service.sync())["jobId"])
    await service.pipeline.story(jobs[-1])

    assert [(await service.ended(job))["expired"] for job in jobs] == [True] * 2 + [False] * 3
    refused = await service.offtake("jobs", "download", jobs[0], service.root / "out", status=2)
    assert "expired" in refused.stderr
    assert (await service.http.call(200, "GET", "/v1/sources/shop"))["drift"]
    assert [await findings(keys) for keys in both] == [(2, [])] * 2

    (landed_first,) = (service.lake / "shop/empty/data").iterdir()
    landed_first.unlink()
    assert [await findings(keys) for keys in both] == [(2, [("missing", jobs[2])])] * 2

    own = service.lake / "shop/_syncs/shop"
    (own / f"manifests/{3:012}.json").unlink()
    (own / f"expired/{4:012}").touch()
    assert ("missing", jobs[2]) in (await findings(platform.keys))[1]
    assert "missing from the store" in str(
        await service.http.call(500, "GET", f"/v1/jobs/{jobs[2]}")
    )
