"""What a source file may say of change capture, and the store of gathered keys."""

import tempfile
import tracemalloc
from contextlib import closing

import pytest

from offtake.sync.capture import keys
from tests.cli.commandline import offtake
from tests.sync.conftest import project

__all__ = ["project"]
TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY)"


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"incremental": {"method": "cdc", "cursor": "at"}}, "cdc needs no cursor"),
        ({"schedule": {"every": "5"}}, "such as 5s"),
        ({"schedule": {"every": "0s"}}, "such as 5s"),
        ({"schedule": {"every": "5s", "cron": "* * * * *"}}, "either `cron` or `every`"),
        ({"schedule": {}}, "either `cron` or `every`"),
    ],
)
def test_lint_refuses(project, spec, said):
    project.on_sqlite(TABLE, **spec)
    assert said in offtake("source", "lint", project.folder, status=2).stdout


def test_a_source_with_no_log_is_neither_captured_nor_followed(project):
    project.on_sqlite(TABLE)
    assert "cannot be followed" in project.run("sync", "--follow", status=2).stderr
    project.declare(incremental={"method": "cdc"})
    assert "cannot capture" in project.run("sync", status=2).stderr
    assert "cannot capture" in project.run("sync", "--follow", status=2).stderr


def test_keys_past_the_memory_lie_sealed_on_disk_and_come_back_once_each(monkeypatch, tmp_path):
    monkeypatch.setattr(keys, "MEMORY_BYTES", 500_000)
    monkeypatch.setattr(keys, "BATCH_KEYS", 1000)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: (tmp_path / "keys").open("w+b"))
    with closing(keys.KeyFile()) as file:
        changed = keys.ChangedKeys(file)
        changed.add([b"hush 000000"])
        changed.spill()  # which loads the cipher
        tracemalloc.start()
        for start in [*range(0, 60_000, 500), 0]:
            changed.add(b"hush %06d" % n for n in range(start, start + 500))
        found = (key for batch in changed.batches() for key in batch)
        is_right = all(key == b"hush %06d" % n for n, key in zip(range(60_000), found, strict=True))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert is_right
    assert peak < 2_000_000  # all of them would take five
    spilled = (tmp_path / "keys").read_bytes()
    assert len(spilled) > 500_000
    assert b"hush" not in spilled
