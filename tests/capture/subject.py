"""A database whose changes are captured. Another kind plugs in by a subclass, and `cases.Cases`."""

import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path

from offtake.documents import json
from offtake.documents.raw import members
from tests.sync.project import Project


class Statements:
    """Changes to a table of `Subject.create`. One with no SQL overrides them all."""

    def execute(self, sql):
        raise NotImplementedError

    def insert(self, table, *rows):
        """Each row is its key, `n` and `body`."""
        values = ", ".join(f"({key}, {n}, '{body}')" for key, n, body in rows)
        self.execute(f"INSERT INTO {table} (id, n, body) VALUES {values}")

    def update(self, table, key, n):
        self.execute(f"UPDATE {table} SET n = {n} WHERE id = {key}")

    def rekey(self, table, key, new):
        self.execute(f"UPDATE {table} SET id = {new} WHERE id = {key}")

    def delete(self, table, key):
        self.execute(f"DELETE FROM {table} WHERE id = {key}")


class Writer(Statements):
    """A session of the application. It is used by one thread."""

    def begin(self):
        self.execute("BEGIN")

    def commit(self):
        self.execute("COMMIT")

    def rollback(self):
        self.execute("ROLLBACK")


class Subject(Statements, ABC):
    key = "id"  # as rows show it

    def __init__(self, database, root):
        self.database = database
        self.root = root
        self.project = Project(root)

    @abstractmethod
    def writer(self) -> AbstractContextManager[Writer]: ...

    @abstractmethod
    def lose_log(self):
        """Make the source forget all changes so far, as a purge or a failover does."""

    def prepare(self):
        """Do what `source prereqs` says, if the tests' login needs any of it."""

    def connection(self):
        return self.database.connection()

    def execute(self, sql):
        return self.database.sql(sql)

    def create(self, table):
        self.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, n int, body text)")

    def truncate(self, table):
        self.execute(f"TRUNCATE TABLE {table}")

    def capture(self, *tables, **keys):
        """Declare the source. Each table is a name, or an entry of `read.tables`."""
        keys = {"incremental": {"method": "cdc"}} | keys
        self.project.on_connection(self.connection(), *tables, **keys)
        self.prepare()
        return self

    def sync(self, *flags, status=0):
        return self.project.sync(*flags, status=status)

    def whole(self, table="t"):
        """Why the last sync read the table whole, or None if it did not."""
        extent = self.project.manifest["extents"][table]
        return extent["reason"] if extent["whole"] else None

    def changes(self, table="t"):
        """The keys of the rows that the last sync landed, and those that it said were gone."""
        assert self.whole(table) is None
        files = (self._lines(self.project.manifest, kind, table) for kind in ("objects", "deletes"))
        return tuple(sorted(json.loads(line)[self.key] for line in lines) for lines in files)

    def manifests(self):
        files = sorted(self.project.lake.glob("*/*/_syncs/shop/manifests/*.json"))
        return [json.loads(file.read_bytes()) for file in files]

    def history(self):
        """After each sync, the lines that a reader of bronze has for each table."""
        tables = {}
        for manifest in self.manifests():
            for state in manifest["tables"]:
                name, extent = state["output"], manifest.get("extents", {}).get(state["output"])
                rows = self._lines(manifest, "objects", name)
                if extent["whole"] if extent else rows:
                    tables[name] = {}
                held = tables.setdefault(name, {})
                for line in self._lines(manifest, "deletes", name):
                    held.pop(_key(line, state["key"]), None)
                key = state["key"] if state.get("log") else ()
                landed = {_key(line, key) or at: line for at, line in enumerate(rows)}
                assert len(landed) == len(rows), "A key landed twice in one sync."
                held |= landed
            yield {name: sorted(held.values()) for name, held in tables.items()}

    def landed(self, table="t"):
        *_, last = self.history()
        return last[table]

    def rows(self, table="t"):
        return {row[self.key]: row for row in map(json.loads, self.landed(table))}

    def printed(self, table="t"):
        """The lines of a mirror."""
        return self.project.run("source", "read", "--table", table).stdout.splitlines()

    def assert_equal(self):
        """The lake has, byte for byte, what a full copy of each table gives now."""
        root = self.root / "plain"
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir()
        plain = Project(root)
        shutil.copytree(self.project.folder, plain.folder, dirs_exist_ok=True)
        plain.spec, plain.env = self.project.spec, self.project.env
        manifest = plain.declare(incremental=None, land=None).sync()
        files = {entry["table"]: plain.lake / entry["path"] for entry in manifest["objects"]}
        for name in {state["output"] for state in manifest["tables"]}:
            lines = files[name].read_bytes().splitlines() if name in files else []
            assert self.landed(name) == sorted(lines), name

    def _lines(self, manifest, kind, table):
        entries = (entry for entry in manifest.get(kind, ()) if entry["table"] == table)
        return [line for entry in entries for line in self._file(entry).read_bytes().splitlines()]

    def _file(self, entry) -> Path:
        """A sync that was killed just after its commit has left its files where it staged them."""
        published = self.project.lake / entry["path"]
        return published if published.exists() else self.project.lake / entry["key"]


def _key(line, key):
    row = members(line)
    return tuple(bytes(row[name]) for name in key)
