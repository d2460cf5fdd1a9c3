"""Models in syncs, over each kind of source."""

import shutil
from decimal import Decimal

import pytest

from offtake.destinations.bronze import Lake
from offtake.documents import json
from offtake.library import Engine
from offtake.sources.files import load_sources
from offtake.store.local import LocalStore
from offtake.sync.job import Sync
from offtake.sync.plan import prepare
from offtake.sync.records import Work
from tests.cli.commandline import EXAMPLES, offtake
from tests.sync.project import source_file

TABLE = """
    CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, note TEXT);
    INSERT INTO t VALUES (1, 10, 'a'), (2, 20, 'b');"""


def test_the_users_example(project, api):
    api.script([{"id": n, "name": f"u{n}", "company": {"name": f"c{n}"}} for n in range(9, 13)])
    offtake("sync", EXAMPLES / "models/users", "--out", project.lake, env={"API_URL": api.url})
    (file,) = project.lake.glob("bronze/users_api/*/sync_id=*/rows.ndjson")
    assert file.parent.parent.name == "users"
    assert file.read_text("utf-8").splitlines() == [
        '{"id":9,"name":"u9","company_name":"c9"}',
        '{"id":10,"name":"u10","company_name":"c10"}',
    ]


def short(project, **keys):
    project.write("shop.yaml", {"version": "1.0", "sources": [{"name": "shop"} | keys]})


def test_the_short_form_takes_pagination(project, api):
    api.script({"data": [{"id": 1}], "next": "b"}, {"data": [{"id": 2}], "next": None})
    paging = {"strategy": "cursor", "cursorPath": "$.next", "cursorParam": "after"}
    short(project, type="http", endpoint=f"{api.url}/users", pagination=paging)
    project.model("SELECT id FROM shop")
    assert project.lines() == ['{"id":1}', '{"id":2}']


def test_postgres_reads_the_tables_that_its_models_name(project, postgres_db):
    postgres_db.sql("""
        CREATE SCHEMA s; CREATE TABLE s.unread (id int); CREATE TABLE notes (id int, note text);
        CREATE TABLE s."Staff" (
            id int, boss int, pay numeric(30, 10), free numeric, at timestamptz, until date,
            raw bytea, doc json, tags text[], wait interval, ratio float8, odd numeric(5, 2));
        INSERT INTO s."Staff" VALUES
            (1, NULL, 12345678901234567890.0123456789, 0.1, '2026-01-31 09:30:00.5+05:30',
             'infinity', '\\x00ff', '{"n": 0.12345678901234567890}', '{a,NULL}', '1 day', 'NaN',
             'NaN'),
            (2, 1, 0.0000000001, 2.5, '-infinity', '2026-02-01', '', '[1]', '{}', '0', 0.1, 1);
        INSERT INTO notes VALUES (2, 'new');""")
    server = postgres_db.server
    login = {"username": server.user, "password": server.password, "database": postgres_db.name}
    short(project, type="postgres", host=server.host, port=server.port, schema="s", **login)
    project.model("SELECT * EXCLUDE (odd) FROM shop.staff ORDER BY id", "a")
    project.model(
        """SELECT e.pay + b.pay AS together, note FROM shop.staff e
           JOIN shop.Staff b ON b.id = e.boss JOIN shop.public.notes n ON n.id = e.id""",
        "b",
    )
    assert project.lines() == [
        '{"id":1,"boss":null,"pay":12345678901234567890.0123456789,"free":0.1,'
        '"at":"2026-01-31T04:00:00.5+00:00","until":"infinity","raw":"AP8=",'
        '"doc":{"n": 0.12345678901234567890},"tags":["a",null],"wait":"P1D","ratio":"NaN"}',
        '{"id":2,"boss":1,"pay":0.0000000001,"free":2.5,"at":"-infinity","until":"2026-02-01",'
        '"raw":"","doc":[1],"tags":[],"wait":"PT0S","ratio":0.1}',
        '{"together":12345678901234567890.0123456790,"note":"new"}',
    ]
    assert "'odd'" in project.model("SELECT odd FROM shop.staff", "b").failure()
    for part in ("doc.n", "doc->>'n'", "doc->'n'", "doc['n']", "doc::STRUCT(n DECIMAL(21, 20))"):
        assert "would round" in project.model(f"SELECT {part} FROM shop.staff", "b").failure()
    renamed = "WITH c AS (SELECT doc AS d FROM shop.staff) SELECT d.n FROM c"
    assert "would round" in project.model(renamed, "b").failure()


