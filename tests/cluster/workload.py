"""What the fault test asks of a cluster, and the rows that must come back."""

import asyncio
import hashlib
import json
from functools import cache

import asyncpg
import pyarrow
import pyarrow.parquet

from offtake.connectors.postgres.publication import publication_of
from tests.pipeline.harness import job
from tests.sync.project import source_file

CONNECTIONS = ("db0", "db1", "db2", "db3")
# Each table's rows, and the digests in a row's `pad`. `wide` is several chunks, and `large` takes
# several parts to upload.
SHAPES = {
    "tiny": (3, 1),
    "empty": (0, 1),
    "slow": (400, 4),
    "wide": (2500, 30),
    "large": (12_000, 30),
}
ACCOUNTS = 1200


def _select(table):
    rows, digests = SHAPES[table]
    return f"SELECT id, repeat(md5(id::text), {digests}) AS pad FROM generate_series(1, {rows}) id"


# `slow` is caught half read. At any one moment `ledger` has each account once, and adds up to 0.
SCRIPT = f"""
{"".join(f"CREATE TABLE {name} AS {_select(name)};" for name in SHAPES if name != "slow")}
CREATE VIEW slow AS {_select("slow")}
  WHERE pg_sleep(CASE WHEN id % 40 = 0 THEN 0.1 ELSE 0 END) IS NOT NULL;
CREATE TABLE ledger (id int PRIMARY KEY, amount int, version int);
INSERT INTO ledger SELECT id, 0, 0 FROM generate_series(0, {ACCOUNTS - 1}) id;
CREATE PUBLICATION {publication_of("captured")} FOR TABLE ledger;
ANALYZE;
"""
# The account that pays gets a new key, which a mirror sees as a delete and an insert.
_TRANSFER = f"""
UPDATE ledger SET version = $4,
  amount = amount + CASE WHEN id % {ACCOUNTS} = $1 THEN -$3::int ELSE $3 END,
  id = CASE WHEN id % {ACCOUNTS} = $1 THEN (id + {ACCOUNTS}) % {3 * ACCOUNTS} ELSE id END
WHERE id % {ACCOUNTS} IN ($1, $2)
"""


def sources(callback_url):
    """Two mirrors of `ledger`: one by its log and a schedule, one by a cursor and by requests."""
    captured = {"incremental": {"method": "cdc"}, "schedule": {"every": "2s"}}
    specs = {
        "captured": captured | {"connection": "db0", "callbackUrl": callback_url},
        "cursored": {"connection": "db1", "incremental": {"cursor": "version"}},
    }
    shared = {"type": "connection", "read": {"tables": ["public.ledger"]}}
    return {
        name: source_file(shared | spec | {"land": {"schema": name, "format": "iceberg"}}, name)
        for name, spec in specs.items()
    }


def requests(rng, jobs, callback_url):
    """That many extractions, of which the first four hold each kind, with syncs among them."""
    made = []
    for number in range(jobs):
        made += [{"sync": {"source": "cursored"}}] * (number % 20 == 4)
        made.append(_extraction(rng, number))
    return [
        request | {"requestId": f"r{place}", "callbackUrl": callback_url}
        for place, request in enumerate(made)
    ]


def _extraction(rng, number):
    keys = {}
    tables = [*rng.sample(["tiny", "empty"], rng.random() < 0.3), "slow"]
    if number % 4 == 0:
        tables[-1:] = ["ledger", "slow"][: rng.randint(1, 2)]
        keys["parts"] = rng.randint(2, 4)
    if number % 50 == 1:
        tables.append("large")
    elif rng.random() < 0.08:
        tables.append("wide")
    if number % 3 == 0:
        keys["format"] = "parquet"
    elif number % 10 == 2:
        keys["mode"] = "direct"
    return job(tables, rng.choice(CONNECTIONS), **keys)


async def keep_writing(database, rng, stop):
    """Returns how many transactions it committed."""
    connection, version = await asyncpg.connect(database.url), 0
    try:
        while not stop.is_set():
            version += 1
            accounts = rng.sample(range(ACCOUNTS), 2)
            await connection.execute(_TRANSFER, *accounts, rng.randint(1, 10**6), version)
            await asyncio.sleep(0.04)
    finally:
        await connection.close()
    return version


def rows_of(entry, content):
    if entry["format"] == "parquet":
        return pyarrow.parquet.read_table(pyarrow.BufferReader(content)).to_pylist()
    return [json.loads(line) for line in content.splitlines()]


def check_rows(table, rows):
    if table == "ledger":
        assert sorted(row["id"] % ACCOUNTS for row in rows) == list(range(ACCOUNTS))
        assert sum(row["amount"] for row in rows) == 0
    else:
        assert by_id(rows) == _expected(table)


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@cache
def _expected(table):
    rows, digests = SHAPES[table]
    return [
        {"id": n, "pad": hashlib.md5(b"%d" % n).hexdigest() * digests} for n in range(1, rows + 1)
    ]
