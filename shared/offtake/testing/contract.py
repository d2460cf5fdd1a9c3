"""What every connector promises. Subclass `ConnectorContract` with a `source` fixture:

    class TestContract(ConnectorContract):
        @pytest.fixture
        def source(self, postgres_db):
            return PostgresSource(postgres_db)

`Source` says what a source is. A second fixture, `other_source`, is another of the same type.
Add `ServerContract` for one that is reached by host and port.
"""

import base64
import hashlib
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any

import anyio
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings

from offtake.engine.ports import BLOCK_BYTES
from offtake.model.errors import InvalidJob, TooLarge
from offtake.model.names import join_name
from offtake.testing import filter_rules
from offtake.testing.client import MemorySink, SourceClient
from offtake.testing.samples import LARGE, PEOPLE, by_id, changes, every_type, stored_values
from offtake.testing.sources import Sample, Source

_READERS: dict[str, Callable[[Any], object]] = {
    "integer": lambda value: value if type(value) is int else repr(value),
    "decimal": lambda value: value,
    "float": lambda value: value if isinstance(value, str) else float(value),
    "boolean": lambda value: value if type(value) is bool else repr(value),
    "text": lambda value: value,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "instant": datetime.fromisoformat,
    "bytes": lambda value: base64.b64decode(value, validate=True),
}
_TEXT_IN_JSON = ("date", "timestamp", "instant", "bytes")
_PARQUET_TYPES = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
    "bytes": pa.binary(),
}


async def _synced(source: Source, lake: Path) -> list[int]:
    """The ids that one sync lands, on an engine that remembers nothing of the last."""
    return sorted(
        row["id"] for row in await SourceClient(source.connection()).sync("changes", "at", lake)
    )


