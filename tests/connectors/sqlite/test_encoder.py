"""Our JSON against the plain driver's values and SQLite's own JSON, and the same as Parquet."""

import json
import math
import sqlite3
import struct
import tracemalloc
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from random import Random

import msgspec
import pytest

from offtake.model.errors import InexactValue, ReadFailed
from offtake.testing import MemorySink
from tests.cli.commandline import offtake
from tests.formats.outputs import duckdb_types, rows_in
from tests.released.awkward.common import JSONS, WITH_NUL

DECLARED = ["INTEGER", "REAL", "NUMERIC", "TEXT", "BLOB", "BOOLEAN", "JSON", "DATETIME", ""]
DECLARED += ["TEXT COLLATE RTRIM", "TEXT COLLATE NOCASE"]
PIECES = [*WITH_NUL, *map(chr, range(0x20)), "\ufeff", "\U0010ffff", '"', "\\", ",", "[1", "2]"]
# Each is a value that a gathered column could take for another, or for two.
ODD = ["\x01", "\x02", "a\x02b", "\x00", "a\x00", " ", "\U0010ffffa", "12", "[1", "\n[1]\r", "null"]
ODD += [b"", b"\x01", b"12", 1.0, -0.0, 0.1 + 0.2, math.inf, -math.inf, 0, 1, -(2**63), None, ""]


def double(random):
    number = struct.unpack("d", random.randbytes(8))[0]
    return random.choice([0.0 if math.isnan(number) else number, random.randrange(10**6) / 100])


MAKERS = [
    lambda random: None,
    lambda random: "",
    lambda random: random.randrange(2),
    lambda random: random.randint(-(2**63), 2**63 - 1),
    double,
    lambda random: random.randbytes(random.randrange(8)),
    lambda random: random.choice(JSONS),
    lambda random: random.choice(['é"', "a\\", "NULL", "\\N", "\ufeff", "a\x00\x01\n", "", None]),
    lambda random: "".join(random.choices(PIECES, k=random.randint(1, 3))),
]


@pytest.fixture
def short_ranges(monkeypatch):
    monkeypatch.setattr("offtake.connectors.sqlite.scan._FIRST_ROWS", 3)
    monkeypatch.setattr("offtake.formats.arrow.columns.BLOCK_BYTES", 2000)


def insert(db, columns, rows):
    with closing(sqlite3.connect(db.path)) as database, database:
        database.executescript(f"PRAGMA synchronous = OFF; CREATE TABLE t ({', '.join(columns)})")
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(columns))})", rows)


def column(random, rows):
    """Long runs of one sort of value, so that it is gathered, with an odd one here and there."""
    values = []
    while len(values) < rows:
        make = random.choice(MAKERS)
        values += [make(random) for _ in range(random.randrange(90))]
        values.append(random.choice(ODD))
    return values[:rows]


def expected(declared, value, own):
    """`own` is SQLite's JSON of a text or an integer. It has no exact form for the others."""
    if declared == "BOOLEAN" and value in (0, 1):
        return b"true" if value else b"false"
    if declared == "JSON" and isinstance(value, str):
        try:
            json.loads(value)
        except ValueError:
            return own
        if value != "NaN":
            return value.strip().replace("\n", " ").replace("\r", " ").encode()
    if value in (math.inf, -math.inf):
        return b'"Infinity"' if value > 0 else b'"-Infinity"'
    return own or msgspec.json.encode(value)


def lines_by_the_driver(db, declared):
    own = "CASE WHEN typeof({0}) IN ('text', 'integer') THEN CAST(json_quote({0}) AS BLOB) END"
    outputs = ", ".join(f"{name}, {own.format(name)}" for name in declared)
    with closing(sqlite3.connect(db.path)) as database:
        rows = database.execute(f"SELECT {outputs} FROM t").fetchall()
    return [
        b"{%b}"
        % b",".join(
            b'"%b":%b' % (name.encode(), expected(declared[name], value, own))
            for name, value, own in zip(declared, row[::2], row[1::2], strict=True)
        )
        for row in rows
    ]


