"""A sync stays exact under masks, and lifts none unasked."""

import pytest

from tests.cli.commandline import offtake
from tests.masks.tokens import token, write_lines
from tests.mirrors.mirrored import Mirrored
from tests.rest.api import connection
from tests.sync.project import Project

TABLE = """
CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT, at INTEGER);
INSERT INTO t VALUES (1, 'one@example.com', 100000), (2, 'two@example.com', 200000);
CREATE VIEW v AS SELECT * FROM t;
"""


def declare(project, masks, **entry):
    project.declare(read={"tables": [{"name": "t", "masks": masks} | entry]})


@pytest.fixture
def shop(project):
    return project.on_sqlite(TABLE, incremental={"cursor": "at"})


@pytest.mark.parametrize("rule", ["hash", "redact", "drop", {"keepLast": 1}])
def test_a_masked_cursor_and_key_sync_exactly(shop, rule):
    declare(shop, {"id": rule, "at": rule})

    def new():
        return sorted(row["email"][:3] for row in shop.new())

    assert new() == ["one", "two"]
    assert new() == []
    shop.sql("INSERT INTO t VALUES (3, 'late', 199999), (4, 'old', 5), (5, 'new', 205000)")
    assert new() == ["lat", "new"]
    shop.sql("UPDATE t SET at = 205001 WHERE id = 2")
    assert new() == ["two"]
    assert new() == []
    assert shop.cursor() == "(masked)"
    shop.state("set", "--cursor", "100000")
    assert new() == ["lat", "new", "one", "two"]


def test_a_cursor_needs_the_key_whatever_the_rules(shop):
    declare(shop, {"email": "drop"})
    shop.env["OFFTAKE_MASK_KEY"] = ""
    assert "need a key" in shop.sync(status=2)["error"]["message"]
    declare(shop, {"email": "drop"}, cursor=None)
    assert shop.new() == [{"id": 1, "at": 100000}, {"id": 2, "at": 200000}]


def test_another_key_or_a_stricter_rule_lands_the_table_again(shop):
    assert len(shop.new()) == 2
    declare(shop, {"email": "hash"})
    assert shop.new()[0]["email"] == token("one@example.com")
    assert "Earlier files stay" in shop.manifest["warnings"][0]
    assert shop.manifest["objects"][0]["masks"] == {"email": "hash"}
    assert shop.cursor() == 200000
    other = shop.env["OFFTAKE_MASK_KEY"] = "another key, as long as that"
    assert shop.new()[0]["email"] == token("one@example.com", other)
    assert shop.new() == []
    declare(shop, {"email": "redact"})
    assert [row["email"] for row in shop.new()] == [None, None]


@pytest.mark.parametrize(
    ("before", "entry", "first"),
    [
        ("hash", {}, None),
        ("hash", {}, "--full"),
        ("hash", {}, "reset"),
        ("hash", {"cursor": None}, "without"),
        ("hash", {"as": "elsewhere"}, None),
        ("hash", {"name": "v", "as": "t"}, None),
        ("hash", {"name": None, "as": "q", "query": "SELECT * FROM t"}, None),
        ("hash", {"masks": {"email": {"keepLast": 1}}}, None),
        ("drop", {"masks": {"email": "hash"}}, None),
        ({"keepLast": 2}, {"masks": {"email": {"keepLast": 3}}}, None),
    ],
)
def test_no_field_lands_more_openly_until_that_is_accepted(shop, before, entry, first):
    declare(shop, {"email": before})
    shop.sync()
    if first == "reset":
        shop.state("reset")
    if first == "without":
        declare(shop, {}, fields=["id"], cursor=None)
        shop.sync()
    shop.declare(read={"tables": [{"name": "t"} | entry]})
    files = set(shop.lake.rglob("rows.*"))
    for _ in range(2):
        shop.sync(*[first] * (first == "--full"), status=1)
        assert "would land more openly" in shop.result.stderr
    assert set(shop.lake.rglob("rows.*")) == files
    assert len(shop.new("--accept-drift")) == 2
    shop.sync()


