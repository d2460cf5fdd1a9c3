"""The page on keeping a mirror, run as it is written."""

import shutil
import subprocess
import sys

import pytest

from tests.cli.commandline import SHOP_SQL, sqlite
from tests.docs.manual import DOCS, blocks, save_files, shell


def test_keeping_a_mirror(tmp_path):
    if not shutil.which("sqlite3"):
        pytest.skip("sqlite3 is not installed")
    page = DOCS / "how-to/keep-a-mirror.md"
    sqlite(tmp_path / "shop.db", SHOP_SQL)
    save_files(page, tmp_path)
    sync, read, compare = blocks(page, "sh")

    assert blocks(page, "text")[0] in shell(sync, tmp_path)
    assert len(shell(read, tmp_path).splitlines()) == 3
    program = [sys.executable, "-c", *blocks(page, "python")]
    assert subprocess.check_output(program, cwd=tmp_path, text=True) == "182.75\n"
    assert shell(compare, tmp_path).count("It was wrong") == 1
