"""A lake of Parquet or of compressed NDJSON."""

import hashlib
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from offtake.documents import json
from offtake.keys import generate_key
from tests.cli.commandline import offtake

SCRIPT = """CREATE TABLE t (id integer PRIMARY KEY, at integer, note text);
    INSERT INTO t VALUES (1, 10, 'private'), (2, 20, NULL)"""
ENDINGS = {
    ".ndjson.gz": {"compression": "gzip"},
    ".ndjson.zst": {"compression": "zstd"},
    ".parquet": {"format": "parquet"},
}


def land(**keys):
    return {"schema": "bronze.shop", **keys}


PARQUET = land(format="parquet")


def printed(project, table="t"):
    lines = project.run("source", "read", "--table", table).stdout.splitlines()
    return [json.loads(line) for line in lines]


def newest(project):
    return pq.read_table(project.lake / project.manifest["objects"][0]["path"], partitioning=None)


def latest(project, columns):
    """Each key's latest version, from all the files read as one."""
    query = Path(__file__).with_name("latest_parquet.sql").read_text()
    query = query.replace("lake/bronze/shop/orders", f"{project.lake}/bronze/shop/t")
    with duckdb.connect() as database:
        return database.sql(query).order("id").select(columns).fetchall()


def with_files(project, **keys):
    (project.folder / "drop").mkdir()
    project.declare(type="files", path="drop", tables={"t": {"match": "*"}}, land=PARQUET, **keys)

    def add(text, ending="ndjson"):
        name = f"{len(list(project.folder.glob('drop/*')))}.{ending}"
        (project.folder / "drop" / name).write_text(text)
        return project.sync()

    return add


def with_model(project, sql):
    (project.folder / "ingest").mkdir(exist_ok=True)
    (project.folder / "ingest/t.sql").write_text(sql)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("encrypt", [False, True])
def test_increments_land_once_and_read_back(project, ending, encrypt):
    project.env["OFFTAKE_KEYS"] = generate_key(1)
    keys = land(encrypt=encrypt, **ENDINGS[ending])
    project.on_sqlite(SCRIPT, land=keys, incremental={"cursor": "at"})
    (entry,) = project.sync()["objects"]
    assert entry["path"].endswith(f"/rows{ending}{'.sealed' * encrypt}")
    assert (project.manifest["formatVersion"], entry["rowCount"]) == (2, 2)
    assert entry["format"] == keys.get("format", "ndjson")
    assert entry["compression"] == keys.get("compression", "zstd")
    assert [each["kind"] for each in entry["types"]] == ["integer", "integer", "text"]
    file = project.lake / entry["path"]
    assert (hashlib.sha256(file.read_bytes()).hexdigest() == entry["sha256"]) != encrypt
    assert project.sync()["objects"] == []
    project.sql("UPDATE t SET note = 'new' WHERE id = 2")
    assert project.sync()["rowCount"] == 1
    assert [row["note"] for row in printed(project)] == ["private", None, "new"]
    data = file.read_bytes()
    file.write_bytes(data[:20] + bytes([data[20] ^ 1]) + data[21:])
    assert "altered" in project.run("source", "read", "--table", "t", status=1).stderr


def test_compressed_files_say_what_has_landed_and_parquet_asks_for_full(project):
    project.on_sqlite(SCRIPT, land=land(compression="zstd"), incremental={"cursor": "at"})
    project.sync()
    project.sql("INSERT INTO t VALUES (3, 5, NULL)")
    assert project.declare(incremental={"cursor": "id"}).sync()["rowCount"] == 1

    shutil.rmtree(project.lake)
    project.declare(land=PARQUET).sync()
    error = project.declare(incremental={"cursor": "at"}).sync(status=1)["error"]
    assert ("Parquet" in error["message"], "--full" in error["fix"]) == (True, True)
    assert project.sync("--full")["rowCount"] == 3


def test_a_folder_keeps_one_format(project, tmp_path):
    project.on_sqlite(SCRIPT, incremental={"cursor": "at"}).sync()
    for keys in (land(compression="gzip"), PARQUET):
        error = project.declare(land=keys).sync("--full", status=2)["error"]
        assert "bronze/shop/t has files named rows.ndjson," in error["message"]
    project.state("reset")
    project.sync(status=2)
    project.declare(land=land()).sync()

    (project.lake / "bronze/shop/t").rename(tmp_path / "old")
    assert project.declare(land=PARQUET).sync()["rowCount"] == 2
    assert "another format" in project.manifest["warnings"][0]
    project.sql("INSERT INTO t VALUES (3, 30, NULL)")
    assert project.declare(land=PARQUET | {"compression": "gzip"}).sync()["rowCount"] == 1
    assert [row["id"] for row in printed(project)] == [1, 2, 3]
    assert "rows.parquet," in project.declare(land=land()).sync(status=2)["error"]["message"]


