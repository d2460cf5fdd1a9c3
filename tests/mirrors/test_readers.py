"""pyiceberg, Polars, DuckDB and Spark each read the source's rows and exact sums from a mirror."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal, localcontext
from pathlib import Path

import polars
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.table import StaticTable

from tests.mirrors.mirrored import BY_CURSOR, Mirrored, land
from tests.servers.programs import cached, or_skip, run

# By column: its type, a value as PostgreSQL takes it, and what every reader must give.
VALUES = {
    "small": ("smallint", "-32768", -32768),
    "big": ("bigint", "-9223372036854775808", -(2**63)),
    "short": ("numeric(5,2)", "-999.99", Decimal("-999.99")),
    "medium": ("numeric(18,4)", "99999999999999.9999", Decimal("99999999999999.9999")),
    "long": ("numeric(38,10)", f"{'9' * 27}.0000000001", Decimal(f"{'9' * 27}.0000000001")),
    "free": ("numeric", "0.125", Decimal("0.125")),
    "wide": ("numeric(60,0)", "1e50", f"{10**50}"),
    "single": ("real", "1.5", 1.5),
    "double": ("float8", "0.1", 0.1),
    "nan": ("float8", "NaN", float("nan")),
    "endless": ("float8", "-Infinity", float("-inf")),
    "flag": ("boolean", "true", True),
    "words": ("text", "é\n😀", "é\n😀"),
    "blank": ("text", "", ""),
    "raw": ("bytea", r"\x00ff", b"\x00\xff"),
    "day": ("date", "0001-01-01", date.min),
    "local": ("timestamp", "9999-12-31 23:59:59.999999", datetime.max),
    "instant": ("timestamptz", "1500-01-05 10:00Z", datetime(1500, 1, 5, 10, tzinfo=UTC)),
    "clock": ("time", "09:30", "09:30:00"),
    "tag": ("uuid", "0" * 32, "00000000-0000-0000-0000-000000000000"),
    "doc": ("jsonb", '{"a": 1}', '{"a": 1}'),
    "list": ("int[]", "{1,NULL}", [1, None]),
    "prices": ("numeric(6,2)[]", "{1.50}", [Decimal("1.50")]),
    "Two words, é": ("int", "1", 1),
    "a.b": ("int", "2", 2),
}
CHANGES = """UPDATE {0} SET at = 200, price = price + 0.01 WHERE id IN (3, 4);
    DELETE FROM {0} WHERE id = 5; INSERT INTO {0} VALUES (500, 200, 7.77, 'new')"""
# Each is followed by a sync, by CHANGES and by another.
ALTERED = {
    "deleted": "",
    "added": "ALTER TABLE added ADD n int DEFAULT 7",
    "dropped": "ALTER TABLE dropped DROP old",
    "retyped": "ALTER TABLE retyped ALTER old TYPE text USING 'was ' || old",
    "rescaled": "ALTER TABLE rescaled ALTER price TYPE numeric(22,4)",
}


@dataclass
class Case:
    table: Path
    rows: list[dict]
    sums: tuple[str, ...] = ("id", "price")
    least_id: int | None = None  # so that a reader goes by the files' bounds

    @property
    def where(self):
        return "true" if self.least_id is None else f"id >= {self.least_id}"


def orders(name):
    return f"""CREATE TABLE {name} (id int PRIMARY KEY, at int, price numeric(20,2), note text,
        old int); INSERT INTO {name} SELECT n, n, n * 1.01, 'a', n FROM generate_series(1, 100) n;
    """


def case_of(project, name):
    lines = project.sql(f"SELECT row_to_json(t) FROM {name} t").splitlines()
    rows = [json.loads(line, parse_float=Decimal) for line in lines]
    return Case(project.lake / "shop" / name, rows)


def of_changed_tables(project, database):
    columns = ", ".join(f'"{name}" {type_}' for name, (type_, _, _) in VALUES.items())
    values = ", ".join(f"'{text}'" for _, text, _ in VALUES.values())
    script = f"""CREATE TABLE typed (id int PRIMARY KEY, at int, {columns});
        INSERT INTO typed VALUES (0, 0, {values});
        INSERT INTO typed (id, at) SELECT n, n FROM generate_series(1, 30) n;
        {"".join(map(orders, [*ALTERED, "emptied"]))} CREATE TABLE empty (LIKE emptied)"""
    project.on_server(database, script, incremental=BY_CURSOR, read={"schemas": ["public"]}).sync()
    project.sql(";".join([*ALTERED.values(), "DELETE FROM emptied"]))
    project.sync()
    project.sql(";".join([*map(CHANGES.format, ALTERED), "DELETE FROM typed WHERE id = 30"]))
    project.sync()
    assert all(project.mirror(name)["deletes"] for name in (*ALTERED, "typed"))

    cases = {name: case_of(project, name) for name in (*ALTERED, "emptied", "empty")}
    later = [row for row in cases["deleted"].rows if row["id"] >= 100]
    cases["filtered"] = Case(cases["deleted"].table, later, least_id=100)
    rows = [{"id": n, "at": n} | dict.fromkeys(VALUES) for n in range(30)]
    rows[0] |= {name: value for name, (_, _, value) in VALUES.items()}
    return cases | {"typed": Case(project.lake / "shop/typed", rows, ("short", "medium", "long"))}


def of_rewritten_files(project, database):
    keys = {"incremental": BY_CURSOR, "land": land(deleteFiles=False)}
    project.on_server(database, orders("t"), **keys).sync()
    project.sql(CHANGES.format("t"))
    assert not project.extent()["whole"]
    assert not project.mirror().get("deletes")
    return {"rewritten": case_of(project, "t")}


def of_upkeep(project, database):
    script = f"DROP TABLE t; {orders('t')}"
    project.on_server(database, script, incremental=BY_CURSOR, land=land(keep="0s")).sync()
    for turn in range(1, 9):
        project.sql(f"UPDATE t SET at = {200 + turn}, price = price + 0.01 WHERE id = {turn}")
        project.sync()
    assert len(project.mirror()["files"]) < 8
    assert len(project.table().snapshots()) == 2
    return {"compacted": case_of(project, "t")}


def of_documents(project, _):
    project.declare(type="files", path=".", tables={"t": {"match": "*.ndjson"}})
    old = {"id": 1, "o": {"a": 1, "in": {"b": "x"}}, "l": [{"x": 1}, None], "ll": [[1], []]}
    new = {"id": 2, "o": {"c": True, "in": {"d": 2}}, "l": [{"y": "z"}], "later": 5, "more": "m"}
    for name, document in (("a", old | {"later": None, "never": None}), ("b", new)):
        (project.folder / f"{name}.ndjson").write_text(json.dumps(document) + "\n")
        project.sync()
    assert len(project.mirror()["files"]) == 2
    nulls = dict.fromkeys(["ll", "later", "never", "more"])
    old |= {"o": {"a": 1, "in": {"b": "x", "d": None}, "c": None}, "l": [{"x": 1, "y": None}, None]}
    new |= {"o": {"a": None, "in": {"b": None, "d": 2}, "c": True}, "l": [{"x": None, "y": "z"}]}
    return {"nested": Case(project.lake / "shop/t", [nulls | old, nulls | new], ("id", "later"))}


@pytest.fixture(scope="module")
def cases(tmp_path_factory, postgres):
    found = {}
    with postgres.database() as database:
        for build in (of_changed_tables, of_rewritten_files, of_upkeep, of_documents):
            found |= build(Mirrored(tmp_path_factory.mktemp("mirrors")), database)
    return found


def by_pyiceberg(cases, _):
    for case in cases:
        rows = StaticTable.from_metadata(str(case.table)).scan(case.where).to_arrow()
        yield rows.to_pylist(), [len(rows), *(pc.sum(rows[name]).as_py() for name in case.sums)]


def by_polars(cases, _):
    for case in cases:
        frame = polars.scan_iceberg(StaticTable.from_metadata(str(case.table)))
        frame = frame.filter(polars.col("id") >= case.least_id) if case.least_id else frame
        count = frame.select(polars.len()).collect().item()
        sums = frame.select(*case.sums).sum().collect().row(0)
        yield frame.collect().to_dicts(), [count, *sums]


def by_program(name):
    """It has an environment of its own, and leaves the rows that it read as plain Parquet."""

    def read(cases, folder):
        with or_skip():
            python = cached(name) / "bin/python"
        outs = [folder / str(at) for at in range(len(cases))]
        asks = []
        for case, out in zip(cases, outs, strict=True):
            out.mkdir()
            asks.append(
                {"table": str(case.table), "where": case.where, "sums": case.sums, "out": str(out)}
            )
        script = Path(__file__).with_name("readers") / f"with_{name}.py"
        said = run([str(python), "-I", str(script)], json.dumps(asks), cwd=folder, timeout=600)
        for out, totals in zip(outs, json.loads(said.splitlines()[-1]), strict=True):
            files = (pq.ParquetFile(file).read() for file in out.glob("*.parquet"))
            yield [row for file in files for row in file.to_pylist()], totals

    return read


READERS = {
    "pyiceberg": by_pyiceberg,
    "polars": by_polars,
    "duckdb": by_program("duckdb"),
    "spark": by_program("spark"),
}


def spelled(rows):
    """As text, in which NaN equals itself and a decimal shows its scale."""
    by_id = sorted(rows, key=lambda row: row["id"])
    return [json.dumps(row, sort_keys=True, default=lambda it: f"<{it}>") for row in by_id]


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_gets_the_same_rows_and_sums(cases, reader, tmp_path, monkeypatch):
    monkeypatch.setenv("POLARS_ICEBERG_PLANNER", "pyiceberg")
    answers = READERS[reader](cases.values(), tmp_path)

    for (name, case), (rows, totals) in zip(cases.items(), answers, strict=True):
        with localcontext(prec=50):
            sums = [sum(row[column] or 0 for row in case.rows) for column in case.sums]
        assert spelled(rows) == spelled(case.rows), name
        assert [Decimal(each or 0) for each in totals] == [len(case.rows), *sums], name
