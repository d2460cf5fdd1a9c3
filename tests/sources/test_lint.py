import copy

import jsonschema_rs
import pytest
import yaml

from offtake.documents import json
from offtake.sources.files import load_sources
from offtake.sources.model import DeclaredSource
from offtake.sources.schema import source_schema
from tests.cli.commandline import EXAMPLES, offtake

WAREHOUSE = EXAMPLES / "sources/warehouse.yaml"
GOOD = yaml.safe_load(WAREHOUSE.read_text())
SCHEMAS = {"schemas": ["*"]}


def lint(tmp_path, document, status):
    text = document if isinstance(document, str) else yaml.safe_dump(document)
    (tmp_path / "source.yaml").write_text(text)
    result = offtake("source", "lint", tmp_path, "--json", status=status)
    assert "hunter2" not in result.output
    return json.loads(result.stdout)["findings"]


def changed(**spec):
    document = copy.deepcopy(GOOD)
    document["spec"] = {k: v for k, v in (document["spec"] | spec).items() if v is not None}
    return document


def only(**spec):
    return GOOD | {"spec": spec}


def tables(*names):
    return changed(read={"tables": list(names)})


def rest(**keys):
    resources = [{"name": "a", "fetch": {"path": "/a"}}]
    keys = {"defaults": {"baseUrl": "https://api.example.com"}, "resources": resources} | keys
    return only(type="rest", **keys)


def schedule(**keys):
    return changed(schedule={"cron": "0 * * * *"} | keys)


@pytest.mark.parametrize(
    ("document", "rule", "key"),
    [
        *(
            (changed(**{key: None}), "source-type-field", key)
            for key in ("type", "engine", "host", "port", "database", "credentials")
        ),
        (changed(read={}), "source-tables", "tables"),
        (changed(read={"tables": ["public.a"], "exclude": ["b"]}), "source-tables", "exclude"),
        (changed(read={"schema": ["public"]}), "unknown-key", "schema"),
        (tables({"query": "SELECT 1"}), "invalid-value", 0),
        (tables({"name": "public.a", "fields": []}), "invalid-value", 0),
        (tables("public.a", {"name": "public.b", "as": "a"}), "table-collision", 1),
        (tables("public.a", {"name": "public.a", "as": "b"}), "table-collision", 1),
        (rest(read={"tables": [{"name": "a", "cursor": "at"}]}), "source-type-field", "cursor"),
        (only(type="jdbc", url="sqlite:///a.db", read=SCHEMAS), "source-type-field", "url"),
        (only(type="jdbc", url="postgres://a:hunter2@h/d", read=SCHEMAS), "inline-secret", "url"),
        (
            only(type="jdbc", url="postgres://a@h/d?password=hunter2", read=SCHEMAS),
            "inline-secret",
            "url",
        ),
        (only(type="jdbc", url="a:hunter2@h/d", read=SCHEMAS), "invalid-value", "url"),
        (changed(engine="oracle"), "source-type-field", "engine"),
        (changed(type="kafka"), "source-type-field", "type"),
        (changed(mode="cdc"), "source-mode", "mode"),
        (changed(port="many"), "invalid-value", "port"),
        (changed(hots="x"), "unknown-key", "hots"),
        (changed(credentials={"user": "a; DROP", "secretRef": "a"}), "source-user", "user"),
        (changed(credentials={"user": "a", "secretRef": "../hunter2"}), "secret-ref", "secretRef"),
        (changed(database={"secretRef": "a"}), "secret-ref", "database"),
        (
            rest(resources=[{"name": "a", "fetch": {"path": {"secretRef": "a"}}}]),
            "secret-ref",
            "path",
        ),
        (changed(password="hunter2"), "inline-secret", "password"),
        (changed(read=None), "source-tables", "tables"),
        (tables(*(f"public.t{n}" for n in range(10_001))), "source-tables", "tables"),
        (tables("public.*"), "table-pattern", 0),
        (tables("orders"), "table-name", 0),
        (tables("public.Orders", "billing.orders"), "table-collision", 1),
        (changed(incremental={"lookback": "1h"}), "incremental-cursor", "cursor"),
        (changed(land={"schema": "../up"}), "invalid-value", "schema"),
        (changed(drift="ignore"), "invalid-value", "drift"),
        (schedule(overlap="queue"), "schedule-overlap", "overlap"),
        (schedule(maxConcurrentRuns=2), "schedule-overlap", "maxConcurrentRuns"),
        (schedule(maxQueuedRuns=0), "schedule-overlap", "maxQueuedRuns"),
        (schedule(cron="61 * * * *"), "invalid-value", "cron"),
        (schedule(timeZone="Mars/Base"), "invalid-value", "timeZone"),
        (GOOD | {"apiVersion": "offtake/v2"}, "invalid-value", "apiVersion"),
        (rest(incremental={"cursor": "at"}), "source-type-field", "incremental"),
        (rest(auth={"type": "bearer", "token": "hunter2"}), "inline-secret", "token"),
        (
            rest(defaults={"baseUrl": "https://a.example", "headers": {"X-Api-Key": "hunter2"}}),
            "inline-secret",
            "X-Api-Key",
        ),
        (only(type="connection", read={"tables": ["a"]}), "required-key", "connection"),
        ({"sources": [{"name": "a", "type": "s3"}]}, "required-key", "bucket_name"),
        ({"sources": [{"name": "a", "type": "http"}]}, "required-key", "endpoint"),
        ({"sources": [{"name": "a", "type": "ftp"}]}, "source-type-field", "type"),
    ],
)
def test_a_mistake_is_one_finding_with_its_rule(tmp_path, document, rule, key):
    (finding,) = lint(tmp_path, document, status=2)
    assert (finding["rule"], finding["path"][-1]) == (rule, key)
    assert finding["line"]
    assert finding["fix"]