def test_types_only_widen_and_the_manuals_query_changes_no_value(project):
    add = with_files(project)
    add('{"id":1,"n":7,"o":{"a":1},"s":"x","gone":true}\n{"id":2,"n":0}\n')
    add('{"id":2,"n":1.5,"o":{"b":"y"},"s":5}\n')
    assert "'s' has another type" in project.manifest["warnings"][0]
    add('{"id":3,"n":0.123456789}\n')
    widest = newest(project).schema
    project.state("reset")
    for file in project.folder.glob("drop/*"):
        file.unlink()
    add('{"id":4,"n":2}\n')
    assert newest(project).schema == widest
    assert {field.name: field.type for field in widest} == {
        "id": pa.int64(),
        "n": pa.decimal128(28, 9),
        "o": pa.struct({"a": pa.int64(), "b": pa.string()}),
        "s": pa.string(),
        "gone": pa.bool_(),
    }
    assert latest(project, "n, o.b, s") == [
        (7, None, "x"),
        (Decimal("1.5"), "y", "5"),
        (Decimal("0.123456789"), None, None),
        (2, None, None),
    ]
    assert project.sync()["objects"] == []
    shutil.rmtree(project.lake / "bronze/shop/t")
    project.sync("--full")
    assert newest(project).schema == pa.schema({"id": pa.int64(), "n": pa.int64()})
    assert printed(project) == [{"id": 4, "n": 2}]


def test_declared_types_land_and_only_widen(project, postgres_db):
    script = """CREATE TABLE t (id int PRIMARY KEY, at timestamptz, total numeric(10, 2),
            until date, doc jsonb, data bytea, days date[]);
        INSERT INTO t VALUES (1, '2026-01-05 10:00Z', 0.10, 'infinity', '{"a": 1.50}', 'x',
            '{2026-01-02}')"""
    project.on_server(postgres_db, script, land=PARQUET, incremental={"cursor": "at"})
    error = project.sync(status=1)["error"]
    assert ("'until' of shop.t" in error["message"], "types: {" in error["fix"]) == (True, True)
    project.declare(read={"tables": [{"name": "public.t", "types": {"untill": "TEXT"}}]})
    assert "Did you mean 'until'" in project.sync(status=1)["error"]["message"]
    project.declare(read={"tables": [{"name": "public.t", "types": {"until": "text"}}]}).sync()
    assert newest(project).to_pylist() == [
        {
            "id": 1,
            "at": datetime(2026, 1, 5, 10, tzinfo=UTC),
            "total": Decimal("0.10"),
            "until": "infinity",
            "doc": '{"a": 1.50}',
            "data": b"x",
            "days": [date(2026, 1, 2)],
        }
    ]
    assert printed(project)[0]["doc"] == {"a": Decimal("1.50")}
    assert project.sync()["objects"] == []
    project.sql("""ALTER TABLE t ALTER total TYPE numeric(6, 4);
        INSERT INTO t (id, at, total) VALUES (2, '2026-01-05 10:01Z', 1.2345)""")
    project.sync()
    assert newest(project).schema.field("total").type == pa.decimal128(12, 4)
    assert latest(project, "total") == [(Decimal("0.1"),), (Decimal("1.2345"),)]


def test_the_cursor_is_taken_before_types(project):
    entry = {"name": "t", "types": {"at": "TEXT"}}
    project.on_sqlite(SCRIPT, entry, incremental={"cursor": "at"})
    assert [row["at"] for row in project.new()] == ["10", "20"]
    assert (project.cursor(), project.new()) == (20, [])
    with_model(project, "SELECT id, t.at || '!' AS marked, typeof(t.at) AS was FROM shop.t")
    assert project.new()[0] == {"id": 1, "marked": "10!", "was": "VARCHAR"}


def test_a_watermark_lands_parquet(project, api):
    records = [{"id": 1, "at": "2026-01-05T10:00:00Z", "n": 1}]
    api.answer = lambda request: records
    fetch = {"path": "/", "extract": {"idPath": "$.id", "updatedAtPath": "$.at"}}
    resources = [{"name": "t", "fetch": fetch}]
    project.declare(type="rest", defaults={"baseUrl": api.url}, resources=resources, land=PARQUET)
    assert [project.sync()["rowCount"] for _ in range(2)] == [1, 0]
    records.append({"id": 2, "at": "2026-01-05T10:01:00Z", "n": 2.5})
    assert project.sync()["rowCount"] == 1
    assert latest(project, "n") == [(1,), (Decimal("2.5"),)]


