"""The three phases as a host calls them, with faults at every step."""

import sqlite3
import tempfile
from collections import Counter
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path

import anyio
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from offtake.destinations.bronze import Lake, Overtaken
from offtake.library import Engine
from offtake.model.errors import Unavailable
from offtake.model.ids import new_id
from offtake.sources.files import load_sources
from offtake.store.local import LocalStore
from offtake.sync.commit import commit
from offtake.sync.job import Sync, SyncRequest
from offtake.sync.local import sync_one
from offtake.sync.plan import prepare
from offtake.sync.records import Prepared, Produced
from tests.sync.project import Project

TABLES = (
    "CREATE TABLE t (id integer PRIMARY KEY, at timestamp, v); CREATE TABLE u (at timestamp, v)"
)


class Crash(BaseException):
    pass


class Faulty(LocalStore):
    """Fails just before or just after one of its changes. After a crash it does nothing more."""

    def __init__(self, root, at, error):
        super().__init__(root)
        self.left, self.error = at, error

    def step(self):
        self.left -= 1
        if self.left == -1 or (self.left < 0 and self.error is Crash):
            raise self.error("The store failed.")

    @asynccontextmanager
    async def create(self, key, *, exclusive=False):
        async with super().create(key, exclusive=exclusive) as out:
            yield out
            self.step()
        self.step()

    async def move(self, source, target):
        self.step()
        await super().move(source, target)

    async def remove(self, key):
        self.step()
        await super().remove(key)


class Host:
    def __init__(self, project):
        self.project = project.on_sqlite(TABLES, "t", "u", incremental={"cursor": "at"})
        (declared,) = load_sources(project.folder, {}).valid()
        self.source, self.engine = declared.source, Engine()
        self.lake = Lake(LocalStore(project.lake))
        anyio.run(self.engine.connections.create, "default", declared.connect(None, {}))

    async def sync(self, lake=None):
        request = SyncRequest(source=self.source)
        return (await sync_one(self.engine, lake or self.lake, "default", request)).manifest

    def fail(self, at, error):
        """Whether the sync got as far as that step."""
        store = Faulty(self.project.lake, at, error)
        try:
            anyio.run(self.sync, Lake(store))
        except (Crash, Unavailable):
            assert store.left < 0
        return store.left < 0

    async def prepare(self):
        prepared = await prepare(self.engine, self.lake, "default", self.source)
        return Prepared.model_validate_json(prepared.model_dump_json())

    async def produce(self, prepared):
        produced, staged, job = [], {}, Sync(self.engine, self.lake, "default")
        for work in prepared.work:
            async with self.lake.of(work.target).stage(work.target, work.path) as out:
                made = await job.read(work, lambda b: out.write(b.data))
            produced.append(Produced.model_validate_json(made.model_dump_json()))
            staged[work.output] = out.staged()
        return prepared, produced, staged

    def leftovers(self, manifest):
        files = {file for file in self.project.lake.rglob("work/**/*") if file.is_file()}
        files -= {self.project.lake / table.file.key for table in manifest.tables}
        return [file for file in files if file.name != "published"]


@pytest.mark.parametrize("error", [Crash, Unavailable])
def test_a_fault_at_any_step_leaves_every_row_once(project, error):
    host, steps = Host(project), 0
    while True:
        project.sql(f"INSERT INTO t VALUES ({steps}, NULL, 0); INSERT INTO u VALUES (NULL, 0)")
        manifests = len(list(project.lake.rglob("manifests/*")))
        reached = host.fail(steps, error)
        if len(list(project.lake.rglob("manifests/*"))) == manifests:
            assert len(project.landed("t")) == len(project.landed("u")) == steps
        assert host.leftovers(anyio.run(host.sync)) == []
        steps += 1
        assert [row["id"] for row in project.landed("t")] == list(range(steps))
        assert len(project.landed("u")) == steps
        if not reached:
            break
    assert steps > 20


