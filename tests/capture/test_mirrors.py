"""Change capture into mirrors, into Parquet, through masks, and from the library."""

import pyarrow.parquet as pq
import pytest

import offtake
from offtake.documents import json
from tests.capture.postgres import PostgresSubject
from tests.mirrors.mirrored import Mirrored, land, ordered

MASK_KEY = {"OFFTAKE_MASK_KEY": "k" * 43 + "="}


@pytest.fixture
def subject(postgres_db, tmp_path):
    return PostgresSubject(postgres_db, tmp_path)


def mirrored(subject, table="t"):
    return {row["id"]: row for row in map(json.loads, subject.printed(table))}


def test_a_mirror_follows_changes_truncations_and_new_columns(subject):
    subject.create("t")
    subject.insert("t", (1, 10, "a"), (2, 20, "b"), (3, 30, "c"))
    subject.capture("t", land=land()).sync()
    subject.execute("UPDATE t SET id = 4 WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert subject.sync("--compare")["extents"]["t"]["removed"] == 2
    assert sorted(mirrored(subject)) == [3, 4]
    assert subject.sync()["rowCount"] == 0
    subject.execute("ALTER TABLE t ADD c int DEFAULT 7")
    subject.sync()
    assert [row["c"] for row in mirrored(subject).values()] == [7, 7]
    subject.delete("t", 3)
    subject.sync()
    assert (subject.whole(), list(mirrored(subject))) == (None, [4])
    subject.truncate("t")
    subject.sync()
    assert mirrored(subject) == {}


def test_many_syncs_leave_few_files_that_each_reader_reads_alike(subject, monkeypatch):
    monkeypatch.setenv("POLARS_ICEBERG_PLANNER", "pyiceberg")
    (root := subject.root / "mirror").mkdir()
    mirror = subject.project = Mirrored(root)
    subject.execute("""CREATE TABLE t (id int PRIMARY KEY, n int);
        INSERT INTO t SELECT generate_series(0, 15999), 0""")
    subject.capture("t").sync()
    for turn in range(12):
        subject.execute(f"UPDATE t SET n = n + 1 WHERE id % 20 = {turn % 20}")
        assert not subject.sync()["extents"]["t"]["whole"]
        assert len(mirror.mirror()["files"]) <= 9
        assert len(mirror.mirror()["deletes"]) <= 4
    rows = map(json.loads, subject.execute("SELECT to_json(t) FROM t").splitlines())
    assert mirror.rows() == mirror.by_polars() == ordered(rows)


def test_a_value_that_a_format_cannot_hold_fails_by_name_and_is_not_passed_over(subject):
    subject.execute("CREATE TABLE t (id int PRIMARY KEY, d date); INSERT INTO t VALUES (1), (2)")
    subject.capture("t", land={"schema": "bronze.shop", "format": "parquet"}).sync()
    subject.execute("UPDATE t SET d = 'infinity' WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert "'d'" in subject.sync(status=1)["error"]["message"]
    subject.execute("UPDATE t SET d = NULL")
    (deletes,) = subject.sync()["deletes"]
    assert pq.read_table(subject.project.lake / deletes["path"])["id"].to_pylist() == [2]


@pytest.mark.parametrize("keys", [{}, {"land": land()}], ids=["bronze", "mirror"])
def test_a_masked_key_is_nowhere_in_the_lake(subject, keys):
    subject.project.env |= MASK_KEY
    subject.execute("""CREATE TABLE t (id text PRIMARY KEY); CREATE TABLE u (id text PRIMARY KEY);
        INSERT INTO t VALUES ('hush-1'), ('hush-2'); INSERT INTO u TABLE t""")
    entries = [{"name": "t", "masks": {"id": "hash"}}, {"name": "u", "masks": {"id": "redact"}}]
    subject.capture(*entries, **keys).sync()
    subject.execute("UPDATE t SET id = 'hush-3' WHERE id = 'hush-1'; DELETE FROM u")
    subject.sync()
    assert subject.whole("t") is None
    assert "cannot say which row is gone" in subject.project.result.stderr
    assert len(subject.printed() if keys else subject.landed()) == 2
    for file in subject.project.lake.rglob("*"):
        assert not (file.is_file() and b"hush" in file.read_bytes())


def test_the_library_captures_and_releases(subject):
    subject.create("t")
    project = subject.capture("t").project
    offtake.run_sync(project.folder, out=project.lake)
    subject.insert("t", (1, 0, ""))
    end = subject.execute("SELECT pg_current_wal_lsn()").strip()
    (manifest,) = offtake.run_sync(project.folder, out=project.lake)
    assert (manifest.row_count, manifest.extents["t"].whole) == (1, False)
    assert subject.confirmed_since(end)
