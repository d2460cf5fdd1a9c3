import math
import random
import struct
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import bson
import pytest
from bson import Binary, DatetimeMS, Decimal128, Int64, ObjectId
from bson.raw_bson import RawBSONDocument

import offtake
from offtake.model.errors import InexactValue, ReadFailed
from offtake.testing import SourceClient

OID = "65a1b2c3d4e5f60718293a4b"
UID = "123e4567-e89b-12d3-a456-426655440000"
DIGITS = "1234567890123456789012345.678901234"
NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
VALUES = [
    (Int64(2**63 - 1), "9223372036854775807"),
    ([{"n": Decimal128(DIGITS)}, Decimal128("1.50")], f'[{{"n":{DIGITS}}},1.50]'),
    ([Decimal128(word) for word in ("1E+6000", "-NaN", "-Inf")], '[1E+6000,"NaN","-Infinity"]'),
    ([0.1, -0.0, math.nan, math.inf], '[0.1,-0.0,"NaN","Infinity"]'),
    (NOON, '"2026-01-31T12:00:00+00:00"'),
    (DatetimeMS(-500), '"1969-12-31T23:59:59.5+00:00"'),
    (DatetimeMS(253402300800000), '"+010000-01-01T00:00:00+00:00"'),
    (DatetimeMS(-62167219200001), '"-000001-12-31T23:59:59.999+00:00"'),
    (ObjectId(OID), f'"{OID}"'),
    (Binary.from_uuid(UUID(UID)), f'"{UID}"'),
    (
        [b"\x00\xff\n\\", Binary(b"a", 128), Binary(bytes(16), 3)],
        f'["AP8KXA==","YQ==","{"A" * 22}=="]',
    ),
    (bson.Regex("^a/", "im"), '"/^a//im"'),
    ([bson.Code("f()"), bson.Code("x", {"x": Int64(1)})], '["f()",{"code":"x","scope":{"x":1}}]'),
    (bson.Timestamp(7, 2), '{"t":7,"i":2}'),
    ([bson.MinKey(), bson.MaxKey(), None, True, {}], '["MinKey","MaxKey",null,true,{}]'),
    (bson.DBRef("c", ObjectId(OID), "d", n=1), f'{{"$ref":"c","$id":"{OID}","$db":"d","n":1}}'),
    ({"$id": 1, "$ref": NOON}, '{"$id":1,"$ref":"2026-01-31T12:00:00+00:00"}'),
    ("two\nlines 😀", '"two\\nlines 😀"'),
]


async def test_every_type_is_exact(db, client):
    db.c.insert_many({"_id": n, "v": value} for n, (value, _) in enumerate(VALUES))
    lines = (await client.extract("c")).data.decode().splitlines()
    assert lines == [f'{{"_id":{n},"v":{text}}}' for n, (_, text) in enumerate(VALUES)]
    [field] = [field for field in (await client.tables())["c"].fields if field.name == "v"]
    assert {"long", "date", "objectId", "regex"} < set(field.type.split(" | "))


async def test_any_bits_are_the_decimal_that_the_driver_reads(db, client):
    bits = random.Random(1)
    numbers = [Decimal128.from_bid(bits.randbytes(16)) for _ in range(3000)]
    numbers += (Decimal128(f"-{n}E{n - 20}") for n in range(30))
    numbers += map(Decimal128, ("0E-6176", "-0E+6111", "9" * 34 + "E+6111", "1E-6176"))
    db.c.insert_many({"_id": n, "v": number} for n, number in enumerate(numbers))
    lines = (await client.extract("c", ["v"])).data.decode().splitlines()
    assert [line[5:-1].strip('"') for line in lines] == list(map(str, numbers))


async def test_text_that_is_not_utf8_fails_naming_its_field(db, client):
    body = b"\x10_id\0\1\0\0\0" + b"\x02odd\0\2\0\0\0\xff\0" + b"\0"
    db.c.insert_one(RawBSONDocument(struct.pack("<i", len(body) + 4) + body))
    with pytest.raises(InexactValue, match=r"'odd' of db\.c"):
        await client.rows("c")


async def test_ordered_takes_ids_of_every_type(db, client):
    db.c.insert_many([{"_id": ObjectId(OID)}, {"_id": "a"}, {"_id": 7}])
    assert await client.rows("c", ordered=True) == [{"_id": 7}, {"_id": "a"}, {"_id": OID}]


async def test_a_field_that_the_sample_missed_is_read_and_an_absent_one_warns(db, client):
    db.c.insert_many({"_id": n} | ({"rare": 1} if n == 19_999 else {}) for n in range(20_000))
    assert (await client.rows("c"))[-1] == {"_id": 19_999, "rare": 1}
    sink = await client.extract("c", ["rare", "nowhere"], {"_id": {"lt": [1]}})
    assert sink.rows == [{"nowhere": None, "rare": None}]
    assert ["'nowhere'" in warning for warning in sink.manifest.warnings] == [True]
    sink = await client.extract("c", ["_id"], {"misspelt": {"eq": [1]}})
    assert ["'misspelt'" in warning for warning in sink.manifest.warnings] == [True]