@pytest.mark.parametrize("seed", range(3))
async def test_ndjson_is_what_the_driver_and_sqlite_give(db, client, short_ranges, seed):
    random = Random(seed)
    declared = {f"c{n}": type_ for n, type_ in enumerate(DECLARED)}
    rows = zip(*(column(random, 1500) for _ in declared), strict=True)
    insert(db, [f"{name} {type_}" for name, type_ in declared.items()], rows)
    db.sql("CREATE VIEW v AS SELECT * FROM t; DELETE FROM t WHERE rowid % 97 < 9")
    for table in ("t", "v"):
        lines = (await client.extract(table)).data.split(b"\n")[:-1]
        assert lines == lines_by_the_driver(db, declared)
    for name, type_ in declared.items():
        lines = (await client.extract("t", [name])).data.split(b"\n")[:-1]
        assert lines == lines_by_the_driver(db, {name: type_}), type_


@pytest.mark.parametrize("usual", ["a", "", 7])
async def test_each_odd_value_among_gathered_ones(db, client, short_ranges, usual):
    insert(db, ["v"], [(value,) for odd in ODD for value in [*[usual] * 1000, odd]])
    lines = (await client.extract("t")).data.split(b"\n")[:-1]
    assert lines == lines_by_the_driver(db, {"v": ""})


async def test_most_values_of_a_plain_table_never_become_python_objects(db, client, monkeypatch):
    insert(db, ["id INTEGER", "v TEXT"], [(n, n % 3 * "a" or None) for n in range(20_000)])
    monkeypatch.setattr("offtake.formats.arrow.columns.BLOCK_BYTES", 10_000)
    by_row = []
    pack = "offtake.connectors.sqlite.scan._pack"
    monkeypatch.setattr(pack, lambda row: by_row.append(row) or msgspec.msgpack.encode(row))
    assert len(await client.rows("t")) == 20_000
    assert len(by_row) < 2_000 or sqlite3.sqlite_version_info < (3, 40)


@pytest.mark.parametrize(
    "table",
    [
        "(id INTEGER PRIMARY KEY, v TEXT)",
        "(id INTEGER PRIMARY KEY DESC, v TEXT)",
        "(id INT PRIMARY KEY, v TEXT) WITHOUT ROWID",
        "(id INT PRIMARY KEY, v TEXT, RowId DEFAULT 1)",
        "(id INT PRIMARY KEY, v TEXT, rowid DEFAULT 1, _rowid_ DEFAULT 1, oid DEFAULT 1)",
        "(id INTEGER PRIMARY KEY, v TEXT, wide BLOB); CREATE INDEX covering ON t (v)",
    ],
)
async def test_rows_come_once_and_in_sqlites_order(db, client, short_ranges, table):
    ids = [-(2**63), 2**63 - 1, *Random(1).sample(range(-(10**6), 10**6), 500)]
    values = ", ".join(f"({n}, '{n % 1009}')" for n in ids)
    db.sql(f"CREATE TABLE t {table}; INSERT INTO t (id, v) VALUES {values}")
    with closing(sqlite3.connect(db.path)) as database:
        rows = [{"id": n, "v": v} for n, v in database.execute("SELECT id, v FROM t")]
    assert await client.rows("t", ["id", "v"]) == rows
    assert await client.rows("t", ["id", "v"], ordered=True) == sorted(rows, key=lambda r: r["id"])


@pytest.mark.parametrize("stored", ["e9", "eda080", "61c3"])
async def test_gathered_text_that_is_not_utf8_fails_by_field(db, client, short_ranges, stored):
    insert(db, ["fine TEXT", "v TEXT"], [("a", "b")] * 1000)
    db.sql(f"UPDATE t SET v = CAST(x'{stored}' AS TEXT) WHERE rowid = 500")
    with pytest.raises(InexactValue, match=r"'v' of db\.t .* not valid UTF-8"):
        await client.rows("t")


async def test_a_page_damaged_among_the_ranges_fails_the_read(db, client, short_ranges):
    insert(db, ["v TEXT"], [("a" * 100,)] * 2000)
    with db.path.open("r+b") as file:
        file.seek(4096 * 30)
        file.write(b"\xff" * 4096)
    with pytest.raises(ReadFailed, match="damaged"):
        await client.rows("t")


async def test_ranges_are_of_one_snapshot(db, client, short_ranges):
    insert(db, ["n INTEGER", "x REAL"], [(n, n + 0.5) for n in range(2000)])
    db.sql("PRAGMA journal_mode = wal")

    async def change(data):
        db.sql("UPDATE t SET n = -1, x = -1; DELETE FROM t WHERE rowid > 1000")

    rows = (await client.extract("t", sink=MemorySink(change))).rows
    assert rows == [{"n": n, "x": n + 0.5} for n in range(2000)]


