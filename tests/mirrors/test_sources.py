"""Mirrors of servers, documents, APIs and files; on S3; and by the library."""

import os
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.table import StaticTable

import offtake
from offtake.destinations.iceberg import compaction, files
from tests.mirrors.mirrored import BY_CURSOR, SCRIPT, land, many, ordered
from tests.sync.test_apis_and_files import on_api


def types_of(project):
    return {each.name: str(each.field_type) for each in project.table().schema().fields}


def test_postgres_types_and_a_new_scale(project, postgres_db):
    script = """CREATE TABLE t (id int, part text, at timestamptz DEFAULT '2026-01-05 10:00Z',
            price numeric(20,2), free numeric, wide numeric(60,0), day date, clock time, tag uuid,
            raw bytea, doc jsonb, list int[], PRIMARY KEY (id, part));
        INSERT INTO t VALUES (1, 'a', DEFAULT, 1.50, 0.125, 1e50, '2026-01-05', '09:30',
            '00000000-0000-0000-0000-000000000001', '\\x00ff', '{"a": 1}', '{1,NULL}');
        INSERT INTO t (id, part) SELECT n, 'b' FROM generate_series(1, 50) n"""
    project.on_server(postgres_db, script, incremental=BY_CURSOR).sync()
    project.sql("UPDATE t SET free = 7, wide = 1 WHERE id = 2; DELETE FROM t WHERE id = 3")

    assert project.extent("--compare")["removed"] == 1
    assert project.rows() == project.by_polars()
    assert project.rows(row_filter="part == 'a'") == [
        {
            "id": 1,
            "part": "a",
            "at": datetime(2026, 1, 5, 10, tzinfo=UTC),
            "price": Decimal("1.50"),
            "free": Decimal("0.125"),
            "wide": f"{10**50}",
            "day": date(2026, 1, 5),
            "clock": "09:30:00",
            "tag": "00000000-0000-0000-0000-000000000001",
            "raw": b"\x00\xff",
            "doc": '{"a": 1}',
            "list": [1, None],
        }
    ]
    assert len(project.printed()) == 50

    project.sql("UPDATE t SET free = 0.00001 WHERE id = 4")
    assert project.extent()["reason"] == "a field needs another type"
    before = project.table().schema().find_field("price").field_id
    project.sql("ALTER TABLE t ALTER price TYPE numeric(22,4)")
    assert project.extent()["reason"] == "its fields changed"

    assert types_of(project)["price"] == "decimal(22, 4)"
    assert project.table().schema().find_field("price").field_id != before
    for rows in (project.rows(), project.by_polars()):
        sums = [sum(row[name] or 0 for row in rows) for name in ("price", "free")]
        assert sums == [Decimal("1.5"), Decimal("7.12501")]


def test_several_tables_of_mariadb(project, mariadb_db):
    script = """CREATE TABLE t (id bigint unsigned PRIMARY KEY, at int); CREATE TABLE u LIKE t;
        INSERT INTO t VALUES (18446744073709551615, 1), (1, 2); INSERT INTO u VALUES (5, 1)"""
    read = {"schemas": [mariadb_db.name]}
    project.on_server(mariadb_db, script, incremental=BY_CURSOR, read=read).sync()
    project.sql("DELETE FROM t WHERE id = 1; UPDATE u SET at = 3")
    project.sync("--compare")

    assert project.rows() == [{"id": 2**64 - 1, "at": 1}]
    assert project.rows("u") == [{"id": 5, "at": 3}]


def test_documents_gain_fields_in_place(project, mongodb_db):
    connection = mongodb_db.connection() | {"options": {"authSource": "admin"}}
    with mongodb_db.server.client() as client:
        collection = client[mongodb_db.name].t
        old = {"at": 1, "o": {"a": 1}, "later": None, "l": [{"x": 1}]}
        collection.insert_many([{"_id": n} | old for n in range(30)])
        project.on_connection(connection, incremental=BY_CURSOR).sync()
        new = {"at": 2, "o": {"b": "x", "a": 2}, "later": 5, "l": [{"y": True}], "more": 1.5}
        collection.replace_one({"_id": 1}, new)
        collection.delete_one({"_id": 2})

        assert project.extent() == {"whole": False, "removed": 1}
        rows = {row.pop("_id"): row for row in project.rows()}
        assert rows[0] == old | {"o": {"a": 1, "b": None}, "l": [{"x": 1, "y": None}], "more": None}
        assert rows[1] == new | {"l": [{"x": None, "y": True}]}
        assert project.rows() == project.by_polars()
        assert not project.extent("--compare")["whole"]

        collection.replace_one({"_id": 3}, {"at": 3, "o": "text"})
        assert project.extent()["reason"] == "a field needs another type"
        assert {row["o"] for row in project.rows()} == {'{"a":1}', '{"b":"x","a":2}', '"text"'}

        collection.delete_many({})
        project.sync()
        assert project.rows() == []


