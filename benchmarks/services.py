"""A running service on either bus, as a client and an operator see it."""

import asyncio
import os
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.checks import check_rows, first
from benchmarks.cpu import cpu_seconds
from benchmarks.results import Sample
from benchmarks.sources import Origin
from offtake.model.ids import new_id
from tests.cluster.api import Api
from tests.cluster.harness import WORKERS, Cluster
from tests.cluster.process import OFFTAKE, Process
from tests.servers.kafka import Kafka
from tests.servers.ports import free_port
from tests.servers.postgres import Postgres


@dataclass
class Service:
    name: str
    api: Api
    catalog_url: str
    roles: dict[str, Process]
    servers: dict[str, int] = field(default_factory=dict)  # process ids
    # Of the last `extract`: each process's CPU seconds, and the result's size.
    used: Counter[str] = field(default_factory=Counter)
    size_bytes: int = 0
    _connected: set[str] = field(default_factory=set)

    def connect(self, origin: Origin) -> None:
        if (name := origin.connection["configName"]) not in self._connected:
            self.api.connect(origin.connection)
            self._connected.add(name)

    def submit(self, origin: Origin, **keys: object) -> str:
        self.connect(origin)
        return self.api.submit(origin.job(requestId=new_id(), **keys))

    def completed(self, job_id: str) -> dict[str, Any]:
        while (found := self.api.job(job_id, wait=60))["status"] in ("pending", "running"):
            pass
        if found["status"] != "completed":
            raise RuntimeError(f"A job on {self.name} did not complete: {found['error']}")
        return found

    def extract(self, origin: Origin, folder: Path, **keys: object) -> Sample:
        """Time a job, then download its result into the folder and check it."""
        self.connect(origin)
        os.sync()
        before, start = self.cpu_seconds(origin), time.perf_counter()
        job = self.completed(self.submit(origin, **keys))
        seconds = time.perf_counter() - start
        self.used = self.cpu_seconds(origin)
        self.used.subtract(before)
        self.size_bytes = job["result"]["sizeBytes"]
        for path in (entry["path"] for entry in job["manifest"]["objects"]):
            (folder / Path(path).name).write_bytes(self.api.read(job["jobId"], path))
        check_rows(self.name, folder, first(origin.dataset.rows))
        own = sum(self.used[role] for role in self.roles)
        return Sample(seconds, self.peak_bytes(), own, self.used.get("source"))

    def peak_bytes(self) -> int:
        return max(process.peak_memory() for process in self.roles.values())

    def cpu_seconds(self, origin: Origin) -> Counter[str]:
        """What each role and server has used so far."""
        pids = {role: process.pid for role, process in self.roles.items()} | self.servers
        pids["source"] = origin.server
        return Counter({name: cpu_seconds(pid) for name, pid in pids.items() if pid})


@contextmanager
def embedded(folder: Path, files: Path, program: Sequence[str] = OFFTAKE) -> Iterator[Service]:
    """`offtake serve` with default settings, which may read the sources in `files`."""
    with ExitStack() as stack:
        port, token = free_port(), secrets.token_hex(16)
        settings = {"OFFTAKE_HOME": folder, "OFFTAKE_API_TOKEN": token, "OFFTAKE_FILE_ROOTS": files}
        process = Process([*program, "serve", "--port", str(port)], settings, folder / "log")
        stack.callback(process.kill)
        asyncio.run(process.started())
        api = stack.enter_context(closing(Api(port, token)))
        yield Service("embedded", api, f"sqlite:///{folder}/catalog.db", {"serve": process})


@contextmanager
def on_kafka(
    folder: Path, kafka: Kafka, catalog_server: Postgres, program: Sequence[str] = OFFTAKE
) -> Iterator[Service]:
    """One process of each role with default settings."""
    with (
        catalog_server.database() as catalog,
        Cluster(folder, kafka, catalog.url, {}, program) as cluster,
    ):
        asyncio.run(cluster.start("intake", *WORKERS))
        servers = {"broker": kafka.pid, "catalog": catalog_server.pid}
        yield Service("Kafka", cluster.api, catalog.url, dict(cluster.processes), servers)
