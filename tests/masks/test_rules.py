"""What each rule gives, from every kind of source and in every format."""

import datetime
import hmac
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bson import Decimal128
from hypothesis import given
from hypothesis import strategies as st

import offtake as library
from offtake import Engine
from offtake.keys import generate_key
from offtake.model.errors import InvalidJob
from tests.cli.commandline import offtake, sqlite
from tests.masks.tokens import KEY, direct, rows, token, write_lines

TEXTS = st.text(st.characters(codec="utf-8"), max_size=80)
EMAIL = 'å"da\\@example.com'


@given(values=st.lists(TEXTS | st.none(), min_size=1), key=st.text("kø", min_size=16, max_size=90))
def test_tokens_and_ends_are_those_of_the_plain_rules(tmp_path_factory, values, key):
    file = tmp_path_factory.getbasetemp() / "texts.ndjson"
    write_lines(file, *({"a": each, "b": each} for each in values))

    def ends(text):
        return "*" * len(text) if len(text) <= 3 else "*" * (len(text) - 3) + text[-3:]

    assert rows(file, "a=hash", "b=keepLast:3", env={"OFFTAKE_MASK_KEY": key}) == [
        {"a": None, "b": None} if each is None else {"a": token(each, key), "b": ends(each)}
        for each in values
    ]


def test_equal_values_give_equal_tokens_from_every_source(
    tmp_path, postgres_db, mariadb_db, mysql_db, mongodb_db
):
    table = "CREATE TABLE t (id int, email text, paid decimal(6, 2), gone text);"
    postgres_db.sql(f"{table} INSERT INTO t VALUES (7, '{EMAIL}', 1.50, NULL)")
    hexed = f"CONVERT(x'{EMAIL.encode().hex()}' USING utf8mb4)"
    for database in (mariadb_db, mysql_db):
        database.sql(f"{table} INSERT INTO t VALUES (7, {hexed}, 1.50, NULL)")
    with mongodb_db.server.client() as client:
        document = {"id": 7, "email": EMAIL, "paid": Decimal128("1.50"), "gone": None}
        client[mongodb_db.name].t.insert_one(document)
    (tmp_path / "t.csv").write_text('id,email,paid\n7,"å""da\\@example.com",1.50\n', "utf-8")

    wanted = {"id": token(7), "email": token(EMAIL), "paid": token("1.50")}
    masks = [f"{name}=hash" for name in wanted]
    first = generate_key(1)
    for keys in (first, f"{generate_key(2)},{first}"):
        env = {"OFFTAKE_KEYS": keys}
        assert rows(tmp_path / "t.csv", *masks, env=env) == [wanted]
        for database in (postgres_db, mariadb_db, mysql_db, mongodb_db):
            [row] = rows(database.url, *masks, "gone=hash", flags=["--table", "t"], env=env)
            row.pop("_id", None)
            assert row == wanted | {"gone": None}


async def test_each_tenant_has_its_own_tokens_and_none_can_make_anothers_key(tmp_path):
    planted = [{"a": text} for text in ("x", "tenant/acme", "\xfftenant/acme")]
    write_lines(tmp_path / "t.ndjson", *planted)
    engine, found = Engine(mask_key=KEY), {}
    data = {"mappedFields": {"f": {"t": ["*"]}}, "masks": {"f": {"t": {"a": "hash"}}}}
    connection = {"configName": "f", "type": "FILES", "path": str(tmp_path)}
    for tenant in ("default", "acme", "zenith"):
        await engine.connections.create(tenant, connection)
        result = await engine.extract(tenant, {"dataRequest": data})
        found[tenant] = [row["a"] for row in result.json()["f"]["t"]]
    assert len({tokens[0] for tokens in found.values()}) == 3
    assert found["default"][0] == token("x")
    guesses = (hmac.digest(bytes.fromhex(each), b"x", "sha256").hex() for each in found["default"])
    assert found["acme"][0] not in guesses

    keyless = Engine()  # which takes nothing from the environment
    await keyless.connections.create("acme", connection)
    with pytest.raises(InvalidJob, match="need a key"):
        await keyless.extract("acme", {"dataRequest": data})