def test_an_api_replaces_by_id_and_shows_deletes_only_in_full(project, api):
    records = [{"id": 1, "at": 10, "v": "a"}, {"id": 2, "at": 20, "v": "b"}]
    on_api(project, api, records).sync()
    records[:] = [{"id": 2, "at": 30, "v": "c"}]

    assert project.extent() == {"whole": False, "removed": 0, "deletesUnseen": True}
    assert [row["v"] for row in project.rows()] == ["a", "c"]
    project.sync("--full")
    assert project.rows() == records

    records += [{"id": 3, "at": 40, "v": "x"}, {"id": 3, "at": 41, "v": "y"}]
    assert "have the same 'id'" in project.run("sync", status=1).stderr


def test_files_that_come_change_and_go(project):
    def lands(**files):
        for name, text in files.items():
            file = project.folder / f"{name}.csv"
            file.write_text(f"n\n{text}\n") if text else file.unlink()
        return project.extent().get("reason"), sorted(row["n"] for row in project.rows())

    project.declare(type="files", path=".", tables={"t": {"match": "*.csv"}})

    assert lands(a="1") == ("this is its first copy", ["1"])
    assert lands(b="1\n2") == (None, ["1", "1", "2"])
    os.utime(project.folder / "b.csv", (1, 1))
    assert lands() == (None, ["1", "1", "2"])
    assert lands(b="3") == (None, ["1", "3"])
    assert lands(a=None, c="4") == (None, ["3", "4"])
    assert not project.extent("--compare")["whole"]
    assert lands(b=None, c=None) == ("all its files changed or went", [])


@pytest.mark.parametrize(("ending", "delete_files"), [("csv", True), ("ndjson", False)])
def test_only_a_changed_file_is_read_whatever_was_compacted(
    project, monkeypatch, ending, delete_files
):
    monkeypatch.setattr(compaction, "_MOST_SMALL_FILES", 3)
    monkeypatch.setattr(compaction, "_ONE_IN", 3)
    monkeypatch.setattr(files, "_POSITION_ROWS", 7)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    chance, held = random.Random(18), {}
    line = "{},{}\n" if ending == "csv" else '{{"id": "{}", "keep": "{}"}}\n'

    def write(name, turn):
        rows = [(f"{name}-{turn}-{n}", chance.choice("yyn")) for n in range(chance.randrange(12))]
        text = "id,keep\n" * (ending == "csv") + "".join(line.format(*row) for row in rows)
        (project.folder / f"{name}.{ending}").write_text(text)
        held[name] = [key for key, keep in rows if keep == "y"]
        return len(held[name])

    for name in range(20):
        write(name, "first")
    entry = {"name": "t", "key": ["id"], "filters": {"keep": {"eq": ["y"]}}}
    project.declare(type="files", path=".", tables={"t": {"match": f"*.{ending}"}})
    project.declare(read={"tables": [entry]}, land=land(deleteFiles=delete_files)).sync()
    for turn in range(int(os.environ.get("OFFTAKE_TEST_MIRROR_RUNS", 1)) * 12):
        gone = chance.choice([*held])
        (project.folder / f"{gone}.{ending}").unlink()
        del held[gone]
        written = sum(write(name, turn) for name in chance.sample(range(30), 2))

        assert not project.extent()["whole"]
        assert project.manifest["rowCount"] == written
        assert sorted(row["id"] for row in project.rows()) == sorted(chain(*held.values()))
        assert len(project.mirror()["files"]) <= 4


def test_types_that_iceberg_lacks_are_text(project):
    moment = pa.array([1], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": moment, "none": pa.nulls(1)}), project.folder / "a.parquet")
    project.declare(type="files", path=".", tables={"t": {"match": "*.parquet"}}).sync()

    expected = [{"at": "1970-01-01T00:00:00.000000001", "none": None}]
    assert project.rows() == project.printed() == expected


def test_fields_that_differ_only_in_case_are_refused(project):
    (project.folder / "a.ndjson").write_text('{"v": 1, "V": 2}\n')
    project.declare(type="files", path=".", tables={"t": {"match": "*.ndjson"}})

    assert "take for one" in project.run("sync", status=1).stderr


def test_on_s3(project, bucket):
    project.out = f"s3://{bucket}/lake"
    project.on_sqlite(SCRIPT + many(50), incremental=BY_CURSOR).sync()
    for change in ("DELETE FROM t WHERE id = 1", "UPDATE t SET at = 50 WHERE id > 1030"):
        project.sql(change)
        assert not project.extent("--compare")["whole"]

    table = StaticTable.from_metadata(
        f"{project.out}/shop/t", {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"]}
    )
    assert ordered(table.scan().to_arrow().to_pylist()) == project.printed() == project.source()


def test_by_the_library(project):
    project.on_sqlite(SCRIPT + many(1), incremental=BY_CURSOR)
    offtake.run_sync(project.folder, out=project.lake)
    project.sql("UPDATE t SET note = 'x' WHERE id = 1001")

    (manifest,) = offtake.run_sync(project.folder, out=project.lake, compare=True)

    assert manifest.differed["t"].different == 1
    assert project.rows() == project.source()
