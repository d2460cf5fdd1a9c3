"""Nothing that a job or a source asks for gets round its connection's masks."""

import pytest

from offtake import Engine
from offtake.destinations.direct import DirectSink
from offtake.model.errors import InvalidInput, InvalidJob, ReadFailed, UnknownKey
from offtake.model.plan import Plan
from tests.cli.commandline import sqlite
from tests.masks.tokens import KEY, token, write_lines
from tests.pipeline.harness import in_background, job, sqlite_connection
from tests.rest.api import Answer, connection
from tests.service_sync.harness import open_service

TENANT = "default"
PEOPLE = """
CREATE TABLE people (id INTEGER PRIMARY KEY, email TEXT, born INTEGER, at INTEGER);
INSERT INTO people VALUES (1, 'a@b.c', 1990, 5); CREATE TABLE tags (name TEXT);
"""
MASKS = {"people": {"id": "hash", "email": "hash", "born": "redact"}}
ROW = {"id": token(1), "email": token("a@b.c"), "born": None, "at": 5}


class Bound:
    def __init__(self, document, masks):
        self.engine, self._document = Engine(mask_key=KEY), document | {"masks": masks}

    async def read(self, table, fields=("*",), ordered=False, **settings):
        if not await self.engine.connections.names(TENANT):
            await self.engine.connections.create(TENANT, self._document)
        data = {key: {"db": {table: value}} for key, value in settings.items()}
        data |= {} if "queries" in data else {"mappedFields": {"db": {table: fields}}}
        result = await self.engine.extract(TENANT, {"dataRequest": data, "ordered": ordered})
        tables = result.json()["db"]
        return tables if table == "*" else tables[table]


def files(folder, **keys):
    return {"configName": "db", "type": "FILES", "path": str(folder), **keys}


@pytest.fixture
def people(tmp_path):
    return Bound(sqlite_connection(tmp_path, PEOPLE) | {"allowQueries": True}, MASKS)


async def test_a_job_can_add_masks_and_lift_none(people):
    assert await people.read("people") == await people.read('"people"') == [ROW]
    assert (await people.read("*"))["people"] == [ROW]
    assert await people.read("people", ['"email"']) == [{"email": ROW["email"]}]
    assert await people.read("people", filters={"at": {"eq": [5]}}) == [ROW]
    added = {"id": "hash", "EMAIL": {"keepLast": 4}, "born": "hash", "at": "redact"}
    ends = "*" * 60 + ROW["email"][-4:]
    assert await people.read("people", masks=added) == [ROW | {"email": ends, "at": None}]


@pytest.mark.parametrize(
    "asked",
    [
        {"filters": {"email": {"like": ["a%"]}}},
        {"filters": {'"born"': {"gt": [1]}}, "fields": ["at"]},
        {"types": {"email": "BIGINT"}},
        {"ordered": True},
        {"queries": "SELECT email AS other FROM people"},
    ],
)
async def test_what_would_reveal_a_value_is_refused(people, asked):
    with pytest.raises(InvalidJob, match="mask"):
        await people.read("people", **asked)


@pytest.mark.parametrize(
    ("change", "table"),
    [("RENAME TO folk", "folk"), ("RENAME COLUMN email TO mail", "people")],
)
async def test_a_renamed_table_or_field_is_not_read(tmp_path, people, change, table):
    await people.read("people")  # which caches the schema
    sqlite(tmp_path / "db.sqlite", f"ALTER TABLE people {change}")
    with pytest.raises(InvalidJob, match="masks"):
        await people.read(table)


async def test_a_field_that_appears_after_planning_does_not_land_raw(tmp_path):
    engine, masks = Engine(mask_key=KEY), {"*": {"email": "hash"}}
    await engine.connections.create(TENANT, sqlite_connection(tmp_path, PEOPLE) | {"masks": masks})
    plan = await engine.plan(TENANT, job(["tags"]))
    sqlite(tmp_path / "db.sqlite", "ALTER TABLE tags ADD COLUMN email TEXT")
    with pytest.raises(ReadFailed, match="gained the field 'email'"):
        await engine.run(TENANT, plan, DirectSink(1000))


async def test_a_process_with_another_key_gives_no_tokens(tmp_path):
    planner, reader = Engine(mask_key=KEY), Engine(mask_key=KEY + "2")
    document = sqlite_connection(tmp_path, PEOPLE) | {"masks": MASKS}
    for engine in (planner, reader):
        await engine.connections.create(TENANT, document)
    sent = (await planner.plan(TENANT, job(["people"]))).model_dump_json()
    assert KEY not in sent
    with pytest.raises(UnknownKey, match="same OFFTAKE_MASK_KEY"):
        await reader.run(TENANT, Plan.model_validate_json(sent), DirectSink(1000))


