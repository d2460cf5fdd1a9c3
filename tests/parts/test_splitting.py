"""How each source is cut, and that its parts make one table."""

import json
import os
import sqlite3
from contextlib import closing

import bson
import pyarrow.parquet as pq
import pytest
from structlog.testing import capture_logs

import offtake
from offtake.model.errors import InvalidInput, InvalidJob, ReadFailed, ReadInterrupted
from offtake.model.limits import Limits
from offtake.testing import MemorySink
from tests.cli import commandline
from tests.pipeline.harness import TENANT, job, open_pipeline, sqlite_connection
from tests.servers.database import Database
from tests.servers.pgbouncer import PgBouncer
from tests.service_sync.harness import open_service

# Nine in ten rows have one tenant, names differ in case, and ids leave a huge gap.
SKEWED = [
    ("big" if n % 10 else f"{'Tt'[n % 20 == 0]}'é\\{n}", n if n < 990 else n * 10**12)
    for n in range(1000)
]


def rows_of(manifest, out):
    return [
        [*map(json.loads, (out / entry.path).read_bytes().splitlines())]
        for entry in manifest.objects
    ]


def sizes(manifest):
    return [entry.row_count for entry in manifest.objects]


def held(manifest):
    return {entry.consistency for entry in manifest.objects}


@pytest.fixture(params=["postgres_db", "mariadb_db", "mysql_db", "sqlite"])
def database(request, tmp_path):
    """Its connection, and a way to run SQL."""
    if request.param != "sqlite":
        found = request.getfixturevalue(request.param)
        return found.connection(), found.sql
    connection = sqlite_connection(tmp_path, "")
    return connection, lambda script: commandline.sqlite(connection["path"], script)


def make_skewed(database):
    connection, sql = database
    backslash = "\\\\" if connection["type"] == "MYSQL" else "\\"
    quoted = ((name.replace("'", "''").replace("\\", backslash), n) for name, n in SKEWED)
    sql(
        "CREATE TABLE t (tenant varchar(20), id bigint, PRIMARY KEY (tenant, id));"
        f"INSERT INTO t VALUES {', '.join(f'({chr(39)}{a}{chr(39)}, {b})' for a, b in quoted)};"
    )
    return connection, sql


def test_a_skewed_composite_text_key_gives_equal_parts(database, tmp_path):
    (connection, _), out = make_skewed(database), tmp_path / "out"
    whole = rows_of(offtake.run(connection, tables="t", out=out, ordered=True), out)[0]
    for consistency in (None, "part"):
        keys = {"parts": 8, "consistency": consistency, "ordered": bool(consistency)}
        manifest = offtake.run(connection, tables="t", out=out, **keys)
        assert sizes(manifest) == [125] * 8
        usual = "job" if connection["type"] == "POSTGRESQL" else "table"
        assert held(manifest) == {consistency or usual}
        found = [row for part in rows_of(manifest, out) for row in part]
        assert found == whole if consistency else sorted(map(str, found)) == sorted(map(str, whole))
    manifest = offtake.run(connection, tables="t", out=out, parts=4, filters={"id": {"lt": [100]}})
    assert sizes(manifest) == [25] * 4
    assert manifest.objects[3].path == "db/t/part-00003.ndjson"
    assert len([*(out / "db/t").iterdir()]) == 4


async def test_a_table_altered_between_its_parts_fails(database):
    connection, sql = make_skewed(database)
    async with offtake.Engine() as engine:
        await engine.connections.create("t", connection)
        plan = await engine.plan("t", job(["t"], parts=2, consistency="part"))
        sql("ALTER TABLE t ADD extra int;")
        with pytest.raises(ReadFailed, match="altered or replaced after it was split") as caught:
            await engine.run("t", plan, MemorySink())
    assert "big" not in f"{caught.value} {plan!r}"


async def test_a_mysql_key_that_has_come_to_hold_null_fails(mariadb_db):
    mariadb_db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    async with offtake.Engine() as engine:
        await engine.connections.create("t", mariadb_db.connection())
        plan = await engine.plan("t", job(["t"], parts=2))
        mariadb_db.sql(
            "ALTER TABLE t DROP PRIMARY KEY; ALTER TABLE t MODIFY id int NULL;"
            "INSERT INTO t VALUES (NULL)"
        )
        with pytest.raises(ReadFailed, match="altered or replaced after it was split"):
            await engine.run("t", plan, MemorySink())


