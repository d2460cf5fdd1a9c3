"""Dynamic typing, dates as text, and the file itself."""

import asyncio
import sqlite3
import tracemalloc
from contextlib import closing
from decimal import Decimal

import pytest

import offtake
from offtake.connectors.access import Access
from offtake.model.errors import (
    AccessRefused,
    DeadlineExceeded,
    InexactValue,
    ReadFailed,
    ReadInterrupted,
)
from offtake.testing import MemorySink, SourceClient

ENDLESS = """
    CREATE VIEW endless AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n)
    SELECT id FROM n WHERE id < 0
"""


def fill(db, declared, values):
    rows = ", ".join(f"({value})" for value in values)
    db.sql(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared}); INSERT INTO t (v) VALUES {rows}"
    )


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        (
            "",
            {
                "9223372036854775807": "9223372036854775807",
                "0.1 + 0.2": "0.30000000000000004",
                "1.0": "1.0",
                "9e999": '"Infinity"',
                "-9e999": '"-Infinity"',
                "x'00ff0a5c'": '"AP8KXA=="',
                "x''": '""',
                "'a' || char(0, 10) || '\\'": r'"a\u0000\n\\"',
                "NULL": "null",
            },
        ),
        ("INTEGER", {"1": "1", "1.5": "1.5", "'n/a'": '"n/a"'}),
        ("TEXT", {"'Inf'": '"Inf"', "'007'": '"007"', "x'61'": '"YQ=="'}),
        ("BOOLEAN", {"1": "true", "0": "false", "7": "7", "'yes'": '"yes"'}),
        ("DATETIME", {"'2026-01-31 09:30:00'": '"2026-01-31 09:30:00"', "17": "17"}),
        (
            "JSON",
            {
                '\'{"i":36893488147419103233,\r\n"d":1e999}\'': (
                    '{"i":36893488147419103233,  "d":1e999}'
                ),
                "'{broken'": '"{broken"',
                "'1},{\"id\":2'": r'"1},{\"id\":2"',
                "'5'": "5",
            },
        ),
    ],
)
async def test_a_value_is_given_as_stored(db, client, declared, values):
    fill(db, declared, values)
    lines = (await client.extract("t", ["v"])).data.decode().split("\n")[:-1]
    assert lines == [f'{{"v":{expected}}}' for expected in values.values()]


async def test_text_that_is_not_utf8_fails_naming_its_field(db, client):
    fill(db, "TEXT", ["'fine'", "'s3cret' || CAST(x'e9' AS TEXT)"])
    with pytest.raises(InexactValue, match=r"'v' of db\.t") as caught:
        await client.rows("t")
    assert "s3cret" not in str(caught.value)


async def test_a_utf16_file_comes_out_as_utf8(db, client):
    db.sql("PRAGMA encoding = 'UTF-16'; CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('é😀')")
    assert await client.rows("t", where={"v": {"like": ["é_"]}}) == [{"v": "é😀"}]


@pytest.mark.parametrize("encoding", ["UTF-16le", "UTF-16be"])
async def test_text_in_a_utf16_file_is_ordered_by_code_point(db, client, encoding):
    db.sql(f"""
        PRAGMA encoding = '{encoding}'; CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT);
        INSERT INTO t (v) VALUES ('a'), ('Ā'), ('ﬀ'), ('😀')
    """)
    assert await client.ids("t", {"v": {"lt": ["b"]}}) == [1]
    assert await client.ids("t", {"v": {"gt": ["ﬀ"]}}) == [4]


async def test_booleans_stored_as_words_are_never_dropped_by_a_filter(db, client):
    fill(db, "BOOLEAN", ["1", "'t'", "'TRUE'", "0", "'f'", "'false'", "''", "NULL"])
    assert await client.ids("t", {"v": {"eq": [True]}}) == [1, 2, 3]
    assert await client.ids("t", {"v": {"gt": [False]}}) == [1, 2, 3]
    assert await client.ids("t", {"v": {"ne": [False]}}) == [1, 2, 3, 7]
    db.sql("INSERT INTO t (v) VALUES ('ja')")
    with pytest.raises(ReadFailed, match=r"'v' of db\.t .* not true or false"):
        await client.ids("t", {"v": {"eq": [True]}})


