"""Mirrors under a cursor: the first copy, changes to it, a larger table, and many syncs."""

import asyncio
import random
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

import offtake
from benchmarks import peers
from benchmarks.bench import Bench, scratch
from benchmarks.checks import WrongOutput
from benchmarks.results import MB, Result, Sample, Target, Timing, figure
from benchmarks.sources import Origin
from benchmarks.syncs import MIRROR, SYNC, check_mirror, check_not_whole, declare, last_manifest
from benchmarks.ways import Way, offtake_run, timed
from tests.servers.database import Database
from tests.servers.programs import cached
from tests.servers.programs import run as run_program

CHANGES = 1000
_PEERS = Path(peers.__file__).parent
_NARROW = """
CREATE UNLOGGED TABLE {table} AS
SELECT n::bigint AS id, (n % 100000 / 100.0)::numeric(12, 2) AS amount, 'user' || n AS email,
    timestamptz '2024-01-01' + n * interval '1 second' AS updated_at
FROM generate_series(1, {rows}) n;
ALTER TABLE {table} ADD PRIMARY KEY (id);
VACUUM ANALYZE {table}
"""


class _Mirrored:
    """A table, its mirror, and changes to rows spread all over it."""

    def __init__(self, shop: Database, table: str, rows: int, folder: Path) -> None:
        self.shop, self.table, self.folder = shop, table, folder
        self.mirror = folder / "lake/shop" / table
        self._rows = self._last = rows
        self._random, self._hours = random.Random(1), 0
        self._used: set[int] = set()

    def declare(self, deletes: str, **keys: str) -> dict:
        incremental = {"cursor": "updated_at", "deletes": deletes}
        connection, land = self.shop.connection(), MIRROR | keys
        return declare(self.folder, connection, self.table, land=land, incremental=incremental)

    def sync(self, deletes: str = "detect") -> Sample:
        self.declare(deletes)
        return timed(SYNC, self.folder, self.shop.server.pid)

    def check(self) -> None:
        check_mirror("A sync", self.mirror, self.shop, self.table)

    def change(self, updates: int, inserts: int = 0, deletes: int = 0, undo: str = "") -> None:
        """The table `undo` gets each row as it first was."""
        ids = self._random.sample(range(1, self._rows + 1), updates + deletes)
        self._hours += 1
        now = f"timestamptz '2025-01-01' + interval '{self._hours} hours'"
        first, self._last = self._last + 1, self._last + inserts
        fresh, self._used = {*ids} - self._used, self._used | {*ids} if undo else set()
        keep = f"INSERT INTO {undo} SELECT * FROM {self.table} WHERE id = ANY({_array(fresh)});"
        self.shop.sql(f"""{keep if undo else ""}
            UPDATE {self.table} SET amount = amount + 1, updated_at = {now}
                WHERE id = ANY({_array(ids[:updates])});
            DELETE FROM {self.table} WHERE id = ANY({_array(ids[updates:])});
            INSERT INTO {self.table} (id, amount, updated_at)
                SELECT n, 1, {now} FROM generate_series({first}, {self._last}) n""")

    def files(self) -> dict[Path, int]:
        found = (path for path in (self.folder / "lake").rglob("*") if path.is_file())
        return {path: path.stat().st_size for path in found}

    def written(self, before: dict[Path, int]) -> float:
        return sum(size for path, size in self.files().items() if path not in before) / MB


def run(bench: Bench) -> Iterator[Result]:
    shop, orders = bench.sources.postgres, bench.orders("postgres", 5)
    table, rows = orders.table, orders.dataset.rows
    shop.sql(f"CREATE INDEX by_cursor ON {table} (updated_at); CREATE TABLE undo (LIKE {table})")
    try:
        with scratch() as folder:
            yield from _copy_and_changes(bench, orders, Path(folder))
    finally:  # other sections read this table
        shop.sql(f"""
            DROP INDEX by_cursor;
            DELETE FROM {table} WHERE id > {rows};
            DELETE FROM {table} WHERE id IN (SELECT id FROM undo);
            INSERT INTO {table} SELECT * FROM undo;
            DROP TABLE undo;
            VACUUM {table}""")
    # These two run at once, as only their memory and their CPU count.
    with scratch() as one, scratch() as other, ThreadPoolExecutor(1) as thread:
        larger = thread.submit(_larger, shop, bench.rows * 10, Path(one))
        worn = _wear(bench, orders, Path(other))
        yield larger.result()
        yield _scans(bench, worn)


