"""One run: its sizes, its sources, and the servers, each started on first use."""

import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import services
from benchmarks.peers import installs
from benchmarks.results import Timing
from benchmarks.sources import Origin, Sources
from benchmarks.tables import ORDERS
from benchmarks.ways import Way
from tests.servers.kafka import Kafka
from tests.servers.postgres import Postgres

FULL_ROWS = ORDERS.rows


class CatalogServer(Postgres):
    """Unlike a test's server, it waits for the disk at each commit."""

    def _command(self) -> list[str]:
        return [*super()._command(), "--ssl=off", "--fsync=on", "--full_page_writes=on"]


class Bench(ExitStack):
    def __init__(self, options: Namespace) -> None:
        super().__init__()
        self.options = options
        self.rows: int = options.rows
        self.rounds: int = options.rounds
        self.sources = self.enter_context(Sources(self.folder()))

    def folder(self) -> Path:
        """A new one, which lasts for the run."""
        return Path(self.enter_context(scratch()))

    def orders(self, kind: str, times: float = 1) -> Origin:
        return self.sources.get(kind, ORDERS.of(int(self.rows * times)))

    @property
    def tiny(self) -> Origin:
        return self.sources.get("postgres", ORDERS.of(2))

    @cached_property
    def catalog_server(self) -> Postgres:
        return self.enter_context(CatalogServer())

    @cached_property
    def kafka(self) -> Kafka:
        return self.enter_context(Kafka())

    @cached_property
    def embedded(self) -> services.Service:
        return self.enter_context(services.embedded(self.folder(), self.sources.folder))

    @cached_property
    def on_kafka(self) -> services.Service:
        return self.enter_context(services.on_kafka(self.folder(), self.kafka, self.catalog_server))

    @cached_property
    def earlier(self) -> list[services.Service]:
        """The released build's service, embedded and on Kafka."""
        program = [str(installs.earlier_offtake())]
        embedded = services.embedded(self.folder(), self.sources.folder, program)
        on_kafka = services.on_kafka(self.folder(), self.kafka, self.catalog_server, program)
        found = [self.enter_context(each) for each in (embedded, on_kafka)]
        return [replace(each, name=f"{each.name} at commit {installs.EARLIER}") for each in found]

    def race(self, *ways: Way, rounds: int | None = None) -> list[Timing]:
        """In turn, so that a slow spell of the machine falls on all of them."""
        timings = [Timing(way.name, []) for way in ways]
        for number in range(rounds or self.rounds):
            for way, timing in zip(ways, timings, strict=True):
                if number == 0 or not way.once:
                    with scratch() as folder:
                        timing.samples.append(way.run(Path(folder)))
                    print(f"  {way.name}: {timing.samples[-1].seconds:.2f} s", file=sys.stderr)
        return timings


def scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="offtake-bench-")
