import os
import pty
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import pytest

from offtake import Engine
from tests.cli.commandline import offtake, started


def test_version_and_a_misspelt_command():
    assert offtake("--version").stdout == f"offtake {version('offtake')}\n"
    assert "Did you mean 'verify'?" in offtake("verfy", status=2).stderr


def test_a_run_imports_only_what_it_uses(shop):
    command = [sys.executable, "-X", "importtime", "-m", "offtake_cli", "run", "job.yaml"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1] for line in report.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"rich", "sqlalchemy", "fastapi", "httpx", "asyncpg", "duckdb"}
    assert not imported & {"zstandard", "isal", "cryptography", "offtake.destinations.claim"}
    assert not imported & {"offtake.destinations.verification", "offtake.local.portal"}


def test_a_bug_shows_no_secret(shop, monkeypatch):
    async def broken(*arguments):
        raise ValueError("hunter2")

    monkeypatch.setattr(Engine, "read", broken)
    result = offtake("run", "job.yaml", "--json", status=1, env={"OFFTAKE_TRACEBACK": ""})
    assert "ValueError" in result.stderr
    assert "hunter2" not in result.output
    with pytest.raises(ValueError, match="hunter2"):
        offtake("run", "job.yaml", env={"OFFTAKE_TRACEBACK": "1"})


def on_a_terminal(*arguments, columns):
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": str(columns)}
    with started(*arguments, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as stream:  # noqa: PTH123
            while piece := stream.read(4096):
                shown += piece
        assert process.wait() == 0
    return shown.decode()


def test_a_terminal_gets_progress(shop):
    shown = on_a_terminal("run", "job.yaml", columns=100)
    assert "shop.customers" in shown
    assert "done" in shown


def test_a_narrow_terminal_gets_one_field_a_line(shop):
    shown = on_a_terminal("preview", "--from=shop.db", "--table=orders", columns=40)
    assert "-- row 4" in shown
    assert "amount       120.75" in shown