async def test_dotted_fields_keep_their_nesting(db, client):
    db.c.insert_one({"_id": 1, "a": {"b": 1, "c": NOON}, "a.b": 2, "items": [{"n": 3, "m": 4}]})
    fields = {field.name: field.type for field in (await client.tables())["c"].fields}
    assert fields == {"_id": "int", '"a.b"': "int", "a.b": "int", "a.c": "date", "items": "array"}
    assert await client.rows("c", ["a.b", '"a.b"', "items.n"]) == [
        {"a": {"b": 1}, "a.b": 2, "items": [{"n": 3}]}
    ]


async def test_names_that_a_query_would_obey_are_only_names(db, client):
    db.c.insert_many([{"id": 1, "$where": "true", "a.b": 1}, {"id": 2, "a": {"b": 1}}])
    assert await client.ids("c", {"$where": {"eq": ["true"]}}) == [1]
    assert await client.ids("c", {'"a.b"': {"eq": [1]}}) == [1]
    assert await client.ids("c", {"a.b": {"eq": [1]}}) == [2]
    assert await client.rows("c", ["$where"], {"id": {"eq": [1]}}) == [{"$where": "true"}]


@pytest.mark.parametrize(
    ("stored", "filters"),
    [
        (
            [ObjectId(OID), OID, Binary.from_uuid(UUID(UID)), bytes(99)],
            [
                ({"eq": [OID]}, [0, 1]),
                ({"nin": [OID.upper(), UID]}, [1, 3]),
                ({"gte": [UID]}, [1, 2]),
            ],
        ),
        (
            [NOON, "2026-01-31", 5],
            [({"eq": ["2026-01-31"]}, [0, 1]), ({"gt": ["2026-01-31T11:59:59.9999Z"]}, [0])],
        ),
        (
            [0.1, Decimal128("0.1"), Decimal128(DIGITS), float(2**53), Int64(2**53 + 1), math.nan],
            [
                ({"eq": [Decimal("0.1")]}, [0, 1]),
                ({"lte": [Decimal("0.1")]}, [0, 1]),
                ({"lt": [Decimal(f"0.1{'0' * 40}1")]}, [0, 1]),
                ({"in": [Decimal(f"{DIGITS}1"), 2**53 + 1]}, [4]),
                ({"gte": [Decimal(DIGITS)]}, [2]),
                ({"eq": ["NaN"]}, [5]),
            ],
        ),
        (
            [["red", "blue"], ["green"], [], "red", None],
            [({"eq": ["red"]}, [0, 3]), ({"ne": ["red"]}, [1, 2]), ({"like": ["gr%"]}, [1])],
        ),
        (["a\n", "a", "a\0b"], [({"like": ["a"]}, [1]), ({"like": ["_\0%"]}, [2])]),
    ],
    ids=["ids", "dates", "numbers", "arrays", "patterns"],
)
async def test_a_value_matches_whatever_it_spells(db, client, stored, filters):
    db.c.insert_many([*({"id": n, "x": x} for n, x in enumerate(stored)), {"id": 99}])
    for where, expected in filters:
        assert await client.ids("c", {"x": where}) == expected, where


async def test_views_and_every_kind_of_collection(db, client):
    db.create_collection("capped", capped=True, size=4096)
    db.create_collection("series", timeseries={"timeField": "at"})
    db.create_collection("blind", collation={"locale": "en", "strength": 1})
    db.create_collection("view", viewOn="capped", pipeline=[{"$unset": "_id"}])
    db.create_collection("broken", viewOn="capped", pipeline=[{"$set": {"x": {"$toInt": "$x"}}}])
    db.create_collection("lax", viewOn="capped", collation={"locale": "en", "strength": 1})
    for name in ("capped", "series", "blind"):
        db[name].insert_many(
            [{"id": 1, "at": NOON, "x": "s3cret"}, {"id": 2, "at": NOON, "x": "S3CRET"}]
        )
    assert set(await client.tables()) == {"capped", "series", "blind", "view", "broken", "lax"}
    for name in ("capped", "series", "blind", "view", "lax"):
        assert await client.ids(name, {"x": {"eq": ["s3cret"]}}) == [1]
    with pytest.raises(offtake.InvalidJob, match="primary key"):
        await client.rows("view", ordered=True)
    with pytest.raises(ReadFailed, match="ConversionFailure") as caught:
        await client.rows("broken")
    assert "s3cret" not in str(caught.value)


async def test_only_what_the_login_may_read_is_listed(db, connection):
    for name in ("open", "inbox", "hidden"):
        db[name].insert_one({"id": 1})
    privileges = [
        {"resource": {"db": db.name, "collection": name}, "actions": [action]}
        for name, action in [("open", "find"), ("inbox", "insert")]
    ]
    db.command("createRole", "narrow", privileges=privileges, roles=[])
    db.command("createUser", "reader", pwd="pä€", roles=["narrow"])
    client = SourceClient(connection | {"userName": "reader", "password": "pä€", "options": {}})
    assert list(await client.tables()) == ["open"]
    assert await client.ids("open") == [1]
