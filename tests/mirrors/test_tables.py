"""After each sync, a database table's mirror equals it."""

import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from offtake.destinations.iceberg import keys
from tests.mirrors.mirrored import BY_CURSOR, SCRIPT, land, many

CHANGES = """UPDATE t SET at = 40, note = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2;
    INSERT INTO t VALUES (4, 41, 'd')"""


@pytest.fixture
def synced(project):
    project.on_sqlite(SCRIPT + many(100), incremental=BY_CURSOR).sync()
    return project


def test_changes_are_a_new_file_and_position_deletes(synced):
    first = synced.table().current_snapshot().snapshot_id
    before = synced.source()
    synced.sql(CHANGES)

    assert synced.extent() == {"whole": False, "removed": 1}

    assert synced.rows() == synced.by_polars() == synced.printed() == synced.source()
    assert [file["rowCount"] for file in synced.mirror()["files"]] == [103, 2]
    assert [file["rowCount"] for file in synced.mirror()["deletes"]] == [2]
    assert synced.rows(snapshot_id=first) == before
    assert synced.rows(row_filter="id == 4") == [{"id": 4, "at": 41, "note": "d"}]


def test_each_delete_file_says_which_data_file_it_is_for(synced):
    synced.sql("INSERT INTO t SELECT id + 5000, 40, note FROM t")
    synced.sync()
    synced.sql("DELETE FROM t WHERE id IN (1, 5001)")
    synced.sync()

    tasks = synced.table().scan().plan_files()
    assert [len(task.delete_files) for task in tasks] == [1, 1]
    for task in tasks:
        for deletes in task.delete_files:
            assert {*deletes.lower_bounds.values()} == {task.file.file_path.encode()}
    assert synced.rows() == synced.by_polars() == synced.source()


def test_an_altered_file_is_not_rewritten_under_a_new_digest(project):
    project.on_sqlite(SCRIPT + many(100), incremental=BY_CURSOR, land=land(compression="none"))
    file = project.lake / project.sync()["objects"][0]["path"]
    altered = file.read_bytes().replace(b"row 42", b"row 24")
    file.unlink()
    file.write_bytes(altered)
    project.sql("DELETE FROM t WHERE id > 1050")

    assert "--full --table t" in project.run("sync", status=1).stderr
    project.sync("--full")
    assert project.rows() == project.source()


def test_a_sync_with_no_change_writes_nothing_in_the_table(synced):
    stored = synced.stored()

    assert synced.extent() == {"whole": False, "removed": 0}
    assert synced.stored() == stored
    assert not synced.mirror()["staged"]


@pytest.mark.parametrize("incremental", [BY_CURSOR, None])
def test_an_emptied_table_is_an_empty_mirror_with_its_columns(project, incremental):
    project.on_sqlite(SCRIPT, incremental=incremental).sync()
    project.sql("DELETE FROM t")
    project.sync()

    assert project.rows() == project.by_polars() == []
    assert project.table().schema().column_names == ["id", "at", "note"]

    project.sql("INSERT INTO t VALUES (3, 30, NULL)")
    project.sync()
    assert project.rows() == project.source()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("ALTER TABLE t ADD COLUMN n integer DEFAULT 7", "its fields changed"),
        ("ALTER TABLE t DROP COLUMN note", "its fields changed"),
        ("UPDATE t SET id = 9 WHERE id = 1001", "it has rows that its cursor did not show"),
        *(
            (
                f"REPLACE INTO t VALUES ({key}, -60000, 'from a backup')",
                "it has rows that its cursor did not show",
            )
            for key in (1, 1001)
        ),
        (
            "DELETE FROM t WHERE id = 3; UPDATE t SET at = -99999",
            "its cursor was past all its rows",
        ),
    ],
)
def test_what_a_cursor_cannot_show_has_the_table_read_whole(synced, change, reason):
    synced.sql(change)

    assert synced.extent() == {"whole": True, "reason": reason}
    assert synced.rows() == synced.by_polars() == synced.source()


def test_a_row_that_comes_back_as_it_was(synced):
    for change in ("DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (2, 20, 'b')"):
        synced.sql(change)
        synced.sync()
        assert synced.rows() == synced.source()


def test_a_cursor_is_not_set_where_that_would_spare_a_whole_copy(project):
    project.on_sqlite(SCRIPT, {"name": "t", "fields": ["id", "at"]}, incremental=BY_CURSOR).sync()
    project.declare(read={"tables": ["t"]})

    error = project.run("source", "state", "set", "--cursor", "99", status=2).stderr

    assert "The next sync copies t whole" in error


