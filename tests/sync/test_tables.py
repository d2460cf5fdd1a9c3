"""Whole schemas, each table's own settings, and syncing only some tables."""

import pytest

from offtake import run_sync
from tests.cli.commandline import offtake

AT = {"cursor": "at"}
ROWS = """
CREATE TABLE t (id integer PRIMARY KEY, at integer, kind text, note text);
INSERT INTO t VALUES (1, 10, 'a', 'x'), (2, 50000, 'b', 'y'), (3, 90000, 'a', 'z');
"""
SHOP = """
CREATE TABLE orders (id int PRIMARY KEY, at timestamptz);
CREATE TABLE payment (payment_id int PRIMARY KEY, amount numeric(6, 2));
CREATE TABLE country (code text);
CREATE TABLE audit_log (line text);
CREATE SCHEMA archive;
CREATE TABLE archive.orders (id int PRIMARY KEY, at timestamptz);
INSERT INTO orders VALUES (1, '2020-01-01');
INSERT INTO archive.orders VALUES (7, '2010-01-01');
INSERT INTO payment VALUES (1, 1.10);
INSERT INTO country VALUES ('NO');
INSERT INTO audit_log VALUES ('x');
"""


def counts(manifest):
    return {each["table"]: each["rowCount"] for each in manifest["objects"]}


def entry(project, **settings):
    return project.declare(read={"tables": [{"name": "t", **settings}]})


def refusal(project, *flags, status=1):
    return project.run("sync", *flags, status=status).stderr


def test_one_source_syncs_schemas_with_different_cursors_and_finds_new_tables(project, postgres_db):
    total = {"as": "revenue", "query": "SELECT sum(amount) AS total FROM payment"}
    tables = [{"name": "public.payment", "cursor": "payment_id"}, total]
    read = {"schemas": ["*"], "exclude": ["audit_*"], "tables": tables}
    project.on_server(postgres_db, SHOP, read=read, incremental=AT)
    first = project.sync()
    assert counts(first) == dict.fromkeys(
        ["orders", "archive_orders", "payment", "country", "revenue"], 1
    )
    assert first["drift"] == []
    assert "a full copy of revenue, country" in project.result.stderr

    project.sql(
        "INSERT INTO payment VALUES (2, 2.25); CREATE TABLE late (id int, at timestamptz);"
        " INSERT INTO late VALUES (1, '2001-01-01')"
    )
    assert counts(project.sync()) == {"payment": 1, "country": 1, "revenue": 1, "late": 1}
    assert "late: the table was added" in project.result.stderr
    assert [str(row["total"]) for row in project.landed("revenue")] == ["1.10", "3.35"]
    assert [row["id"] for row in project.landed("archive_orders")] == [7]


def test_a_table_that_the_login_cannot_read_fails_by_name_until_prereqs_are_run(
    project, postgres_db
):
    login = f"reader_{postgres_db.name}"
    password = postgres_db.server.password
    script = f"{SHOP} CREATE ROLE {login} LOGIN PASSWORD '{password}';"
    script += f" GRANT SELECT ON orders, payment, country TO {login}"
    credentials = {"user": login, "secretRef": "shop-reader"}
    project.on_server(postgres_db, script, read={"schemas": ["public"]}, credentials=credentials)
    assert "exclude: ['audit_log']" in refusal(project)
    assert counts(project.sync("--table", "orders")) == {"orders": 1}
    project.declare(read={"schemas": ["public"], "tables": ["public.audit_log"]})
    assert "no table 'public.audit_log' that this login may read" in refusal(project)
    project.sql(offtake("source", "prereqs", project.folder).stdout)
    project.sql("CREATE TABLE late AS SELECT 1 AS id")
    assert {"audit_log", "late"} <= counts(project.sync()).keys()


def test_new_and_dropped_tables_are_drift_and_a_rebuilt_one_loses_no_row(project):
    project.on_sqlite(ROWS + "CREATE TABLE u (id integer)", incremental=AT, drift="fail")
    project.declare(read={"schemas": ["*"]}).sync()
    project.sql("ALTER TABLE t RENAME TO kept")
    said = refusal(project)
    assert "t: the table was removed" in said
    assert "kept: the table was added" in said
    project.sync("--accept-drift")
    assert project.sync()["drift"] == []
    project.sql(ROWS + "INSERT INTO t VALUES (4, 5, 'a', 'far behind the cursor')")
    assert "t: the table was added" in refusal(project)
    assert project.new_ids("--accept-drift") == [4]


def test_a_table_nobody_named_does_not_take_the_folder_of_another(project, postgres_db):
    project.on_server(postgres_db, SHOP, read={"tables": ["archive.orders"]}).sync()
    project.declare(read={"schemas": ["public"]})
    assert "beside the rows of archive.orders" in refusal(project)


