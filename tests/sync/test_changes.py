"""A source, or what is around it, changes between two syncs."""

import os
import shutil
from pathlib import Path

import anyio
import duckdb
import pytest

from offtake.destinations.owners import TableTaken
from offtake.sources.files import load_sources
from offtake.sync.commit import commit
from tests.cli.commandline import offtake
from tests.sync.project import source_file
from tests.sync.test_protocol import Host

SCRIPT = """CREATE TABLE t (id integer PRIMARY KEY, at integer, v text);
    INSERT INTO t VALUES (1, 1, 'a'), (2, 90000, 'a'); CREATE TABLE u AS SELECT 7 AS id, 1 AS at"""
AT = {"cursor": "at"}


def latest(project):
    """Each key's latest version."""
    query = Path(__file__).with_name("latest.sql").read_text()
    with duckdb.connect() as database:
        rows = database.sql(query.replace("lake/bronze/shop/orders", f"{project.lake}/*/shop/t"))
        return dict(rows.select("id, v").fetchall())


def on_files(project, *files, **keys):
    for name, text in files:
        (project.folder / name).write_text(text)
    return project.declare(type="files", path=".", tables={"t": {"match": "*.csv"} | keys})


def test_full_copies_become_increments_and_back(project):
    project.on_sqlite(SCRIPT).sync()
    project.sql("UPDATE t SET v = 'b'")
    project.sync()
    project.sql("UPDATE t SET v = 'a' WHERE id = 1; INSERT INTO t VALUES (3, 2, 'a')")
    assert project.declare(incremental=AT).new_ids() == [1, 3]
    assert "t is now incremental" in project.result.stderr
    assert latest(project) == {1: "a", 2: "b", 3: "a"}
    assert (project.new(), project.manifest["warnings"]) == ([], [])

    project.sql("UPDATE t SET v = 'c' WHERE id = 3")
    assert project.declare(incremental=None).new_ids() == [1, 2, 3]
    assert "t is no longer incremental" in project.result.stderr
    assert latest(project) == {1: "a", 2: "b", 3: "c"}
    assert project.sync()["warnings"] == []


def test_a_model_that_becomes_incremental_says_that_it_lands_one_more_copy(project):
    (project.folder / "ingest").mkdir()
    (project.folder / "ingest/m.sql").write_text("SELECT id FROM shop")
    project.on_sqlite(SCRIPT).sync()
    assert project.declare(incremental=AT).new_ids() == [1, 2]
    assert "one more full copy" in project.result.stderr
    assert project.new() == []


def test_a_model_that_goes_back_to_its_first_table_lands_afresh(project):
    (project.folder / "ingest").mkdir()
    project.on_sqlite(SCRIPT, incremental=AT)
    for table, ids in (("t", [1, 2]), ("u", [7]), ("t", [1, 2])):
        (project.folder / "ingest/m.sql").write_text(f"SELECT id FROM shop.{table}")
        assert project.declare(read={"tables": [table]}).new_ids() == ids
    assert "all of it landed again" in project.result.stderr


def test_a_clock_that_went_back_does_not_hide_the_latest_row(project, monkeypatch):
    project.on_sqlite(SCRIPT).sync()
    monkeypatch.setattr(
        "offtake.destinations.bronze.new_id", lambda: f"{0:08}-0000-7000-8000-{0:012}"
    )
    project.sql("UPDATE t SET v = 'b'")
    project.sync()
    assert latest(project) == {1: "b", 2: "b"}


def test_a_table_belongs_to_the_source_that_landed_it_until_that_is_reset(project, tmp_path):
    project.on_sqlite(SCRIPT, incremental=AT, land={"schema": "bronze.shop"}).sync()
    file = shutil.copytree(project.folder, tmp_path / "other") / "shop.yaml"

    def other(*tables, status=0):
        spec = project.spec | {"read": {"tables": tables}}
        project.write(file, source_file(spec, "other"))
        return offtake("sync", file, "--out", project.lake, status=status).stderr

    assert "has the rows of the source shop" in other("u", "t", status=2)
    assert (len(project.landed("t")), project.landed("u")) == (2, [])
    assert other("u") == ""
    project.state("reset")
    assert "t had rows but no state" in other("u", "t")
    assert "the source other" in project.sync(status=2)["error"]["message"]