def test_a_table_with_no_key_is_replaced(project):
    project.on_sqlite("CREATE TABLE t (at integer); INSERT INTO t VALUES (1), (1)")
    project.declare(incremental=BY_CURSOR).sync()
    project.sql("DELETE FROM t WHERE rowid = 1")

    assert project.extent() == {"whole": True, "reason": "it has no key"}
    assert project.rows() == [{"at": 1}]


def test_ignoring_deletes_keeps_their_rows_and_says_so(project):
    project.on_sqlite(SCRIPT, incremental=BY_CURSOR | {"deletes": "ignore"}).sync()
    project.sql(CHANGES)

    assert project.extent() == {"whole": False, "removed": 0, "deletesUnseen": True}
    assert [row["note"] for row in project.rows()] == ["new", "b", None, "d"]


@pytest.mark.parametrize("deletes", ["detect", "ignore"])
def test_a_row_that_stops_passing_the_filters_leaves(project, deletes):
    table = {"name": "t", "filters": {"note": {"in": ["a", "b"]}}}
    project.on_sqlite(SCRIPT, table, incremental=BY_CURSOR | {"deletes": deletes}).sync()
    project.sql("UPDATE t SET at = 40, note = 'other' WHERE id = 1")
    project.sync()

    assert project.rows() == [{"id": 2, "at": 20, "note": "b"}]


@pytest.fixture
def tiny_runs(monkeypatch):
    """So that a few hundred keys take the way of many millions."""
    monkeypatch.setattr(keys, "RUN_BYTES", 1)
    monkeypatch.setattr(keys, "CHUNK_ROWS", 2)
    monkeypatch.setattr("offtake.formats.parquet._GROUP_ROWS", 1)
    monkeypatch.setattr("offtake.formats.arrow.cast._MAX_CELLS", 150)


@pytest.mark.usefixtures("tiny_runs")
@pytest.mark.parametrize("key", [["id"], ["note"], ["note", "id"]])
def test_keys_that_do_not_fit_in_memory(project, key):
    project.on_sqlite(SCRIPT + many(600), {"name": "t", "key": key}, incremental=BY_CURSOR).sync()
    project.sql("UPDATE t SET at = 50 WHERE id % 3 = 0; DELETE FROM t WHERE id % 7 = 0")

    extent = project.extent("--compare")

    assert extent["removed"] == 86
    assert extent["compared"] == {"missing": 0, "extra": 0, "different": 0}
    assert project.rows() == project.source()


@pytest.mark.usefixtures("tiny_runs")
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("note", ["'a'", "NULL"])
def test_a_key_that_is_not_unique_fails_the_sync(project, first, note):
    project.on_sqlite(SCRIPT + many(300), {"name": "t", "key": ["note"]}, incremental=BY_CURSOR)
    if not first:
        project.sync()
    stored = project.stored()
    project.sql(f"INSERT INTO t VALUES (5000, 99999, {note})")

    error = project.run("sync", status=1).stderr

    assert "Two rows of db.t have the same 'note'" in error
    assert project.stored() == stored


def test_a_value_that_no_type_holds_leaves_the_last_snapshot(project):
    project.on_sqlite(SCRIPT, {"name": "t", "types": {"at": "BIGINT"}}).sync()
    rows = project.rows()
    project.sql("UPDATE t SET at = 'soon' WHERE id = 1")

    assert "'at' of db.t" in project.run("sync", status=1).stderr
    assert project.rows() == rows


def test_compare_finds_and_repairs_what_the_cursor_missed(synced):
    synced.sql(
        CHANGES + "; UPDATE t SET note = 'x' WHERE id = 1050; INSERT INTO t VALUES (9, -99999, '')"
    )

    found = synced.extent("--compare", status=1)["compared"]

    assert found == {"missing": 1, "extra": 0, "different": 1}
    assert "1 missing, 0 extra and 1 different" in synced.result.stderr
    assert synced.rows() == synced.source()
    assert "equal to the source" in synced.run("sync", "--compare").stdout


@pytest.mark.parametrize("harm", ["rewritten", "removed"])
def test_compare_reads_the_files_themselves(synced, harm):
    file = synced.lake / synced.mirror()["files"][0]["path"]
    rows = pq.read_table(file)
    file.unlink()
    if harm == "rewritten":
        pq.write_table(rows.set_column(1, rows.field(1), pa.repeat(0, len(rows))), file)

    assert synced.extent("--compare", status=1)["whole"]
    assert synced.rows() == synced.source()


def test_compare_needs_a_mirror(project):
    project.on_sqlite(SCRIPT, land={"schema": "shop"})

    assert "is no mirror" in project.run("sync", "--compare", status=2).stderr


def test_without_delete_files_the_data_files_are_rewritten(synced):
    synced.sql(CHANGES)
    synced.sync()
    synced.declare(land=land(deleteFiles=False))

    for change in ("", "DELETE FROM t WHERE id = 1001"):
        synced.sql(change)
        synced.sync()
        assert not any(task.delete_files for task in synced.table().scan().plan_files())
        assert synced.rows() == synced.source()


