"""A declared source with a cursor: its first sync, and the next; and one with a SQL model."""

import json
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.checks import WrongOutput, check_rows, first
from benchmarks.results import Result, Sample, Target, Timing
from benchmarks.sources import Origin
from benchmarks.syncs import SYNC, declare
from benchmarks.ways import Way, offtake_run, timed

NEW_ROWS = 100

_TIED = """
CREATE TABLE {tied} AS SELECT * FROM {table} WHERE id <= {rows};
ALTER TABLE {tied} ALTER updated_at TYPE timestamptz USING '2024-01-01 00:00+00',
    ADD PRIMARY KEY (id);
CREATE INDEX by_cursor ON {table} (updated_at);
VACUUM ANALYZE {tied};
CHECKPOINT;
"""
_ADD_ROWS = """
INSERT INTO {table} (id, updated_at) SELECT last.id + n, last.updated_at + n * interval '1 second'
FROM (SELECT * FROM {table} ORDER BY id DESC LIMIT 1) last, generate_series(1, {count}) n
"""
# A server process reports its counts as it exits, so wait until the others have.
_ROWS_READ = """
DO $$ BEGIN
    WHILE (SELECT count(*) > 1 FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend')
    LOOP PERFORM pg_sleep(0.05), pg_stat_clear_snapshot(); END LOOP;
END $$;
SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = '{table}'
"""
_TOTALS = """
    SELECT customer_id, count(*) AS orders, sum(amount) AS total, max(email) AS email
    FROM {table} GROUP BY customer_id
"""


def run(bench: Bench) -> Iterator[Result]:
    shop, rows, orders = bench.sources.postgres, bench.rows, bench.orders("postgres")
    table, few = orders.table, rows // 5
    tied = replace(orders, dataset=replace(orders.dataset, shape="tied", rows=few))
    later = Timing(f"Next sync, {NEW_ROWS} new rows", [])
    again = Timing(f"Next sync, {few:,} tied rows", [])
    read: list[int] = []

    def sync(origin: Origin, folder: Path, added: int = 0) -> Sample:
        declare(folder, origin.connection, origin.table, incremental={"cursor": "updated_at"})
        sample = timed(SYNC, folder, origin.server)
        check_rows("A sync", folder, first(origin.dataset.rows + added))
        return sample

    def growing(folder: Path) -> Sample:
        sample = sync(orders, folder)
        shop.sql(_ADD_ROWS.format(table=table, count=NEW_ROWS))
        try:
            before = int(shop.sql(_ROWS_READ.format(table=table)))
            later.samples.append(sync(orders, folder, NEW_ROWS))
            read.append(int(shop.sql(_ROWS_READ.format(table=table))) - before)
        finally:  # other sections read this table
            shop.sql(f"DELETE FROM {table} WHERE id > {rows}")
        return sample

    def all_tied(folder: Path) -> Sample:
        sample = sync(tied, folder)
        again.samples.append(sync(tied, folder))
        return sample

    def totals(folder: Path) -> Sample:
        declare(folder, orders.connection, table)
        (folder / "ingest").mkdir()
        (folder / "ingest/totals.sql").write_text(_TOTALS.format(table="shop"))
        sample = timed(SYNC, folder, orders.server)
        [landed] = folder.glob("lake/**/*.ndjson")
        answer = shop.sql(f"SELECT row_to_json(t) FROM ({_TOTALS.format(table=table)}) t")
        if _parsed(landed.read_text()) != _parsed(answer):
            raise WrongOutput("The model's answer is not the database's.")
        return sample

    shop.sql(_TIED.format(table=table, tied=tied.table, rows=few))
    plain, whole, first_tied, model = bench.race(
        offtake_run(orders),
        Way("First sync", growing),
        Way(f"First sync, {few:,} tied rows", all_tied, once=True),
        Way("A SQL model with a GROUP BY", totals, once=True),
    )
    shop.sql(f"DROP TABLE {tied.table}; DROP INDEX by_cursor")
    targets = [
        Target("First sync / `offtake run`", whole.seconds / plain.seconds, "at most", 1.3),
        Target("Rows that the server read for the next sync", max(read), "at most", rows // 100),
        Target("Syncs of tied rows, MB", max(first_tied.peak_mb, again.peak_mb), "at most", 250),
        Target("The SQL model, MB", model.peak_mb, "at most", 500),
    ]
    timings = [plain, whole, later, first_tied, again, model]
    yield Result(f"Syncs from PostgreSQL, {rows:,} rows", timings, targets)


def _parsed(lines: str) -> list[dict[str, object]]:
    rows = [json.loads(line, parse_float=Decimal) for line in lines.splitlines()]
    return sorted(rows, key=lambda row: row["customer_id"])