def test_s3(project, minio, bucket):
    keys = {"aws_access_key_id": minio.access_key, "aws_secret_access_key": minio.secret_key}
    short(project, type="s3", bucket_name=bucket, root_folder="in", endpoint=minio.endpoint, **keys)
    with minio.client() as client:
        a_filter_sees_new_files_and_a_total_sees_all(
            project, lambda key, data: client.put_object(Bucket=bucket, Key=key, Body=data)
        )


def test_azure_blob_storage(project, azurite):
    name = azurite.create_container()
    keys = {"azure_blob_storage_connection_string": azurite.connection_string}
    short(project, type="azure_blob_storage", container_name=name, root_folder="in", **keys)
    with azurite.client() as client:
        a_filter_sees_new_files_and_a_total_sees_all(
            project, client.get_container_client(name).upload_blob
        )


def a_filter_sees_new_files_and_a_total_sees_all(project, put):
    project.model("SELECT zip FROM shop WHERE amount <> '0'", "a")
    project.model("SELECT sum(amount::DECIMAL(9, 2)) AS total FROM shop.orders", "b")
    put("in/orders/1.csv", b"zip,amount\n00420,0.10\n1,0\n")
    assert project.new() == [{"zip": "00420"}, {"total": Decimal("0.10")}]
    put("in/orders/2.csv", b"amount,zip\n0.20,007\n")
    assert project.new() == [{"zip": "007"}, {"total": Decimal("0.30")}]


def test_a_model_takes_the_place_of_only_the_tables_that_it_reads(project):
    project.on_sqlite(TABLE + "CREATE TABLE u AS SELECT 3 AS id", "t", "u")
    objects = project.model("SELECT sum(n) AS total FROM shop.t", "Totals").sync()["objects"]
    assert [(each["table"], each["rowCount"]) for each in objects] == [("totals", 1), ("u", 1)]
    assert objects[0]["fields"] == [{"name": "total", "type": "HUGEINT"}]


def test_the_cursor_is_taken_before_the_model_and_a_changed_model_lands_afresh(project):
    project.on_sqlite(TABLE, incremental={"cursor": "id"}).model("SELECT n FROM shop WHERE n < 15")
    assert project.new() == [{"n": 10}]
    assert project.state()["m"]["cursor"] == 2
    assert project.new() == []
    project.sql("INSERT INTO t VALUES (3, 10, 'c')")
    assert project.model("-- Small ones.\nselect n\nfrom shop where n<15;").new() == [{"n": 10}]
    assert project.model("SELECT n FROM shop WHERE n < 25").new_ids(key="n") == [10, 10, 20]
    assert project.manifest["warnings"] == ["The model of m changed, so all of it landed again."]
    assert project.new() == []


def on_a_counter(project, **keys):
    rows = "INSERT INTO t VALUES (90000, 30, 'c')"
    project.on_sqlite(TABLE + rows, incremental={"cursor": "id"} | keys)
    assert project.model("SELECT n FROM shop").new_ids(key="n") == [10, 20, 30]
    return project


