"""Change capture into mirrors, into Parquet, through masks, and from the library."""

import random
import time

import pyarrow.parquet as pq
import pytest

import offtake
from offtake.documents import json
from tests.capture.cases import KILLS, SEED, following, next_manifest
from tests.capture.postgres import PostgresSubject
from tests.capture.writers import Application
from tests.mirrors.mirrored import land

MASK_KEY = {"OFFTAKE_MASK_KEY": "k" * 43 + "="}


@pytest.fixture
def subject(postgres_db, tmp_path):
    return PostgresSubject(postgres_db, tmp_path)


def printed(subject, table="t"):
    return subject.project.run("source", "read", "--table", table).stdout.splitlines()


def mirrored(subject, table="t"):
    return {row["id"]: row for row in map(json.loads, printed(subject, table))}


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


def test_a_mirror_equals_each_snapshot_under_four_writers(subject):
    application, chance = Application(subject, SEED), random.Random(SEED)
    subject.capture("t", "u", land=land())
    with application.running():
        for _ in range(KILLS // 2):
            with following(subject) as process:
                next_manifest(process)
                time.sleep(chance.uniform(0, 1))  # the kill comes at any point
            for _ in range(3):
                before = list(application.committed)
                subject.sync("--compare")
                assert subject.whole() is None
                application.check(printed(subject, "t"), printed(subject, "u"), before)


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
    assert len(printed(subject) if keys else subject.landed()) == 2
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
