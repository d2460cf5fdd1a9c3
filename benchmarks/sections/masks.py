"""What it costs to hash one field, whose values all differ."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Result, Target
from benchmarks.ways import RUN, command_way, offtake_run

KEY = {"OFFTAKE_MASK_KEY": "a key for the benchmark only"}


def run(bench: Bench) -> Iterator[Result]:
    origin = bench.orders("postgres", 1)
    job = origin.job()
    masks = {origin.table: {"email": "hash"}}
    job["dataRequest"]["masks"] = {origin.connection["configName"]: masks}
    timings = masked, plain = bench.race(
        command_way("offtake run --mask email=hash", RUN, origin, job=job, settings=KEY),
        offtake_run(origin),
    )
    target = Target("Time / that with no mask", masked.seconds / plain.seconds, "at most", 2)
    yield Result(f"One hashed field, {origin.dataset.rows:,} rows", timings, [target])