async def test_partitions_parents_and_children_have_the_same_rows(postgres_db):
    postgres_db.sql(
        "CREATE TABLE p (n int, email text) PARTITION BY LIST (n); CREATE SCHEMA old;"
        "CREATE TABLE old.p1 PARTITION OF p FOR VALUES IN (1); INSERT INTO p VALUES (1, 'x');"
        "CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);"
        "CREATE TABLE a (email text); CREATE TABLE b (email text);"
        "CREATE TABLE child (pin int) INHERITS (a, b); INSERT INTO child VALUES ('x', 1);"
        "CREATE TABLE apart AS SELECT 'x' AS email"
    )
    for masked, names in {
        "public.p": ["p", "public.p", "old.p1"],
        "old.*": ["p"],
        "p2": ["p"],
        "a": ["a", "b", "child"],
        "child": ["a", "b"],
    }.items():
        bound = Bound(postgres_db.connection(), {masked: {"email": "hash"}})
        for name in names:
            assert (await bound.read(name))[0]["email"] == token("x"), (masked, name)
        assert await bound.read("apart") == [{"email": "x"}]
    for masked, read in (("p2", "p"), ("child", "a")):
        with pytest.raises(InvalidJob, match="No such field"):
            await Bound(postgres_db.connection(), {masked: {"emial": "hash"}}).read(read)


async def test_no_path_to_a_documents_field_reveals_it(mongodb_db):
    with mongodb_db.server.client() as client:
        client[mongodb_db.name].t.insert_many(
            [
                {"_id": 1, "kin": [{"email": "x", "n": 1}], "cards": {"4111": "visa"}},
                {"_id": 2, "kin": {"email": "y"}},
                {"_id": 3},
            ]
        )
    document = mongodb_db.connection()
    bound = Bound(document, {"t": {"kin.email": "hash", "cards": {"keepLast": 1}}})
    first = {"filters": {"_id": {"eq": [1]}}}
    assert await bound.read("t", ["kin"], **first) == [{"kin": [{"email": token("x"), "n": 1}]}]
    assert await bound.read("t", ["kin.email"], **first) == [{"kin": [{"email": token("x")}]}]
    assert await bound.read("t", filters={"_id": {"eq": [3]}}) == [{"_id": 3}]
    for name in ("kin", "kin.email", "kin.0.email", '"kin".email', "KIN.email.x", "cards.4111"):
        with pytest.raises(InvalidJob, match="would reveal"):
            await bound.read("t", ["_id"], filters={name: {"eq": ["x"]}})
    with pytest.raises(InvalidJob, match="masked whole"):
        await bound.read("t", ["cards.4111"])
    assert "4111" not in (await bound.engine.discover(TENANT, "db")).model_dump_json()

    misspelt = Bound(document, {"t": {"crads": "drop"}})
    with pytest.raises(InvalidJob, match="cannot be found"):
        await misspelt.read("t", ["cards"])
    with pytest.raises(ReadFailed, match="crads"):
        await misspelt.read("t")


@pytest.mark.parametrize("key", ["people", "*"])
async def test_another_table_of_the_same_file_has_its_masks(tmp_path, key):
    (tmp_path / "people.csv").write_text("email,n\nx,1\n")
    (tmp_path / "other.csv").write_text("n\n1\n")
    tables = {
        "people": {"match": "people.csv"},
        "every": {"match": "*.csv"},
        "renamed": {"match": "p*.csv", "columns": ["a", "b"], "header": True},
        "other": {"match": "other.csv"},
    }
    bound = Bound(files(tmp_path, tables=tables), {key: {"email": "hash"}})
    assert [row["email"] for row in await bound.read("every")] == [None, token("x")]
    assert await bound.read("other") == [{"n": "1"}]
    with pytest.raises(InvalidJob, match="No such field"):
        await bound.read("renamed")


async def test_a_folder_that_holds_a_value_names_no_table(tmp_path):
    write_lines(tmp_path / "email=ada/1.ndjson", {"n": 1})
    with pytest.raises(InvalidInput, match="named after a folder") as refusal:
        await Bound(files(tmp_path), {"*": {"email": "hash"}}).read("*")
    assert "ada" not in str(refusal.value)


