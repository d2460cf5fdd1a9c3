"""Everything that a service is given. The command line wires it from settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

from offtake.bus.port import Bus
from offtake.catalog.batches import Batches
from offtake.catalog.catalog import Catalogs
from offtake.catalog.records import JobRecord
from offtake.destinations.service import Lakes, StoredResult
from offtake.engine.core import Core
from offtake.keys import Keyring
from offtake.pipeline.timings import Timings
from offtake.sources.model import Secrets
from offtake.store.port import Store


@dataclass(frozen=True, kw_only=True)
class Platform:
    bus: Bus
    catalogs: Catalogs
    store: Store
    keys: Keyring
    engine: Core
    land: Lakes
    secrets: Callable[[str], Secrets]  # of each tenant
    timings: Timings = field(default_factory=Timings)
    encrypt_results: bool = True
    # The local folders that it writes in. It is not ready while the disk of one is full.
    folders: Sequence[Path] = ()
    # Held by the one suspect that may run in this process. See `pipeline.suspects`.
    trial: Lock = field(default_factory=Lock)
    # By tenant. See `pipeline.change`.
    batches: dict[str, Batches[Any]] = field(default_factory=dict, init=False)

    def result_of(self, tenant: str, job: JobRecord) -> StoredResult:
        return StoredResult(self.store, self.keys, tenant, job.id, job.key_version, job.encrypted)
