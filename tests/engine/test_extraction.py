import hashlib
import json
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal

import anyio
import pytest

import offtake
from offtake.connectors.sqlite.connector import SqliteConnector
from offtake.destinations.direct import DirectSink
from offtake.engine.read import read_step
from offtake.model.errors import DeadlineExceeded, InexactValue, ReadFailed, TooLarge
from offtake.model.manifest import Reading
from offtake.model.names import join_name
from offtake.model.plan import Plan, Step
from offtake.testing.client import TENANT, MemorySink, job

BOTH = {"dataRequest": {"mappedFields": {"db": {"orders": ["amount", "id"], "notes": ["*"]}}}}
DOCUMENT = b"""{
  "db": {
    "notes": [],
    "orders": [
      {
        "id": 1,
        "amount": 0.1
      },
      {
        "id": 2,
        "amount": null
      }
    ]
  }
}
"""


def sha256(data):
    return hashlib.sha256(data).hexdigest()


async def test_a_direct_result_is_one_document_with_its_digest(engine):
    result = await engine.extract(TENANT, BOTH)
    assert (result.data, result.digest, result.row_count) == (DOCUMENT, sha256(DOCUMENT), 2)
    assert result.json()["db"]["orders"][0]["amount"] == Decimal("0.1")


async def test_a_direct_result_is_limited_by_its_rendered_size(engine):
    await engine.extract(TENANT, BOTH | {"overrides": {"maxResultBytes": len(DOCUMENT)}})
    with pytest.raises(TooLarge, match="ENGINE_MAX_RESULT_BYTES"):
        await engine.extract(TENANT, BOTH | {"overrides": {"maxResultBytes": len(DOCUMENT) - 1}})


async def test_a_callers_sink_gets_each_object_and_then_the_manifest(engine):
    sink, progress = MemorySink(), []
    result = await engine.extract(TENANT, BOTH, sink=sink, on_progress=progress.append)
    orders = b'{"id":1,"amount":0.1}\n{"id":2,"amount":null}\n'
    assert sink.blocks == {"db/notes.ndjson": [], "db/orders.ndjson": [orders]}
    assert (sink.manifest, sink.aborts) == (result.manifest, 0)
    sums = f"{sha256(b'')}  db/notes.ndjson\n{sha256(orders)}  db/orders.ndjson\n"
    manifest = result.manifest
    assert (manifest.digest, manifest.row_count) == (sha256(sums.encode()), 2)
    assert (manifest.tenant_id, manifest.format_version) == (TENANT, 2)
    assert {p.step.table: p.rows for p in progress if p.done} == {"notes": 0, "orders": 2}


async def test_one_failed_table_aborts_the_whole_result(engine, db):
    db.sql("INSERT INTO notes VALUES (CAST(x'ff' AS TEXT))")
    sink = MemorySink()
    with pytest.raises(InexactValue):
        await engine.extract(TENANT, BOTH, sink=sink)
    assert (sink.manifest, sink.aborts) == (None, 1)


@pytest.mark.parametrize("fault", ["error", "timeout"])
async def test_a_connector_that_goes_on_after_a_failed_write_fails(engine, monkeypatch, fault):
    async def read(self, step, out):
        await out.write(b'{"id":1}\n')
        with suppress(Exception), anyio.move_on_after(0 if fault == "timeout" else None):
            await out.write(b'{"id":2,"status":"too long for the limit"}\n')
        return Reading(fields=())

    monkeypatch.setattr(SqliteConnector, "read", read)
    sink = MemorySink()
    with pytest.raises(TooLarge if fault == "error" else ReadFailed):
        await engine.extract(TENANT, job("orders", overrides={"maxRowBytes": 20}), sink=sink)
    assert (sink.manifest, sink.aborts) == (None, 1)


async def test_rows_that_reach_the_limit_count_only_if_they_were_taken():
    class Careless:
        async def read(self, step, out):
            with suppress(ConnectionError):
                await out.write(b'{"id":1}\n')
            return Reading(fields=())

    async def take(batch):
        raise ConnectionError

    step = Step(config_name="db", table="t", relation="t", path="t", fields=None, limit=1)
    with pytest.raises(ConnectionError):
        await read_step(Careless(), step, take, max_row_bytes=100)


