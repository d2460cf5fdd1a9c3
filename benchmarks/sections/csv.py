"""The table from a CSV file; and again with line breaks in its values."""

from collections.abc import Iterator

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.results import Result, against_peers, memory
from benchmarks.tables import MULTILINE, ORDERS
from benchmarks.ways import offtake_run

AS_TEXT = "FROM read_csv({}, all_varchar = true)"


def run(bench: Bench) -> Iterator[Result]:
    rows = 5 * bench.rows
    for title, table in (("to NDJSON", ORDERS), ("with line breaks in its values", MULTILINE)):
        origin = bench.sources.get("csv", table.of(rows))
        timings = ours, *_ = bench.race(
            offtake_run(origin), peers.polars(origin), peers.duckdb(origin, AS_TEXT)
        )
        yield against_peers(f"CSV {title}, {rows:,} rows", timings, 1.0, memory(ours))