async def test_memory_is_flat_when_a_range_meets_large_values(db, client):
    insert(db, ["v TEXT"], [("a",)] * 300 + [("a" * 1_000_000,)] * 60 + [("a",)] * 5000)
    await client.tables()
    tracemalloc.start()
    try:
        sink = await client.extract("t", sink=MemorySink(keep=False))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sink.manifest.row_count == 5360
    assert peak < 30_000_000


# A declared type, what DuckDB calls it in Parquet, a stored value, and that value read back.
TYPED = [
    ("INTEGER", "BIGINT", -(2**63), -(2**63)),
    ("REAL", "DOUBLE", 0.1 + 0.2, 0.1 + 0.2),
    ("DOUBLE", "DOUBLE", -math.inf, -math.inf),
    ("NUMERIC(10,2)", "DECIMAL(10,2)", 1.98, Decimal("1.98")),
    ("decimal (20, 8)", "DECIMAL(20,8)", 1e-7, Decimal("0.0000001")),
    ("DECIMAL(38,2)", "DECIMAL(38,2)", 7, Decimal(7)),
    ("NUMERIC", "DECIMAL(38,3)", 0.125, Decimal("0.125")),
    ("NVARCHAR(9)", "VARCHAR", '\ufeff"\0\n', '\ufeff"\0\n'),
    ("BLOB", "BLOB", b"\0\xff", b"\0\xff"),
    ("BLOB", "BLOB", "abcd", b"abcd"),
    ("BOOLEAN", "BOOLEAN", 0, False),
    ("DATE", "DATE", "2026-01-31", date(2026, 1, 31)),
    ("TIME", "TIME", "09:30", time(9, 30)),
    ("DATETIME", "TIMESTAMP", "2026-01-31 09:30:00.5", datetime(2026, 1, 31, 9, 30, 0, 500_000)),
    (
        "TIMESTAMPTZ",
        "TIMESTAMP WITH TIME ZONE",
        "2026-01-31T09:30:00+05:30",
        datetime(2026, 1, 31, 4, tzinfo=UTC),
    ),
    ("JSON", "VARCHAR", '{"a":\n1e999}', '{"a": 1e999}'),
    ("", "BIGINT", 7, 7),
    ("UUID", "VARCHAR", "a0eebc99", "a0eebc99"),
]


def to_parquet(db, out, *flags, status=0):
    db.path = db.path.rename(db.path.with_name("shop.db"))
    command = ["run", "--from", db.path, "--table=t", "--format=parquet", "--out", out]
    return offtake(*command, *flags, status=status)


def test_parquet_has_the_declared_types_and_the_stored_values(db, tmp_path, short_ranges):
    declared, ducks, stored, read = zip(*TYPED, strict=True)
    names = [f"c{n}" for n in range(len(TYPED))]
    columns = [f"{name} {type_}" for name, type_ in zip(names, declared, strict=True)]
    insert(db, columns, [stored, [None] * len(names)] * 50)
    to_parquet(db, tmp_path / "out")
    path = tmp_path / "out/shop/t.parquet"
    assert duckdb_types(path) == dict(zip(names, ducks, strict=True))
    assert rows_in(path) == [dict(zip(names, read, strict=True)), dict.fromkeys(names)] * 50


@pytest.mark.parametrize(
    ("declared", "value", "text"),
    [
        ("INTEGER", "n/a", "n/a"),
        ("INTEGER", "0x10", "0x10"),
        ("INTEGER", b"\xd7\x6d\xf8", "1234"),
        ("INTEGER", 1.5, "1.5"),
        ("REAL", "inf", "inf"),
        ("NUMERIC(10,2)", 0.1 + 0.2, "0.30000000000000004"),
        ("NUMERIC(4,2)", 100, "100"),
        ("BOOLEAN", 7, "7"),
        ("BOOLEAN", "true", "true"),
        ("BLOB", 1234, "1234"),
        ("DATE", 20260131, "20260131"),
        ("DATETIME", 1769851800, "1769851800"),
        ("DATETIME", "2026-01-31T09:30:00Z", "2026-01-31T09:30:00Z"),
    ],
)
def test_a_value_of_another_type_fails_and_comes_as_text(db, tmp_path, declared, value, text):
    insert(db, [f"odd {declared}"], [(None,), (value,)])
    assert "'odd' of shop.t" in to_parquet(db, tmp_path / "out", status=1).output
    to_parquet(db, tmp_path / "out", "--type=odd=TEXT")
    assert rows_in(tmp_path / "out/shop/t.parquet") == [{"odd": None}, {"odd": text}]