def test_a_path_reaches_every_spelling_of_its_field(tmp_path):
    file = tmp_path / "t.ndjson"
    file.write_text(
        '{"a":{"b":"one","b":"two","c":1.50},"a":[{"B":"x","\\u0062":5},'
        '[[{"b":{"k":1}}]],3,null]}\n'
        '{"a.b":"flat","A":{"b":null},"b":"other"}\n{"a":{"b":"one","b":"two"}}\n{}\n'
    )
    assert rows(file, "a.b=hash") == [
        {"a": [{"B": token("x"), "b": token(5)}, [[{"b": token('{"k":1}')}]], 3, None]},
        {"a.b": token("flat"), "A": {"b": None}, "b": "other"},
        {"a": {"b": token("two")}},
        {},
    ]
    offtake("run", "--from", file, "--mask", "a.b=drop", "--out", tmp_path / "out")
    assert (tmp_path / "out/t/t.ndjson").read_text() == (
        '{"a":[{},[[{}]],3,null]}\n{"A":{},"b":"other"}\n{"a":{}}\n{}\n'
    )


def test_parquet_and_arrow_have_the_masked_types(tmp_path, postgres_db):
    postgres_db.sql(
        "CREATE TYPE who AS (born date, pin int, name text);"
        "CREATE TABLE t (id int, born date, photo bytea, pin int, doc jsonb, kin who[]);"
        "INSERT INTO t VALUES (1, '1990-01-02', 'hi', 1234, '{\"ssn\": 5, \"n\": 1}',"
        " ARRAY[('2000-01-01', 77, 'Bo')::who]), (NULL, NULL, NULL, NULL, 'null', NULL)"
    )
    masks = {"id": "hash", "born": "redact", "photo": "hash", "pin": "drop", "doc.ssn": "hash"}
    masks |= {"kin.pin": {"keepLast": 1}, "kin.name": "drop"}
    manifest = library.run(
        postgres_db.url, tables="t", masks=masks, format="parquet", out=tmp_path / "out"
    )
    [entry] = manifest.objects
    assert entry.masks == masks | {"kin.pin": "keepLast:1"}
    assert [(each.name, each.type) for each in entry.fields[:3]] == [
        ("id", "TEXT"),
        ("born", "date"),
        ("photo", "TEXT"),
    ]
    table = pq.read_table(tmp_path / "out" / entry.path)
    assert (
        table.to_pylist() == library.read(postgres_db.url, "t", masks=masks).read_all().to_pylist()
    )
    assert table.schema.field("born").type == pa.date32()
    first, second = table.to_pylist()
    assert json.loads(first.pop("doc")) == {"n": 1, "ssn": token(5)}
    kin = [{"born": datetime.date(2000, 1, 1), "pin": "*7"}]
    assert first == {"id": token(1), "born": None, "photo": token("aGk="), "kin": kin}
    assert set(second.values()) == {None}


def test_a_parquet_files_nested_columns_are_masked(tmp_path):
    pq.write_table(pa.table({"n": [1], "who": [{"pin": 12, "age": 3}]}), tmp_path / "t.parquet")
    found = library.read(tmp_path / "t.parquet", masks={"who.pin": "hash", "n": "hash"})
    assert found.read_all().to_pylist() == [{"n": token(1), "who": {"pin": token(12), "age": 3}}]


@pytest.fixture
def shop(tmp_path):
    sqlite(
        tmp_path / "shop.db",
        "CREATE TABLE people (email TEXT, note TEXT, raw BLOB); CREATE TABLE tags (name TEXT);"
        "INSERT INTO people VALUES ('a@b.c', '{}', 'text'); INSERT INTO tags VALUES ('new');",
    )
    return tmp_path / "shop.db"


def test_the_flag_is_for_each_table_and_query_that_has_the_field(shop):
    query = ["--query", "SELECT email FROM people"]
    for choice in (["--all"], ["--table", "people", "--table", "tags"]):
        found = direct("--from", shop, *choice, *query, "--mask", "email=hash")
        assert found["people"][0]["email"] == found["query"][0]["email"] == token("a@b.c")
        assert found["tags"] == [{"name": "new"}]
    assert rows(shop, "email=redact", flags=query) == [{"email": None}]
    shown = offtake("preview", "--from", shop, "--table", "people", "--mask", "email=keepLast=2")
    assert "***.c" in shown.stdout


