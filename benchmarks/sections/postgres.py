"""The table from PostgreSQL: to NDJSON, to Parquet and to Arrow."""

from collections.abc import Iterator

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.results import Result, Target, against_peers, memory
from benchmarks.ways import LIBRARY, command_way, offtake_run

# Allocators keep a little more over a longer run.
FLAT = 1.25


def run(bench: Bench) -> Iterator[Result]:
    origin, tenth = bench.orders("postgres", 5), bench.orders("postgres", 0.5)
    rows = f"{origin.dataset.rows:,} rows"
    for format_, label, bound in (("ndjson", "NDJSON", 1.0), ("parquet", "Parquet", 1.1)):
        timings = ours, duckdb, _ = bench.race(
            offtake_run(origin, format=format_),
            peers.duckdb_scanner(origin, format_),
            peers.apitap(origin, format_, once=True),
        )
        [few] = bench.race(offtake_run(tenth, "a tenth of the rows", format=format_), rounds=1)
        growth = ours.peak_mb / few.peak_mb
        targets = [
            memory(ours, format_),
            Target("Peak memory / that for a tenth of the rows", growth, "at most", FLAT),
        ]
        if format_ == "ndjson":
            # The kernel counts in hundredths of a second, so a tiny run may read as none.
            load = ours.source_cpu / max(duckdb.source_cpu, 0.01)
            targets.insert(0, Target("PostgreSQL's CPU / that for DuckDB", load, "at most", 1.3))
        yield against_peers(f"PostgreSQL to {label}, {rows}", timings, bound, *targets)
    timings = bench.race(
        command_way("engine.arrow, `connections=4`", [*LIBRARY, "arrow", 4], origin),
        command_way("engine.arrow", [*LIBRARY, "arrow"], origin, once=True),
        peers.apitap(origin, "arrow"),
        peers.connectorx(origin, "arrow", once=True),
    )
    yield against_peers(f"PostgreSQL to Arrow in parallel, {rows}", timings, 1.3)
