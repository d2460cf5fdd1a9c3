import asyncio
import io
import json
import math
import runpy
from contextlib import aclosing, closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import anyio
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offtake
from offtake.documents import json as exact_json
from offtake.engine.batch import Lines
from offtake.formats.arrow.cast import Cast
from offtake.formats.arrow.spool import Spool
from offtake.formats.arrow.types import ARROW, DUCKDB
from offtake.model.errors import InexactValue, ReadFailed
from offtake.model.schema import Table
from tests.files.reading import TENANT, engine_with, folder, job

MANY = "n\n" + f"{'x' * 99}\n" * 60_000
DOCUMENTS = Table(name="t", relation="t", sampled=True)


async def table_of(connection, text=(), **wanted):
    async with await engine_with(connection) as engine:
        batches = [batch async for batch in engine.arrow(TENANT, job(**wanted), text=text)]
    table = pa.Table.from_batches(batches)
    table.validate(full=True)
    return table


async def test_declared_types_are_kept_even_with_no_rows(tmp_path):
    source = pa.table(
        {
            "i": pa.array([-(2**63), None]),
            "u": pa.array([2**64 - 1, None], pa.uint64()),
            "d": pa.array([Decimal("1234567890.10"), None], pa.decimal128(12, 2)),
            "wide": pa.array([Decimal("9" * 50 + ".5"), None], pa.decimal256(60, 1)),
            "f": pa.array([-math.inf, 0.1]),
            "b": pa.array([True, None]),
            "s": pa.array(["01-02-2020", None]),
            "bytes": pa.array([b"\x00\xff", None]),
            "day": pa.array([date(1, 1, 1), None]),
            "time": pa.array([time(9, 30, 0, 1), None]),
            "at": pa.array([datetime(9999, 12, 31, tzinfo=UTC), None]),
            "ns": pa.array([-1, None], pa.timestamp("ns")),
        }
    )
    data = io.BytesIO()
    pq.write_table(source, data)
    connection = folder(tmp_path, {"a.parquet": data.getvalue()})
    assert await table_of(connection) == source
    assert await table_of(connection, filters={"i": {"eq": [0]}}) == source.slice(0, 0)


async def test_types_come_from_every_row(tmp_path):
    early = '{"n":1,"big":1,"day":"01-02-2020","o":{"a":[]},"pad":"%s"}\n' % ("x" * 500)
    last = '{"n":1.5,"big":36893488147419103233,"o":{"a":[{"z":true},null]},"late":0.1}\n'
    table = await table_of(folder(tmp_path, {"a.ndjson": early * 5000 + last}))
    assert table.schema == pa.schema(
        {
            "n": pa.decimal128(38, 1),
            "big": pa.decimal128(38, 0),
            "day": pa.string(),
            "o": pa.struct({"a": pa.list_(pa.struct({"z": pa.bool_()}))}),
            "pad": pa.string(),
            "late": pa.decimal128(38, 1),
        }
    )
    assert table.slice(5000).to_pylist() == [exact_json.loads(last) | {"day": None, "pad": None}]
    totals = duckdb.from_arrow(table).aggregate("sum(n), max(big), count(late)").fetchall()
    assert totals == [(Decimal("5001.5"), 36893488147419103233, 1)]


@pytest.mark.parametrize(
    ("values", "why"),
    [
        (["1", '"1"'], "'v' holds both numbers and text"),
        (['{"a":1}', "true"], "'v' holds both booleans and objects"),
        (["9" * 77, "1.50"], "'v' needs more than 76 digits"),
        (["1e99999999999999999999", "1"], "'v' needs more than 76 digits"),
        (["9" * 5000, "1"], "'v' needs more than 76 digits"),
    ],
    ids=range(5),
)
async def test_what_no_type_holds_is_json_text(tmp_path, values, why):
    lines = "".join(f'{{"v":{value}}}\n' for value in [*values, "null"])
    with pytest.warns(UserWarning, match=why):
        table = await table_of(folder(tmp_path, {"a.ndjson": lines}))
    assert table["v"].to_pylist() == [*values, None]
    assert table.field("v").metadata == {b"offtake.text_because": why.encode()}