def test_a_token_is_the_same_in_every_format(shop):
    [row] = library.read(shop, "people", masks={"raw": "hash"}).read_all().to_pylist()
    assert row["raw"] == rows(shop, "raw=hash", flags=["--table", "people"])[0]["raw"]


@pytest.mark.parametrize(
    ("flags", "key", "said"),
    [
        ("--table people --mask email=hash", "", "there is none"),
        ("--table people --mask email=hash", "short", "this one is shorter"),
        ("--table people --mask emial=drop", KEY, "Did you mean 'email'?"),
        ("--all --mask emial=drop", KEY, "No table has this field"),
        ("--table people --mask note.pin=drop", KEY, "not a document"),
        ("--table people --mask email=hsah", KEY, "Did you mean 'hash'?"),
        ("--table people --mask email=keepLast:0", KEY, "keepLast with 1 to"),
        ("--table tags --mask name=drop", KEY, "drop every field"),
        ("--table people --mask email", KEY, "FIELD=RULE"),
        ("--table people --mask email=drop --mask email=hash", KEY, "once for each field"),
        ("--table people --mask email=hash --type email=BIGINT", KEY, "takes no type"),
    ],
)
def test_a_mask_that_cannot_hold_is_refused(tmp_path, shop, flags, key, said):
    run = ["run", "--from", shop, "--out", tmp_path / "out", *flags.split()]
    assert said in offtake(*run, status=2, env={"OFFTAKE_MASK_KEY": key}).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--mask emial=drop", 1),
        ("--mask who.pni=drop", 1),
        ("--mask email.local=drop", 1),
        ("--mask emial=drop --fields email", 2),
        ("--mask who=keepLast:4 --fields who.pin", 2),
    ],
)
def test_a_field_that_no_document_has_fails_the_job(tmp_path, flags, status):
    file = write_lines(tmp_path / "t.ndjson", {"email": "a@b.c", "who": [{"pin": 1234}]})
    for command in (["run", "--out", tmp_path / "out"], ["preview"]):
        result = offtake(*command, "--from", file, *flags.split(), status=status)
        assert "a@b.c" not in result.output
    assert not (tmp_path / "out").exists()


def test_a_dropped_field_is_no_column_of_an_empty_table(tmp_path):
    file = write_lines(tmp_path / "t.ndjson")
    assert library.read(file, fields=["a", "b"], masks={"a": "drop"}).schema.names == ["b"]


def test_a_manifest_keeps_a_column_whose_name_only_starts_alike(tmp_path):
    (tmp_path / "t.csv").write_text("a,a.1\nx,y\n")
    [entry] = library.run(tmp_path / "t.csv", masks={"a": "drop"}, out=tmp_path / "out").objects
    assert [each.name for each in entry.fields] == ["a.1"]


@pytest.mark.parametrize(("holder", "parts"), [(0, 3), (1, 1), (2, 3)])
def test_documents_are_split_only_once_a_mask_has_met_its_field(tmp_path, holder, parts):
    for n in range(3):
        write_lines(
            tmp_path / f"in/t/{n}.ndjson", {"pin": 1234} if n == holder else {"age": 123 + n}
        )
    run = ["run", "--from", tmp_path / "in", "--table", "t", "--parts", 3, "--consistency", "part"]
    result = offtake(*run, "--mask", "pin=redact", "--out", tmp_path / "out")
    files = sorted(tmp_path.glob("out/in/t/*"))
    assert (len(files), "is one part" in result.stderr) == (parts, parts == 1)
    assert [json.loads(line) for each in files for line in each.read_text().splitlines()] == [
        {"pin": None} if n == holder else {"age": 123 + n} for n in range(3)
    ]


def test_rows_that_waited_for_a_rare_field_keep_their_order(tmp_path):
    early = [{"n": n, "text": "x" * 9000} for n in range(1500)]
    file = write_lines(tmp_path / "t.ndjson", *early, {"pin": 1}, *early[:200])
    assert rows(file, "pin=hash") == [*early, {"pin": token(1)}, *early[:200]]


def test_a_type_for_the_whole_document_comes_after_its_masks(tmp_path):
    file = write_lines(tmp_path / "t.ndjson", {"who": {"pin": 1234}})
    assert rows(file, "who.pin=redact", flags=["--type", "who=TEXT"]) == [{"who": '{"pin":null}'}]
