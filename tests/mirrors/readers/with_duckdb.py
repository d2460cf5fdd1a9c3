"""Run in DuckDB's own environment. See tests/mirrors/test_readers.py."""

import json
import sys
import sysconfig
from pathlib import Path

import duckdb

database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
for name in ("avro", "iceberg"):
    (extension,) = Path(sysconfig.get_path("purelib")).rglob(f"{name}.duckdb_extension")
    database.load_extension(str(extension))

answers = []
for ask in json.load(sys.stdin):
    table = f"(FROM iceberg_scan('{ask['table']}') WHERE {ask['where']})"
    database.execute(f"COPY {table} TO '{ask['out']}/rows.parquet'")
    totals = ["count(*)", *(f'sum("{name}")' for name in ask["sums"])]
    texts = ", ".join(f"{each}::text" for each in totals)
    answers.append(database.execute(f"SELECT {texts} FROM {table}").fetchone())
print(json.dumps(answers))
