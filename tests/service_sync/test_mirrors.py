"""A mirror, kept by the services."""

from pyiceberg.table import StaticTable

from tests.mirrors.mirrored import land, ordered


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
