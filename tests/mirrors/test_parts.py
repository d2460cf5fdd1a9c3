"""A large first copy is made in parts, and goes on from those that a stopped sync finished."""

import pytest

from offtake.engine.core import Core
from offtake.model.errors import ReadInterrupted
from tests.capture.postgres import PostgresSubject
from tests.cli.commandline import offtake
from tests.mirrors.mirrored import BY_CURSOR, land

ROWS = ", ".join(f"({n}, {n * 10_000}, 'old')" for n in range(1, 41))
TABLE = f"CREATE TABLE t (id integer PRIMARY KEY, at int, note text); INSERT INTO t VALUES {ROWS};"
# The change to the first part has a cursor far behind that of the change to the last.
CHANGES = """
    UPDATE t SET at = 1000000, note = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2;
    UPDATE t SET id = 50, at = 2000000 WHERE id = 3; INSERT INTO t VALUES (0, 3000000, 'new');
    UPDATE t SET at = 9000000, note = 'new' WHERE id = 40;
"""
NOW = {1: "new", 0: "new", 40: "new", 50: "old"} | dict.fromkeys(range(4, 40), "old")


class Parts:
    """Notes each part that is read, and stops the sync at the one numbered `stop_at`."""

    def __init__(self, monkeypatch):
        self.read, self.stop_at = [], None
        original = Core.batches

        async def batches(core, tenant, step, *rest, **keys):
            if step.bounds and not step.limit:
                if len(self.read) == self.stop_at:
                    raise ReadInterrupted("Stopped.")
                self.read.append(step.bounds)
            return await original(core, tenant, step, *rest, **keys)

        monkeypatch.setattr(Core, "batches", batches)
        monkeypatch.setattr("offtake.model.parts.AUTO_ROWS", 10)

    def stop(self, project, after):
        self.stop_at = after
        project.sync(status=1)
        self.read, self.stop_at = [], None


@pytest.fixture
def parts(monkeypatch):
    return Parts(monkeypatch)


def notes(project):
    found = {row["id"]: row["note"] for row in project.rows()}
    assert len(found) == len(project.rows())
    return found


def held(project):
    return [(entry["part"], entry["consistency"]) for entry in project.manifest["objects"]]


def test_a_first_copy_splits_by_itself(project, parts):
    project.on_sqlite(TABLE, incremental=BY_CURSOR, land=land())
    assert "40 rows" in project.run("sync").output
    assert (len(parts.read), project.rows()) == (4, project.source())
    project.sql(CHANGES)
    assert not project.extent()["whole"]
    assert notes(project) == NOW


def test_small_changes_do_not_have_the_parts_rewritten(project, parts):
    project.on_sqlite(TABLE, incremental=BY_CURSOR, land=land()).sync()
    untouched = {entry["path"] for entry in project.manifest["objects"][:3]}
    for n in range(41, 47):
        project.sql(f"INSERT INTO t VALUES ({n}, {n * 10_000}, 'new')")
        project.sync()
    assert untouched < {file["path"] for file in project.mirror()["files"]}


@pytest.mark.parametrize(
    ("delete_files", "more", "numbers"),
    [
        (True, "", [0, 1, 2, 3, 4]),
        (False, "", [0, 1, 2, 3, 4]),
        (True, "INSERT INTO t VALUES (-1, -99999, 'behind the cursor')", [4]),
    ],
)
def test_a_copy_that_was_resumed_equals_the_source(project, parts, delete_files, more, numbers):
    project.on_sqlite(TABLE, incremental=BY_CURSOR, land=land(deleteFiles=delete_files, keep="0s"))
    parts.stop(project, after=3)
    project.sql(CHANGES + more)

    assert "3 of the 4 parts of t were read by a sync that stopped" in project.sync()["warnings"][0]

    assert (len(parts.read), held(project)) == (1, [(n, "table") for n in numbers])
    assert project.rows() == project.by_polars() == project.printed() == project.source()
    assert not [*project.lake.rglob("work/*/parts/*")]
    offtake("verify", project.lake)
    assert project.sync("--compare")["rowCount"] == 0
    mirror = project.mirror()
    named = {file["path"] for file in (*mirror["files"], *mirror["deletes"])}
    assert {path for path in project.stored() if "/data/" in path} == named


def test_a_table_that_was_altered_or_a_part_that_was_is_read_again(project, parts):
    project.on_sqlite(TABLE, incremental=BY_CURSOR, land=land())
    parts.stop(project, after=2)
    project.sql("ALTER TABLE t ADD extra integer DEFAULT 7")
    parts.stop(project, after=3)
    for file in project.lake.rglob("work/*/parts/*"):
        file.write_bytes(file.read_bytes().replace(b"PAR1", b"PAR2"))
    project.sync()
    assert (held(project), project.rows()) == ([(n, "table") for n in range(4)], project.source())


def test_a_masked_key_shows_in_no_part_that_is_kept(project, parts):
    rows = ", ".join(f"('secret{n}', {n}, 'old')" for n in range(40))
    script = f"CREATE TABLE t (id text PRIMARY KEY, at int, note text); INSERT INTO t VALUES {rows}"
    project.env["OFFTAKE_MASK_KEY"] = "k" * 16
    table = {"name": "t", "masks": {"id": "hash"}}
    project.on_sqlite(script, table, incremental=BY_CURSOR, land=land(compression="none"))
    parts.stop(project, after=2)
    kept = [file.read_bytes() for file in project.lake.rglob("*") if file.is_file()]
    assert not any(b"secret" in data or b"736563726574" in data for data in kept)
    project.sync()
    assert (len(parts.read), len(notes(project))) == (2, 40)


def test_one_part_may_lack_a_masked_member_and_all_may_not(project, parts, postgres_db):
    script = """CREATE TABLE t (id int PRIMARY KEY, at int, doc jsonb);
        INSERT INTO t SELECT n, n, '{"n": 1}' FROM generate_series(1, 40) n;
        UPDATE t SET doc = '{"pin": 1}' WHERE id = 40; ANALYZE t"""
    project.env["OFFTAKE_MASK_KEY"] = "k" * 16
    read = {"tables": [{"name": "public.t", "masks": {"doc.pni": "drop"}}]}
    project.on_server(postgres_db, script, read=read, incremental=BY_CURSOR, land=land())
    assert "'doc.pni'" in project.sync(status=1)["error"]["message"]
    assert not parts.read
    project.declare(read={"tables": [{"name": "public.t", "masks": {"doc.pin": "drop"}}]}).sync()
    assert (len(parts.read), "pin" in repr(project.rows())) == (4, False)
    project.sql("UPDATE t SET at = 1000000 WHERE id = 1")
    assert project.sync()["rowCount"]


def test_under_change_capture_the_log_repairs_it(tmp_path, project, parts, postgres_db):
    (tmp_path / "subject").mkdir()
    subject = PostgresSubject(postgres_db, tmp_path / "subject")
    subject.project = project
    subject.execute(TABLE + "ANALYZE t;")
    subject.capture("t", land=land())
    parts.stop(project, after=3)
    subject.execute(CHANGES)
    project.sync()
    assert (len(parts.read), held(project)) == (1, [(n, "table") for n in range(5)])
    assert notes(project) == NOW
    assert (project.extent(), project.manifest["rowCount"]) == ({"whole": False, "removed": 0}, 0)
