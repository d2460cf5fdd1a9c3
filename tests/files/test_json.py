import gzip
import json
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from offtake.model.errors import InexactValue, ReadFailed, TooLarge
from offtake.model.limits import Limits
from tests.capped import run_capped
from tests.files.reading import TENANT, engine_with, extract, folder, job, rows

ONE, TWO = '{"id":1,"o":{"s":"a]\\"}\u2028"}}', '{"id":2}'
CLEAN = [{"id": 1, "o": {"s": 'a]"}\u2028'}}, {"id": 2}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", f"[{ONE},{TWO}]"),
        ("a.json", "\ufeff" + json.dumps(CLEAN, indent=2).replace("\n", "\r\n")),
        ("a.json", f"{ONE}\n{TWO}\n"),
        ("a.JSONL", f"\r\n{ONE}\r\n\r\n{TWO}"),
        ("a.ndjson.gz", gzip.compress(f"{ONE}\n".encode()) + gzip.compress(TWO.encode())),
    ],
)
async def test_arrays_and_lines_give_the_same_rows(tmp_path, name, content):
    assert await rows(folder(tmp_path, {name: content})) == CLEAN


async def test_numbers_are_untouched(tmp_path):
    numbers = ["18446744073709551617", "12345678901234567.89", "0.000000000000000000010", "1e400"]
    text = ",\n".join(f'{{"n":\n{number}}}' for number in numbers)
    data = (await extract(folder(tmp_path, {"a.json": f"[{text}]"}))).data.decode()
    assert [line.split()[1] for line in data.splitlines() if '"n"' in line] == numbers


async def test_an_array_is_whole_wherever_its_buffers_end(tmp_path):
    records = [{"n": n, "s": "é😀\\" * (n % 7), "t": [True, None, -1.5e-7]} for n in range(20_000)]
    records[9000]["s"] = "x" * 1_000_000
    result = await extract(folder(tmp_path, {"a.json": json.dumps(records)}))
    assert json.loads(result.data)["drop"]["t"] == records


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a":1},\n{"a":2}', r"line 2: expected , or \]"),
        ('[{"a":1},\n', r"line 2: the file ends too soon"),
        ('{"a":1}\n{"a":"secret', r"line 2: this is not JSON.*cut off"),
        ('{"a":1}\n{"a":secret}\n' + '{"a":1}\n' * 9, r"line 2: this is not JSON"),
        ('{"a":1}\n' * 50_000 + "[1]", r"line 50,001: expected an object"),
        ('{"a":NaN}', r"NaN is not JSON"),
        ('{"a":"\\ud800"}', r"half of a character"),
        ('{"a":' + "[" * 50_000, r"nested too deeply"),
        ('{"a":"é"}'.encode("cp1252"), r"`encoding`"),
        ("", r"is empty"),
    ],
    ids=range(10),
)
async def test_a_broken_file_fails_with_its_name_and_line(tmp_path, content, message):
    with pytest.raises(ReadFailed, match=rf"'a\.json'.*{message}") as caught:
        await rows(folder(tmp_path, {"a.json": content}))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a":1},\n{"a":2},\n]', r"line 2: JSON allows no comma before \].*Remove the comma"),
        ('{"a":1}\n{"a":2,\n}', r"line 2: JSON allows no comma before }.*Remove the comma"),
        ('{"a":[1,2, ]}', r"line 1: JSON allows no comma before \].*Remove the comma"),
        ('[{"a":1}\n{"a":2}]', r"line 2: expected , or \].*Put a comma"),
        ("{'a':1}", r"line 1: this is not JSON.*double quotes.*Correct the file"),
    ],
)
async def test_a_whole_file_is_not_called_cut_off(tmp_path, content, message):
    with pytest.raises(ReadFailed, match=message):
        await rows(folder(tmp_path, {"a.json": content}))


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("text", ["", "]", "[", '"},{"', "}{"])
async def test_what_looks_like_the_end_of_a_row_is_not_taken_for_one(tmp_path, text, indent):
    records = [{"n": n, "l": [{"n": 1, "s": text}] * (n % 40)} for n in range(3000)]
    lines = "".join(json.dumps(record, indent=indent) for record in records)
    files = {"a.json": json.dumps(records, indent=indent), "b.json": lines}
    assert await rows(folder(tmp_path, files)) == records * 2


async def test_any_key_can_be_named_however_the_file_spells_it(tmp_path):
    text = '{"\\u0069d":1,"50%b":2,"a\\\\b":3}\n{"id":2,"id":1}\n{"id":2}'
    connection = folder(tmp_path, {"a.json": text})
    assert await rows(connection, fields=["50%b", "a\\b"], filters={"id": {"eq": [1]}}) == [
        {"50%b": 2, "a\\b": 3},
        {"50%b": None, "a\\b": None},
    ]