def test_a_mirror_is_replaced_when_its_masks_change(tmp_path):
    shop = Mirrored(tmp_path).on_sqlite(TABLE, incremental={"cursor": "at"})
    declare(shop, {"id": "hash", "email": "hash"})
    shop.sync()
    shop.sql("DELETE FROM t WHERE id = 1")
    shop.sync()
    assert shop.rows() == [{"id": token(2), "email": token("two@example.com"), "at": 200000}]
    declare(shop, {"email": "drop"})
    shop.sync(status=1)
    shop.sync("--accept-drift")
    assert shop.rows() == [{"id": 2, "at": 200000}]


def test_new_documents_may_lack_a_field_that_earlier_ones_had(tmp_path, project):
    write_lines(tmp_path / "drop/t/1.ndjson", {"id": 1, "who": {"pin": 5}})
    project.on_connection({"type": "FILES", "path": str(tmp_path / "drop")})
    declare(project, {"who.pni": "hash"})
    project.sync(status=1)
    declare(project, {"who.pin": "hash"})
    assert project.new() == [{"id": 1, "who": {"pin": token(5)}}]
    write_lines(tmp_path / "drop/t/2.ndjson", {"id": 2})
    assert project.new() == [{"id": 2}]
    assert project.new() == []


@pytest.mark.parametrize("landing", ["bronze", "model", "mirror"])
def test_only_a_sync_that_met_the_field_shows_that_its_name_is_right(tmp_path, landing):
    project = Mirrored(tmp_path) if landing == "mirror" else Project(tmp_path)
    write_lines(tmp_path / "drop/t/1.ndjson", {"id": 1, "who": None})
    project.on_connection({"type": "FILES", "path": str(tmp_path / "drop")})
    if landing == "model":
        (project.folder / "ingest").mkdir()
        (project.folder / "ingest/t.sql").write_text("SELECT * FROM shop.t")
    declare(project, {"who.pin": "hash"})
    project.sync()
    write_lines(tmp_path / "drop/t/2.ndjson", {"id": 2, "who": {"pinCode": 5}})
    assert "'who.pin'" in project.sync(status=1)["error"]["message"]
    write_lines(tmp_path / "drop/t/2.ndjson", {"id": 2, "who": {"pin": 5}})
    project.sync()
    for n in (3, 4):
        write_lines(tmp_path / f"drop/t/{n}.ndjson", {"id": n, "who": {"age": 5}})
        assert project.sync()["rowCount"]


def test_a_new_file_that_names_the_column_otherwise_does_not_land(tmp_path, project):
    (folder := tmp_path / "drop/t").mkdir(parents=True)
    (folder / "1.csv").write_text("id,email\n1,x\n")
    project.on_connection({"type": "FILES", "path": str(tmp_path / "drop")})
    declare(project, {"email": "hash"})
    project.sync()
    (folder / "2.csv").write_text("id,e_mail\n2,y\n")
    assert "'email'" in project.sync(status=1)["error"]["message"]


def test_a_connections_masked_watermark_works_and_cannot_be_set(project, api):
    items = [{"id": 1, "at": "2026-01-02T03:04:05Z"}]
    api.answer = lambda asked: {"items": items}
    extract = {"recordsPath": "$.items", "idPath": "$.id", "updatedAtPath": "$.at"}
    document = connection(api.url, {"extract": extract}, masks={"items": {"at": "redact"}})
    project.on_connection(document, "items")
    assert project.new() == [{"id": 1, "at": None}]
    items.append({"id": 2, "at": "2026-01-02T03:04:00Z"})
    assert project.new_ids() == [2]
    assert project.state()["items"]["cursor"] == "(masked)"
    refusal = project.run("source", "state", "set", "--cursor", "2026-01-01", status=2)
    assert "would reveal" in refusal.stderr


def test_a_sources_preview_is_masked(shop):
    declare(shop, {"email": {"keepLast": 4}})
    assert "***********.com" in offtake("preview", shop.folder).stdout


def test_a_lifted_mask_is_accepted_once_though_one_model_leaves_its_field_out(shop):
    (shop.folder / "ingest").mkdir()
    for name, field in (("a", "email"), ("b", "id")):
        (shop.folder / f"ingest/{name}.sql").write_text(f"SELECT {field} FROM shop.t")
    declare(shop, {"email": "hash"})
    shop.sync()
    declare(shop, {})
    shop.sync(status=1)
    shop.sync("--accept-drift")
    assert shop.new() == []