def test_two_sources_that_land_in_one_folder_are_refused(tmp_path):
    other = tables("public.Orders", "public.items") | {"metadata": {"name": "other"}}
    (tmp_path / "other.yaml").write_text(yaml.safe_dump(other))
    (finding,) = lint(tmp_path, GOOD, status=2)
    assert finding["rule"] == "table-collision"
    assert "/orders" in finding["detail"]


def test_every_finding_is_shown_with_file_and_line(tmp_path):
    text = WAREHOUSE.read_text().replace("postgres", "db2").replace("batch", "stream")
    (tmp_path / "a.yaml").write_text(text)
    (tmp_path / "b.yml").write_text("a: [")
    first, second, third, total = offtake("source", "lint", tmp_path, status=2).stdout.splitlines()
    assert first.startswith(f"{tmp_path}/a.yaml:6: error [source-type-field] spec.engine:")
    assert "type: connection" in first
    assert "[source-mode]" in second
    assert "b.yml" in third
    assert total == "0 valid sources, 3 errors, 0 warnings."


@pytest.mark.parametrize(
    ("lookback", "seconds"),
    [
        *{"90s": 90, "1h30m": 5400, "0s": 0, 0: 0, "1.5h": 5400, "0.1s": 1, "1d": 86_400}.items(),
        *{"2 hours": 7200, "1w": 604_800, "1 Day, 1 hr and 30 mins": 91_800}.items(),
        *dict.fromkeys(
            [120, "1M", "1 month", "-1h", "1h30", "1,5h", "500ms", "", True], "all"
        ).items(),
    ],
)
def test_a_lookback_that_cannot_be_read_is_only_a_warning(tmp_path, lookback, seconds):
    findings = lint(tmp_path, changed(incremental={"cursor": "a", "lookback": lookback}), 0)
    assert [each["severity"] for each in findings] == ["warning"] * (seconds == "all")
    (declared,) = load_sources(tmp_path, {}).valid()
    assert declared.source.incremental.lookback_seconds == seconds


def test_two_sources_cannot_share_a_name(tmp_path):
    (tmp_path / "a.yaml").write_text(
        yaml.safe_dump(GOOD | {"apiVersion": "runninglake.io/v1alpha1"})
    )
    assert [each["rule"] for each in lint(tmp_path, GOOD, status=2)] == ["source-name"]


def test_no_value_of_any_key_can_crash_lint(tmp_path):
    def variants(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            held = node[key]
            for node[key] in (None, 5, [[]], {"secretRef": {}}):
                yield
            node[key] = held
            if isinstance(held, dict | list):
                yield from variants(held)

    for name in ("warehouse", "crm", "short"):
        document = yaml.safe_load((EXAMPLES / f"sources/{name}.yaml").read_text())
        for _ in variants(document):
            (tmp_path / "a.yaml").write_bytes(json.dumps(document))
            loaded = load_sources(tmp_path / "a.yaml", {}, secrets=False)
            assert loaded.declared or loaded.errors


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "s3", "url": "s3://drop/in"},
        {"type": "jdbc", "url": "mysql://reader:${UNSET}@db/shop", "read": SCHEMAS},
        {
            "type": "jdbc",
            "url": "postgresql://reader@db/shop",
            "credentials": {"secretRef": "reader"},
            "incremental": {"lookback": "1h"},
            "read": {
                "schemas": ["public"],
                "exclude": ["audit_*"],
                "tables": [
                    {"name": "a.t", "as": "u", "cursor": "at", "key": ["id"], "fields": ["id"]},
                    {"name": "b.t", "cursor": None, "filters": {"id": {"ne": [None, 1.5]}}},
                    {"as": "q", "query": "SELECT 1"},
                ],
            },
        },
    ],
)
def test_urls_and_settings_pass_lint_and_the_json_schema_and_reach_a_service_whole(tmp_path, spec):
    assert lint(tmp_path, only(**spec), 0) == []
    jsonschema_rs.Draft202012Validator(source_schema()).validate(only(**spec))
    (declared,) = load_sources(tmp_path, {"UNSET": "hunter2"}).valid()
    assert (
        DeclaredSource.parse(json.loads(json.dumps(declared.source.reveal())), "it")
        == declared.source
    )
    assert b"hunter2" not in json.dumps(declared.source.model_dump())


def test_the_examples_pass_lint_and_the_json_schema():
    assert "0 errors, 0 warnings" in offtake("source", "lint", EXAMPLES / "sources").stdout
    validator = jsonschema_rs.Draft202012Validator(source_schema())
    for file in (EXAMPLES / "sources").glob("*.yaml"):
        validator.validate(yaml.safe_load(file.read_text()))
    assert not validator.is_valid(changed(hots="x"))


def test_a_source_survives_storage_and_shows_no_secret(tmp_path):
    fetch = {"name": "a", "type": "http", "endpoint": "https://a.example/?k=hunter2"}
    (tmp_path / "a.json").write_bytes(json.dumps({"sources": [fetch]}))
    (declared,) = load_sources(tmp_path / "a.json", {}).valid()
    assert "hunter2" not in declared.source.model_dump_json()
    variables = {"AWS_KEY_ID": "id", "AWS_KEY": "hunter2"}
    for declared in load_sources(EXAMPLES / "sources", variables).valid():
        source = declared.source
        assert "hunter2" not in repr(source) + source.model_dump_json()
        stored = DeclaredSource.parse(json.loads(json.dumps(source.reveal())), "source")
        assert stored == source
        if source.name == "exports":
            assert stored.connect(None).reveal()["secretAccessKey"] == "hunter2"
