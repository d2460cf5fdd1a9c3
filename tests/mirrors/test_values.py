"""Keys and names that are easy to take for one another, and writers that do not wait."""

import pytest

from offtake.engine.core import Core
from tests.mirrors.mirrored import BY_CURSOR, SCRIPT, WAL

EQUAL = {"missing": 0, "extra": 0, "different": 0}


@pytest.mark.parametrize(
    ("type_", "keys"),
    [
        ("float8", ["NaN", "Infinity", "-Infinity", "0.1", "0.10000000000000002"]),
        ("timestamptz", [f"2026-01-05 10:00:00.00000{n}Z" for n in range(4)]),
        ("text", ["null", '"null"', "a,b", "", "x" * 2000 + "a", "x" * 2000 + "b"]),
    ],
)
def test_keys_that_are_nearly_alike(project, postgres_db, type_, keys):
    rows = ", ".join(f"('{key}', {at}, '2020-01-05Z')" for at, key in enumerate(keys))
    script = f"""CREATE TABLE t (id {type_} PRIMARY KEY, n int, at timestamptz);
        INSERT INTO t VALUES {rows}"""
    project.on_server(postgres_db, script, incremental=BY_CURSOR).sync()
    project.sql("DELETE FROM t WHERE n = 0; UPDATE t SET n = 9, at = '2021-01-05Z' WHERE n = 1")

    assert project.extent() == {"whole": False, "removed": 1}
    assert sorted(row["n"] for row in project.rows()) == [*range(2, len(keys)), 9]
    assert project.extent("--compare")["compared"] == EQUAL


def test_a_key_that_changes_to_one_that_its_collation_takes_for_equal(project):
    script = """CREATE TABLE t (id text COLLATE NOCASE PRIMARY KEY, at integer);
        INSERT INTO t VALUES ('a', 1), ('b', 1)"""
    project.on_sqlite(script, incremental=BY_CURSOR).sync()
    project.sql("UPDATE t SET id = 'A', at = 2 WHERE id = 'a'")

    assert not project.extent()["whole"]
    assert project.rows() == project.source()


def test_names_with_dots_and_a_key_within_an_object(project, mongodb_db):
    connection = mongodb_db.connection() | {"options": {"authSource": "admin"}}
    with mongodb_db.server.client() as client:
        collection = client[mongodb_db.name].t
        same = {"x.y": 1, "e": {}, "c": {"v": 1, "V": 2}}
        collection.insert_many([{"_id": n, "o": {"k": n, "at": -99999}} | same for n in range(30)])
        collection.insert_one({"_id": 99, "o": {"k": 99, "at": 1}})
        table = {"name": "t", "key": ["o.k"]}
        project.on_connection(connection, table, incremental={"cursor": "o.at"}).sync()
        collection.replace_one({"_id": 1}, {"o": {"k": 1, "at": 2, "more": True}})
        collection.delete_one({"_id": 2})

        assert project.extent("--compare") == {"whole": False, "removed": 1, "compared": EQUAL}
        assert project.rows() == project.by_polars()

        collection.update_one({"_id": 3}, {"$set": {"o.at": -88888}})
        assert project.extent()["reason"] == "it has rows that its cursor did not show"


@pytest.mark.parametrize("tables", [["t"], ["t", "u"]])
@pytest.mark.parametrize("server", ["sqlite", "mariadb_db", "postgres_db"])
def test_writes_during_a_comparison_are_no_difference(
    project, request, monkeypatch, server, tables
):
    script = f"{SCRIPT}; CREATE TABLE u (id integer PRIMARY KEY, at integer)"
    if server == "sqlite":
        project.on_sqlite(WAL + script, *tables, incremental=BY_CURSOR)
    else:
        database = request.getfixturevalue(server)
        schema = "public" if server == "postgres_db" else database.name
        read = {"tables": [f"{schema}.{name}" for name in tables]}
        project.on_server(database, script, incremental=BY_CURSOR, read=read)
    project.sync()
    original, written = Core.batches, []

    async def then_write(core, tenant, step, *rest, **keys):
        reading = await original(core, tenant, step, *rest, **keys)
        if step.relation == "t":
            written.append(100 + len(written))
            project.sql(f"INSERT INTO t VALUES ({written[-1]}, {written[-1]}, 'meanwhile')")
        return reading

    monkeypatch.setattr(Core, "batches", then_write)

    assert project.extent("--compare")["compared"] == EQUAL
    assert (len(written), len(project.rows())) == (3, 3)


def test_nor_are_they_where_the_source_has_no_snapshot(project, mongodb_db, monkeypatch):
    connection = mongodb_db.connection() | {"options": {"authSource": "admin"}}
    with mongodb_db.server.client() as client:
        collection = client[mongodb_db.name].t
        collection.insert_many([{"_id": n, "at": n * 100_000, "v": 0} for n in range(40)])
        project.on_connection(connection, incremental=BY_CURSOR).sync()
        original, turns = Core.batches, iter(range(13))

        async def then_write(*given, **keys):
            reading = await original(*given, **keys)
            turn = next(turns)
            collection.update_one({"_id": turn}, {"$set": {"at": 5_000_000 + turn}})
            collection.delete_one({"_id": 13 + turn})
            collection.insert_one({"_id": 100 + turn, "at": 5_000_000 + turn, f"new{turn}": 1})
            return reading

        with monkeypatch.context() as patch:
            patch.setattr(Core, "batches", then_write)
            assert project.extent("--compare")["compared"] == EQUAL

        collection.update_one({"_id": 30}, {"$set": {"v": 1}})
        assert project.extent("--compare", status=1)["compared"] == EQUAL | {"different": 1}
        assert project.extent("--compare")["compared"] == EQUAL
        assert len(project.rows()) == collection.count_documents({})
