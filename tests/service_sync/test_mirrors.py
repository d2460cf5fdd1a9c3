"""A mirror, kept by the services."""

import os

from pyiceberg.table import StaticTable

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