async def test_a_preview_that_is_cut_at_its_limit_has_its_fields(engine):
    (entry,) = (await engine.preview(TENANT, job("orders"), limit=1)).manifest.objects
    (whole,) = (await engine.extract(TENANT, job("orders"))).manifest.objects
    assert (entry.row_count, entry.fields) == (1, whole.fields)


async def test_a_failed_commit_is_aborted(engine):
    class Full(MemorySink):
        async def commit(self, manifest):
            raise OSError("full")

    sink = Full()
    with pytest.raises(OSError, match="full"):
        await engine.extract(TENANT, BOTH, sink=sink)
    assert sink.aborts == 1


async def test_the_deadline_covers_a_stuck_sink(engine):
    sink = MemorySink(lambda data: anyio.sleep_forever())
    with pytest.raises(DeadlineExceeded, match="ENGINE_DEADLINE_SECONDS"):
        await engine.extract(TENANT, job("orders", overrides={"deadlineSeconds": 0.05}), sink=sink)
    assert (sink.manifest, sink.aborts) == (None, 1)


async def test_no_more_tables_are_read_at_once_than_there_are_slots(make_engine, db):
    db.sql("".join(f"CREATE TABLE t{n} AS SELECT 1;" for n in range(6)))
    reading, counts = set(), []

    def watch(progress):
        (reading.discard if progress.done else reading.add)(progress.step.table)
        counts.append(len(reading))

    engine = await make_engine(slots=2)
    request = {"dataRequest": {"mappedFields": {"db": {f"t{n}": ["*"] for n in range(6)}}}}
    assert (await engine.extract(TENANT, request, on_progress=watch)).row_count == 6
    assert max(counts) == 2


async def test_object_paths_are_safe_and_never_collide(engine, db):
    names = ["../up", "/root", "a/b", "a\\b", "a_b", "..", "CON", "-rf", "line\nbreak", "plain"]
    names += ["É", "é", "e\u0301", "ß", "ss", "名" * 300, "名" * 301]
    db.sql("".join(f'CREATE TABLE "{name}" (id);' for name in names))
    await engine.connections.create(TENANT, db.connection() | {"configName": "sha256sums"})
    tables = {join_name(name): ["*"] for name in names}
    request = {"dataRequest": {"mappedFields": {"db": tables, "sha256sums": {"plain": ["*"]}}}}
    manifest = (await engine.extract(TENANT, request, sink=MemorySink())).manifest
    paths = [entry.path for entry in manifest.objects]
    assert "db/plain.ndjson" in paths
    assert len({unicodedata.normalize("NFC", path).casefold() for path in paths}) == len(names) + 1
    for path in paths:
        assert re.fullmatch(r"\w[\w~-]*/\w[\w.~-]*\.ndjson", path)
        assert len(path.encode()) < 255
        assert not path.upper().startswith(("SHA256SUMS/", "DB/CON."))


async def test_a_small_number_matches_text_as_it_was_typed(engine, db):
    db.sql("INSERT INTO notes VALUES ('0.0000001'), ('1E-7')")
    request = {
        "mappedFields": {"db": {"notes": ["*"]}},
        "filters": {"db": {"notes": {"body": {"eq": [Decimal("0.0000001")]}}}},
    }
    result = await engine.extract(TENANT, {"dataRequest": request})
    assert result.json()["db"]["notes"] == [{"body": "0.0000001"}]


async def test_the_parts_of_a_table_are_objects_of_their_own(engine, tmp_path):
    steps = []
    for part, key in enumerate([2, 1]):
        (step,) = (await engine.plan(TENANT, job("orders", ["id"], {"id": {"eq": [key]}}))).steps
        own = {"part": part, "path": f"orders/{part}.ndjson", "consistency": "part"}
        steps.append(step.model_copy(update=own))
    with pytest.raises(ValueError, match="its own path"):
        Plan(steps=(steps[0], steps[1].model_copy(update={"part": 0})))

    await engine.run(TENANT, Plan(steps=steps), offtake.FolderSink(tmp_path / "out"))
    manifest = await offtake.verify(tmp_path / "out")
    assert [(each.part, each.row_count) for each in manifest.objects] == [(0, 1), (1, 1)]
    direct = DirectSink(1000)
    await engine.run(TENANT, Plan(steps=steps), direct)
    assert json.loads(direct.data) == {"db": {"orders": [{"id": 2}, {"id": 1}]}}
