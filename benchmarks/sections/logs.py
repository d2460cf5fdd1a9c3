"""Change capture from MySQL, MariaDB and MongoDB: one sync of many small transactions."""

import json
import shutil
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from bson import Decimal128

from benchmarks.bench import Bench
from benchmarks.checks import WrongOutput
from benchmarks.results import Result, Sample, Target, figure
from benchmarks.syncs import SYNC
from benchmarks.ways import Way, timed
from tests.servers.database import Database
from tests.servers.mongodb import MongoDb
from tests.servers.mysql import LoggedMariaDb, LoggedMySql

# A transaction inserts 50 rows, updates 40 and deletes 10. The table begins with 200 for each, so
# that a sync reads keys and not all of it.
_CHANGES, _ROWS = 100, 200

_TABLE = """
CREATE TABLE digit (n int);
INSERT INTO digit VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
CREATE TABLE number (n int PRIMARY KEY) SELECT a.n + 10 * b.n + 100 * c.n AS n
    FROM digit a, digit b, digit c WHERE c.n < 2;
CREATE TABLE t (id bigint PRIMARY KEY, customer int, status varchar(16), amount decimal(12, 2),
    email varchar(80), note text, updated_at datetime(6));
"""
_INSERT = """
INSERT INTO t SELECT {0} + n, n, 'pending', n / 4, CONCAT('customer', n, '@example.com'),
    'Leave it with the neighbour.', NOW(6) FROM number WHERE n < {1};
"""
_TRANSACTION = """
BEGIN; {insert}
UPDATE t SET status = 'paid', updated_at = NOW(6) WHERE id >= {at} AND id < {at} + 40;
DELETE FROM t WHERE id >= {at} + 40 AND id < {at} + 50; COMMIT;
"""

# Given how many transactions, and what to call between filling the table and changing it.
Workload = Callable[[Database, int, Callable[[], object]], None]


def run(bench: Bench) -> Iterator[Result]:
    transactions = bench.rows // 5 // _CHANGES
    changes, timings = transactions * _CHANGES, []
    for name, kind, workload in (
        ("MySQL", LoggedMySql, _in_sql),
        ("MariaDB", LoggedMariaDb, _in_sql),
        ("MongoDB", MongoDb, _in_documents),
    ):
        with kind() as server:
            database = Database(server, server.create_database())
            timings += bench.race(_way(name, database, workload, transactions, bench.folder()))
    rates = [(timing.name, figure(changes / timing.cpu)) for timing in timings]
    yield Result(
        f"{changes:,} changes to NDJSON",
        timings,
        [Target("Peak MB", max(timing.peak_mb for timing in timings), "at most", 250)],
        [[("Source", "Changes for each second of CPU"), *rates]],
    )


def _way(name: str, database: Database, workload: Workload, transactions: int, first: Path) -> Way:
    spec = {"type": "connection", "connection": "db", "read": {"tables": ["t"]}}
    source = {"apiVersion": "offtake/v1", "kind": "Source", "metadata": {"name": "shop"}}
    source["spec"] = spec | {"incremental": {"method": "cdc"}}
    (first / "shop.yaml").write_text(json.dumps(source))
    (first / "db.yaml").write_text(json.dumps(database.connection()))
    workload(database, transactions, lambda: timed(SYNC, first))
    (copy,) = first.glob("lake/*/*/t/*")
    shutil.rmtree(copy)

    def sync(folder: Path) -> Sample:
        shutil.copytree(first, folder, dirs_exist_ok=True)
        sample = timed(SYNC, folder, database.server.pid)
        lines = {file.stem: file.read_bytes().count(b"\n") for file in folder.glob("**/t/*/*")}
        if lines != {"rows": transactions * 90, "deletes": transactions * 10}:
            raise WrongOutput(f"A sync from {name} landed {lines}.")
        return sample

    return Way(name, sync)


def _in_sql(database: Database, transactions: int, sync: Callable[[], object]) -> None:
    starts, end = range(0, transactions * _ROWS, _ROWS), transactions * _ROWS
    database.sql(_TABLE + "".join(_INSERT.format(at, _ROWS) for at in starts))
    sync()
    script = (_TRANSACTION.format(insert=_INSERT.format(end + at, 50), at=at) for at in starts)
    database.sql("".join(script) + "ANALYZE TABLE t")


def _in_documents(database: Database, transactions: int, sync: Callable[[], object]) -> None:
    def documents(start: int, count: int) -> list[dict]:
        return [
            {
                "_id": start + n,
                "customer": n,
                "status": "pending",
                "amount": amounts[n],
                "email": f"customer{n}@example.com",
                "note": "Leave it with the neighbour.",
                "updated_at": now,
            }
            for n in range(count)
        ]

    amounts, now = [Decimal128(f"{n / 4:.2f}") for n in range(_ROWS)], datetime.now(UTC)
    starts, end = range(0, transactions * _ROWS, _ROWS), transactions * _ROWS
    with database.server.client() as client, client.start_session() as session:
        table = client[database.name].t
        table.insert_many(each for at in starts for each in documents(at, _ROWS))
        sync()
        for at in starts:
            with session.start_transaction():
                table.insert_many(documents(end + at, 50), session=session)
                paid = {"$set": {"status": "paid"}, "$currentDate": {"updated_at": True}}
                table.update_many({"_id": {"$gte": at, "$lt": at + 40}}, paid, session=session)
                table.delete_many({"_id": {"$gte": at + 40, "$lt": at + 50}}, session=session)
