"""Keys that a method reports as gone, in bronze."""

import hashlib

import pyarrow.parquet as pq
import pytest

from offtake.documents import json
from offtake.model.lake import Extent
from offtake.sync.methods.full import FullMethod
from offtake.sync.steps import varied

SCRIPT = "CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1, 5), (2, 6)"


@pytest.fixture(autouse=True)
def every_key_is_gone(monkeypatch):
    read = FullMethod.read

    async def removing(self, reader, take):
        await reader.read(varied(self.table.step, fields=self.table.state.key), reader.remove)
        return (await read(self, reader, take))._replace(extent=Extent(whole=False))

    monkeypatch.setattr(FullMethod, "read", removing)


@pytest.mark.parametrize("format_", ["ndjson", "parquet"])
def test_gone_keys_land_beside_the_rows_with_their_types(project, format_):
    table = {"name": "t", "types": {"id": "TEXT", "n": "TEXT"}}
    project.on_sqlite(SCRIPT, table, land={"schema": "bronze.shop", "format": format_})

    manifest = project.sync()

    (rows,), (deletes,) = manifest["objects"], manifest["deletes"]
    assert deletes["path"] == rows["path"].replace("/rows.", "/deletes.")
    file = project.lake / deletes["path"]
    assert hashlib.sha256(file.read_bytes()).hexdigest() == deletes["sha256"]
    if format_ == "parquet":
        keys = pq.read_table(file, partitioning=None).to_pylist()
    else:
        keys = [json.loads(line) for line in file.read_bytes().splitlines()]
    assert keys == [{"id": "1"}, {"id": "2"}]
    assert (manifest["rowCount"], manifest["extents"]) == (2, {"t": {"whole": False}})
    assert len(project.run("source", "read", "--table", "t").stdout.splitlines()) == 2


def test_no_gone_key_makes_no_file(project):
    project.on_sqlite("CREATE TABLE t (id integer PRIMARY KEY)")

    assert "deletes" not in project.sync()
    assert not [*project.lake.rglob("deletes.*")]