async def test_every_kind_of_table(db, client):
    db.sql("""
        CREATE TABLE made (id INTEGER PRIMARY KEY AUTOINCREMENT, twice INT AS (id * 2),
            kept INT AS (id + 1) STORED);
        INSERT INTO made (id) VALUES (4);
        CREATE TABLE "a.b" (x, y, PRIMARY KEY (y, x)) WITHOUT ROWID;
        INSERT INTO "a.b" VALUES (1, 2), (2, 1);
        CREATE VIEW seen AS SELECT id, id + 0.5 AS half FROM made;
        CREATE TABLE gone (id); CREATE VIEW broken AS SELECT * FROM gone; DROP TABLE gone;
    """)
    tables = await client.tables()
    assert (list(tables), tables["seen"].kind) == (['"a.b"', "made", "seen"], "view")
    assert await client.rows("made") == [{"id": 4, "twice": 8, "kept": 5}]
    assert await client.rows("a.b", ordered=True) == [{"x": 2, "y": 1}, {"x": 1, "y": 2}]
    assert await client.ids("seen", {"half": {"gt": [4]}}) == [4]


@pytest.mark.parametrize(
    ("declared", "values", "filters"),
    [
        (
            "INTEGER",
            ["1", "1.25", "''", "'n/a'", "9e999"],
            [("gt", [1.2], [2, 5]), ("eq", [1.25], [2]), ("ne", [1], [2, 3, 4, 5])],
        ),
        ("REAL", ["0.1", "-9e999"], [("eq", ["NaN", "-Infinity"], [2]), ("ne", ["NaN"], [1, 2])]),
        (
            "NUMERIC",
            ["0.1", "1e300"],
            [("gte", [Decimal("0.1000000000000000000001")], [2]), ("lt", [10**400], [1, 2])],
        ),
        ("", ["7", "'7'", "'a'"], [("eq", [7], [1]), ("eq", ["7"], [2]), ("lt", ["b"], [2, 3])]),
        (
            "TEXT COLLATE NOCASE",
            ["'Ann'", "'bo'"],
            [("in", ["ANN", "bo"], [2]), ("like", ["B%"], [2]), ("gt", ["Z"], [2])],
        ),
        ("TEXT COLLATE RTRIM", ["'a'", "'a '"], [("ne", ["a"], [2])]),
        ("TEXT", ["'a' || char(0) || 'b'", "'a'"], [("like", ["a"], [2]), ("like", ["%b"], [1])]),
        (
            "DATETIME",
            [
                "'2026-01-31 09:30:00'",
                "'2026-01-31T09:30:00.000'",
                "'2026-01-31T10:30+01:00'",
                "'2026-01-31 09:30:00.000001'",
                "'2026-01-31'",
                "''",
            ],
            [
                ("eq", ["2026-01-31T09:30:00"], [1, 2, 3]),
                ("gt", ["2026-01-31 09:30"], [4]),
                ("lt", ["2026-01-31T00:00:01"], [5]),
                ("in", ["2026-01-31", "2026-03-01"], [1, 2, 3, 4, 5]),
            ],
        ),
        ("DATE", ["'2026-01-31'", "'2026-01-31 00:00:00'"], [("lte", ["2026-01-31"], [1, 2])]),
        ("TIME", ["'09:30'", "'09:30:00.000000'", "'10:00'"], [("eq", ["09:30:00"], [1, 2])]),
    ],
)
async def test_filters_go_by_the_declared_type(db, client, declared, values, filters):
    fill(db, declared, values)
    for operator, given, expected in filters:
        assert await client.ids("t", {"v": {operator: given}}) == expected, (operator, given)


@pytest.mark.parametrize("value", ["1769851800", "'31/01/2026'"])
async def test_a_date_that_cannot_be_read_fails_rather_than_drop_its_row(db, client, value):
    fill(db, "DATETIME", [value])
    with pytest.raises(ReadFailed, match=r"'v' of db\.t cannot be filtered"):
        await client.ids("t", {"v": {"gt": ["2020-01-01"]}})