def test_of_two_sources_that_begin_one_table_at_once_only_one_lands(project):
    host = Host(project)
    project.sql("INSERT INTO t VALUES (1, NULL, 0)")
    waiting = anyio.run(host.produce, anyio.run(host.prepare))
    project.write("shop.yaml", source_file(project.spec | {"land": {"schema": "bronze.shop"}}, "b"))
    host.source = load_sources(project.folder, {}).valid()[0].source
    anyio.run(host.sync)
    with pytest.raises(TableTaken):
        anyio.run(commit, host.lake, *waiting)
    assert len(project.landed()) == 1
    assert not (project.lake / "bronze/shop/_syncs/shop").exists()


@pytest.mark.parametrize(
    ("ending", "model"),
    [("ndjson", None), ("ndjson", "SELECT count(*) AS n FROM shop"), ("json", None)],
)
def test_a_source_does_not_read_its_own_lake(project, ending, model):
    project.out = project.lake = project.folder / "lake"
    (project.folder / f"a.{ending}").write_text('{"id":1}\n')
    if model:
        (project.folder / "ingest").mkdir()
        (project.folder / "ingest/t.sql").write_text(model)
    table = {"match": f"**/*.{ending}"}
    project.declare(type="files", path=".", tables={"t": table}).sync()
    for _ in range(2):
        assert "which this source landed" in project.sync(status=2)["error"]["message"]
        project.state("reset")
    assert len(project.landed()) == 1


def test_a_source_may_read_what_another_landed(project):
    project.on_sqlite(SCRIPT).sync()
    tables = {"copy": {"match": "bronze/shop/t/**"}}
    spec = {"type": "files", "path": "../lake", "tables": tables, "land": {"schema": "bronze.shop"}}
    project.write("then.yaml", source_file(spec, "then"))
    assert [each["rowCount"] for each in project.sync()["syncs"]] == [2, 4]
    assert [each["rowCount"] for each in project.sync()["syncs"]] == [2, 2]


def test_new_reading_options_land_every_file_again(project):
    on_files(project, ("a.csv", "id,v\n1,NA\n")).sync()
    assert on_files(project, match="a*.csv").new() == []
    assert on_files(project, ("b.csv", "id,v\n"), delimiter=",").new() == []
    assert on_files(project, types={"id": "INT"}).new() == [{"id": 1, "v": "NA"}]
    assert "reading options of shop.t changed" in project.result.stderr
    assert project.manifest["drift"] == []
    assert project.new() == []
    assert on_files(project, types={"id": "INT"}, nullValues=["NA"]).new() == [{"id": 1, "v": None}]
    assert on_files(project, types={"id": "BIGINT"}, nullValues=["NA", "-"]).new() == []


def test_a_model_sees_old_files_again_under_new_types(project):
    (project.folder / "ingest").mkdir()
    (project.folder / "ingest/m.sql").write_text("SELECT typeof(day) AS day, v FROM shop")
    assert on_files(project, ("a.csv", "day,v\n2026-01-05,a\n")).new_ids(key="day") == ["VARCHAR"]
    assert on_files(project, types={"day": "DATE"}).new_ids(key="day") == ["DATE"]
    (project.folder / "b.csv").write_text("day,renamed\n2026-01-06,b\n")
    assert project.new() == [{"day": "DATE", "v": None}]
    assert "'b.csv' lacks 'v'" in project.result.stderr


def test_only_other_bytes_make_a_file_on_a_disk_land_again(project):
    on_files(project, ("a.csv", "id\n1\n")).sync()
    os.utime(project.folder / "a.csv", (0, 0))
    assert project.new() == []
    assert on_files(project, ("a.csv", "id\n2\n"), ("b.csv", "id\n1\n")).new_ids() == ["1", "2"]
    assert project.manifest["warnings"] == [
        "In shop.t, 'a.csv' changed, so all its rows landed again."
    ]


def test_the_last_file_of_a_sync_has_a_keys_latest_row(project):
    files = [(f"{day}.csv", f"id,v\n1,v{day}\n2,v{day}\n") for day in range(1, 4)]
    on_files(project, *files, types={"id": "INT"}).sync()
    assert latest(project) == {1: "v3", 2: "v3"}


def test_a_later_file_with_no_header_does_not_lose_its_first_row(project):
    on_files(project, ("a.csv", "id,v\n1,a\n")).sync()
    error = on_files(project, ("b.csv", "x,b\ny,c\n")).sync(status=1)["error"]
    assert "'b.csv' shares no column" in error["message"]
    assert on_files(project, ("b.csv", "id,v\n2,b\n3,c\n")).new_ids() == ["2", "3"]


