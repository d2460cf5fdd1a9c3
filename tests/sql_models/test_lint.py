"""Which source and tables a model names, and what lint says about it."""

import jsonschema_rs

from offtake.documents import json
from offtake.documents.document import load
from offtake.sources.files import load_sources
from offtake.sources.model import DeclaredSource
from tests.cli.commandline import EXAMPLES, offtake
from tests.sync.project import source_file

TABLES = "CREATE TABLE t (id INTEGER PRIMARY KEY, n INT); CREATE TABLE u (id INTEGER PRIMARY KEY);"


def test_what_would_be_wrong_over_an_increment_is_refused(project):
    refused = {
        "join": "FROM shop.t JOIN shop.u USING (id)",
        "comma": "FROM shop.t a, shop.t b",
        "aggregate": "SELECT SUM(n) FROM shop.t",
        "macro": "SELECT geomean(n) FROM shop.t",
        "group": "SELECT n FROM shop.t GROUP BY n",
        "group_all": "SELECT n FROM shop.t GROUP BY ALL",
        "distinct": "WITH c AS (SELECT DISTINCT n FROM shop.t) FROM c",
        "window": "SELECT lag(n) OVER () FROM shop.t",
        "limit": "FROM shop.t LIMIT 5",
        "offset": "FROM shop.t OFFSET 5",
        "sample": "FROM shop.t USING SAMPLE 5",
        "subquery": "FROM shop.t WHERE id IN (FROM shop.u)",
        "union": "SELECT id FROM shop.t UNION FROM shop.u",
        "except": "SELECT id FROM shop.t EXCEPT ALL FROM shop.u",
        "constant": "SELECT id FROM shop.t UNION ALL SELECT 99",
        "values": "FROM (VALUES (9) UNION ALL SELECT id FROM shop.t), range(2)",
        "constant_cte": "WITH t AS (FROM range(2)) SELECT id FROM shop.t UNION ALL FROM t",
        "unused_cte": "WITH c AS (FROM shop.t) SELECT 99",
        "seed": "WITH RECURSIVE c AS (SELECT 9 UNION ALL SELECT id FROM shop.t) FROM c",
    }
    allowed = [
        "WITH t AS (FROM shop.t WHERE n > 1) SELECT id, list_sum([n]) FROM t ORDER BY id",
        "SELECT id FROM shop.t UNION ALL FROM shop.u",
        "FROM shop.t, unnest([n, id]) AS each(item)",
        "FROM shop.t LEFT JOIN (VALUES (1, 'one')) AS words(n, word) USING (n)",
        "FROM shop.t, (SELECT n UNION ALL SELECT 99) WHERE id IN (SELECT 1 UNION ALL SELECT 2)",
        "WITH RECURSIVE c AS (SELECT n FROM shop.t UNION ALL SELECT n - 1 FROM c WHERE n) FROM c",
    ]
    project.on_sqlite(TABLES, "t", "u", incremental={"cursor": "id"})
    for name, sql in [*refused.items(), *enumerate(allowed)]:
        project.model(sql, name)
    rules = {name: rule for name, (rule, _) in project.findings().items()}
    assert rules == dict.fromkeys(refused, "model-incremental")
    assert project.declare(incremental=None).findings(status=0) == {}


def test_a_variable_is_refused_since_nothing_fills_it(project):
    project.on_sqlite(TABLES).model("-- no ${SALT}\nSELECT sha256('${SALT}' || n) FROM shop", "a")
    project.model("SELECT id\nFROM shop WHERE n > ${LEAST}", "bare")
    project.model('SELECT n AS "${NAME:-n}" FROM shop', "name")
    project.model("SELECT '$' || '{SALT}', '$.a', '${1}' /* ${SALT} */ FROM shop", "fine")
    rule = "model-variable"
    assert project.findings() == {"a": (rule, 2), "bare": (rule, 2), "name": (rule, 1)}
    project.env["SALT"] = "pepper"
    assert "Nothing is substituted in a model, so ${SALT} would stay" in project.failure(2)
    assert "Nothing is substituted" in offtake("preview", project.folder, status=2).output


def test_a_variable_in_a_calculated_models_file_is_refused(project):
    fetch = {"path": "/t", "query": {"key": "{{ params.key }}"}}
    resources = [{"name": "t", "paramsFrom": "keys.sql", "fetch": fetch}]
    project.declare(type="rest", defaults={"baseUrl": "http://127.0.0.1"}, resources=resources)
    (project.folder / "keys.sql").write_text("SELECT '${KEY}' AS key")
    assert "Nothing is substituted" in offtake("source", "lint", project.folder, status=2).output


def test_every_mistake_has_its_file_line_and_rule(project):
    project.on_sqlite(TABLES, "t", "u")
    project.write("other.yaml", source_file({"type": "files", "path": "."}, "other"))
    for name, sql in {
        "unknown": "SELECT 1\nFROM shpo.t",
        "none": "SELECT 1",
        "both": "FROM shop.t,\n\nother",
        "which": "FROM shop",
        "missing": "-- é\nFROM shop.v",
        "syntax": "SELECT id\nFROM shop.t\nWHERE WHERE",
        "parameter": "FROM shop.t\nWHERE id > $watermark",
        "U": "FROM shop.t",
    }.items():
        project.model(sql, name)
    (project.folder / "ingest/wide.sql").write_text("FROM shop.t", encoding="utf-16")
    assert project.findings() == {
        "unknown": ("model-source", 2),
        "none": ("model-source", None),
        "both": ("model-source", 3),
        "which": ("model-table", 1),
        "missing": ("model-table", 2),
        "syntax": ("model-sql", 3),
        "parameter": ("model-sql", 2),
        "U": ("table-collision", None),
        "wide": ("syntax", None),
    }


def test_one_file_takes_its_own_models_and_carries_their_text(project):
    project.on_sqlite(TABLES).model("FROM SHOP", "mine").model("FROM my_other", "theirs")
    project.write("other.yaml", source_file({"type": "files", "path": "."}, "my-other"))
    (declared,) = load_sources(project.folder / "shop.yaml", {}).valid()
    sent = DeclaredSource.parse(json.loads(json.dumps(declared.source.reveal())), "source")
    assert [(m.name, m.file, m.sql) for m in sent.models] == [
        ("mine", "ingest/mine.sql", "FROM SHOP")
    ]


def test_models_that_are_beside_no_source_are_not_silently_left_out(project):
    project.on_sqlite(TABLES).model("FROM shop")
    (project.folder / "ingest").rename(project.folder.parent / "ingest")
    assert project.findings(project.folder.parent) == {"m": ("model-source", 1)}


def test_a_model_as_an_editor_saves_it(project):
    project.on_lines('{"a":";"}').model("")
    text = "\ufeff-- Größe;\r\nSELECT a || ';' AS \"b;\"\r\nFROM shop;;\r\n-- the end"
    (project.folder / "ingest/m.sql").write_bytes(text.encode())
    assert project.new() == [{"b;": ";;"}]


def test_the_source_schema_takes_the_examples():
    schema = jsonschema_rs.validator_for(json.loads(offtake("schema", "source").stdout))
    for name in ("users/sources.yaml", "windows/payments.yaml"):
        document = load(EXAMPLES / "models" / name, "source").data
        schema.validate(document)
        assert not schema.is_valid(document | {"model": "m.sql"})
