"""`offtake.read`, `offtake.run` and `offtake.run_sync`, and the engine's `sync` and `preview`."""

import gc
import json
import pickle
import runpy
import shutil
import signal
import subprocess
import sys
import threading
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import MagicMock

import anyio
import duckdb
import polars
import pyarrow as pa
import pytest

import offtake
from tests.cli.commandline import EXAMPLES, make_shop, sqlite
from tests.waiting import eventually

ENDLESS = "SELECT o0.id FROM " + ", ".join(f"orders o{n}" for n in range(20))


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_shop(tmp_path)
    shutil.copytree(EXAMPLES / "sources/local", "sources")
    (tmp_path / "sources/shop-db.yaml").write_text(
        "{configName: shop-db, url: 'sqlite:///../shop.db'}"
    )
    return tmp_path


def test_read_gives_a_stream_that_duckdb_and_polars_take():
    orders = offtake.read("sqlite:///shop.db", "orders")
    assert isinstance(orders, pa.RecordBatchReader)
    assert duckdb.sql("SELECT sum(amount) FROM orders").fetchall() == [(Decimal("188.00"),)]

    paid = offtake.read(
        "shop.db", "orders", fields=["id"], filters={"status": {"eq": ["paid"]}}, ordered=True
    )
    assert polars.DataFrame(paid).to_dicts() == [{"id": 1}, {"id": 4}]
    counted = offtake.read({"url": "sqlite:///shop.db"}, query="SELECT count(*) AS n FROM orders")
    assert counted.read_all().to_pylist() == [{"n": 4}]


def test_read_refuses_at_once_and_a_failed_stream_never_looks_whole():
    with pytest.raises(offtake.InvalidJob, match="Did you mean 'orders'"):
        offtake.read("shop.db", "ordrs")
    sqlite(
        "shop.db",
        """CREATE TABLE long (id integer); INSERT INTO long
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 400000)
        SELECT i FROM n;
        INSERT INTO long VALUES ('x')""",
    )
    stream = offtake.read("shop.db", "long")
    for _ in range(2):
        with pytest.raises(offtake.Failed):
            stream.read_all()


def test_a_stream_that_is_dropped_ends_its_read():
    def portals():
        return [each for each in threading.enumerate() if "portal" in each.name]

    before = portals()
    stream = offtake.read("shop.db", query=ENDLESS)
    assert stream.read_next_batch().num_rows
    assert portals() != before
    del stream
    gc.collect()
    assert portals() == before


def test_run_takes_a_job_file_a_jobs_keys_or_a_source(shop):
    assert offtake.run(shop / "job.yaml").row_count == 5
    manifest = offtake.run("shop.db", tables="*", exclude="cust*", out="all", format="parquet")
    assert [each.path for each in manifest.objects] == ["shop/orders.parquet"]
    assert pickle.loads(pickle.dumps(manifest)) == anyio.run(offtake.verify, "all")

    seen = []
    keys = {
        "connections": [{"configName": "db", "url": "sqlite:///shop.db"}],
        "dataRequest": {"queries": {"db": {"one": "SELECT 1 AS a"}}},
    }
    offtake.run(keys, on_progress=seen.append)
    assert (shop / "out/db/one.ndjson").read_text() == '{"a":1}\n'
    assert (seen[-1].rows, seen[-1].done) == (1, True)
    with pytest.raises(offtake.InvalidInput, match="says for itself"):
        offtake.run("job.yaml", tables=["orders"])
    with pytest.raises(offtake.InvalidInput, match="format"):
        offtake.run("job.yaml", format="csv")


async def test_they_work_inside_a_running_loop():
    assert offtake.read("shop.db", "customers").read_all().num_rows == 3
    assert offtake.run("job.yaml").row_count == 5
    assert [each.row_count for each in offtake.run_sync("sources", out="lake")] == [4]


