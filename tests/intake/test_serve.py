"""`offtake serve` in a process of its own, and the commands that operate it."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from offtake.bus.embedded import open_embedded_bus
from offtake.bus.port import Topic
from offtake.keys import generate_key
from offtake.pipeline.runtime import running
from offtake.web.server import listen
from offtake_cli.roles import open_services
from tests.cli.commandline import EXAMPLES, make_shop, offtake
from tests.folders import contents_under
from tests.intake.harness import ORDERS, SHOP, Caller, log_of, serving
from tests.pipeline.harness import job, sqlite_connection, wiring
from tests.servers.ports import free_port
from tests.waiting import eventually

MARKER = "marker-7f3a9c"
KAFKA = {
    "OFFTAKE_KAFKA": "never-dialled.invalid:9092",
    "OFFTAKE_CATALOG": "postgresql://never-dialled.invalid/x",
    "OFFTAKE_STORE": "/never/made",
}


def run(*command, cwd, check=True, **env):
    env = os.environ | {"NO_PROXY": "127.0.0.1"} | env
    return subprocess.run(command, cwd=cwd, env=env, check=check, capture_output=True, text=True)


def test_the_examples_in_the_docs(tmp_path):
    make_shop(tmp_path)
    examples, docs = EXAMPLES / "http", EXAMPLES.parent / "docs"
    page = (docs / "reference/api.md").read_text()
    for name in ("walkthrough.sh", "client.py"):
        assert (examples / name).read_text().split("\n\n", 1)[1] in page

    with serving(tmp_path) as served:
        env = {"OFFTAKE_URL": served.url}
        shown = run("sh", examples / "walkthrough.sh", cwd=tmp_path, **env).stdout
        assert shown.endswith("shop/orders.ndjson: OK\n")
        assert '"name":"placed_at"' in shown
        job_id = served.json("jobs", "list")["jobs"][0]["jobId"]
        run(
            sys.executable,
            examples / "client.py",
            cwd=tmp_path,
            OFFTAKE_API_TOKEN=served.token,
            **env,
        )
        offtake("verify", tmp_path / "customers")
        (tmp_path / "keys.json").write_text(served.offtake("keys", "export").stdout)
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait() == 0

    decrypt = (
        sys.executable,
        examples / "decrypt.py",
        "keys.json",
        ".offtake/store",
        job_id,
        "got",
    )
    run(*decrypt, cwd=tmp_path)
    rows = (tmp_path / "got/shop/orders.ndjson").read_bytes()
    assert rows == (tmp_path / "out/shop/orders.ndjson").read_bytes() != b""
    manifest = tmp_path / f".offtake/store/default/jobs/{job_id}/manifest.json"
    manifest.write_text(manifest.read_text().replace("orders", "others", 1))
    assert "altered" in run(*decrypt, cwd=tmp_path, check=False).stderr


async def test_no_password_or_row_shows_anywhere(tmp_path, postgres_db):
    postgres_db.sql(f"CREATE TABLE t AS SELECT '{MARKER}' AS note, 1 AS n")
    good = postgres_db.connection()
    wrong = good | {"configName": "wrong", "password": MARKER}
    with serving(tmp_path, OFFTAKE_LOG_LEVEL="DEBUG") as served:
        async with Caller(served.url, served.token) as http:
            for connection in (good, wrong):
                await http.call(201, "POST", "/v1/connections", connection)
            await http.call(400, "POST", "/v1/connections", wrong | {"port": MARKER})
            await http.call(200, "PATCH", "/v1/connections/wrong", {"password": f"{MARKER}-2"})
            assert (await http.call(200, "POST", "/v1/connections/wrong/test"))["cause"] == "login"
            await http.call(502, "GET", "/v1/connections/wrong/schema")
            assert (await http.finish(job(["t"], "wrong")))["status"] == "failed"
            await http.call(
                422, "POST", "/v1/validate", job(["t"], filters={"t": {"n": {"eq": [MARKER]}}})
            )
            for mode in ("store", "direct"):
                done = await http.finish(
                    job(["t"], mode=mode, filters={"t": {"note": {"eq": [MARKER]}}})
                )
                assert (
                    MARKER in (await http.get(f"/v1/jobs/{done['jobId']}/result/db/t.ndjson")).text
                )
            for path in ("/v1/connections", "/v1/connections/db/schema", "/v1/jobs"):
                await http.call(200, "GET", path)
            seen = ["".join(http.replies).encode(), (await http.get("/metrics")).content]
        seen += contents_under(tmp_path).values()
        served.process.terminate()
        assert served.process.wait() == 0

    async with open_embedded_bus(tmp_path / ".offtake/bus.db", read_only=True) as bus:
        events = [message.value async for message in bus.replay(Topic.OUTCOMES)]
    assert len(events) > 10
    for secret in (MARKER, good["password"]):
        assert not any(secret.encode() in data for data in seen + events)
    assert served.token not in (tmp_path / "log").read_text()
    assert [line["event"] for line in log_of(tmp_path)][-2:] == ["draining", "stopped"]


async def test_rotating_home_made_keys_under_a_running_service(tmp_path):
    with serving(tmp_path, OFFTAKE_MULTI_TENANT="true") as served:
        served.offtake("tenants", "add", "acme")
        served.offtake("tenants", "add", "Acme", status=2)
        served.offtake("tenants", "token", "other", status=2)
        assert served.offtake("tenants", "list").stdout == "acme\n"
        (tmp_path / "acme").mkdir()
        token = served.offtake("tenants", "token", "acme").stdout.strip()
        async with Caller(served.url, token) as http:
            await http.call(
                201, "POST", "/v1/connections", sqlite_connection(tmp_path / "acme", SHOP)
            )
            first = job(["orders"], requestId="first")
            before = await http.finish(first)
            assert served.json("keys", "rotate") == {"keyVersion": 2, "resealed": 3, "missed": {}}
            assert (await http.call(200, "POST", "/v1/connections/db/test"))["status"] == "ok"
            after = await http.finish(job(["orders"], requestId="again"))
            for repeat in (first, job(["orders"])):
                found = await http.call(200, "POST", "/v1/jobs", repeat)
                assert found["jobId"] == before["jobId"]
            for done, version in ((before, 1), (after, 2)):
                assert done["manifest"]["keyVersion"] == version
                rows = await http.get(f"/v1/jobs/{done['jobId']}/result/db/orders.ndjson")
                assert rows.content == ORDERS
        exported = json.loads(served.offtake("keys", "export", "--tenant", "acme").stdout)
        assert list(exported["keys"]) == ["2", "1"]
        assert served.offtake("keys", "generate").stdout.startswith("3:")


async def test_a_signal_drains_and_a_second_one_kills(tmp_path):
    with serving(tmp_path, OFFTAKE_DRAIN_SECONDS="200") as served:
        address = ("127.0.0.1", int(served.url.rpartition(":")[2]))
        head = (
            f"POST /v1/jobs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {served.token}\r\n"
            "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n"
        )
        with socket.create_connection(address) as one, socket.create_connection(address) as other:
            for unfinished in (one, other):
                unfinished.sendall(head.encode())
                assert b" 100 " in unfinished.recv(1000)
            served.process.terminate()
            await eventually(lambda: log_of(tmp_path)[-1]["event"] == "draining")
            one.sendall(b"{}")
            assert b" 400 " in one.recv(1000)
            served.process.terminate()
            assert served.process.wait() == -signal.SIGTERM


async def test_a_worker_with_a_port_serves_only_the_probes(tmp_path):
    port = free_port()
    async with AsyncExitStack() as stack:
        services = await open_services(stack, wiring(tmp_path), ["sink"], "127.0.0.1", port)
        async with running(services), Caller(f"http://127.0.0.1:{port}", None) as http:
            for status, path in ((200, "/health"), (200, "/readyz"), (404, "/v1/jobs")):
                await http.call(status, "GET", path)
            assert "offtake_objects_open" in (await http.get("/metrics")).text
    assert not (tmp_path / "home/token").exists()


@pytest.mark.parametrize(
    ("arguments", "env", "says"),
    [
        ("serve planner", {}, "set OFFTAKE_KAFKA"),
        ("serve audit", {}, "offtake replay"),
        ("serve extracter", {}, "'extractor'"),
        ("serve", {"OFFTAKE_API_TOKEN": "hunter2"}, "OFFTAKE_API_TOKEN: Use 16"),
        ("serve", {"OFFTAKE_JWT_JWKS_URL": "http://idp.invalid"}, "https://"),
        ("serve --port 0", {"OFFTAKE_JWT_KEY": "x" * 40}, "OFFTAKE_MULTI_TENANT"),
        ("serve sink", KAFKA | {"OFFTAKE_CATALOG": ""}, "OFFTAKE_CATALOG"),
        ("serve sink", KAFKA | {"OFFTAKE_STORE": "results"}, "OFFTAKE_STORE"),
        ("serve sink", KAFKA, "OFFTAKE_KEYS"),
        ("serve intake --port 0", KAFKA | {"OFFTAKE_KEYS": generate_key()}, "OFFTAKE_API_TOKEN"),
        ("serve intake --port 0", KAFKA | {"OFFTAKE_MULTI_TENANT": "true"}, "OFFTAKE_JWT_KEY"),
        ("keys rotate", {}, "no keys"),
        ("keys export", {}, "no keys"),
        ("tenants list", {}, "OFFTAKE_MULTI_TENANT"),
        ("jobs list", {}, "no token"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused(tmp_path, monkeypatch, arguments, env, says):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("offtake_cli.logs.configure_logs", lambda level: None)
    error = offtake(*arguments.split(), status=2, env=env).stderr
    assert says in error
    assert "hunter2" not in error
    assert not list(tmp_path.iterdir())


def test_a_taken_port_is_a_short_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("offtake_cli.logs.configure_logs", lambda level: None)
    with listen("127.0.0.1", 0) as taken:
        error = offtake("serve", "--port", taken.getsockname()[1], status=1).stderr
    assert "already in use" in error
    assert len(error.splitlines()) == 2