def test_a_model_goes_on_from_its_cursor_on_another_server_that_has_its_rows(project):
    on_a_counter(project).sql("INSERT INTO t VALUES (90001, 40, 'd')")
    shutil.copy(project.folder / "shop.db", project.folder / "moved.db")
    project.on_connection({"type": "SQLITE", "path": "moved.db"})
    assert "t is on another server" in project.failure()
    assert project.new("--accept-drift") == [{"n": 40}]
    assert "went on from its cursor" in project.result.stderr
    assert (project.new(), project.manifest["warnings"]) == ([], [])

    project.sql("UPDATE t SET n = n + 1")
    project.on_connection({"type": "SQLITE", "path": "shop.db"})
    error = project.sync("--accept-drift", status=1)["error"]
    assert "none of the last sync's newest rows" in error["message"]
    project.state("set", "--cursor", "90001")
    assert project.new_ids(key="n") == [31, 41]


def test_a_model_goes_on_when_its_cursor_gets_a_wider_type(project):
    on_a_counter(project).sql("""
        ALTER TABLE t RENAME TO old; CREATE TABLE t (id BIGINT PRIMARY KEY, n INTEGER);
        INSERT INTO t SELECT id, n FROM old UNION ALL VALUES (90001, 40)""")
    assert project.new() == [{"n": 40}]


def test_a_longer_lookback_makes_a_model_land_no_row_again(project):
    on_a_counter(project, lookback="0s").sql("INSERT INTO t VALUES (89999, 0, ''), (90005, 40, '')")
    project.sync()
    project.declare(incremental={"cursor": "id"}).sql("INSERT INTO t VALUES (90009, 50, '')")
    assert project.new() == [{"n": 50}]
    assert "only as the cursor moves on" in project.result.stderr
    project.sql("INSERT INTO t VALUES (90007, 60, 'late')")
    assert project.new() == [{"n": 60}]


@pytest.mark.parametrize("cursor", ["n", "id"])
def test_a_model_cannot_follow_another_cursor_or_key(project, cursor):
    on_a_counter(project).declare(incremental={"cursor": cursor})
    if cursor == "id":
        project.sql("ALTER TABLE t RENAME TO old; CREATE TABLE t (id INTEGER, n INTEGER)")
        project.sql("INSERT INTO t SELECT id, n FROM old")
    assert "Sync with --full" in project.failure()
    assert project.new_ids("--full", key="n") == [10, 20, 30]
    assert project.new() == []


def test_a_models_request_may_change_only_until_it_has_given_a_record(project, api):
    project.on_api(api, idPath="$.id", updatedAtPath="$.id").model("SELECT id FROM shop")
    api.answer = lambda asked: [{"id": 1}] if asked.query else []
    assert project.new() == []
    assert project.declare(defaults={"baseUrl": api.url, "query": {"a": 1}}).new_ids() == [1]
    project.declare(defaults={"baseUrl": api.url, "query": {"a": 2}})
    assert "Sync with --full" in project.failure()


def test_a_source_whose_name_duckdb_keeps_says_so(project):
    project.write("shop.yaml", source_file(project.on_lines("{}").spec, "temp"))
    assert "keeps the name 'temp'" in project.model("FROM temp.t").failure()


async def test_work_carries_all_that_a_model_needs(project):
    project.on_sqlite(TABLE, incremental={"cursor": "id"}).model("SELECT n + 1 AS n FROM shop")
    (declared,) = load_sources(project.folder, {}).valid()
    engine, lake, blocks = Engine(), Lake(LocalStore(project.lake)), []
    await engine.connections.create("default", declared.connect(str, {}))
    shutil.rmtree(project.folder / "ingest")
    (work,) = (await prepare(engine, lake, "default", declared.source)).work

    async def emit(block):
        blocks.append(block.data)

    await Sync(engine, lake, "default").read(Work.model_validate_json(work.model_dump_json()), emit)
    assert blocks == [b'{"n":11}\n{"n":21}\n']