def test_an_error_names_its_line_and_survives_pickling(shop):
    job = shop / "job.yaml"
    job.write_text(job.read_text().replace("amount", "amont"))
    with pytest.raises(offtake.InvalidJob) as caught:
        offtake.run("job.yaml")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.failures) == (type(caught.value), caught.value.failures)
    assert "job.yaml:9 shop.orders.amont: No such field. Did you mean 'amount'?" in str(copy)


def test_a_source_that_fails_stops_no_other(shop):
    source = (shop / "sources/shop.yaml").read_text()
    (shop / "sources/a.yaml").write_text(
        source.replace("shop}", "a}").replace("[orders]", "[gone]")
    )
    with pytest.raises(offtake.OfftakeError, match="'gone'") as caught:
        offtake.run_sync("sources", out="lake")
    assert pickle.loads(pickle.dumps(caught.value)).__notes__ == ["In the source a."]
    sqlite("shop.db", "INSERT INTO orders VALUES (5, 1, 'paid', 1, '2026-03-01T00:00:00')")
    [manifest] = offtake.run_sync("sources/shop.yaml", out="lake")
    assert pickle.loads(pickle.dumps(manifest)).row_count == 1


@pytest.mark.parametrize(
    "call", ["offtake.run(url, query=sql)", "offtake.read(url, query=sql)"], ids=["run", "read"]
)
async def test_ctrl_c_cancels_the_query_and_leaves_nothing(call, postgres_db, shop):
    def running():
        return postgres_db.sql(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE wait_event = 'PgSleep' AND datname = current_database()"
        ).strip()

    program = f"""
import offtake, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
url, sql = {postgres_db.url!r}, "SELECT pg_sleep(600)::text"
try:
    {call}
except KeyboardInterrupt:
    print("stopped")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            await eventually(lambda: running() == "1")
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == b"stopped\n"
        finally:
            process.kill()
    await eventually(lambda: running() == "0")
    assert not list(shop.glob("out/*"))


def test_a_program_may_exit_with_a_stream_unread():
    program = f"import offtake; stream = offtake.read('shop.db', query={ENDLESS!r})"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_a_thread_may_go_on_after_the_main_one_has_returned(tmp_path):
    (tmp_path / "a.csv").write_text("n\n" + "1\n" * 100_000)
    program = """if True:
        import offtake, threading
        def later():
            threading.main_thread().join()
            print(offtake.run("a.csv", out="later").row_count)
        offtake.run("a.csv", out="first")
        threading.Thread(target=later).start()
    """
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, timeout=60)
    assert said.split() == [b"100000"]


async def test_an_engine_previews_and_syncs(shop):
    engine = offtake.Engine()
    await engine.connections.create("acme", {"configName": "db", "url": "sqlite:///shop.db"})
    job = {"dataRequest": {"mappedFields": {"db": {"*": ["id"]}}}, "format": "parquet"}
    result = pickle.loads(pickle.dumps(await engine.preview("acme", job, limit=1)))
    assert result.json() == {"db": {"customers": [{"id": 1}], "orders": [{"id": 1}]}}

    spec = {"type": "connection", "connection": "db", "read": {"tables": ["orders"]}}
    source = {"apiVersion": "offtake/v1", "kind": "Source", "metadata": {"name": "shop"}}
    source["spec"] = spec | {"incremental": {"cursor": "id"}}
    counts = [(await engine.sync("acme", source, out="lake")).row_count for _ in range(2)]
    assert counts == [4, 0]
    with pytest.raises(offtake.Refused, match="no connection named 'db'"):
        await engine.sync("other", source, out="lake")


async def test_an_engine_takes_a_sources_secrets_from_its_caller_only(postgres_db, monkeypatch):
    postgres_db.sql("CREATE TABLE t AS SELECT 1 AS id")
    server = postgres_db.server
    jdbc = {"engine": "postgres", "host": server.host, "port": server.port}
    jdbc |= {"database": postgres_db.name, "credentials": {"user": server.user, "secretRef": "pw"}}
    source = {"apiVersion": "offtake/v1", "kind": "Source", "metadata": {"name": "pg"}}
    source["spec"] = {"type": "jdbc", **jdbc, "read": {"tables": ["public.t"]}}
    monkeypatch.setenv("OFFTAKE_SECRET_PW", server.password)
    engine = offtake.Engine()
    with pytest.raises(offtake.Refused, match="no secret named 'pw'"):
        await engine.sync("t", source, out="lake")
    manifest = await engine.sync("t", source, out="lake", secrets={"pw": server.password})
    assert manifest.row_count == 1
    assert await engine.connections.names("t") == []


@pytest.mark.parametrize("ending", ["db", "ndjson"])
def test_types_take_the_words_of_file_tables(ending, shop):
    row = {"n": "007", "price": 1.5, "day": "2026-01-31", "ok": "yes", "id": 12, "none": None}
    (shop / "t.ndjson").write_text(json.dumps(row) + "\n")
    sqlite(
        "t.db",
        "CREATE TABLE t (n text, price real, day text, ok text, id int, none text);"
        "INSERT INTO t VALUES ('007', 1.5, '2026-01-31', 'yes', 12, NULL)",
    )
    types = {"n": "bigint", "price": "DECIMAL(6, 2)", "day": "DATE", "ok": "BOOLEAN"}
    types |= {"id": "varchar", "none": "UUID"}
    table = offtake.read(f"t.{ending}", "t", types=types).read_all()
    assert table.schema.field("price").type == pa.decimal128(6, 2)
    assert table.to_pylist() == [
        row | {"n": 7, "price": Decimal("1.50"), "day": date(2026, 1, 31), "ok": True, "id": "12"}
    ]
    offtake.run(f"t.{ending}", tables=["t"], types=types)
    [file] = shop.glob("out/*/t.ndjson")
    line = '{"n":7,"price":1.50,"day":"2026-01-31","ok":true,"id":"12","none":null}\n'
    assert file.read_text() == line

    with pytest.raises(offtake.Failed, match=r"'price' of .*t is asked for as BIGINT") as caught:
        offtake.run(f"t.{ending}", tables=["t"], types={"price": "BIGINT"})
    assert "1.5" not in str(caught.value)
    with pytest.raises(offtake.InvalidInput, match="Did you mean 'BIGINT'"):
        offtake.run(f"t.{ending}", tables=["t"], types={"n": "BIGNT"})


class Final(Exception):
    """An orchestrator's own error for a task that is not to be retried."""

    def __init__(self, message, **options):
        super().__init__(message)