@pytest.mark.asyncio
class ConnectorContract:
    @pytest.fixture
    def other_source(self) -> Source:
        pytest.skip("Give the suite an `other_source` fixture: a second, empty system.")

    @pytest.fixture
    def lake(self, tmp_path_factory: pytest.TempPathFactory) -> Path:
        """Apart from `tmp_path`, where a source may keep its own files."""
        return tmp_path_factory.mktemp("lake")

    async def test_discovery_lists_tables_and_fields(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        assert (await client.test()).status == "ok"
        tables = await client.tables()
        assert list(tables) == ["people"]
        names = [f.name for f in tables["people"].fields if f.name not in source.own_fields]
        if source.sampled:
            assert sorted(names) == sorted(PEOPLE.columns)
        else:
            assert names == list(PEOPLE.columns)

    async def test_the_manifest_describes_exactly_the_bytes(self, source: Source) -> None:
        source.create(PEOPLE)
        sink = await SourceClient(source.connection()).extract("people")
        assert by_id(source, sink.rows) == by_id(source, PEOPLE.records)
        assert sink.manifest
        (entry,) = sink.manifest.objects
        assert (entry.row_count, entry.size_bytes) == (3, len(sink.data))
        assert entry.sha256 == hashlib.sha256(sink.data).hexdigest()

    async def test_only_named_fields_come_out_in_one_order(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        one = await client.extract("people", ["name", "age"], {"id": {"eq": [1]}})
        other = await client.extract("people", ["age", "name"], {"id": {"eq": [1]}})
        assert one.rows == [{"name": "Ann", "age": 41}]
        assert one.data == other.data
        assert one.manifest
        assert {field.name for field in one.manifest.objects[0].fields} == {"name", "age"}

    async def test_no_rows_give_an_empty_object(self, source: Source) -> None:
        source.create(PEOPLE)
        sink = await SourceClient(source.connection()).extract("people", where={"id": {"gt": [3]}})
        assert sink.manifest
        assert (sink.data, [entry.row_count for entry in sink.manifest.objects]) == (b"", [0])

    async def test_every_value_reads_back_the_same(self, source: Source) -> None:
        sample = every_type(source, "kinds", [f"a_{type_}" for type_ in source.types])
        source.create(sample)
        rows = by_id(source, await SourceClient(source.connection()).rows("kinds"))
        read = [
            {k: v if v is None else _READERS[sample.columns[k]](v) for k, v in row.items()}
            for row in rows
        ]
        assert read == sample.records

    async def test_parquet_has_the_declared_types_and_equal_values(self, source: Source) -> None:
        sample = every_type(source, "kinds", [f"a_{type_}" for type_ in source.types])
        source.create(sample)
        sink = await SourceClient(source.connection()).extract("kinds", format="parquet")
        table = pq.read_table(pa.BufferReader(sink.data))
        rows = by_id(source, table.to_pylist())
        for name, type_ in sample.columns.items():
            found, values = table.schema.field(name).type, [row[name] for row in rows]
            if type_ == "decimal":  # of any precision, as a source may not enforce its own
                assert pa.types.is_decimal(found), name
                assert found.scale == 4, name
            elif source.sampled and type_ in _TEXT_IN_JSON and found == pa.string():
                # A sampled source declares nothing, so its types are those that its JSON shows.
                values = [value if value is None else _READERS[type_](value) for value in values]
            else:
                assert found == _PARQUET_TYPES[type_], name
            assert values == [record[name] for record in sample.records], name

    @pytest.mark.parametrize("cursor", ["integer", "instant"])
    async def test_a_sync_by_cursor_lands_each_row_once(
        self, source: Source, lake: Path, cursor: str
    ) -> None:
        if cursor not in source.types:
            pytest.skip(f"This source has no {cursor}s.")
        source.create(changes(cursor, {1: 10, 2: 20, 3: 30}))
        assert await _synced(source, lake) == [1, 2, 3]
        assert await _synced(source, lake) == []
        # The first ties with the last row that landed.
        if not source.append(changes(cursor, {4: 30, 5: 40})):
            pytest.skip("This source cannot append rows.")
        assert await _synced(source, lake) == [4, 5]
        assert await _synced(source, lake) == []

    async def test_a_sync_of_other_data_does_not_go_on_from_the_old_cursor(
        self, source: Source, other_source: Source, lake: Path
    ) -> None:
        source.create(changes("integer", {1: 1_000_000, 2: 2_000_000}))
        other_source.create(changes("integer", {7: 1, 8: 2, 9: 3_000_000}))
        assert await _synced(source, lake) == [1, 2]
        assert await _synced(other_source, lake) == [7, 8, 9]
        assert await _synced(other_source, lake) == []

    async def test_hostile_names_work_as_table_field_and_filter(self, source: Source) -> None:
        names = source.hostile_names
        for name in names:
            source.create(Sample(name, {"id": "integer", name: "text"}, [(1, name), (2, "other")]))
        client = SourceClient(source.connection())
        assert set(await client.tables()) == set(map(join_name, names))
        for name in names:
            rows = await client.rows(join_name(name), [name], {name: {"in": [name, "$1"]}})
            assert rows == [{name: name}]

    async def test_filters_follow_the_plain_rules(self, source: Source) -> None:
        spare = [f"a_{type_}" for type_ in source.types]
        sample = every_type(source, "order", [*reversed(source.hostile_names), *spare])
        source.create(sample)
        client = SourceClient(source.connection())
        random = Random(2026)
        fields = list(sample.columns.items())[1:]
        pairs = [
            (*field, name) for field in fields for name in filter_rules.operators_for(field[1])
        ]
        likes = [pair for pair in pairs if pair[2] == "like"]
        # Every operator on every type, then patterns, then combinations.
        rounds = settings().max_examples // 3
        cases = [[pair] for pair in pairs + likes * rounds]
        cases += [random.sample(pairs, 2) for _ in range(rounds)]
        for case in cases:
            where: dict[str, dict[str, list[Any]]] = {}
            expected = sample.records
            for field, type_, name in case:
                given = filter_rules.random_values(
                    random, type_, name, stored_values(source, type_)
                )
                where.setdefault(field, {})[name] = [filter_rules.spell(random, v) for v in given]
                expected = [row for row in expected if filter_rules.passes(row[field], name, given)]
            assert await client.ids("order", where) == [row["id"] for row in expected], where

    async def test_null_in_a_list(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        assert await client.ids("people", {"age": {"eq": [None, 7]}}) == [2, 3]
        assert await client.ids("people", {"age": {"ne": [None]}}) == [1, 2]
        assert await client.ids("people", {"age": {"nin": [7]}}) == [1]

    async def test_a_list_of_ten_thousand_values(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        numbers, names = list(range(2, 10_002)), ["Ann", *(f"n{n}" for n in range(9_999))]
        assert await client.ids("people", {"id": {"in": numbers}}) == [2, 3]
        assert await client.ids("people", {"id": {"in": numbers}, "name": {"nin": names}}) == [2, 3]
        assert await client.ids("people", {"name": {"in": names}}) == [1]

    async def test_a_date_stands_for_its_whole_day(self, source: Source) -> None:
        if "instant" not in source.types:
            pytest.skip("This source has no instants.")
        start = datetime(2026, 1, 31, tzinfo=UTC)
        offsets = enumerate([-1, 0, 86_399_999, 86_400_000, 2 * 86_400_000])
        rows = [(n, start + timedelta(milliseconds=offset)) for n, offset in offsets]
        source.create(Sample("events", {"id": "integer", "at": "instant"}, rows))
        client = SourceClient(source.connection())
        alternate = [str(start.date() + timedelta(days=2 * n)) for n in range(3000)]
        for where, expected in [
            ({"eq": ["2026-01-31"]}, [1, 2]),
            ({"gt": ["2026-01-31"]}, [3, 4]),
            ({"between": ["2026-01-30", "2026-01-31"]}, [0, 1, 2]),
            ({"in": alternate}, [1, 2, 4]),
            ({"nin": alternate}, [0, 3]),
        ]:
            assert await client.ids("events", {"at": where}) == expected

    async def test_a_number_keeps_all_its_digits(self, source: Source) -> None:
        source.create(Sample("n", {"id": "integer"}, [(2**53,), (2**53 + 1,), (2**53 + 2,)]))
        client = SourceClient(source.connection())
        assert await client.ids("n", {"id": {"eq": [2**53 + 1]}}) == [2**53 + 1]
        assert await client.ids("n", {"id": {"gt": [Decimal(f"{2**53 + 1}.5")]}}) == [2**53 + 2]

    async def test_ordered_sorts_by_the_key_or_is_refused(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        if source.sortable:
            rows = await client.rows("people", ["name"], ordered=True)
            assert [row["name"] for row in rows] == ["Ann", "Bo", "Cy"]
        else:
            with pytest.raises(InvalidJob, match="primary key"):
                await client.rows("people", ordered=True)

    async def test_parts_hold_each_row_once(self, source: Source) -> None:
        ids = [*range(90), *(n * 10**9 for n in range(1, 11))]
        source.create(Sample("skewed", {"id": "integer"}, [(n,) for n in ids]))
        client = SourceClient(source.connection())
        for where, passing in ((None, ids), ({"id": {"gte": [60]}}, ids[60:])):
            sink = await client.extract("skewed", ["id"], where, parts=4, consistency="part")
            assert sorted(row["id"] for row in sink.rows) == passing
            assert sink.manifest
            objects = sink.manifest.objects
            assert [entry.part for entry in objects] == [*range(len(objects))]
            if source.splits:
                assert len(objects) == 4
                assert max(entry.row_count for entry in objects) <= len(passing) * 0.4

    async def test_a_preview_stops_at_its_limit(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        assert len(await client.preview("people", 2)) == 2
        assert len(await client.preview("people", 10)) == 3

    async def test_a_wrong_name_is_refused_with_the_nearest(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        with pytest.raises(InvalidJob, match="Did you mean 'people'"):
            await client.rows("peple")
        if not source.sampled:
            with pytest.raises(InvalidJob, match="Did you mean 'name'"):
                await client.rows("people", ["nme"])

    async def test_a_cached_schema_never_hides_a_new_column(self, source: Source) -> None:
        source.create(PEOPLE)
        client = SourceClient(source.connection())
        await client.rows("people")
        if not source.add_column("people", "added"):
            pytest.skip("This source cannot add a column.")
        assert [row["added"] for row in await client.rows("people")] == [7, 7, 7]

    async def test_a_large_table_comes_in_bounded_blocks(self, source: Source) -> None:
        source.create(LARGE)
        sink = await SourceClient(source.connection()).extract("large")
        (blocks,) = sink.blocks.values()
        assert max(map(len, blocks)) < 2 * BLOCK_BYTES
        assert by_id(source, sink.rows) == LARGE.records

    async def test_a_row_past_the_limit_fails(self, source: Source) -> None:
        source.create(PEOPLE)
        with pytest.raises(TooLarge):
            await SourceClient(source.connection()).rows("people", overrides={"maxRowBytes": 10})

    async def test_a_read_that_is_stopped_midway_leaves_no_result(self, source: Source) -> None:
        source.create(LARGE)
        client = SourceClient(source.connection())
        full = OSError("No space left on device")

        async def fail(data: bytes) -> None:
            raise full

        sink = MemorySink(fail)
        with pytest.raises(OSError, match="No space") as caught:
            await client.extract("large", sink=sink)
        assert (caught.value, sink.aborts, sink.manifest) == (full, 1, None)

        async def cancel(data: bytes) -> None:
            scope.cancel()
            await anyio.sleep_forever()

        sink = MemorySink(cancel)
        with anyio.CancelScope() as scope:
            await client.extract("large", sink=sink)
        assert (scope.cancelled_caught, sink.aborts, sink.manifest) == (True, 1, None)