@given(
    st.lists(
        st.integers(-(10**45), 10**45)
        | st.decimals(-(10**20), 10**20, places=12).map(Decimal.normalize)
        | st.floats(allow_nan=False, allow_infinity=False).map(lambda f: Decimal(repr(f))),
        min_size=1,
        max_size=4,
    )
)
def test_no_number_changes(numbers):
    with closing(Spool("t", (), ARROW)) as spool:
        for number in numbers:
            spool.add(Lines(DOCUMENTS, f'{{"v":[{number}]}}\n'.encode()))
        cast = Cast("t", spool.fields(), ARROW)
        table = pa.Table.from_batches(
            typed for each in spool.batches() for typed in cast.all_of(each)
        )
    assert [Decimal(str(value)) for (value,) in table["v"].to_pylist()] == numbers


def test_a_spool_says_by_field_what_duckdb_cannot_hold():
    row = {"id": 1, "ID": 2, "o": {"a": 1, "A": 2}, "p": {"long": [10**40 + 1]}, "fine": 1}
    with closing(Spool("t", (), DUCKDB)) as spool:
        spool.add(Lines(DOCUMENTS, json.dumps(row).encode() + b"\n"))
        assert {f.name: tuple(each.text for each in f.problems) for f in spool.fields()} == {
            "id": ("'id' differs from another field only in case",),
            "ID": ("'ID' differs from another field only in case",),
            "o": ("'o' has keys that differ only in case",),
            "p": ("'p.long[]' needs more than 38 digits",),
            "fine": (),
        }


async def test_json_keeps_declared_types_and_named_fields_with_no_rows(tmp_path):
    connection = folder(tmp_path, {"a.json": '[{"day":"2026-01-02"}]'}, types={"day": "DATE"})
    assert (await table_of(connection)).to_pylist() == [{"day": date(2026, 1, 2)}]
    empty = await table_of(connection, fields=["day"], filters={"day": {"eq": [None]}})
    assert (empty.num_rows, empty.schema) == (0, pa.schema({"day": pa.date32()}))
    with pytest.warns(UserWarning, match="has the field 'a.b'"):
        assert (await table_of(connection, fields=["a.b"])).to_pylist() == [{"a": {"b": None}}]


async def test_a_value_out_of_range_is_refused_or_asked_for_as_text(tmp_path):
    files = {"a.csv": "at\n9999-12-31T00:00:00.000000001\n"}
    connection = folder(tmp_path, files, types={"at": "TIMESTAMP(9)"})
    with pytest.raises(InexactValue, match=r"'at' of drop\.t"):
        await table_of(connection)
    table = await table_of(connection, text=["at"])
    assert table["at"].to_pylist() == ["9999-12-31T00:00:00.000000001"]
    with pytest.raises(offtake.InvalidJob, match="att"):
        await table_of(connection, text=["att"])


async def test_a_failure_after_some_batches_is_raised(tmp_path):
    with pytest.raises(ReadFailed, match="line 60,002"):
        await table_of(folder(tmp_path, {"a.csv": MANY + "1,2\n"}))


async def test_leaving_early_ends_the_read(tmp_path):
    before = asyncio.all_tasks()
    async with await engine_with(folder(tmp_path, {"a.csv": MANY})) as engine:
        async with aclosing(engine.arrow(TENANT, job())) as batches:
            assert (await anext(batches)).num_rows < 60_000
            assert asyncio.all_tasks() > before
        assert asyncio.all_tasks() == before

        async for _ in engine.arrow(TENANT, job()):
            break
        assert (await engine.extract(TENANT, job())).row_count == 60_000
        kept = engine.arrow(TENANT, job())
        await anext(kept)
    assert asyncio.all_tasks() == before
    with pytest.raises(ReadFailed, match="engine was closed"):
        [batch async for batch in kept]


async def test_a_stream_that_was_interrupted_never_ends_as_if_it_were_whole(tmp_path):
    async with await engine_with(folder(tmp_path, {"a.csv": MANY})) as engine:
        batches = engine.arrow(TENANT, job())
        await anext(batches)
        with pytest.raises(TimeoutError), anyio.fail_after(0):
            await anext(batches)
        with pytest.raises(ReadFailed, match="was stopped"):
            await anext(batches)


async def test_a_stream_is_one_table(tmp_path):
    engine = await engine_with(folder(tmp_path))
    request = {"dataRequest": {"mappedFields": {"drop": {"t": ["*"], "u": ["*"]}}}}
    with pytest.raises(offtake.InvalidInput, match="one table"):
        await anext(engine.arrow(TENANT, request))


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/files/to_duckdb.py"))
    assert capsys.readouterr().out == "[(Decimal('274.40'),)]\n"