def test_other_filters_land_only_the_rows_that_have_not_landed(project):
    project.on_sqlite(ROWS, incremental=AT)
    assert entry(project, filters={"kind": {"eq": ["a"]}}).new_ids() == [1, 3]
    project.sql("INSERT INTO t VALUES (4, 90001, 'b', ''), (5, 90002, 'a', '')")
    assert project.new_ids() == [5]
    assert entry(project, filters={"kind": {"eq": ["b"]}}).new_ids() == [2, 4]
    assert entry(project).new_ids() == []


def test_fewer_fields_land_nothing_and_more_land_each_row_by_its_key(project):
    project.on_sqlite(ROWS, incremental=AT)
    assert entry(project, fields=["id", "at", "kind"]).new()[0] == {"id": 1, "at": 10, "kind": "a"}
    assert entry(project, fields=["id", "at"]).new() == []
    assert [row["note"] for row in entry(project, fields=["id", "at", "note"]).new()] == [*"xyz"]


def test_more_fields_with_no_key_are_refused_until_it_has_one(project):
    project.on_sqlite(ROWS, incremental=AT)
    entry(project, fields=["at", "kind"]).sync()
    assert "no key" in refusal(entry(project, fields=["at", "kind", "note"]))
    assert len(entry(project, fields=["at", "kind", "note"], key=["at"]).new()) == 3


def test_another_cursor_key_or_query_neither_loses_nor_doubles_a_row(project):
    project.on_sqlite(ROWS)

    def query(where, **settings):
        sql = f"SELECT * FROM t WHERE {where}"
        return project.declare(read={"tables": [{"as": "t", "query": sql, **settings}]})

    assert query("id = 3", cursor="at").new_ids() == [3]
    assert query("id > 1", cursor="at").new_ids() == [2]
    assert query("id > 1", cursor="id", key=["id"]).new_ids() == []
    assert entry(project, cursor="at").new_ids() == [1]
    assert entry(project, cursor=None).declare(incremental=AT).new_ids() == [1, 2, 3]


def test_parquet_cannot_say_what_landed_so_other_filters_need_a_full_sync(project):
    project.on_sqlite(ROWS, incremental=AT, land={"schema": "bronze.shop", "format": "parquet"})
    entry(project, filters={"kind": {"eq": ["a"]}}).sync()
    assert "--full" in refusal(entry(project))
    assert counts(project.sync("--full")) == {"t": 3}


def test_files_are_not_left_half_read_by_another_filter(project):
    (project.folder / "t.csv").write_text("id,kind\n1,a\n2,b\n")
    project.declare(type="files", path=".", tables={"t": {"match": "t.csv"}})
    assert len(entry(project, filters={"kind": {"eq": ["a"]}}).new()) == 1
    assert project.new() == []
    assert "--full --table t" in refusal(entry(project))


def test_only_the_named_tables_are_read_or_reset(project):
    script = ROWS + ROWS.replace(" t ", " u ")
    project.on_sqlite(script, "t", {"name": "u", "as": "Other"}, incremental=AT).sync()
    project.sql("INSERT INTO t VALUES (4, 90001, '', ''); INSERT INTO u VALUES (4, 90001, '', '')")
    assert counts(project.sync("--full", "--table", "u")) == {"other": 4}
    assert counts(project.sync()) == {"t": 1}
    (again,) = run_sync(project.folder, out=project.out, tables=["t"], full=True)
    assert [(each.table, each.row_count) for each in again.objects] == [("t", 4)]
    assert "Did you mean 'other'?" in refusal(project, "--table", "othr", status=2)


@pytest.mark.parametrize(
    ("line", "wrong", "hint"),
    [
        ("    - name: tt", "tt", "'t'"),
        ("      curser: at", "curser", "'cursor'"),
        ("      cursor: att", "att", "'at'"),
        ("      key: [idd]", "idd", "'id'"),
        ("      fields: [id, notes]", "notes", "'note'"),
        ("      filters: {kinds: {eq: [a]}}", "kinds", "'kind'"),
        ("      filters: {kind: {eqq: [a]}}", "eqq", "'eq'"),
        ("      types: {notes: TEXT}", "notes", "'note'"),
        ("    - {as: q, query: SELECT notes FROM t}", "q", "'note'"),
    ],
)
def test_a_wrong_name_gets_its_file_line_and_nearest_name(project, line, wrong, hint):
    project.on_sqlite(ROWS)
    (project.folder / "shop.yaml").write_text(
        "apiVersion: offtake/v1\nkind: Source\nmetadata: {name: shop}\nspec:\n  type: connection\n"
        f"  connection: db\n  read:\n    tables:\n    - name: t\n{line}\n"
    )
    arguments = ("sync", project.folder, "--out", project.out)
    status = 2 if wrong in ("curser", "eqq", "q") else 1
    said = offtake(*arguments, status=status).stderr
    assert "shop.yaml:10" in said
    assert wrong in said
    assert f"Did you mean {hint}?" in said
    assert project.landed() == []


def test_a_cursor_that_no_table_has_is_a_slip(project):
    project.on_sqlite(ROWS, incremental={"cursor": "att"}).declare(read={"schemas": ["*"]})
    assert "Did you mean 'at'?" in refusal(project)