def test_a_later_file_may_lack_a_typed_column_that_earlier_ones_had(project):
    on_files(project, ("a.csv", "id,v\n1,5\n"), types={"v": "INT"}).sync()
    assert on_files(project, ("b.csv", "id,w\n2,b\n"), types={"v": "INT"}).new_ids() == ["2"]
    assert "'b.csv' lacks 'v'" in project.result.stderr
    misspelt = on_files(project, types={"vv": "INT"}).sync(status=1)
    assert "has the column 'vv'" in misspelt["error"]["message"]


def test_a_sync_names_the_files_of_a_folder_that_it_leaves_out(project, tmp_path):
    (folder := tmp_path / "drop/t").mkdir(parents=True)
    (folder / "a.csv").write_text("id\n1\n")
    (folder / "b.txt").write_text("About these files\n")
    assert project.declare(type="files", path=str(folder.parent)).new_ids() == ["1"]
    assert "'t/b.txt'" in project.result.stderr


def test_settling_a_doubt_about_a_new_file_lands_no_old_one_again(project, tmp_path):
    (folder := tmp_path / "drop/t").mkdir(parents=True)
    (folder / "a.csv").write_text("id,v\n1,a\n")
    assert project.declare(type="files", path=str(folder.parent)).new_ids() == ["1"]
    (folder / "b.csv").write_text("id,v\n2,b\n,\n")
    assert "no value could be a record" in project.sync(status=1)["error"]["message"]
    assert project.declare(options={"keepEmptyRows": False}).new_ids() == ["2"]
    (folder / "c.csv").write_text('id,v\n3,"\\"c\\""\n')
    assert project.declare(options={"keepEmptyRows": False, "escape": "\\"}).new_ids() == ["3"]


def test_another_way_to_spell_the_path_is_not_another_database(project):
    (project.folder / "ingest").mkdir()
    (project.folder / "ingest/t.sql").write_text("FROM shop")
    project.on_sqlite(SCRIPT, incremental=AT).sync()
    project.folder /= "../sources"
    assert project.new() == []


def test_a_counter_that_starts_again_loses_no_row(project):
    project.on_sqlite(SCRIPT, incremental=AT).sync()
    project.sql("DELETE FROM t")
    assert project.sync()["warnings"] == []
    project.sql("INSERT INTO t VALUES (1, 1, 'new')")
    assert project.new() == [{"id": 1, "at": 1, "v": "new"}]
    project.sql("INSERT INTO t VALUES (2, 2, 'next')")
    assert project.new() == [{"id": 2, "at": 2, "v": "next"}]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_restored_table_lands_only_what_it_had_not(project, key):
    script = f"CREATE TABLE t (id integer {key}, at integer); INSERT INTO t VALUES (1, 1)"
    project.on_sqlite(f"{script}, (2, NULL), (3, 90000)", incremental=AT).sync()
    twin = 5 if key else 2
    project.sql(f"DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4, 2), ({twin}, NULL)")
    assert sorted(project.new_ids()) == sorted([4, twin])
    assert project.new() == []


def test_a_model_cannot_follow_a_counter_that_starts_again(project):
    project.on_sqlite(SCRIPT, incremental=AT)
    (project.folder / "ingest").mkdir()
    (project.folder / "ingest/t.sql").write_text("FROM shop")
    project.sync()
    project.sql("DELETE FROM t; INSERT INTO t VALUES (3, 1, 'new')")
    assert "--full" in project.run("sync", status=1).output
    assert project.new_ids("--full") == [3]


def test_a_cursor_set_past_every_row_stays_until_one_reaches_it(project):
    project.on_sqlite(SCRIPT, incremental=AT).state("set", "--cursor", "500000")
    assert project.new() == project.new() == []
    project.sql("INSERT INTO t VALUES (3, 500001, 'new')")
    assert project.new_ids() == [3]
    project.sql("DELETE FROM t; INSERT INTO t VALUES (4, 1, 'new')")
    assert project.new_ids() == [4]


def test_rows_can_be_read_after_a_reset(project):
    project.on_sqlite(SCRIPT).sync()
    project.state("reset")
    assert project.run("source", "read", "--table", "t").stdout.count("\n") == 2
