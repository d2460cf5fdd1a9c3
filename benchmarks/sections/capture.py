"""Change capture from PostgreSQL: against Debezium, followed, and of one huge transaction."""

import json
import random
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from pyiceberg.table import StaticTable

from benchmarks.bench import Bench, scratch
from benchmarks.checks import WrongOutput, check_rows
from benchmarks.peers.debezium import Debezium
from benchmarks.results import Result, Sample, Target, Timing, figure
from benchmarks.sources import Origin, Sources
from benchmarks.syncs import MIRROR, SYNC, check_mirror, check_not_whole, declare, last_manifest
from benchmarks.tables import ORDERS
from benchmarks.ways import OFFTAKE, timed
from tests.cluster.process import environment
from tests.servers.database import Database
from tests.servers.postgres import Postgres
from tests.servers.programs import run as run_program

CDC = {"method": "cdc"}
_COMMITS = 20


class _LoggedPostgres(Postgres):
    def _command(self) -> list[str]:
        return [*super()._command(), "--ssl=off", "--autovacuum=off", "--max_wal_size=4GB"]


class _LoggedSources(Sources):
    @cached_property
    def postgres(self) -> Database:
        return self._database(_LoggedPostgres())


@dataclass(frozen=True)
class _Workload:
    """Transactions of 50 inserts, 40 updates and 10 deletes, with no key twice.

    Each takes 50 scattered rows, inserts their copies at the table's end, and changes them.
    """

    rows: int  # that the table began with
    transactions: list[list[int]]

    @classmethod
    def of(cls, origin: Origin, turn: int) -> "_Workload":
        span = origin.dataset.rows // 250 * 50
        ids = random.Random(turn).sample(range(turn * span + 1, (turn + 1) * span + 1), span)
        return cls(origin.dataset.rows, [ids[at : at + 50] for at in range(0, span, 50)])

    @property
    def count(self) -> int:
        return 100 * len(self.transactions)

    def sql(self, table: str) -> str:
        others = ", ".join(column.name for column in ORDERS.columns[1:])
        return "".join(
            f"""BEGIN;
            INSERT INTO {table} SELECT id + {self.rows}, {others} FROM {table}
                WHERE id IN {tuple(ids)};
            UPDATE {table} SET amount = amount + 1 WHERE id IN {tuple(ids[:40])};
            DELETE FROM {table} WHERE id IN {tuple(ids[40:])};
            COMMIT;"""
            for ids in self.transactions
        )

    def check(self, name: str, written: list[int], gone: list[int]) -> None:
        inserted = [each + self.rows for ids in self.transactions for each in ids]
        updated = [each for ids in self.transactions for each in ids[:40]]
        deleted = [each for ids in self.transactions for each in ids[40:]]
        if (sorted(written), sorted(gone)) != (sorted(inserted + updated), sorted(deleted)):
            raise WrongOutput(f"{name} wrote other changes than those that were made.")


