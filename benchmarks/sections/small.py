"""A table of two rows, where all the time is overhead."""

import time
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.checks import WrongOutput
from benchmarks.results import Result, Sample, Target, Timing
from benchmarks.services import Service
from benchmarks.sources import Origin
from benchmarks.ways import offtake_run

WARM_UP_JOBS = 5
JOBS_A_ROUND = 7
# Long enough that each job finds the service idle.
PAUSE_SECONDS = 0.05


def run(bench: Bench) -> Iterator[Result]:
    tiny = bench.tiny
    timings = ours, earlier = bench.race(
        offtake_run(tiny), peers.earlier_offtake(tiny), rounds=2 * bench.rounds - 1
    )
    targets = [Target("Time / the earlier build's", ours.seconds / earlier.seconds, "at most", 1.4)]
    for pair in zip((bench.embedded, bench.on_kafka), bench.earlier, strict=True):
        count = WARM_UP_JOBS + JOBS_A_ROUND * bench.rounds
        turns = [[_job(service, tiny) for service in pair] for _ in range(count)][WARM_UP_JOBS:]
        ours, earlier = (
            Timing(f"A job, {service.name}", [turn[place] for turn in turns])
            for place, service in enumerate(pair)
        )
        timings += [ours, earlier]
        what = f"A job's time / the earlier build's, {pair[0].name}"
        targets.append(Target(what, ours.seconds / earlier.seconds, "at most", 1))
    yield Result("Two rows from PostgreSQL", timings, targets)


def _job(service: Service, tiny: Origin) -> Sample:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    job_id = service.submit(tiny)
    service.completed(job_id)
    seconds = time.perf_counter() - start
    if service.api.ids(job_id) != {tiny.table: [1, 2]}:
        raise WrongOutput(f"A job on {service.name} has the wrong rows.")
    return Sample(seconds, service.peak_bytes())