def _copy_and_changes(bench: Bench, orders: Origin, folder: Path) -> Iterator[Result]:
    shop, table, rows = bench.sources.postgres, orders.table, orders.dataset.rows
    copies: list[_Mirrored] = []

    def first_sync(_: Path) -> Sample:
        (own := folder / str(len(copies))).mkdir()
        copies.append(copy := _Mirrored(shop, table, rows, own))
        sample = copy.sync()
        copy.check()
        return sample

    plain = offtake_run(orders, "offtake run, to Parquet", format="parquet")
    timings = bench.race(plain, Way("First sync", first_sync), rounds=min(bench.rounds, 2))
    ratio = timings[1].seconds / timings[0].seconds
    targets = [Target("First sync / `offtake run`", ratio, "at most", 1.4)]
    yield Result(f"A mirror's first copy, {rows:,} rows", timings, targets)

    copy = copies[-1]
    copy.sync("ignore")  # after a copy in parts, this writes the lookback's rows again
    ours, upsert = Timing("Sync, `deletes: ignore`", []), Timing("pyiceberg's upsert", [])
    keyed = Timing("Sync that reads all keys, to find deletes", [])
    sizes = {each.name: 0.0 for each in (ours, upsert, keyed)}

    def apply(timing: Timing, deletes: str, *shares: float) -> None:
        copy.change(*(int(CHANGES * each) for each in shares), undo="undo")
        before = copy.files()
        timing.samples.append(copy.sync(deletes))
        sizes[timing.name] = max(sizes[timing.name], copy.written(before))
        check_not_whole(copy.folder, table)

    version = (copy.mirror / "metadata/version-hint.text").read_text()
    apply(ours, "ignore", 0.7, 0.3)
    # The peer starts from the same files, and is handed the changed rows.
    (changed,) = last_manifest(copy.folder)["objects"]
    script = [sys.executable, "-I", _PEERS / "with_pyiceberg.py"]
    inputs = [copy.mirror / f"metadata/v{version}.metadata.json", f"lake/{changed['path']}"]
    before = copy.files()
    upsert.samples.append(timed([*script, *inputs], copy.folder))
    sizes[upsert.name] = copy.written(before)
    check_mirror(upsert.name, max(copy.mirror.glob("metadata/0*.json")), shop, table)
    for _ in range(bench.rounds - 1):
        apply(ours, "ignore", 0.7, 0.3)
    copy.check()
    apply(keyed, "detect", 0.5, 0.3, 0.2)
    copy.check()
    targets = [
        Target("MB written by a sync", max(sizes[ours.name], sizes[keyed.name]), "at most", 1),
        Target("pyiceberg's time / ours", upsert.seconds / ours.seconds, "at least", 5),
    ]
    written = [("Way", "MB written"), *((name, figure(size)) for name, size in sizes.items())]
    title = f"{CHANGES:,} changes to a mirror of {rows:,} rows"
    yield Result(title, [ours, upsert, keyed], targets, [written])