def test_a_model_that_fails_moves_no_cursor(project):
    project.on_sqlite(TABLE, incremental={"cursor": "id"})
    assert len(project.model("SELECT id, (n || '')::TINYINT AS n FROM shop").new()) == 2
    project.sql("INSERT INTO t VALUES (3, 30, 'c'), (4, 400, 'd')")
    project.failure()
    project.sql("UPDATE t SET n = 40 WHERE id = 4")
    assert project.new_ids() == [3, 4]


def test_drift_is_a_change_to_what_the_model_uses(project):
    project.on_sqlite(TABLE, drift="fail").model("SELECT n FROM shop").sync()
    project.sql("ALTER TABLE t ADD COLUMN more TEXT; ALTER TABLE t DROP COLUMN note")
    assert project.sync()["drift"] == []
    assert project.model("SELECT * FROM shop").sync()["drift"] == []
    project.sql("ALTER TABLE t DROP COLUMN more")
    assert "'more' was removed" in project.failure()
    assert project.new("--accept-drift")[0] == {"id": 1, "n": 10}


def test_new_records_may_lack_what_earlier_ones_had(project, api):
    project.on_api(api, idPath="$.id", updatedAtPath="$.id")
    project.model("SELECT id + 1 AS next, next * 2 AS twice, o.a, upper(tag) AS tag FROM shop")
    api.script([{"id": 1, "o": {"a": 1}, "tag": "x"}], [], [{"id": 2, "o": {"b": 1}}], [{"id": 3}])
    assert project.new() == [{"next": 2, "twice": 4, "a": 1, "tag": "X"}]
    assert project.new() == []
    assert project.new() == [{"next": 3, "twice": 6, "a": None, "tag": None}]
    assert project.new() == [{"next": 4, "twice": 8, "a": None, "tag": None}]
    assert "no field" in project.run("sync", "--full", status=1).output


def test_an_api_with_no_records_needs_no_types(project, api):
    api.answer = lambda asked: [{"id": 1, "name": "a"}] if asked.path == "/t" else []
    project.on_api(api, "t", "u")
    project.model("SELECT id, company.name FROM shop.u WHERE id <= 10", "a")
    project.model("SELECT count(*) AS n, sum(amount) AS amount FROM shop.u", "b")
    project.model("SELECT name, u.kind, size FROM shop.t LEFT JOIN shop.u USING (id)", "c")
    project.model("SELECT date_trunc('day', u.at) FROM shop.u", "d")
    assert project.new() == [{"n": 0, "amount": None}, {"name": "a", "kind": None, "size": None}]


def test_preview_shows_tables_and_models_and_writes_nothing(project):
    project.on_lines(*(f'{{"n":{n}}}' for n in range(10_001)), '{"n":-1,"late":true}')
    project.model("SELECT n FROM shop WHERE late", "a").model("SELECT count(*) n FROM shop", "b")
    before = sorted(project.folder.parent.rglob("*"))
    shown = offtake("preview", project.folder / "shop.yaml", "--limit", 1, "--json").stdout
    assert json.loads(shown)["shop"] == {
        "tables": {"t": [{"n": 0}]},
        "models": {"a": [{"n": -1}], "b": [{"n": 10_002}]},
    }
    assert sorted(project.folder.parent.rglob("*")) == before


def test_init_writes_a_project_that_works_and_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = offtake("init", "new").stdout
    steps = [line.split("  ")[1].split()[1:] for line in said.splitlines() if "  offtake" in line]
    preview, _, rows, lint = (offtake(*step).stdout for step in steps)
    assert "ingest/revenue_by_city.sql, landing as revenue_by_city: 2 rows" in preview
    assert "0 errors, 0 warnings" in lint
    assert rows.startswith('{"city":"Oslo","orders":2,"revenue":139.30}')
    (tmp_path / "new/sources/shop.yaml").unlink()
    assert "already exists" in offtake("init", "new", status=2).output
    assert not (tmp_path / "new/sources/shop.yaml").exists()
