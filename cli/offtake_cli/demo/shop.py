"""The demo's database, and the job that reads it."""

import sqlite3
from contextlib import closing
from pathlib import Path

# Ids past 2**53, quotes, line breaks and bytes: values that careless tools change.
_SQL = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, badge BLOB);
INSERT INTO customers VALUES
    (1, 'Fjord & Sønner', 'Tromsø', x'00ff0a5c'),
    (2, 'The "Corner" Shop', 'Leeds', NULL),
    (3, '山川書店', '京都', x'');

CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER, status TEXT, amount DECIMAL(10,2),
    placed_at TIMESTAMP, note TEXT
);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO orders SELECT
    9007199254740992 + i,
    1 + i % 3,
    CASE i % 4 WHEN 0 THEN 'pending' WHEN 1 THEN 'paid' WHEN 2 THEN 'shipped' ELSE 'cancelled' END,
    i * 37 % 10000 / 100.0,
    strftime('%Y-%m-%dT%H:%M:%S', '2026-01-01', (i * 5) || ' minutes'),
    CASE WHEN i % 7 = 1 THEN 'Ring twice.' || char(10) || 'Leave at the door.' END
FROM n;
"""

JOB = {
    "dataRequest": {
        "mappedFields": {
            "shop": {"customers": ["*"], "orders": ["id", "status", "amount", "placed_at", "note"]}
        },
        "filters": {
            "shop": {
                "orders": {
                    "status": {"in": ["paid", "shipped"]},
                    "placed_at": {"between": ["2026-01-01", "2026-01-31"]},
                }
            }
        },
    },
    "format": "parquet",
    "ordered": True,
}


def make_database(path: Path) -> None:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(_SQL)
