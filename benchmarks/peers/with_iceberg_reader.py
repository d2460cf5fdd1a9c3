"""As with_duckdb_iceberg.py, by pyiceberg or Polars."""

import os
import sys
import time

os.environ["POLARS_ICEBERG_PLANNER"] = "pyiceberg"
import polars
from pyiceberg.io import pyarrow as _  # noqa: F401 - or its import would be timed
from pyiceberg.table import StaticTable

folder, reader = sys.argv[1:]
start = time.perf_counter()
table = StaticTable.from_metadata(folder)
rows = polars.scan_iceberg(table).collect() if reader == "Polars" else table.scan().to_arrow()
print(time.perf_counter() - start, polars.DataFrame(rows).hash_rows().sum())