async def test_fields_filters_and_types(tmp_path):
    text = '{"id":1,"c":{"n":"x","z":0},"amt":"2.5"}\n{"id":2,"amt":1}\n{"id":3,"amt":9}'
    connection = folder(tmp_path, {"a.jsonl": text}, types={"amt": "DECIMAL(4,2)"})
    assert await rows(connection, fields=["c.n", "amt"], filters={"id": {"lt": [3]}}) == [
        {"amt": Decimal("2.50"), "c": {"n": "x"}},
        {"amt": Decimal("1.00"), "c": {"n": None}},
    ]
    snapshot = await (await engine_with(connection)).discover(TENANT, "drop")
    assert {field.name: field.type for field in snapshot.tables[0].fields} == {
        "amt": "DECIMAL(4,2)",
        "c.n": "string",
        "c.z": "number",
        "id": "number",
    }
    with pytest.raises(InexactValue, match=r"'a\.jsonl', line 2: 'amt'"):
        await rows(folder(tmp_path, {"a.jsonl": '{}\n{"amt":1.5}'}, types={"amt": "INT"}))


def one_row(path, value, millions):
    """Gzip may be joined end to end, so the whole is never held here."""
    million = gzip.compress((value + b",") * 1_000_000)
    path.write_bytes(gzip.compress(b'{"v":[') + million * millions + gzip.compress(value + b"]}"))
    return path


@pytest.mark.parametrize("value", [b"{}", b'"ab"'])
def test_a_row_of_too_many_values_is_refused_before_they_are_parsed(tmp_path, value):
    file = one_row(tmp_path / "a.json.gz", value, 50)
    done = run_capped("--from", file, "--out", tmp_path / "out")
    assert "line 1: this object is one row, and has more than 5,000,000 values" in done.stderr


@pytest.mark.parametrize(("value", "millions"), [(b"{}", 4), (b'",,\\",[:"', 2)])
def test_a_row_within_the_limit_is_read(tmp_path, value, millions):
    file = one_row(tmp_path / "a.json.gz", value, millions)
    done = run_capped("--from", file, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    (written,) = (tmp_path / "out").rglob("*.ndjson")
    assert written.read_bytes() == gzip.decompress(file.read_bytes()) + b"\n"


def test_a_row_near_the_limit_reaches_parquet(tmp_path):
    file = one_row(tmp_path / "a.json.gz", b"{}", 4)
    done = run_capped("--from", file, "--format", "parquet", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr


async def test_a_string_that_never_ends_is_stopped_at_the_size_of_a_row(tmp_path):
    connection = folder(tmp_path, {"a.json": '{}\n{"a":"' + "x" * 9_000_000})
    engine = await engine_with(connection, limits=Limits(max_row_bytes=1000))
    with pytest.raises(TooLarge, match=r"'a\.json', line 2: .* limit of 1,000 bytes"):
        await engine.extract(TENANT, job())


@pytest.mark.parametrize("codec", ["utf-16", "utf-8-sig"])
async def test_a_bom_says_what_the_encoding_is(tmp_path, codec):
    files = {"a.json": ('{"a":"Köln😀"}\n' * 70_000).encode(codec)}
    assert await rows(folder(tmp_path, files, encoding="cp1252")) == [{"a": "Köln😀"}] * 70_000


async def test_values_stay_with_their_rows_and_keys_on_the_way_to_arrow(tmp_path):
    """Records that agree, that differ in their keys and order, and that share next to none."""
    pick = random.Random(1)

    def record(keys):
        return {key: pick.choice([None, pick.randrange(99)]) for key in keys}

    files = {
        "1.json": [record("abc") | {"o": record("xy")} for _ in range(50)],
        "2.json": [
            record(pick.sample("abcd", n % 5)) | {"o": record(pick.sample("xyz", n % 4))}
            for n in range(50)
        ],
        "3.json": [{f"k{n}": n} for n in range(50)],
        "4.json": [{}, {}],
    }
    engine = await engine_with(folder(tmp_path, {k: json.dumps(v) for k, v in files.items()}))
    table = pa.Table.from_batches([batch async for batch in engine.arrow(TENANT, job())])
    records = [record for each in files.values() for record in each]
    assert table.column_names == [*dict.fromkeys(key for record in records for key in record)]
    assert table == pa.Table.from_pylist(records, table.schema)


async def test_a_preview_stops_before_a_later_files_fault(tmp_path):
    files = {"a.ndjson": '{"n":1}\n' * 20, "b.ndjson": "{"}
    engine = await engine_with(folder(tmp_path, files))
    (step,) = (await engine.plan(TENANT, job())).steps
    blocks = []

    async def keep(block):
        blocks.append(block.data)

    await engine.read(TENANT, step.model_copy(update={"limit": 2}), keep)
    assert b"".join(blocks) == b'{"n":1}\n' * 2