@pytest.mark.parametrize(
    ("url", "path"),
    [("sqlite:///my%20shop.db", "my shop.db"), ("sqlite:////var/my shop.db", "/var/my shop.db")],
)
def test_urls(url, path):
    connection = offtake.connection_from_url(url)
    assert (connection.config_name, connection.path) == ("my_shop", path)


def test_a_url_with_two_slashes_says_how_to_write_it():
    with pytest.raises(offtake.InvalidInput, match="four slashes"):
        offtake.connection_from_url("sqlite://data/shop.db")


async def test_an_absolute_path_after_three_slashes_says_how_to_write_it():
    connection = offtake.connection_from_url("sqlite:///var/data/db.db")
    assert "four slashes" in (await SourceClient(connection).test()).error.fix


async def test_a_missing_file_is_never_created(db, client):
    assert (await client.test()).cause == "database"
    assert list(db.path.parent.iterdir()) == []


async def test_another_kind_of_file_is_named_as_such(db, client):
    db.path.write_text("id,name\n" * 100)
    assert "not a SQLite database" in (await client.test()).error.message


async def test_a_damaged_file_is_never_a_short_result(db, client):
    fill(db, "TEXT", ["hex(zeroblob(500))"] * 100)
    with db.path.open("r+b") as file:
        file.seek(4096 * 20)
        file.write(b"\xff" * 4096)
    with pytest.raises(ReadFailed, match="damaged"):
        await client.rows("t")


async def test_only_files_under_a_root_are_read(db, tmp_path):
    fill(db, "", ["1"])
    assert await SourceClient(db.connection(), Access(file_roots=(tmp_path,))).ids("t") == [1]
    with pytest.raises(AccessRefused):
        await SourceClient(db.connection(), Access(file_roots=(tmp_path / "other",))).ids("t")


async def test_a_locked_file_is_transient(db, client, monkeypatch):
    monkeypatch.setattr("offtake.connectors.sqlite.file._BUSY_SECONDS", 0)
    fill(db, "", ["1"])
    with closing(sqlite3.connect(db.path)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(ReadInterrupted, match="locked"):
            await client.rows("t")


async def test_a_read_is_one_snapshot(db, client):
    db.sql("PRAGMA journal_mode = wal")
    fill(db, "TEXT", ["hex(zeroblob(300000))"] * 6)

    async def delete(data):
        db.sql("DELETE FROM t")

    assert len((await client.extract("t", sink=MemorySink(delete))).rows) == 6


async def test_a_table_swapped_midway_is_read_as_it_was(db, client):
    db.sql("PRAGMA journal_mode = wal")
    fill(db, "TEXT", ["hex(zeroblob(300000))"] * 6)

    async def swap(data):
        db.sql("CREATE TABLE new (id); DROP TABLE t; ALTER TABLE new RENAME TO t")

    assert len((await client.extract("t", sink=MemorySink(swap))).rows) == 6


async def test_a_small_table_is_let_go_before_its_rows_are_taken(db, client):
    fill(db, "", ["1"])

    async def delete(data):
        db.sql("PRAGMA busy_timeout = 0; DELETE FROM t")

    assert len((await client.extract("t", sink=MemorySink(delete))).rows) == 1


async def test_cancelling_stops_a_query_that_gives_no_row(db, client):
    db.sql(ENDLESS)
    with pytest.raises(DeadlineExceeded):
        await client.rows("endless", overrides={"deadlineSeconds": 0.1})
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.rows("endless"), 0.1)
    db.sql("DROP VIEW endless")  # which a reader's lock would prevent


async def test_memory_is_flat_when_large_rows_follow_small_ones(db, client):
    db.sql("""
        CREATE VIEW big AS
        WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 600)
        SELECT hex(zeroblob(CASE WHEN id > 500 THEN 1000000 ELSE 1 END)) AS v FROM n
    """)
    await client.tables()
    tracemalloc.start()
    try:
        sink = await client.extract("big", sink=MemorySink(keep=False))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sink.manifest.objects[0].size_bytes > 200_000_000
    assert peak < 40_000_000  # a row for each place in the queues, which may all be full