def test_postgres_rows_that_move_between_two_parts_come_once(postgres_db, tmp_path, monkeypatch):
    monkeypatch.setenv("OFFTAKE_CONNECTION_SLOTS", "1")
    postgres_db.sql("""
        CREATE TABLE t AS SELECT generate_series(1, 4000) id; DELETE FROM t WHERE id <= 1000;
        ALTER TABLE t ADD PRIMARY KEY (id);
    """)
    rewrites = ["CLUSTER t USING t_pkey"]

    def rewrite(progress):
        if progress.done and rewrites:
            postgres_db.sql(rewrites.pop())

    manifest = offtake.run(postgres_db.url, tables="t", parts=4, out=tmp_path, on_progress=rewrite)
    ids = [row["id"] for part in rows_of(manifest, tmp_path) for row in part]
    assert (rewrites, sorted(ids)) == ([], [*range(1001, 4001)])


def test_what_cannot_be_split_is_one_part(database, tmp_path):
    connection, sql = make_skewed(database)
    sql("CREATE VIEW v AS SELECT * FROM t; CREATE TABLE keyless AS SELECT * FROM t;")
    sql("CREATE TABLE e (id int PRIMARY KEY);")
    keys = {"tables": ["v", "keyless", "e"], "parts": 4, "consistency": "part"}
    manifest = offtake.run(connection, out=tmp_path / "out", **keys)
    assert [(it.part, it.row_count) for it in manifest.objects] == [(0, 0), (0, 1000), (0, 1000)]
    assert held(manifest) == {"table"}


@pytest.mark.parametrize("ending", ["", "WITHOUT ROWID"])
def test_a_sqlite_key_may_hold_anything(tmp_path, ending):
    values = ["1", "2.5", "-9e999", "0.1", "'1x'", "'a'", "'B'", "'a' || char(0) || 'b'", "X'00'"]
    values += [] if ending else ["NULL", "NULL"]
    rows = ", ".join(f"({value}, {n})" for n, value in enumerate(values))
    script = (
        f"CREATE TABLE t (k COLLATE NOCASE PRIMARY KEY, n) {ending};INSERT INTO t VALUES {rows}"
    )
    keys = {"tables": "t", "fields": "n", "parts": 20, "consistency": "part"}
    manifest = offtake.run(sqlite_connection(tmp_path, script), out=tmp_path / "out", **keys)
    assert len(manifest.objects) > 6
    found = [row["n"] for part in rows_of(manifest, tmp_path / "out") for row in part]
    assert sorted(found) == [*range(len(values))]


def test_postgres_keys_of_other_types_and_a_sampled_partitioned_table(postgres_db, tmp_path):
    postgres_db.sql("""
        CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('z', 'a'); CREATE DOMAIN felt AS mood;
        CREATE TABLE odd (m felt, c citext, at timestamptz, u uuid, PRIMARY KEY (m, c, at, u));
        INSERT INTO odd SELECT (enum_range(NULL::mood))[n % 2 + 1], substr('aBcD', n % 4 + 1, 1),
            now() + n % 3 * interval '1 us', md5(n::text)::uuid FROM generate_series(1, 200) n;
        CREATE TABLE wide (id int PRIMARY KEY, pad text) PARTITION BY RANGE (id);
        CREATE TABLE a PARTITION OF wide FOR VALUES FROM (0) TO (1000) WITH (fillfactor = 10);
        CREATE TABLE b PARTITION OF wide DEFAULT WITH (fillfactor = 10);
        INSERT INTO wide SELECT n, repeat('x', 100) FROM generate_series(1, 12000) n;
    """)
    keys = {"out": tmp_path / "out", "consistency": "part"}
    assert sizes(offtake.run(postgres_db.url, tables="odd", parts=10, **keys)) == [20] * 10
    for consistency in ("part", "job"):
        keys["consistency"] = consistency
        found = sizes(offtake.run(postgres_db.url, tables="wide", parts=3, **keys))
        assert sum(found) == 12000
        assert all(3000 < size < 5000 for size in found)