def test_files_stay_few_and_expired_ones_go(project, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    project.on_sqlite(SCRIPT + many(20_000), incremental=BY_CURSOR, land=land(keep="0s")).sync()
    named, chance = [], random.Random(17)
    for turn in range(1, 51):
        ids = tuple(chance.sample(range(1001, 21_001), 800))
        project.sql(f"UPDATE t SET at = {turn * 100_000} WHERE id IN {ids}")
        project.sync()
        mirror = project.mirror()
        assert len(mirror["files"]) <= 9
        assert len(mirror["deletes"]) <= 2 * len(mirror["files"])
        files = (*mirror["files"], *mirror["deletes"], *mirror["snapshot"]["manifests"])
        named.append({each["path"] for each in files})

    assert project.rows() == project.by_polars() == project.source()
    assert {it for it in project.stored() if "/metadata/" not in it} == named[-1] | named[-2]
    before, _ = project.table().snapshots()
    assert len(project.rows(snapshot_id=before.snapshot_id)) == 20_003

    project.sync()
    assert {it for it in project.stored() if "/metadata/" not in it} == named[-1]
    assert len(project.table().snapshots()) == 1


def test_old_snapshots_stay_for_a_week(project):
    project.on_sqlite(SCRIPT)
    for _ in range(4):
        project.sync()

    snapshots = project.table().snapshots()
    assert [len(project.rows(snapshot_id=each.snapshot_id)) for each in snapshots] == [3] * 4


@pytest.mark.parametrize("how", ["moved", "removed"])
def test_a_mirror_that_was_moved_or_removed_is_copied_again(synced, how):
    if how == "moved":
        synced.out = synced.lake = synced.lake.rename(synced.lake.with_name("other"))
    else:
        shutil.rmtree(synced.lake / "shop/t")

    assert synced.extent()["reason"] == "its mirror had been moved or removed"
    assert synced.rows() == synced.source()


def test_a_reset_copies_the_table_into_the_same_mirror(synced):
    synced.state("reset")

    assert synced.extent()["whole"]
    assert len(synced.table().snapshots()) == 2


@pytest.mark.parametrize("formats", [("ndjson", "iceberg"), ("iceberg", "parquet")])
def test_a_folder_is_a_mirror_or_files_and_not_both(project, formats):
    project.on_sqlite(SCRIPT, land=land(format=formats[0])).sync()
    project.declare(land=land(format=formats[1]))

    assert "a mirror" in project.run("sync", status=2).stderr


@pytest.mark.parametrize(
    ("keys_", "said"),
    [
        ({"land": land(encrypt=True)}, "encrypted mirror"),
        ({"land": land(keep="7")}, "a number and a unit"),
        ({"land": land(format="parquet", keep="7d")}, "only for `format: iceberg`"),
        ({"land": land(format="ndjson"), "incremental": BY_CURSOR | {"deletes": "detect"}}, "Only"),
    ],
)
def test_settings_that_do_not_suit_are_refused(project, keys_, said):
    assert said in project.on_sqlite(SCRIPT, **keys_).run("sync", status=2).stderr


@pytest.mark.parametrize(("rule", "whole"), [("hash", False), ("keepLast:1", True)])
def test_a_masked_key_is_never_in_the_lake(project, rule, whole):
    project.env["OFFTAKE_MASK_KEY"] = "k" * 32
    script = """CREATE TABLE t (mail text PRIMARY KEY, at integer);
        INSERT INTO t VALUES ('secret-one', 1), ('secret-two', 2), ('secret-three', 3)"""
    table = {"name": "t", "masks": {"mail": rule}}
    project.on_sqlite(script, table, incremental=BY_CURSOR, land=land(compression="none")).sync()
    project.sql("DELETE FROM t WHERE at = 1; UPDATE t SET at = 4 WHERE at = 2")

    assert project.extent("--compare")["whole"] is whole
    assert sorted(row["at"] for row in project.rows()) == [3, 4]
    assert not any(b"secret" in it.read_bytes() for it in project.lake.rglob("*") if it.is_file())


def test_a_model_replaces_its_mirror_from_all_rows(project):
    project.on_sqlite(SCRIPT, incremental=BY_CURSOR)
    (project.folder / "ingest").mkdir()
    (project.folder / "ingest/total.sql").write_text("SELECT sum(t.at) AS total FROM shop.t AS t")
    project.sync()
    project.sql(CHANGES)

    assert project.extent(name="total") == {"whole": True, "reason": "a model makes it"}
    assert project.rows("total") == [{"total": 111}]
