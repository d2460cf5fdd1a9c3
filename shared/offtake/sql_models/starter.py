"""The project that `offtake init` writes."""

import os
from contextlib import suppress
from pathlib import Path

from offtake.model.errors import Conflict, WriteFailed

FILES = {
    "sources/shop.yaml": """\
# Two tables of files, whose models land as Iceberg tables in lake/shop.
apiVersion: offtake/v1
kind: Source
metadata: {name: shop}
spec:
  type: files
  path: ../data
  # A mirror: each sync makes it equal the source. Without this, syncs append NDJSON.
  land: {schema: shop, format: iceberg}
  tables:
    customers: {match: "customers*.ndjson"}
    orders:
      match: "orders*.csv"
      types: {id: BIGINT, customer_id: BIGINT, amount: "DECIMAL(12,2)", placed_on: DATE}

# To add an API or a database, put a file like this beside this one:
#
# version: "1.0"
# sources:
#   - {name: users_api, type: http, endpoint: "https://api.example.com/users"}
#   - {name: sales, type: postgres, host: localhost, port: 5432, database: sales,
#      username: reader, password: "${SALES_PASSWORD}", schema: public}
#
# and read them in a model, FROM users_api or FROM sales.orders.
""",
    "sources/ingest/customers.sql": """\
-- Lands as `customers`, in place of the raw table.
SELECT id, name, address.city AS city, address.postcode AS postcode
FROM shop.customers
WHERE NOT is_test;
""",
    "sources/ingest/revenue_by_city.sql": """\
-- Each sync replaces this table with the whole answer.
SELECT c.address.city AS city, count(*) AS orders, sum(o.amount) AS revenue
FROM shop.orders AS o
JOIN shop.customers AS c ON c.id = o.customer_id
WHERE o.status = 'paid'
GROUP BY ALL
ORDER BY revenue DESC;
""",
    "data/customers.ndjson": """\
{"id": 1, "name": "Ingrid", "address": {"city": "Oslo", "postcode": "0150"}, "is_test": false}
{"id": 2, "name": "Tomás", "address": {"city": "Porto", "postcode": "4000"}, "is_test": false}
{"id": 3, "name": "Amara", "address": {"city": "Oslo", "postcode": "0368"}, "is_test": false}
{"id": 4, "name": "Test", "address": null, "is_test": true}
""",
    "data/orders.csv": """\
id,customer_id,status,amount,placed_on
101,1,paid,120.10,2026-01-05
102,2,paid,75.00,2026-01-06
103,3,paid,19.20,2026-01-06
104,2,refunded,42.50,2026-01-07
""",
}


def write_starter(root: Path) -> list[Path]:
    """All of the files, or none."""
    files = {root / name: text for name, text in FILES.items()}
    if taken := [file for file in files if os.path.lexists(file)]:
        raise Conflict(
            f"{taken[0]} already exists, so nothing was written.", fix="Name a new folder."
        )
    written = []
    try:
        for file, text in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("x", encoding="utf-8") as stream:
                written.append(file)
                stream.write(text)
    except OSError as error:
        for each in written:
            with suppress(OSError):
                each.unlink()
        raise WriteFailed(
            f"{file} could not be written: {error.strerror}.", fix="Name another folder."
        ) from None
    return written
