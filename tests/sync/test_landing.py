import hashlib
import re
import shutil
import threading
from pathlib import Path

import duckdb
import pytest

from offtake.keys import generate_key
from tests.cli.commandline import EXAMPLES, SHOP_SQL, offtake, sqlite, started

SCRIPT = """CREATE TABLE t (id integer PRIMARY KEY, at timestamp, note text);
    INSERT INTO t VALUES (1, '2026-01-05 10:00', 'private'); CREATE TABLE empty (id)"""


def test_each_sync_appends_a_full_copy_and_an_empty_table_has_no_file(project):
    project.on_sqlite(SCRIPT, "t", "empty", land={"schema": "raw.erp"})
    manifests = [project.sync(), project.sync()]
    files = sorted(project.lake.rglob("*.ndjson"))
    for manifest, file in zip(manifests, files, strict=True):
        assert file == project.lake / f"raw/erp/t/sync_id={manifest['syncId']}/rows.ndjson"
        assert manifest["objects"][0]["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_keys_latest_version_has_the_largest_sync_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES / "sources/local", "sources")
    sqlite("sources/shop.db", SHOP_SQL)
    offtake("sync", "sources", "--out", "lake")
    sqlite("sources/shop.db", "UPDATE orders SET status = 'shipped' WHERE id = 4")
    assert "shop: 1 new row in 1 table" in offtake("sync", "sources", "--out", "lake").stdout
    query = Path(__file__).with_name("latest.sql").read_text()
    with duckdb.connect() as database:
        latest = database.sql(query).select("id, status, sync_id").order("id").fetchall()
    assert [row[1] for row in latest] == ["paid", "cancelled", "shipped", "shipped"]
    assert latest[3][2] > latest[0][2]


def test_encrypted_rows_open_only_with_the_key(project):
    land = {"schema": "bronze.shop", "encrypt": True}
    project.on_sqlite(SCRIPT, land=land, incremental={"cursor": "at"})
    assert "OFFTAKE_KEYS" in project.sync(status=1)["error"]["fix"]
    project.env["OFFTAKE_KEYS"] = old = generate_key(1)
    (entry,) = project.sync()["objects"]
    assert not any(b"private" in f.read_bytes() for f in project.lake.rglob("*") if f.is_file())
    project.env["OFFTAKE_KEYS"] = f"{generate_key(2)},{old}"
    assert project.sync()["rowCount"] == 0
    assert '"note":"private"' in project.run("source", "read", "--table", "t").stdout

    sealed = project.lake / entry["path"]
    sealed.write_bytes(sealed.read_bytes()[:-1])
    assert "altered" in project.run("source", "read", "--table", "t", status=1).stderr
    last = max(project.lake.rglob("manifests/*.json"))
    last.write_text(last.read_text().replace("2026-01-05 10:00", "2026-06-05 10:00"))
    assert "HMAC" in project.sync(status=1)["error"]["message"]


def test_a_killed_sync_shows_nothing_and_the_next_removes_what_it_left(project, api):
    asked, release = threading.Event(), threading.Event()

    def stall(request):
        asked.set()
        release.wait(60)
        return [{"id": 1}]

    api.answer = stall
    resources = [{"name": "t", "fetch": {"path": "/"}}]
    project.declare(type="rest", defaults={"baseUrl": api.url}, resources=resources)
    with started("sync", project.folder, "--out", project.out):
        assert asked.wait(60)
    release.set()
    assert project.landed() == []
    assert list(project.lake.glob(".uploads/*"))
    assert project.new_ids() == [1]
    left = [file.name for file in project.lake.rglob("*") if file.is_file()]
    assert sorted(left) == ["000000000001.json", "published", "rows.ndjson", "t"]


def test_a_connection_source_says_what_it_lacks_with_no_service(project):
    project.on_sqlite(SCRIPT).declare(connection="dbb")
    error = project.sync(status=2)["error"]
    assert re.search(r"connection 'dbb', and no file in .* Did you mean 'db'", error["message"])


@pytest.mark.parametrize("name", ["../up", "_syncs", "a/b"])
def test_a_tables_name_cannot_leave_its_folder(project, name):
    project.on_sqlite(f'CREATE TABLE "{name}" AS SELECT 1 AS id', f'"{name}"')
    (entry,) = project.sync()["objects"]
    assert re.fullmatch(r"bronze/shop/[\w.]+~\w+/sync_id=[\w-]+/rows.ndjson", entry["path"])
