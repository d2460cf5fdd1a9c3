"""Whatever goes wrong, nothing that looks complete is left, and an earlier result stays."""

import resource
import signal
from functools import partial
from pathlib import Path

import pytest

from offtake.testing.proxy import Proxy
from tests.cli.commandline import offtake, started
from tests.destinations.writing import contents
from tests.servers.ports import free_port
from tests.waiting import eventually

# `slow` gives some blocks of rows and then keeps its query running.
TABLES = """
CREATE TABLE small AS SELECT 1 AS id;
CREATE VIEW big AS SELECT i, repeat('x', 1000) AS pad FROM generate_series(1, 5000) i;
CREATE VIEW slow AS
SELECT i, repeat('x', 1000) AS pad, pg_sleep(CASE i WHEN 5000 THEN 280 END)::text AS wait
FROM generate_series(1, 5000) i;
"""


@pytest.fixture
def db(postgres_db):
    postgres_db.sql(TABLES)
    return postgres_db


@pytest.fixture
def earlier(here, db):
    offtake("run", "--from", db.url, "--table=small")
    return contents(here)


def sleeping(db):
    query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    return db.sql(f"{query} AND wait_event = 'PgSleep'").strip()


def staged_bytes(here):
    return sum(path.stat().st_size for path in here.glob("out/.offtake-staging/work/*"))


def test_a_wrong_password_or_host_is_a_failure(here, db):
    wrong = {
        db.url.replace(db.server.password, "hunter2"): "password",
        db.url.replace(f":{db.server.port}/", f":{free_port()}/"): "port",
    }
    for url, word in wrong.items():
        message = offtake("run", "--from", url, "--table=small", status=1).stderr
        assert word in message
        assert len(message.splitlines()) <= 3
        assert "hunter2" not in message
        assert db.server.password not in message
    assert list(here.iterdir()) == []


def test_a_dropped_connection(here, db, earlier):
    with Proxy(db.server.port, db.server.host) as proxy:
        proxy.cut_after(3_000_000)
        url = db.url.replace(f"{db.server.host}:{db.server.port}", f"{proxy.host}:{proxy.port}")
        # Under one snapshot, the job would take another and start again.
        tables = ["--table=big", "--table=small", "--consistency=table"]
        result = offtake("run", "--from", url, *tables, status=1)
    assert "connection" in result.stderr
    assert contents(here) == earlier


def test_a_deadline(here, db, earlier):
    result = offtake("run", "--from", db.url, "--table=slow", "--deadline=0.2", status=1)
    assert "raise --deadline" in result.stderr
    assert contents(here) == earlier


def test_a_full_disk(here, db, earlier):
    little_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
    with started("run", "--from", db.url, "--table=big", preexec_fn=little_room) as process:
        _, message = process.communicate()
    assert process.returncode == 1
    assert message.splitlines() == [
        "Error: Could not write in out: File too large.",
        "  Free some space, or write elsewhere.",
    ]
    assert contents(here) == earlier


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_cancels_the_query_and_removes_the_staging(here, db, stop):
    with started("run", "--from", db.url, "--table=slow") as process:
        await eventually(lambda: staged_bytes(here) and sleeping(db), timeout=60)
        process.send_signal(stop)
        _, message = process.communicate()
    assert process.returncode == 128 + stop
    assert message == f"Error: Stopped by {stop.name} before the end.\n"
    assert list(here.iterdir()) == []
    await eventually(lambda: not sleeping(db))


async def test_ctrl_c_while_rows_are_flowing(here, db):
    db.sql("CREATE VIEW endless AS SELECT generate_series(1, 2000000000) AS i")
    with started("run", "--from", db.url, "--table=endless") as process:
        await eventually(lambda: staged_bytes(here), timeout=60)
        process.send_signal(signal.SIGINT)
        _, message = process.communicate()
    assert message == "Error: Stopped by SIGINT before the end.\n"
    assert list(here.iterdir()) == []


async def test_kill_while_rewriting_a_good_result(here, db, earlier):
    def finished(*arguments):
        with started(*arguments) as other:
            other.communicate()
        return other.returncode

    again = ("run", "--from", db.url, "--table=small")
    with started("run", "--from", db.url, "--table=slow", "--table=small") as process:
        await eventually(lambda: staged_bytes(here) > 1000, timeout=60)
        assert finished(*again) == 2
        process.kill()
    assert earlier.items() <= contents(here).items()
    assert finished(*again) == 0
    assert contents(here).keys() == earlier.keys()


@pytest.mark.parametrize("target", ["closed", "full"])
def test_lost_output_is_a_failure(shop, target):
    with Path("/dev/full").open("wb") as full:
        options = {"stdout": full} if target == "full" else {}
        with started("run", "job.yaml", "--direct", **options) as process:
            if process.stdout:
                process.stdout.close()
            message = process.stderr.read()
            assert process.wait() == 1
    assert message.startswith("Error: Not all of the output was written")
    assert len(message.splitlines()) == 1