def _undecorated(body=None, **options):
    return body or (lambda body: body)


@pytest.fixture
def places(monkeypatch):
    for name in ("EXPORTS", "SOURCES", "LAKE"):
        monkeypatch.setenv(name, name.lower())
    monkeypatch.setenv("SHOP_URL", "sqlite:///shop.db")


def test_the_bodies_of_the_dagster_example(places, monkeypatch):
    dagster = MagicMock(asset=_undecorated, Failure=Final, MaterializeResult=SimpleNamespace)
    monkeypatch.setitem(sys.modules, "dagster", dagster)
    assets = runpy.run_path(str(EXAMPLES / "dagster/definitions.py"))
    assert assets["shop_export"]().metadata["dagster/row_count"] == 7
    assert assets["bronze"]().metadata == {"shop": 4}
    monkeypatch.setenv("SHOP_URL", "sqlite:///none.db")
    with pytest.raises(Final, match="There is no file"):
        assets["shop_export"]()


def test_the_bodies_of_the_airflow_example(places, shop, monkeypatch):
    sdk = MagicMock(task=_undecorated, AirflowFailException=Final)
    sdk.Connection.get().get_uri.return_value = "sqlite:///shop.db"
    for name in ("airflow", "airflow.sdk", "airflow.sdk.exceptions"):
        monkeypatch.setitem(sys.modules, name, sdk)
    tasks = runpy.run_path(str(EXAMPLES / "airflow/shop_dag.py"))
    assert tasks["export"]("2026-01-31")["rows"] == 7
    assert (shop / "exports/2026-01-31/shop/orders.parquet").exists()
    assert tasks["sync"]() == {"shop": 4}
