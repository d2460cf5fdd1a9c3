"""An extraction as a `Job`: a task for each table, and one manifest of them all."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol, runtime_checkable

from offtake.engine.core import Core, Request
from offtake.engine.job import Receipt
from offtake.engine.parts import agreed
from offtake.engine.ports import Sink
from offtake.engine.read import BorrowSlots, Emit
from offtake.engine.write import DigestWriter
from offtake.model.limits import Limits
from offtake.model.manifest import Manifest, Reading
from offtake.model.plan import Step


@dataclass(frozen=True)
class Extraction:
    core: Core
    tenant: str
    job_id: str
    # Makes the result visible, and returns the manifest that stands.
    publish: Callable[[Manifest], Awaitable[Manifest]]
    limits: Limits | None = None
    # For a host that may commit twice, and must make the same manifest each time.
    completed_at: datetime | None = None

    async def plan(self, request: Request) -> Sequence[Step]:
        return (await self.core.plan(self.tenant, request)).steps

    @staticmethod
    def output(task: Step) -> Step:
        return task

    async def read(self, task: Step, emit: Emit, borrow: BorrowSlots) -> Reading:
        return await self.core.read(self.tenant, task, emit, borrow, self.limits)

    async def commit(self, receipts: Sequence[Receipt[Reading]]) -> Manifest:
        receipts = [*agreed(receipts)]
        objects = [each.stored for each in receipts]
        warnings = [warning for each in receipts for warning in each.reading.warnings]
        for name in _unshared(receipts):
            objects = [
                each.model_copy(update={"consistency": "table"})
                if each.config_name == name
                else each
                for each in objects
            ]
            warnings.append(
                f"{name}: its tables are each from their own moment, as one snapshot could not"
                " serve them all. With `consistency: job`, the job fails instead, and says why."
            )
        at = self.completed_at or datetime.now(UTC)
        return await self.publish(Manifest.of(self.job_id, self.tenant, at, objects, warnings))


def _unshared(receipts: Sequence[Receipt[Reading]]) -> list[str]:
    """The connections whose tables were meant to share a snapshot, and did not."""
    meant = [each for each in receipts if each.stored.consistency == "job"]
    counts = Counter(each.stored.config_name for each in meant)
    apart = {each.stored.config_name for each in meant if not each.reading.shared}
    return sorted(name for name in apart if counts[name] > 1)


@runtime_checkable
class Reserving(Protocol):
    async def reserve(self, paths: Iterable[str]) -> None: ...


class SinkStage:
    """A program's own `Sink`, as the runner's stage and as the way to publish."""

    def __init__(self, sink: Sink, paths: Sequence[str] = ()) -> None:
        self.reopens: bool = getattr(sink, "reopens", False)
        self._sink = sink
        self._unreserved = paths
        self._aborted = False

    @asynccontextmanager
    async def open(self, path: str) -> AsyncIterator[DigestWriter]:
        # A folder would otherwise look through its earlier result again for each path.
        paths, self._unreserved = self._unreserved, ()
        if paths and isinstance(self._sink, Reserving):
            await self._sink.reserve(paths)
        async with self._sink.open(path) as target:
            yield DigestWriter(target)

    async def abort(self) -> None:
        """The sink hears of it only once."""
        if not self._aborted:
            self._aborted = True
            await self._sink.abort()

    async def publish(self, manifest: Manifest) -> Manifest:
        await self._sink.commit(manifest)
        return manifest
