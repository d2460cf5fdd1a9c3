"""How the services host each kind of `engine.job.Job`: what they keep for it, and where.

Admission, slots, leases, chunks and fencing are the same for all.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from offtake.catalog.freshness import TableSuccess
from offtake.catalog.records import Task
from offtake.destinations.service import StoredResult
from offtake.engine.core import Core
from offtake.engine.job import R, Receipt
from offtake.engine.read import BorrowSlots, Emit
from offtake.model.base import Model
from offtake.model.drift import Drift
from offtake.model.event import JobCompleted
from offtake.model.limits import Limits
from offtake.model.manifest import Manifest, TableObject
from offtake.model.plan import Step
from offtake.store.objects import ObjectWriter


@dataclass(frozen=True)
class Planned:
    # For each task: what names its output, and the instruction to keep under its id.
    tasks: Sequence[tuple[Step, Model]]
    # More instructions, under their own ids.
    kept: Mapping[str, Model] = field(default_factory=dict)
    # For the janitor, should the job not complete.
    leftovers: Sequence[str] = ()


@dataclass(frozen=True)
class Output:
    """Where one attempt's bytes go. No other attempt has the same key."""

    step: Step
    open: Callable[[], AbstractAsyncContextManager[ObjectWriter]]
    # For the janitor, should this attempt lose, unless the job's own leftovers cover it.
    leftovers: Sequence[str] = ()


@dataclass(frozen=True)
class Committed:
    outcome: JobCompleted
    # The leftovers that are now part of the result.
    kept: Sequence[str]
    drift: Sequence[Drift] = ()
    # Of a sync: its tables, and whether they are all that its source has.
    synced: Sequence[TableSuccess] = ()
    whole_source: bool = False


def receipts_of(tasks: Sequence[Task], reading: type[R]) -> list[Receipt[R]]:
    return [
        Receipt(reading.model_validate(task.reading), TableObject.model_validate(task.stored))
        for task in tasks
    ]


class JobKind(Protocol):
    """One job. A method that may return None does so once the job has ended."""

    @property
    def limits(self) -> Limits: ...

    async def plan(self) -> Planned | None:
        """Reads no rows, and is safe to repeat."""

    async def read(self, task_id: str, emit: Emit, borrow: BorrowSlots) -> Model | None:
        """Emit a task's rows. Returns what `commit` must know of them, with their `fields`."""

    async def engine(self) -> Core:
        """One that has the job's connections."""

    async def output(self, task_id: str) -> Output | None: ...

    def begin_commit(self) -> Sequence[str]:
        """Under the job's lock, before each `commit`. Returns the leftovers that it may write."""

    async def commit(self, tasks: Sequence[Task]) -> Committed | None:
        """Idempotent, and safe beside another. Any error but Undecided may fail the job."""

    async def result(self) -> tuple[StoredResult, Manifest]:
        """Of a completed job."""