@pytest.mark.parametrize("server", ["mariadb_db", "mysql_db"])
def test_mysql_keys_in_other_character_sets_and_zero_dates(request, server, tmp_path):
    database = request.getfixturevalue(server)
    days = ("0000-00-00", "2020-02-31", "2021-01-01")
    rows = [f"('{day}', '{a}', X'{b}')" for day in days for a in "aÅbZ" for b in ("00", "ff")]
    database.sql(f"""
        SET NAMES utf8mb4; SET sql_mode = 'ALLOW_INVALID_DATES';
        CREATE TABLE t (d date, s varchar(5) CHARSET latin1, b varbinary(2), PRIMARY KEY (d, s, b));
        INSERT INTO t VALUES {", ".join(rows)};
    """)
    manifest = offtake.run(database.url, tables="t", out=tmp_path, parts=12, consistency="part")
    found = [str(row) for part in rows_of(manifest, tmp_path) for row in part]
    assert len(manifest.objects) >= 4
    assert len(found) == len(set(found)) == 24


def test_mongodb_ids_of_mixed_types(mongodb, mongodb_db, tmp_path):
    ids = [*range(20), *map(str, range(20)), *(bson.ObjectId() for _ in range(19)), {"a": 1}]
    connection = mongodb_db.connection() | {"options": {"authSource": "admin"}}
    with mongodb.client() as client:
        documents = [{"_id": it, "n": n} for n, it in enumerate(ids)]
        documents[-1]["late"] = True
        client[mongodb_db.name].t.insert_many(documents)
    manifest = offtake.run(connection, tables="t", out=tmp_path, parts=6)
    assert (sizes(manifest), held(manifest)) == ([10] * 6, {"part"})
    assert sorted(row["n"] for part in rows_of(manifest, tmp_path) for row in part) == [*range(60)]
    assert all("late" in [it.name for it in entry.fields] for entry in manifest.objects)
    keys = {"tables": "t", "out": tmp_path, "parts": 2}
    assert sizes(offtake.run(connection, filters={"n": {"lt": [10]}}, **keys)) == [5, 5]
    typed = {"format": "parquet", "fields": ["n", "late"], "types": {"n": "BIGINT", "late": "TEXT"}}
    assert sizes(offtake.run(connection, **keys, **typed)) == [30, 30]
    assert sizes(offtake.run(connection, **keys, format="parquet")) == [60]
    with pytest.raises(InvalidJob, match="Remove `consistency: table`"):
        offtake.run(connection, consistency="table", **keys)


async def test_every_part_of_a_set_of_files_has_all_their_columns(tmp_path):
    for day in range(6):
        (folder := tmp_path / f"in/day={day}").mkdir(parents=True)
        (folder / "a.csv").write_text(f"id,{'xy'[day == 5]}\n{day},v\n")
    files = {"configName": "db", "type": "FILES", "path": str(tmp_path / "in")}
    files["tables"] = {"t": {"match": "**/*.csv"}}
    async with offtake.Engine() as engine:
        await engine.connections.create("t", files)
        whole = await engine.extract("t", job(["t"]))
        assert (await engine.extract("t", job(["t"], parts=3))).data == whole.data
        some = await engine.extract("t", job(["t"], parts=2, filters={"t": {"day": {"gt": [1]}}}))
        assert sizes(some.manifest) == [2, 2]
        sink = offtake.FolderSink(tmp_path / "out")
        manifest = (
            await engine.extract("t", job(["t"], parts=3, format="parquet"), sink=sink)
        ).manifest
        assert manifest.warnings == whole.warnings != ()
        schemas = [pq.read_schema(tmp_path / "out" / entry.path) for entry in manifest.objects]
        assert [schema.names for schema in schemas] == [["id", "x", "day", "y"]] * 3
        plan = await engine.plan("t", job(["t"], parts=3))
        (tmp_path / "in/day=5/a.csv").write_text("id,y\n")
        with pytest.raises(ReadInterrupted, match="was changed"):
            await engine.run("t", plan, MemorySink())


def test_json_files_are_split_whatever_their_names(tmp_path):
    (tmp_path / "in").mkdir()
    for name, line in ((b"a\xff", '{"a":1}'), (b"b", '{"b":1}')):
        (tmp_path / "in" / os.fsdecode(name + b".ndjson")).write_text(line)
    manifest = offtake.run(f"{tmp_path}/in/*.ndjson", out=tmp_path / "out", parts=2)
    assert rows_of(manifest, tmp_path / "out") == [[{"a": 1}], [{"b": 1}]]


NUMBERS = """
    CREATE TABLE t (id INTEGER PRIMARY KEY, amount NUMERIC);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
    INSERT INTO t SELECT i, iif(i = 3000, 0.25, i) FROM n;
"""


