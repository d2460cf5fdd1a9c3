"""Values planted in masked fields are in nothing that Offtake writes or says."""

import gzip
import io
import json
import logging
import sqlite3
import struct
import tempfile
import traceback
from contextlib import asynccontextmanager
from hashlib import sha256
from itertools import count

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from structlog.testing import capture_logs

import offtake as library
from offtake.model.errors import ReadFailed
from tests.capture.mysql import MysqlSubject
from tests.capture.test_mongodb import MongoSubject
from tests.cli.commandline import offtake
from tests.folders import contents_under
from tests.masks.tokens import KEY, token, write_lines
from tests.pipeline.harness import in_background
from tests.service_sync.harness import open_service

MARKER, ID, AT = "zqxmarker", 7654321000, 8765432000
# With no last digit, so that they are found in the values near them too.
TRACES = [
    *(str(each)[:-1].encode() for each in (MARKER, ID, AT, AT - 10_000)),
    *(struct.pack(form, each + 1) for form in ("<d", ">d", "<q", ">q") for each in (ID, AT)),
    *((each + 1).to_bytes(5) for each in (ID, AT)),  # as SQLite keeps a whole number
    sha256(b"[%d]" % (ID + 1)).digest()[:16],  # the key's fingerprint, as anyone could make it
    KEY.encode(),
]
MASKS = {"id": "hash", "at": "hash", "email": {"keepLast": 1}, "doc.pin": "drop", "tags": "redact"}
TABLE = (
    "CREATE TABLE t (id bigint PRIMARY KEY, at bigint, email text, doc jsonb, tags jsonb, n int);"
)
PLAIN = {"format": "parquet", "compression": "none"}


def insert(n):
    doc, tags = json.dumps({"pin": MARKER, "n": n}), json.dumps({MARKER: 1})
    return f"INSERT INTO t VALUES ({ID + n}, {AT + n}, '{MARKER}!', '{doc}', '{tags}', {n});"


class Search:
    """Keeps every temporary file, which would have no name and be gone by the end."""

    def __init__(self, root, monkeypatch, caplog):
        self.said, self._temporary, self._caplog = [], root / "temporary", caplog
        self._temporary.mkdir()
        numbers = count()

        def kept(buffering=-1, **options):
            return (self._temporary / str(next(numbers))).open("w+b", buffering)

        def connect(name, *more, real=sqlite3.connect, **options):
            if name:
                return real(name, *more, **options)
            return real(self._temporary / str(next(numbers)), isolation_level=None, **options)

        monkeypatch.setattr(tempfile, "TemporaryFile", kept)
        monkeypatch.setattr(sqlite3, "connect", connect)
        caplog.set_level(logging.INFO)

    @property
    def temporary_files(self):
        return contents_under(self._temporary)

    def finds_nothing(self, *folders):
        places = {"said": repr(self.said).encode(), "log": self._caplog.text.encode()}
        for folder in (self._temporary, *folders):
            places |= {path: bytes(path) + data for path, data in contents_under(folder).items()}
        assert [(at, each) for at, data in places.items() for each in TRACES if each in data] == []


@pytest.fixture
def search(tmp_path, monkeypatch, caplog):
    return Search(tmp_path, monkeypatch, caplog)


JOBS = {"ndjson": {}, "parquet": PLAIN, "parts": {"parts": 2, "consistency": "part"}}


@pytest.mark.parametrize("keys", JOBS.values(), ids=JOBS)
def test_a_job(tmp_path, search, postgres_db, keys):
    postgres_db.sql(TABLE + "".join(map(insert, range(1, 9))) + "ANALYZE t")
    data = {"mappedFields": {"db": {"t": ["*"]}}, "masks": {"db": {"t": MASKS}}}
    job = tmp_path / "job.json"
    job.write_text(
        json.dumps({"connections": [postgres_db.connection()], "dataRequest": data} | keys)
    )
    search.said += [offtake("run", job, "--out", tmp_path / "out").output]
    search.said += [offtake("preview", job, "--json").output]
    assert token(ID + 1) in search.said[1]
    assert len([*tmp_path.glob("out/db/**/*.*")]) == keys.get("parts", 1)
    search.finds_nothing(tmp_path / "out")


def test_a_server_whose_error_quotes_the_value(tmp_path, search, postgres_db):
    postgres_db.sql(TABLE + insert(1) + "CREATE VIEW v AS SELECT email::int FROM t")
    for choice in ({"tables": "v"}, {"query": "SELECT email::int FROM t"}):
        with pytest.raises(ReadFailed, match="invalid text") as failure:
            library.run(postgres_db.url, masks={"email": "hash"}, out=tmp_path / "out", **choice)
        search.said += [traceback.format_exception(failure.value), vars(failure.value)]
    search.finds_nothing()


