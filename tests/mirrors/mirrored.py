"""A project whose tables land as mirrors, which other programs then read."""

import sqlite3
from contextlib import closing

import polars
from pyiceberg.table import StaticTable

from offtake.documents import json
from tests.sync.project import Project

SCRIPT = """CREATE TABLE t (id integer PRIMARY KEY, at integer, note text);
    INSERT INTO t VALUES (1, 10, 'a'), (2, 20, 'b'), (3, 30, NULL)"""
# So that a test can write while a sync reads.
WAL = "PRAGMA journal_mode = WAL; "
BY_CURSOR = {"cursor": "at"}


def land(**keys):
    return {"schema": "shop", "format": "iceberg", **keys}


def ordered(rows):
    return sorted(rows, key=repr)


def many(count):
    """Beside SCRIPT's, and too old for any window."""
    return f"""; WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
        INSERT INTO t SELECT 1000 + i, -50000, 'row ' || i FROM n"""


class Mirrored(Project):
    def declare(self, **changes):
        return super().declare(**{"land": self.spec.get("land", land())} | changes)

    def table(self, name="t"):
        return StaticTable.from_metadata(str(self.lake / "shop" / name))

    def rows(self, name="t", **scan):
        return ordered(self.table(name).scan(**scan).to_arrow().to_pylist())

    def by_polars(self, name="t"):
        return ordered(polars.scan_iceberg(self.table(name)).collect().to_dicts())

    def printed(self, name="t"):
        lines = self.run("source", "read", "--table", name).stdout.splitlines()
        return ordered(map(json.loads, lines))

    def source(self, query="SELECT * FROM t"):
        with closing(sqlite3.connect(self.folder / "shop.db")) as database:
            database.row_factory = sqlite3.Row
            return ordered(map(dict, database.execute(query)))

    def extent(self, *flags, name="t", status=0):
        """Sync, and give what the manifest says of it."""
        return self.sync(*flags, status=status)["extents"][name]

    def mirror(self, name="t"):
        return self.manifest["folders"][name]["mirror"]

    def stored(self, name="t"):
        root = self.lake / "shop" / name
        return {str(it.relative_to(self.lake)) for it in root.rglob("*") if it.is_file()}
