"""Crashes, overlapping syncs and other writers. A reader always sees one whole sync."""

import errno
import json
import os
import tempfile
from contextvars import Context
from itertools import count
from pathlib import Path

import anyio
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from offtake.destinations.bronze import Lake, Overtaken
from offtake.destinations.iceberg import compaction
from offtake.library import Engine
from offtake.model.errors import Unavailable
from offtake.sources.files import load_sources
from offtake.store.local import LocalStore
from offtake.sync.job import SyncRequest
from offtake.sync.local import sync_one
from tests.mirrors.mirrored import BY_CURSOR, SCRIPT, WAL, Mirrored, land, many
from tests.sync.test_protocol import Crash, Faulty

# The runs of the stateful test. Setting it also puts a fault at every step, and not only at some.
SOAK = int(os.environ.get("OFFTAKE_TEST_MIRROR_RUNS", 0))


class Interrupted(Faulty):
    """Runs `meanwhile` just before or just after one of its changes."""

    def __init__(self, root, at, meanwhile):
        super().__init__(root, at, None)
        self.meanwhile = meanwhile

    def step(self):
        self.left -= 1
        if self.left == -1:
            with anyio.from_thread.start_blocking_portal() as portal:
                Context().run(portal.call, self.meanwhile)  # or it would read on this sync's lane


class Syncs:
    def __init__(self, project, rows=20):
        self.project = project.on_sqlite(
            WAL + SCRIPT + many(rows), incremental=BY_CURSOR, land=land(keep="0s")
        )
        (self.declared,) = load_sources(project.folder, {}).valid()
        # What the source held at each sync that may yet be the mirror's last.
        self.versions = []

    async def sync(self, store=None, **options):
        self.versions.append(self.project.source())
        engine = Engine()
        await engine.connections.create("default", self.declared.connect(None, {}))
        request = SyncRequest(source=self.declared.source, **options)
        lake = Lake(store or LocalStore(self.project.lake))
        return (await sync_one(engine, lake, "default", request)).manifest

    def good(self, **options):
        assert not anyio.run(lambda: self.sync(**options)).differed
        self.versions = self.versions[-1:]
        assert self.project.rows() == self.project.source()

    def fail(self, at, error):
        """Whether the sync got as far as that step."""
        store = Faulty(self.project.lake, at, error)
        try:
            anyio.run(self.sync, store)
        except (Crash, Unavailable):
            assert store.left < 0
        return store.left < 0

    def overlap(self, at, change):
        async def other():
            self.project.sql(change)
            await self.sync()

        store = Interrupted(self.project.lake, at, other)
        try:
            anyio.run(self.sync, store)
        except Overtaken:
            assert store.left < 0
        assert self.project.rows() == self.project.source()
        return store.left < 0

    def check_whole(self):
        if (self.project.lake / "shop/t/metadata/version-hint.text").exists():
            assert self.project.rows() in self.versions


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Compaction comes sooner, and nothing waits for the disk."""
    monkeypatch.setattr(compaction, "_MOST_SMALL_FILES", 3)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.parametrize("fault", ["crash", "overlap"])
def test_a_fault_at_any_step(project, fault):
    syncs = Syncs(project, rows=200)
    syncs.good()
    for at in count(0, 1 if SOAK else 4):
        change = f"UPDATE t SET at = {100 + at} WHERE id = 1"
        project.sql(f"{change}; DELETE FROM t WHERE id = {1001 + at}")
        if fault == "crash":
            reached = syncs.fail(at, Crash)
        else:
            reached = syncs.overlap(at, f"UPDATE t SET note = '{at}' WHERE id = 2")
        syncs.check_whole()
        syncs.good()
        if not reached:
            break
    syncs.good(compare=True)
    syncs.good()

    assert at > 30
    named = anyio.run(syncs.sync).folder("t").mirror.paths
    assert {path for path in project.stored() if "/metadata/" not in path} == named


class Changes(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.folder = tempfile.TemporaryDirectory()
        self.syncs = Syncs(Mirrored(Path(self.folder.name)))
        self.sql, self.clock, self.columns = self.syncs.project.sql, count(100, 4000), []
        self.syncs.good()

    def teardown(self):
        if hasattr(self, "folder"):
            with self.folder:
                self.syncs.good()
                self.syncs.good(compare=True)

    keys = st.sampled_from([1, 2, 3, 4, 5, 1001, 1002, 1003])

    @rule(key=keys, note=st.sampled_from(["'a'", "'b'", "NULL"]))
    def put(self, key, note):
        self.sql(f"REPLACE INTO t (id, at, note) VALUES ({key}, {next(self.clock)}, {note})")

    @rule(key=keys)
    def delete(self, key):
        self.sql(f"DELETE FROM t WHERE id = {key}")

    @rule(key=keys)
    def change_key_and_not_cursor(self, key):
        self.sql(f"UPDATE t SET id = {next(self.clock) + 10_000} WHERE id = {key}")

    @rule(key=keys)
    def restore_an_old_version(self, key):
        self.sql(f"REPLACE INTO t (id, at, note) VALUES ({key}, -{next(self.clock)}00, 'restored')")

    @rule()
    def truncate(self):
        self.sql("DELETE FROM t")

    @rule()
    def add_column(self):
        self.columns.append(name := f"c{next(self.clock)}")
        self.sql(f"ALTER TABLE t ADD COLUMN {name} integer DEFAULT 7")

    @precondition(lambda self: self.columns)
    @rule()
    def retype_column(self):
        name = self.columns.pop()
        self.sql(f"ALTER TABLE t DROP {name}; ALTER TABLE t ADD {name} text DEFAULT 'seven'")

    @rule(compare=st.booleans())
    def sync(self, compare):
        # With `compare`, a key that changed unseen is a difference, and is repaired as one.
        anyio.run(lambda: self.syncs.sync(compare=compare))
        assert self.syncs.project.rows() == self.syncs.project.source()

    @rule(at=st.integers(0, 50), error=st.sampled_from([Crash, Unavailable]))
    def fail(self, at, error):
        self.syncs.fail(at, error)

    @rule(at=st.integers(8, 50), key=keys)
    def overlap(self, at, key):
        self.syncs.good()  # so that no read, which SQLite's writer would wait for, is interrupted
        self.put(key, "'first'")
        self.syncs.overlap(at, f"DELETE FROM t WHERE id = {key}")

    @invariant()
    def a_reader_sees_one_whole_sync(self):
        self.syncs.check_whole()


TestChanges = Changes.TestCase
TestChanges.settings = settings(
    max_examples=SOAK or 3,
    stateful_step_count=20,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],  # shrinking would take many minutes
)


def write_beside(project, change):
    """Commit the table's next metadata, as another engine would."""
    folder = project.lake / "shop/t/metadata"
    version = int((folder / "version-hint.text").read_text())
    metadata = json.loads((folder / f"v{version}.metadata.json").read_text())
    change(metadata)
    (folder / f"v{version + 1}.metadata.json").write_text(json.dumps(metadata))
    (folder / "version-hint.text").write_text(str(version + 1))


