"""`offtake connections` and `offtake jobs`, against one running service."""

import json

import pytest

from tests.cli.commandline import make_shop, offtake
from tests.intake.harness import serving
from tests.pipeline.harness import job
from tests.servers.ports import free_port


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    make_shop(folder)
    with serving(folder) as served:
        assert served.offtake("connections", "add", folder / "job.yaml").stdout == "Added shop.\n"
        yield served


def written(path, document):
    path.write_text(json.dumps(document))
    return path


def test_connections(served, tmp_path):
    file = tmp_path / "pg.yaml"
    keys = f"type: POSTGRESQL, host: 127.0.0.1, port: {free_port()}, databaseName: sales"
    file.write_text(f"{{configName: pg, {keys}, userName: '${{WHO}}', password: hunter2}}")
    served.offtake("connections", "add", file, WHO="ann")
    shown = served.json("connections", "show", "pg")
    assert (shown["userName"], shown["password"]) == ("ann", "********")
    assert "127.0.0.1/sales" in served.offtake("connections", "list").stdout
    assert "already exists" in served.offtake("connections", "add", file, WHO="x", status=2).stderr

    assert served.json("connections", "update", file, WHO="bob")["userName"] == "bob"
    moved = written(tmp_path / "moved.json", {"port": 1})
    refusal = served.offtake("connections", "update", "pg", moved, status=2).stderr
    assert "password: Give this secret again." in refusal
    assert "answered in" in served.offtake("connections", "test", "shop").stdout
    assert served.json("connections", "test", "pg", status=1)["cause"] == "network"
    served.offtake("connections", "remove", "pg")
    for name in ("pg", "", "..", "shop/schema"):
        assert "no connection" in served.offtake("connections", "show", name, status=2).stderr


def test_a_download_is_what_run_writes(served, tmp_path):
    whole = served.folder / "job.yaml"
    assert "connections add" in served.offtake("jobs", "submit", whole, status=2).stderr
    file = tmp_path / "job.yaml"
    file.write_text("dataRequest:" + whole.read_text().partition("dataRequest:")[2])
    job_id = served.offtake("jobs", "submit", file).stdout.strip()
    again = served.offtake("jobs", "submit", file, "--wait")
    assert f"Job {job_id}: completed" in again.stdout
    assert "repeats" in again.stderr
    assert job_id in served.offtake("jobs", "list", "--status", "completed").stdout
    assert "shop.orders" in served.offtake("jobs", "show", job_id).stdout
    assert "already completed" in served.offtake("jobs", "cancel", job_id, status=2).stderr

    served.offtake("jobs", "download", job_id, "--out", tmp_path / "got")
    offtake("run", whole, "--out", tmp_path / "ran")
    offtake("verify", tmp_path / "got")

    def files(name):
        found = (path for path in (tmp_path / name).rglob("*") if path.is_file())
        return {path.name: path.name == "manifest.json" or path.read_bytes() for path in found}

    got = files("got")
    assert len(got.pop("manifest.json.sig")) == 64
    assert got == files("ran")


def test_a_direct_job_prints_what_run_prints(served, tmp_path):
    file = written(tmp_path / "job.json", job(["orders"], "shop", mode="direct"))
    job_id = served.json("jobs", "submit", file, "--wait")["jobId"]
    ran = offtake("run", "--from", served.folder / "shop.db", "--table", "orders", "--direct")
    assert served.offtake("jobs", "download", job_id).stdout == ran.stdout
    served.offtake("jobs", "download", job_id, "--out", tmp_path / "tables")
    offtake("verify", tmp_path / "tables")


def test_waiting_for_a_job_that_fails(served, tmp_path):
    file = written(tmp_path / "job.json", job(["ordres"], "shop"))
    result = served.offtake("jobs", "submit", file, "--wait", "--json", status=1)
    assert "'orders'" in result.stderr
    job_id = json.loads(result.stdout)["jobId"]
    assert "shop.ordres" in served.offtake("jobs", "show", job_id).stdout
    served.offtake("jobs", "download", job_id, "--out", tmp_path / "got", status=2)
    assert not (tmp_path / "got").exists()


def test_the_local_token_stays_on_this_machine(served, monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"
    served.offtake("jobs", "list", HTTP_PROXY=closed, NO_PROXY="")
    assert "offtake serve" in served.offtake("jobs", "list", OFFTAKE_URL=closed, status=1).stderr
    assert "wrong" in served.offtake("jobs", "list", OFFTAKE_API_TOKEN="x", status=2).stderr

    monkeypatch.setattr("offtake.client.Client", None)  # so that nothing can be dialled
    for url in ("http://a.invalid", "http://localhost.a.invalid", "http://localhost@a.invalid"):
        refusal = served.offtake("jobs", "list", OFFTAKE_URL=url, status=2).stderr
        assert "OFFTAKE_API_TOKEN" in refusal