def test_preview_and_test_apply_the_settings(project):
    project.on_sqlite(ROWS + "CREATE TABLE u (id integer)", incremental=AT)
    settings = {"name": "t", "fields": ["at", "note"], "filters": {"id": {"eq": [2]}}}
    project.declare(read={"schemas": ["*"], "tables": [settings]})
    shown = offtake("preview", project.folder).stdout
    assert "50000" in shown
    assert "90000" not in shown
    assert "kind" not in shown
    assert "each sync lands a full copy" in offtake("source", "test", project.folder).stdout


def test_a_url_gives_the_connection_but_never_its_password(project, postgres_db):
    server = postgres_db.server
    project.on_server(postgres_db, SHOP, read={"tables": ["public.orders"]}, incremental=AT).sync()
    place = f"{server.host}:{server.port}/{postgres_db.name}"
    project.declare(**dict.fromkeys(["engine", "host", "port", "database"]))
    url = f"postgresql://{server.user}@{place}"
    assert project.declare(url=url, credentials={"secretRef": "shop-reader"}).new() == []
    project.env |= {"DATABASE_URL": postgres_db.url, "PLACE": place}
    assert project.declare(url="${DATABASE_URL}", credentials=None).new() == []
    for rest in (place, "${PLACE}"):
        project.declare(url=f"postgresql://{server.user}:hunter2@{rest}")
        said = refusal(project, status=2)
        assert "inline-secret" in said
        assert "hunter2" not in said


def test_a_model_reads_a_table_of_a_schema_as_its_settings_leave_it(project):
    project.on_sqlite(ROWS + "UPDATE t SET note = '2020-01-31'", incremental=AT)
    (project.folder / "ingest").mkdir()
    (project.folder / "ingest/last.sql").write_text(
        "SELECT max(note) + 1 AS day, count(*) AS n FROM shop.t"
    )
    settings = {"cursor": None, "types": {"note": "DATE"}, "filters": {"kind": {"eq": ["a"]}}}
    project.declare(read={"schemas": ["*"], "tables": [{"name": "t", **settings}]})
    assert project.new() == [{"day": "2020-02-01", "n": 2}]


@pytest.mark.parametrize("server", ["postgres_db", "mariadb_db"])
def test_a_server_applies_filters_and_the_cursor_together(project, request, server):
    database = request.getfixturevalue(server)
    home = "public" if server == "postgres_db" else database.name
    named = {"name": f"{home}.t", "fields": ["id", "at"], "filters": {"at": {"ne": [90001]}}}
    query = {"as": "q", "query": "SELECT id, at FROM t WHERE kind = 'b'", "key": ["id"]}
    read = {"schemas": ["*"], "tables": [named, query]}
    project.on_server(database, ROWS + "CREATE TABLE u (id int)", read=read, incremental=AT)
    assert counts(project.sync()) == {"t": 3, "q": 1}
    project.sql("INSERT INTO t VALUES (4, 90001, 'b', ''), (5, 90002, 'a', ''); DROP TABLE u")
    assert project.new() == [{"id": 5, "at": 90002}, {"id": 4, "at": 90001}]
    assert [(each["table"], each["before"]) for each in project.manifest["drift"]] == [
        ("u", "table")
    ]


def test_documents_take_fields_and_filters_beside_a_nested_cursor(project, mongodb_db):
    connection = mongodb_db.connection() | {"options": {"authSource": "admin"}}
    with mongodb_db.server.client() as client:
        documents = [{"_id": n, "meta": {"at": n * 50_000}, "odd": n % 2} for n in (1, 2, 3)]
        client[mongodb_db.name].t.insert_many(documents)
    project.on_connection(connection, incremental={"cursor": "meta.at"})
    fields = ["_id", "meta"]
    entry(project, fields=fields, filters={"odd": {"eq": [1]}})
    assert project.new_ids(key="_id") == [1, 3]
    assert project.new() == []
    assert entry(project, fields=fields).new() == [{"_id": 2, "meta": {"at": 100_000}}]


def test_newest_rows_that_leave_the_filter_are_not_taken_for_a_restore(project):
    project.on_sqlite(ROWS, incremental=AT, land={"schema": "bronze.shop", "format": "parquet"})
    entry(project, filters={"kind": {"eq": ["a"]}}).sync()
    project.sql("UPDATE t SET kind = 'b' WHERE id = 3")
    assert counts(project.sync()) == {}
    project.sql("INSERT INTO t VALUES (4, 90001, 'a', '')")
    assert counts(project.sync()) == {"t": 1}


def test_rows_that_landed_under_other_types_are_not_doubled_by_a_later_change(project):
    project.on_sqlite(ROWS, incremental=AT)
    entry(project, types={"id": "TEXT"}).sync()
    assert entry(project).new() == []
    assert "--full" in refusal(entry(project, filters={"id": {"gt": [0]}}))
    project.sync("--full")
    assert entry(project).new() == []
