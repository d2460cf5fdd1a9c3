"""Read every value of an Iceberg table. Print the seconds that took, and the rows' digest."""

import sys
import sysconfig
import time
from pathlib import Path

import duckdb

database = duckdb.connect(config={"autoinstall_known_extensions": False})
database.execute("SET enable_progress_bar = false")
for name in ("avro", "iceberg"):
    (extension,) = Path(sysconfig.get_path("purelib")).rglob(f"{name}.duckdb_extension")
    database.load_extension(str(extension))
start = time.perf_counter()
query = f"SELECT sum(hash(*COLUMNS(*))) FROM iceberg_scan('{sys.argv[1]}')"
(digest,) = database.execute(query).fetchone()
print(time.perf_counter() - start, digest)
