"""A program such as `cp` writes over a file without heeding SQLite's locks."""

import os

import pytest

from offtake.connectors.sqlite.scan import TableScan
from offtake.model.errors import ReadInterrupted
from offtake.testing import SourceClient
from tests.connectors.sqlite.conftest import SqliteFile


@pytest.mark.parametrize("in_place", [True, False])
async def test_rows_never_come_from_two_files(tmp_path, monkeypatch, in_place):
    path, other = tmp_path / "a.db", tmp_path / "b.db"
    database, batches = SqliteFile(path), TableScan.batches
    database.sql("""CREATE TABLE t (note TEXT);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
        INSERT INTO t SELECT 'earlier' FROM n""")
    os.utime(path, (0, 0))  # the clock may not tick before the next write
    later = path.read_bytes().replace(b"earlier", b"EARLIER")

    def replaced_midway(scan, statement):
        rest = batches(scan, statement)
        yield next(rest)
        (path if in_place else other).write_bytes(later)
        if not in_place:
            other.replace(path)
        yield from rest

    monkeypatch.setattr(TableScan, "batches", replaced_midway)
    client = SourceClient(database.connection())
    if in_place:
        with pytest.raises(ReadInterrupted, match="written over"):
            await client.rows("t")
    else:
        assert await client.rows("t") == [{"note": "earlier"}] * 5000