def test_a_job_that_waited_cannot_land_newer_rows_under_an_older_id(project):
    host, queued = Host(project), new_id()
    anyio.run(host.sync)
    with pytest.raises(Overtaken):
        anyio.run(lambda: prepare(host.engine, host.lake, "default", host.source, sync_id=queued))


def test_an_attempt_and_a_commit_can_both_be_repeated(project):
    host = Host(project)
    project.sql("INSERT INTO t VALUES (1, NULL, 0)")

    async def twice():
        prepared = await host.prepare()
        kept = await host.produce(prepared)
        project.sql("INSERT INTO t VALUES (2, NULL, 0)")
        await host.produce(prepared)
        first = await commit(host.lake, *kept)
        assert await commit(host.lake, *kept) == first
        assert host.leftovers(first) == []
        await host.sync()
        assert await commit(host.lake, *kept) == first

    anyio.run(twice)
    assert [row["id"] for row in project.landed()] == [1, 2]


class Bronze(RuleBasedStateMachine):
    """Rows change and syncs crash or overlap. Every change is unique or goes back to an old one."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.host = Host(Project(Path(self.folder.name)))
        self.database = sqlite3.connect(self.host.project.folder / "shop.db", isolation_level=None)
        self.database.execute("PRAGMA synchronous = OFF")
        self.now = datetime(2026, 1, 5)
        self.prepared, self.produced = [], []

    def stamp(self, when):
        self.now += timedelta(minutes={"soon": 1, "later": 40}.get(when, 0))
        late = {"late": 14, "future": -(10**9)}.get(when, 0)
        return None if when is None else (self.now - timedelta(minutes=late)).isoformat()

    changes = st.lists(
        st.tuples(
            st.integers(0, 4),
            st.sampled_from(["tie", "soon", "later", "late", "future", None]),
            st.integers(0, 1),
        ),
        min_size=1,
        max_size=3,
    )

    @initialize(changes=changes)
    def begin(self, changes):
        self.write(changes)

    @rule(changes=changes)
    def write(self, changes):
        for key, when, value in changes:
            at = self.stamp(when)
            self.database.execute("REPLACE INTO t VALUES (?, ?, ?)", (key, at, value))
            self.database.execute("INSERT INTO u VALUES (?, ?)", (at, value))

    @rule()
    def sync(self):
        anyio.run(self.host.sync)

    @rule(at=st.integers(0, 30), error=st.sampled_from([Crash, Unavailable]))
    def fail(self, at, error):
        self.host.fail(at, error)

    @rule()
    def prepare(self):
        self.prepared.append(anyio.run(self.host.prepare))

    @precondition(lambda self: self.prepared)
    @rule()
    def produce(self):
        self.racing(self.prepared[0], self.host.produce, self.prepared.pop(0), into=self.produced)

    @precondition(lambda self: self.produced)
    @rule()
    def commit(self):
        parts = self.produced.pop()
        self.racing(parts[0], commit, self.host.lake, *parts, into=[])

    def racing(self, prepared, phase, *arguments, into):
        try:
            into.append(anyio.run(phase, *arguments))
        except Overtaken:
            chain = self.host.lake.of(prepared.target).chain
            winner = anyio.run(chain.get, prepared.target.number)
            assert winner.sync_id != prepared.target.sync_id

    def teardown(self):
        with self.folder:
            keyed = self.database.execute("SELECT * FROM t").fetchall()
            keyless = self.database.execute("SELECT * FROM u").fetchall()
            self.database.close()
            assert self.host.leftovers(anyio.run(self.host.sync)) == []
            latest = {}
            for row in self.host.project.landed("t"):
                version = tuple(row.values())
                assert latest.get(row["id"]) != version
                latest[row["id"]] = version
            assert sorted(latest.values()) == keyed
            landed = Counter(tuple(row.values()) for row in self.host.project.landed("u"))
            assert landed == Counter(keyless)


TestBronze = Bronze.TestCase
TestBronze.settings = settings(max_examples=settings().max_examples // 3, stateful_step_count=16)