MIRROR = {"schema": "shop", "format": "iceberg", "compression": "none"}
LANDINGS = {
    "full": {},
    "cursor": {"incremental": {"cursor": "at"}},
    "parquet": {"incremental": {"cursor": "at"}, "land": {"schema": "bronze.shop", **PLAIN}},
    "model": {"incremental": {"cursor": "at"}, "model": "SELECT * FROM shop.t"},
    "mirror": {"incremental": {"cursor": "at"}, "land": MIRROR},
    "mirror by the log": {"incremental": {"method": "cdc"}, "land": MIRROR},
    "capture": {"incremental": {"method": "cdc"}},
    "capture to parquet": {
        "incremental": {"method": "cdc"},
        "land": {"schema": "bronze.shop", **PLAIN},
    },
}


@pytest.mark.parametrize("landing", LANDINGS)
def test_a_sync(search, project, postgres_db, landing):
    keys = dict(LANDINGS[landing])
    if model := keys.pop("model", None):
        (project.folder / "ingest").mkdir()
        (project.folder / "ingest/t.sql").write_text(model)
    read = {"tables": [{"name": "public.t", "masks": MASKS}]}
    project.on_server(postgres_db, TABLE + insert(1) + insert(2), read=read, **keys)
    project.sql("CREATE PUBLICATION offtake_shop FOR TABLE t")
    for change in ("", insert(3) + "DELETE FROM t WHERE n = 2; UPDATE t SET at = at + 4"):
        project.sql(change or "SELECT 1")
        assert project.sync()["rowCount"] == 2
        search.said += [project.result.output, project.state()]
    for entry in project.manifest["deletes"] if "capture" in landing else ():
        assert token(ID + 2).encode() in (project.lake / entry["path"]).read_bytes()
    search.said += [offtake("preview", project.folder, "--json", env=project.env).output]
    assert token(ID + 1) in search.said[-1]
    search.finds_nothing(project.lake)


@pytest.fixture(params=["logged_mysql", "mongodb"])
def subject(request, tmp_path):
    server = request.getfixturevalue(request.param)
    with server.database() as database:
        if request.param == "mongodb":
            with server.client() as client:
                yield MongoSubject(database, tmp_path, client)
        else:
            yield MysqlSubject(database, tmp_path)


@pytest.mark.parametrize("is_mirror", [False, True], ids=["bronze", "mirror"])
def test_change_capture_from_other_logs(search, subject, is_mirror):
    subject.create("t")
    if subject.key == "id":
        subject.execute("ALTER TABLE t MODIFY id bigint")
    subject.insert("t", *((ID + n, n, MARKER) for n in (1, 2, 3)))
    entry = {"name": "t", "masks": {subject.key: "hash", "body": "drop"}}
    subject.capture(entry, **{"land": MIRROR} if is_mirror else {}).sync()
    subject.delete("t", ID + 2)
    subject.rekey("t", ID + 3, ID + 4)
    subject.update("t", ID + 1, 9)
    assert subject.sync(*["--compare"] * is_mirror)["rowCount"] == 2
    assert subject.whole() is None
    search.said += [subject.project.result.output, subject.project.state()]
    rows = map(json.loads, subject.printed() if is_mirror else subject.landed())
    assert sorted(rows, key=lambda row: row["n"]) == [
        {subject.key: token(ID + 4), "n": 3},
        {subject.key: token(ID + 1), "n": 9},
    ]
    search.finds_nothing(subject.project.lake)


def test_documents_whose_keys_are_data(tmp_path, search, project):
    record = {"id": ID + 1, "at": AT + 1, "email": MARKER, "doc": {"pin": MARKER, "n": 1}}
    file = write_lines(tmp_path / "drop/t.ndjson", record | {"tags": {MARKER: 1}})
    land = {"schema": "bronze.shop", **PLAIN}
    entry = {"name": "t", "masks": MASKS, "cursor": "at", "key": ["id"]}
    project.on_connection({"type": "FILES", "path": str(file.parent)}, entry, land=land)
    assert project.sync()["rowCount"] == 1
    assert search.temporary_files
    search.said += [project.result.output]
    search.finds_nothing(project.lake)