def _larger(shop: Database, rows: int, folder: Path) -> Result:
    shop.sql(_NARROW.format(table="larger", rows=rows))
    copy = _Mirrored(shop, "larger", rows, folder)
    timings = [Timing("First sync", [copy.sync()])]
    copy.change(CHANGES // 2, CHANGES * 3 // 10, CHANGES // 5)
    timings.append(Timing(f"{CHANGES:,} changes, with all keys read", [copy.sync()]))
    check_not_whole(folder, copy.table)
    copy.check()
    shop.sql("DROP TABLE larger")
    peak = Target("Peak MB", max(each.peak_mb for each in timings), "at most", 400)
    costs = [(each.name, figure(each.cpu), f"{each.peak_mb:,.0f}") for each in timings]
    table = [("Way", "CPU", "Peak MB"), *costs]
    return Result(f"A mirror of {rows:,} rows of four columns", [], [peak], [table])


class _Worn(NamedTuple):
    title: str
    mirrors: tuple[Path, Path]  # a fresh copy's, and the one that had the syncs
    most_files: int
    most_stored: int  # in the whole lake, with manifests and metadata
    cpu: list[float]  # of each sync


def _wear(bench: Bench, orders: Origin, folder: Path) -> _Worn:
    shop, rows, count = bench.sources.postgres, bench.rows // 2, max(bench.rows // 2000, 20)
    shop.sql(f"""
        CREATE UNLOGGED TABLE worn AS SELECT * FROM {orders.table} WHERE id <= {rows};
        ALTER TABLE worn ADD PRIMARY KEY (id);
        CREATE INDEX ON worn (updated_at);
        VACUUM ANALYZE worn""")
    (folder / "fresh").mkdir()
    worn, fresh = (_Mirrored(shop, "worn", rows, each) for each in (folder, folder / "fresh"))
    files, stored, seconds = [], [], []

    # In this process, as `--follow` and the service would: starting 500 times takes too long.
    async def sync_often() -> None:
        # With the default `keep`, nothing would expire within the run.
        engine, source = offtake.Engine(), worn.declare("ignore", keep="0s")
        await engine.connections.create("default", shop.connection())
        for _ in range(count):
            worn.change(80, 20)
            start = time.process_time()
            manifest = await engine.sync("default", source, out=folder / "lake")
            seconds.append(time.process_time() - start)
            table = manifest.mirrors["worn"]
            files.append(len(table.files) + len(table.deletes))
            stored.append(len(worn.files()))

    worn.sync()
    asyncio.run(sync_often())
    worn.check()
    fresh.sync()
    shop.sql("DROP TABLE worn")
    title = f"{count} syncs of 100 changes to {rows:,} rows"
    return _Worn(title, (fresh.mirror, worn.mirror), max(files), max(stored), seconds)


def _scans(bench: Bench, worn: _Worn) -> Result:
    run_program([str(_PEERS.parents[1] / ".ci/install-servers"), "duckdb"])
    duckdb = [cached("duckdb") / "bin/python", "-I", _PEERS / "with_duckdb_iceberg.py"]
    others = [sys.executable, "-I", _PEERS / "with_iceberg_reader.py"]
    targets = [Target("Most data and delete files in any snapshot", worn.most_files, "at most", 20)]
    # 101 of them are versions of Iceberg's metadata.
    stored = "Most files in the lake, manifests included, with `keep: 0s`"
    targets.append(Target(stored, worn.most_stored, "at most", 160))
    scans = [("Seconds to scan", "A fresh copy", "After the syncs")]
    for reader, script in (("DuckDB", duckdb), ("pyiceberg", others), ("Polars", others)):
        turns = worn.mirrors * bench.rounds
        said = [run_program([*map(str, script), str(each), reader]).split() for each in turns]
        if len({digest for _, digest in said}) > 1:
            raise WrongOutput(f"{reader} does not get a fresh copy's rows from the mirror.")
        fresh, later = (median(float(took) for took, _ in said[at::2]) for at in (0, 1))
        scans.append((reader, figure(fresh), figure(later)))
        targets.append(Target(f"{reader}'s scan / of a fresh copy", later / fresh, "at most", 2))
    tenth = len(worn.cpu) // 10
    pace = [
        ("Syncs", "Median CPU"),
        (f"The first {tenth}", figure(median(worn.cpu[:tenth]))),
        (f"The last {tenth}", figure(median(worn.cpu[-tenth:]))),
    ]
    return Result(worn.title, [], targets, [scans, pace])


def _array(ids: Iterable[int]) -> str:
    return f"ARRAY{[*ids]}::bigint[]"