def test_a_type_that_comes_from_values_never_differs_between_parts(tmp_path):
    connection, out = sqlite_connection(tmp_path, NUMBERS), tmp_path / "out"
    keys = {"tables": "t", "out": out, "parts": 3, "format": "parquet"}
    manifest = offtake.run(connection, **keys)
    assert sizes(manifest) == [3000]
    assert "can give a type to 'amount'" in manifest.warnings[0]
    manifest = offtake.run(connection, types={"amount": "DECIMAL(9,2)"}, **keys)
    assert sizes(manifest) == [1000] * 3
    assert pq.read_table(out / "db/t")["id"].to_pylist() == [*range(1, 3001)]


async def test_parts_in_turn_are_from_one_moment_and_count_against_the_limit(tmp_path):
    connection = sqlite_connection(tmp_path, f"PRAGMA journal_mode = WAL; {NUMBERS}")

    def delete(progress):
        if progress.done:
            with closing(sqlite3.connect(connection["path"])) as writer, writer:
                writer.execute("DELETE FROM t WHERE id > 2000")

    async with offtake.Engine(limits=Limits(max_parts=3)) as engine:
        await engine.connections.create("t", connection)
        result = await engine.extract("t", job(["t"], parts=3), on_progress=delete)
        assert (result.row_count, held(result.manifest)) == (3000, {"table"})
        commandline.sqlite(connection["path"], "CREATE TABLE u AS SELECT * FROM t")
        with pytest.raises(InvalidJob, match="4 parts; the limit is 3"):
            await engine.extract("t", job(["t", "u"], parts=2))
        for wrong in (0, True, "many", 1001):
            with pytest.raises(InvalidInput, match="auto, or a number"):
                await engine.extract("t", job(["t"], parts=wrong))


def test_auto_goes_by_size(tmp_path, monkeypatch):
    keys = {"tables": "t", "out": tmp_path / "out", "parts": "auto", "compression": "zstd"}
    connection = sqlite_connection(tmp_path, NUMBERS)
    assert sizes(offtake.run(connection, **keys)) == [3000]
    monkeypatch.setattr("offtake.model.parts.AUTO_ROWS", 800)
    assert sizes(offtake.run(connection, **keys)) == [750] * 4
    assert "3,000 rows of 1 table (4 parts)" in commandline.offtake("verify", keys["out"]).output


async def test_the_service_gives_each_table_its_snapshot_and_shows_no_bound(tmp_path, mariadb_db):
    make_skewed((mariadb_db.connection(), mariadb_db.sql))
    mariadb_db.sql("CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t; CREATE TABLE v (n int);")
    async with open_pipeline(tmp_path) as pipeline, pipeline.roles():
        await pipeline.connect(mariadb_db.connection())
        view = await pipeline.run(job(["t", "u", "v"], parts=2, mode="direct"))
        result, manifest = await pipeline.jobs.result(TENANT, view.job_id)
        assert (sizes(manifest), held(manifest)) == ([500] * 4 + [0], {"table"})
        document = json.loads(b"".join([piece async for piece in result.read(manifest.direct)]))
        assert [len(rows) for rows in document["db"].values()] == [1000, 1000, 0]
        assert (
            await pipeline.run(job(["t", "u", "v"], parts=3, mode="direct"))
        ).job_id != view.job_id
    kept = [path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert kept
    assert not any(b"626967" in data or b"definition" in data for data in kept)


async def test_parts_from_their_own_moments_are_downloaded_and_audited(tmp_path):
    with capture_logs():  # or the service's lines would go to the command's stdout
        async with open_service(tmp_path) as service, service.pipeline.roles():
            request = job(["t"], parts=2, consistency="part", format="parquet")
            view = await service.pipeline.run(request)
            await service.pipeline.story(view.job_id)
            assert "db.t, part 1" in (await service.offtake("jobs", "show", view.job_id)).stdout
            await service.offtake("jobs", "download", view.job_id, "--out", tmp_path / "out")
            assert (await service.json("audit"))["findings"] == []
    assert held(await offtake.verify(tmp_path / "out")) == {"part"}
    assert pq.read_table(tmp_path / "out/db/t")["id"].to_pylist() == [1, 2]


def test_a_pool_of_one_is_enough(postgres_db, tmp_path):
    make_skewed((postgres_db.connection(), postgres_db.sql))
    with PgBouncer(postgres_db.server, pool_size=1) as pooler:
        url = Database(pooler, postgres_db.name).url
        manifest = offtake.run(url, tables="t", out=tmp_path, parts=4)
    assert (sizes(manifest), held(manifest)) == ([250] * 4, {"job"})