def run(bench: Bench) -> Iterator[Result]:
    size = max(bench.rows // 2, 1000)
    with _LoggedSources(bench.folder()) as sources:
        shop, orders = sources.postgres, sources.get("postgres", ORDERS.of(size))
        with scratch() as folder:
            yield _against_debezium(bench, shop, orders, Path(folder))
        with scratch() as folder:
            yield _followed(shop, orders, Path(folder))
        yield _one_transaction(shop, bench.rows * 5)


def _against_debezium(bench: Bench, shop: Database, orders: Origin, folder: Path) -> Result:
    ours, theirs = Timing("offtake sync", []), Timing("Debezium, tuned", [])
    debezium = Debezium(shop, bench.folder())
    _begin(folder, orders, shop)
    for turn in range(bench.rounds):
        work = _Workload.of(orders, turn)
        with debezium.slot(), scratch() as own:
            shop.sql(work.sql(orders.table))
            ours.samples.append(_synced(orders, work, folder))
            sample, written, gone = debezium.drain(Path(own), work.count)
            work.check(theirs.name, written, gone)
            theirs.samples.append(sample)
    targets = [
        Target("Debezium's CPU / ours", theirs.cpu / ours.cpu, "at least", 6),
        Target("Peak MB", ours.peak_mb, "at most", 250),
    ]
    title = f"{work.count:,} changes from PostgreSQL, to NDJSON"
    return Result(title, [ours, theirs], targets, [_rates([ours, theirs], work.count)])


def _one_transaction(shop: Database, rows: int) -> Result:
    timings = []
    for count in (rows // 10, rows):
        table = f"loaded_{count}"
        shop.sql(f"CREATE TABLE {table} (id bigint PRIMARY KEY, n int)")
        with scratch() as name:
            folder = Path(name)
            declare(folder, shop.connection(), table, incremental=CDC)
            _publish(folder, shop)
            timed(SYNC, folder)
            # It claims many more rows, or the sync would stop gathering keys and just copy it.
            shop.sql(f"""
                INSERT INTO {table} SELECT n, n % 1000 FROM generate_series(1, {count}) n;
                ANALYZE {table};
                UPDATE pg_class SET reltuples = 10 * reltuples WHERE relname = '{table}'""")
            timings.append(Timing(f"{count:,} rows", [timed(SYNC, folder, shop.server.pid)]))
            check_not_whole(folder, table)
            check_rows("A sync", folder, range(1, count + 1))
    targets = [Target("Peak MB", timings[1].peak_mb, "at most", 250)]
    return Result("One transaction on PostgreSQL, read by its keys", timings, targets)


def _followed(shop: Database, orders: Origin, folder: Path) -> Result:
    _begin(folder, orders, shop, land=MIRROR)
    mirror, pauses, delays = folder / "lake/shop" / orders.table, random.Random(1), []
    hint = mirror / "metadata/version-hint.text"
    last = int(shop.sql(f"SELECT max(id) FROM {orders.table}"))
    command = [*map(str, SYNC), "--follow"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment({}), stdout=log, stderr=log) as sync,
    ):
        try:
            for turn in range(_COMMITS + 1):
                time.sleep(pauses.random())  # so that commits fall anywhere between two looks
                before = hint.read_text()
                shop.sql(f"UPDATE {orders.table} SET amount = {-turn - 1} WHERE id = {last}")
                start = time.monotonic()
                while hint.read_text() == before:
                    if sync.poll() is not None or time.monotonic() > start + 120:
                        raise WrongOutput(f"No change came:\n{(folder / 'log').read_text()}")
                    time.sleep(0.005)
                delays.append(time.monotonic() - start)
                scan = StaticTable.from_metadata(str(mirror)).scan(f"id = {last}", ("amount",))
                if scan.to_arrow()["amount"].to_pylist() != [-turn - 1]:
                    raise WrongOutput("The mirror's new snapshot lacks the change.")
        finally:
            sync.terminate()
    check_mirror("--follow", mirror, shop, orders.table)
    delays = delays[1:]  # the first includes the command's start
    spread = [figure(each(delays)) for each in (min, median, max)]
    table = [("Seconds", "Least", "Median", "Most"), (f"{_COMMITS} commits", *spread)]
    target = Target("Median seconds", median(delays), "at most", 2)
    return Result("From a commit to the mirror, with `--follow`", [], [target], [table])


def _begin(folder: Path, origin: Origin, postgres: Database, **more: object) -> None:
    declare(folder, origin.connection, origin.table, incremental=CDC, **more)
    _publish(folder, postgres)
    timed(SYNC, folder)


def _publish(folder: Path, postgres: Database) -> None:
    said = run_program([str(OFFTAKE), "source", "prereqs", "shop.yaml", "--json"], cwd=folder)
    steps = {each["step"]: each for each in json.loads(said)["sources"][0]["steps"]}
    postgres.sql("\n".join(steps["publication"]["sql"]))


def _synced(origin: Origin, work: _Workload, folder: Path) -> Sample:
    sample = timed(SYNC, folder, origin.server)
    check_not_whole(folder, origin.table)
    manifest = last_manifest(folder)
    files = (folder / "lake" / manifest[kind][0]["path"] for kind in ("objects", "deletes"))
    written, gone = (map(json.loads, file.read_bytes().splitlines()) for file in files)
    work.check("A sync", [each["id"] for each in written], [each["id"] for each in gone])
    return sample


def _rates(timings: list[Timing], count: int) -> list[tuple[str, ...]]:
    rates = ((it.name, figure(count / it.seconds), figure(count / it.cpu)) for it in timings)
    return [("Changes", "In a second", "In a second of its CPU"), *rates]