def add_snapshot(metadata):
    last = metadata["snapshots"][-1]
    metadata["last-sequence-number"] += 1
    own = {"snapshot-id": 7, "summary": {"operation": "append"}}
    metadata["snapshots"].append(last | own | {"sequence-number": metadata["last-sequence-number"]})
    metadata["current-snapshot-id"] = metadata["refs"]["main"]["snapshot-id"] = 7


def test_another_programs_snapshot_is_replaced_only_when_asked(project):
    project.on_sqlite(SCRIPT).sync()
    write_beside(project, add_snapshot)

    assert "another program has written to it" in project.run("sync", status=1).stderr
    assert project.table().current_snapshot().snapshot_id == 7
    assert "Another program had written to t" in project.run("sync", "--full").stderr
    project.sync()
    assert project.rows() == project.source()


def test_one_that_writes_at_any_step_of_a_sync_is_not_overwritten(tmp_path):
    for at in count(2, 1 if SOAK else 7):
        (root := tmp_path / str(at)).mkdir()
        syncs = Syncs(Mirrored(root))
        syncs.good()
        syncs.project.sql("DELETE FROM t WHERE id = 1")

        async def write(project=syncs.project):
            write_beside(project, add_snapshot)

        store = Interrupted(syncs.project.lake, at, write)
        try:
            anyio.run(syncs.sync, store)
        except Exception as error:
            assert "another program" in str(error)  # noqa: PT017
        if store.left >= 0:
            break
        assert syncs.project.table().current_snapshot().snapshot_id == 7
        syncs.good(full=True)


def test_a_tag_keeps_its_snapshot_and_properties_stay(project):
    project.on_sqlite(SCRIPT, land=land(keep="0s")).sync()
    tagged, rows = project.table().current_snapshot().snapshot_id, project.rows()

    def tag(metadata):
        metadata["refs"]["audit"] = {"snapshot-id": tagged, "type": "tag"}
        metadata["properties"]["owner"] = "finance"

    write_beside(project, tag)
    project.sql("DELETE FROM t")
    for _ in range(3):
        project.sync()

    assert project.rows(snapshot_id=tagged) == rows
    assert project.table().properties == {"owner": "finance"}


def test_a_full_disk_leaves_the_last_snapshot(project, monkeypatch):
    project.on_sqlite(SCRIPT, incremental=BY_CURSOR).sync()
    rows = project.rows()
    project.sql("DELETE FROM t WHERE id = 1")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)

    assert "No space left" in project.run("sync", status=1).stderr
    assert project.rows() == rows