def test_a_masked_cursors_window_is_on_disk(search, project):
    script = f"CREATE TABLE t (at INTEGER); INSERT INTO t VALUES ({AT + 1})"
    project.on_sqlite(script, {"name": "t", "masks": {"at": "hash"}}, incremental={"cursor": "at"})
    assert [project.sync()["rowCount"] for _ in range(2)] == [1, 0]
    assert any(search.temporary_files.values())
    search.finds_nothing(project.lake)


@pytest.mark.parametrize("keys", [{}, PLAIN, JOBS["parts"]], ids=JOBS)
async def test_documents_under_a_misspelt_mask_go_nowhere(tmp_path, search, keys):
    class Sink:
        @asynccontextmanager
        async def open(self, path):
            yield self

        async def write(self, data):
            search.said.append(bytes(data))

        async def abort(self):
            pass

    for name in "12":
        write_lines(tmp_path / f"drop/t/{name}.ndjson", {"email": MARKER})
    engine = library.Engine(mask_key=KEY)
    connection = {"configName": "f", "type": "FILES", "path": str(tmp_path / "drop")}
    await engine.connections.create("default", connection)
    data = {"mappedFields": {"f": {"t": ["*"]}}, "masks": {"f": {"t": {"emial": "hash"}}}}
    with pytest.raises(ReadFailed, match="Did you mean 'email'"):
        await engine.extract("default", {"dataRequest": data} | keys, sink=Sink())
    assert any(search.temporary_files.values())
    search.finds_nothing()


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet.gz"])
def test_files_that_are_unpacked_on_disk(tmp_path, search, name):
    book, packed = openpyxl.Workbook(), io.BytesIO()
    for row in (["email", "n"], [MARKER, 1]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    pq.write_table(pa.table({"email": [MARKER]}), packed, compression="none")
    (tmp_path / "t.parquet.gz").write_bytes(gzip.compress(packed.getvalue()))
    result = offtake("run", "--from", tmp_path / name, "--mask", "email=hash", "--direct")
    assert token(MARKER) in result.stdout
    assert any(search.temporary_files.values())
    search.finds_nothing()


def test_paths_that_hold_a_masked_partition(tmp_path, search, project):
    (folder := tmp_path / f"drop/t/email={MARKER} o'x").mkdir(parents=True)
    (folder / "1.csv").write_text("a,b\n1,2\n")
    (folder / "2.csv").write_text("a\n3\n")
    entry = {"name": "t", "masks": {"email": "hash"}}
    project.on_connection({"type": "FILES", "path": str(tmp_path / "drop")}, entry)
    assert project.new()[0]["email"] == token(f"{MARKER} o'x")
    search.said += [project.result.output]
    (folder / "1.csv").write_text("a,b\n1,23\n")
    project.sync()
    search.said += [project.result.output]
    (folder / "3.csv").write_text("a,b\n1,2,3\n")
    project.sync(status=1)
    search.said += [project.result.output]
    run = ["run", "--from", tmp_path / "drop", "--table", "t", "--mask", "email=hash", "--direct"]
    search.said += [offtake(*run, status=1).output]
    assert all("email=…/" in each for each in search.said)
    search.finds_nothing(project.lake)


async def test_the_service(tmp_path, search, postgres_db):
    postgres_db.sql(TABLE + insert(1))
    bound = {name: rule for name, rule in MASKS.items() if name != "at"}
    opened = open_service(tmp_path, mask_key=KEY, encrypt_results=False)
    with capture_logs() as lines:
        async with in_background(opened) as service, service.pipeline.roles():
            http, document = service.http, postgres_db.connection("pg") | {"masks": {"t": bound}}
            await http.call(201, "POST", "/v1/connections", document)
            await http.call(200, "GET", "/v1/connections/pg/schema")
            data = {"mappedFields": {"pg": {"t": ["*"]}}, "masks": {"pg": {"t": {"at": "drop"}}}}
            done = await http.finish({"dataRequest": data})
            assert token(ID + 1).encode() in (await service.pipeline.objects(done["jobId"]))["t"]
            read = {"tables": [{"name": "t", "masks": {"at": "hash"}}]}
            await service.apply(connection="pg", read=read)
            for n in (2, 3):
                postgres_db.sql(insert(n))
                assert (await service.sync())["status"] == "completed"
            assert service.ids() == [token(ID + n) for n in (1, 2, 3)]
            assert await service.cursor() == "(masked)"
            postgres_db.sql("ANALYZE t")
            split = await http.finish({"dataRequest": data, **JOBS["parts"]})
            assert (split["status"], len(split["tasks"])) == ("completed", 2)
            search.said += [http.replies, await service.pipeline.events(), lines]
            search.finds_nothing(service.home)