def test_a_model_lands_its_own_types(project):
    add = with_files(project)
    with_model(
        project,
        """SELECT id, sum(n) AS total, count(*) AS lines, sum(id) AS ids, any_value(o) AS o,
            1.5::DECIMAL(4, 2) AS d, DATE '2026-01-02' AS day,
            [TIMESTAMP '2026-01-02 03:04'] AS ats,
            {'at': TIMESTAMPTZ '2026-01-02 03:04Z'} AS s, 'x'::BLOB AS b, NULL AS nothing
        FROM shop.t GROUP BY id ORDER BY id""",
    )
    add('{"id":1,"n":1.5,"o":{"a":1}}\n')
    add('{"id":2,"n":0.125,"o":{"b":2}}\n')
    assert {field.name: field.type for field in newest(project).schema} == {
        "id": pa.int64(),
        "total": pa.decimal128(4, 3),
        "lines": pa.int64(),
        "ids": pa.int64(),
        "o": pa.struct({"a": pa.int64(), "b": pa.int64()}),
        "d": pa.decimal128(4, 2),
        "day": pa.date32(),
        "ats": pa.list_(pa.timestamp("us")),
        "s": pa.struct({"at": pa.timestamp("us", "UTC")}),
        "b": pa.binary(),
        "nothing": pa.null(),
    }
    assert latest(project, "total, o.b") == [(Decimal("1.5"), None), (Decimal("0.125"), 2)]
    assert "0.125" in offtake("preview", project.folder).stdout
    with_model(project, "SELECT 'infinity'::DATE AS day FROM shop.t")
    assert "VARCHAR in ingest/t.sql" in project.sync(status=1)["error"]["fix"]


@pytest.mark.parametrize(
    ("entry", "finding"),
    [
        ({"name": "t", "type": {}}, "Did you mean 'types'"),
        ({"name": "t", "types": {"at": "DATES"}}, "Did you mean 'DATE'"),
        ({"types": {}}, "Give either"),
        ({"name": "t*"}, "table-pattern"),
        (5, "Expected text"),
    ],
)
def test_lint_checks_a_tables_entry(project, entry, finding):
    project.on_sqlite(SCRIPT, entry)
    assert finding in offtake("source", "lint", project.folder, status=2).stdout


def test_a_csv_file_that_lacks_a_column_lands_beside_the_others(project):
    add = with_files(project)
    project.declare(tables={"t": {"match": "*", "types": {"id": "BIGINT", "day": "DATE"}}})
    add("id,day,note\n1,2026-01-02,a\n", "csv")
    add("id,day\n2,2026-01-03\n", "csv")
    assert latest(project, "day, note") == [(date(2026, 1, 2), "a"), (date(2026, 1, 3), None)]


@pytest.mark.parametrize("odd", ["2020-01-05 10", "0000-01-05 10:00", "2026-01-05", "soon"])
def test_a_first_read_remembers_each_row_that_the_next_will_meet(project, odd):
    project.on_sqlite(
        f"""CREATE TABLE t (id integer PRIMARY KEY, at timestamp);
        INSERT INTO t VALUES (1, '{odd}'), (2, '2026-01-04 23:50'), (3, '2020-01-01 00:00')""",
        incremental={"cursor": "at"},
    )
    assert [project.new_ids(), project.new_ids()] == [[1, 2, 3], []]


@pytest.mark.parametrize("first", ["1234.10", "9007199254740993"])
def test_a_long_fraction_joins_earlier_files_with_every_digit(project, first):
    add, numbers = with_files(project), [first, "0.00012345678901234567", "1"]
    for key, number in enumerate(numbers):
        add(f'{{"id":{key},"n":{number}}}\n')
    assert latest(project, "n") == [(Decimal(number),) for number in numbers]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("9007199254740993", "1e-30", "would round"),
        ("9007199254740993", "0." + "3" * 30, "would round"),
        ('{"k":1}', '"x"', "lists or objects"),
        ('{"k":[1]}', '{"k":2}', "lists or objects"),
    ],
)
def test_a_file_that_could_not_be_joined_does_not_land(project, first, second, cause):
    with_files(project)(f'{{"id":1,"n":{first}}}\n')
    (project.folder / "drop/next.ndjson").write_text(f'{{"id":2,"n":{second}}}\n')
    error = project.sync(status=1)["error"]
    assert (cause in error["message"], "new folder" in error["fix"]) == (True, True)
    assert len(latest(project, "n")) == 1


def test_the_room_that_a_reader_makes_for_an_integer_counts(project):
    add = with_files(project)
    add('{"id":1,"n":1}\n')
    add('{"id":2,"n":1.5}\n')
    (project.folder / "drop/next.ndjson").write_text('{"id":3,"n":0.33333333333333333333}\n')
    assert "would round" in project.sync(status=1)["error"]["message"]
    project.declare(tables={"t": {"match": "*", "types": {"n": "TEXT"}}}).sync()
    assert latest(project, "n")[-1] == ("0.33333333333333333333",)


def test_a_member_that_was_text_takes_an_object_as_text(project):
    add = with_files(project)
    add('{"id":1,"o":{"a":"x"}}\n')
    add('{"id":2,"o":{"a":{"k":1}}}\n')
    assert latest(project, "o.a") == [("x",), ('{"k":1}',)]


def test_a_sqlite_union_of_reals_takes_a_cursor(project):
    query = "SELECT id, v FROM r UNION ALL SELECT id, at FROM t"
    entry = {"as": "both", "query": query, "key": ["id"]}
    script = f"{SCRIPT}; CREATE TABLE r (id integer, v real)"
    project.on_sqlite(script, entry, incremental={"cursor": "id"})
    assert project.new_ids() == [1, 2]
    project.sql("INSERT INTO t VALUES (3, 9007199254740993, NULL)")
    assert project.new() == [{"id": 3, "v": 9007199254740993}]