async def test_a_child_resource_masks_what_it_copies_from_its_parent(api):
    replies = {"/items": [{"id": "ada", "at": 5}], "/items/ada/notes": [{"id": 1}]}
    api.answer = lambda asked: {"items": replies.get(asked.path, [{"id": 2}])}
    extract = {"recordsPath": "$.items", "idPath": "$.id"}
    document = connection(api.url, {"extract": extract | {"updatedAtPath": "$.at"}})
    for name, parent, path in (("notes", "items", "/items"), ("likes", "notes", "/notes")):
        fetch = {"path": f"{path}/{{{{ parent.id }}}}/{name}", "extract": extract}
        document["resources"].append({"name": name, "parent": parent, "fetch": fetch})
    bound = Bound(document, {"items": {"id": "hash", "at": "drop"}})
    assert await bound.read("notes") == [{"_parent_id": token("ada"), "id": 1}]
    assert await bound.read("likes") == [
        {"_parent_id": 1, "_parent_parent_id": token("ada"), "id": 2}
    ]
    with pytest.raises(InvalidJob, match="would reveal"):
        await bound.read("notes", filters={"_parent_id": {"eq": ["ada"]}})

    good = api.answer
    api.answer = lambda asked: Answer(b"no ada", 404) if "ada" in asked.path else good(asked)
    with pytest.raises(ReadFailed) as failure:
        await bound.read("notes")
    assert "ada" not in f"{failure.value} {failure.value.quote}"


@pytest.mark.parametrize(
    "entry",
    [
        {"cursor": "born"},
        {"key": ["born"], "cursor": "at"},
        {"filters": {"email": {"eq": ["a@b.c"]}}},
        {"name": None, "as": "q", "query": "SELECT 1 AS n"},
    ],
)
def test_a_source_is_bound_as_a_job_is(tmp_path, project, entry):
    document = sqlite_connection(tmp_path, PEOPLE) | {"masks": MASKS, "allowQueries": True}
    project.on_connection(document, {"name": "people"} | entry)
    assert "mask" in project.sync(status=2)["error"]["message"]
    project.on_connection(document, {"name": "people", "cursor": "at", "key": ["email"]})
    assert project.new() == [ROW]


def test_a_model_sees_only_masked_values(tmp_path, project):
    project.on_connection(sqlite_connection(tmp_path, PEOPLE) | {"masks": MASKS}, "people")
    (project.folder / "ingest").mkdir()
    (project.folder / "ingest/seen.sql").write_text(
        "SELECT upper(id) AS id, email LIKE '%@%' AS is_raw, born + 1 AS born FROM shop.people"
    )
    assert project.new() == [{"id": token(1).upper(), "is_raw": False, "born": None}]


async def test_a_stored_connection_keeps_its_masks_until_they_are_removed_by_name(tmp_path):
    async with (
        in_background(open_service(tmp_path, mask_key=KEY)) as service,
        service.pipeline.roles(),
    ):
        call, path = service.http.call, "/v1/connections/db"
        await call(200, "PATCH", path, {"masks": {"t": {"at": "hash"}}})
        whole = {"configName": "db", "type": "SQLITE", "path": str(tmp_path / "db.sqlite")}
        for changes in (whole, {"masks": {}}, {"masks": {"t": {}}}, await call(200, "GET", path)):
            assert (await call(200, "PATCH", path, changes))["masks"] == {"t": {"at": "hash"}}
        await call(405, "PUT", path, whole)

        await service.apply(read={"tables": ["t"]}, incremental={"cursor": "id"})
        assert (await service.sync())["status"] == "completed"
        assert [row["at"] for row in service.landed()] == [token(10), token(20)]

        await call(200, "PATCH", path, {"masks": None})
        assert (await service.sync())["error"]["code"] == "drifted"
        assert (await service.sync(acceptDrift=True))["status"] == "completed"
        assert [row["at"] for row in service.landed()[2:]] == [10, 20]


async def test_a_masked_job_is_no_repeat_of_one_with_other_masks(tmp_path):
    async with in_background(open_service(tmp_path)) as service:
        ids = set()
        for masks in ({}, {"at": "hash"}, {"at": {"keepLast": 1}}, {"at": {"keepLast": 2}}):
            data = {"mappedFields": {"db": {"t": ["*"]}}, "masks": {"db": {"t": masks}}}
            ids.add(await service.pipeline.submit({"dataRequest": data}))
        assert len(ids) == 4
