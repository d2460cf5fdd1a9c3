"""A sink whose finished objects outlive a run that stops, on its destination's shelf.

    plan             how the tables were split
    <name>           an object
    <name>.receipt   written once the object is whole

The plan and the receipts are sealed under a key that comes from the job and is stored nowhere.
So only the same job can open them, and the bounds in the plan, which are a table's values, are
not readable. Receipts are also tied to their plan, and so to its bounds.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal

from offtake.destinations.location import Destination
from offtake.destinations.verification import fault_of
from offtake.engine.job import Receipt
from offtake.engine.ports import Writer
from offtake.engine.watch import OnWait
from offtake.model.base import Model
from offtake.model.consistency import Consistency
from offtake.model.errors import Conflict
from offtake.model.ids import new_id
from offtake.model.manifest import Manifest, Reading, TableObject
from offtake.model.masks import Mask
from offtake.model.plan import Plan, Step
from offtake.store.marks import mark_begun
from offtake.store.records import SealedRecords

_PLAN = "plan"
_RECEIPT = ".receipt"


class _Cut(Model):
    """What splitting gave one step."""

    config_name: str
    table: str
    part: int | None
    path: str
    bounds: str | None = None
    masks: tuple[Mask, ...]
    consistency: Consistency | None
    estimated_rows: int | None
    warnings: tuple[str, ...]


class _Split(Model):
    format_version: Literal[1] = 1
    id: str
    files: str
    steps: tuple[_Cut, ...]


class _Kept(Model):
    plan: str
    name: str
    reading: Reading
    stored: TableObject


class ShelfSink:
    """A `Sink`, and the runner's `Checkpoint`. Call `resume` or `begin` first.

    `files` is a digest of the list of files that the job reads.
    """

    reopens = True

    def __init__(self, place: Destination, key: bytes, files: str, say: OnWait) -> None:
        self._place = place
        self._files = files
        self._say = say
        self._shelf = place.shelf
        self._records = SealedRecords(place.shelf, key)
        self._plan = new_id()
        self._names: dict[str, str] = {}
        self._receipts: dict[str, Receipt[Reading]] = {}  # by path

    async def begin(self, plan: Plan) -> None:
        await self._place.clear_shelf()
        keys = set(_Cut.model_fields)
        cuts = (_Cut(**{key: getattr(step, key) for key in keys}) for step in plan.steps)
        split = _Split(id=self._plan, files=self._files, steps=tuple(cuts))
        await self._records.write(_PLAN, split)

    async def resume(self, tables: Sequence[Step]) -> Plan | None:
        """From the job's steps before they are split. None if there is nothing to go on from."""
        keys = await self._shelf.keys("")
        if _PLAN not in keys:
            return None
        split = await self._records.read(_PLAN, _Split)
        if split is None:
            raise Conflict(
                "The parts that were left here are those of another job, source or mask key.",
                fix="Run the job as it was, or leave out --resume to discard them.",
            )
        # A part names its files, so one that has come since would be in none.
        if split.files != self._files:
            self._say("The source's files have changed, so every part is read again.")
            return None
        self._plan = split.id
        for key in keys:
            kept = await self._records.read(key, _Kept) if key.endswith(_RECEIPT) else None
            if kept and kept.plan == split.id:
                shelved = kept.stored.model_copy(update={"path": kept.name})
                if not await fault_of(self._shelf.read, shelved):
                    self._adopt(kept)
        self._say(f"Resuming with {len(self._receipts):,} of {len(split.steps):,} parts finished.")
        whole = {(step.config_name, step.table): step for step in tables}
        steps = (whole[it.config_name, it.table].model_copy(update=dict(it)) for it in split.steps)
        return Plan(steps=tuple(steps))

    def finished(self, step: Step) -> Receipt[Reading] | None:
        return self._receipts.get(step.path)

    @asynccontextmanager
    async def open(self, path: str) -> AsyncIterator[Writer]:
        name = self._names[path] = new_id()
        await mark_begun(self._shelf, name)
        async with self._shelf.create(name) as out:
            yield out

    async def keep(self, receipt: Receipt[Reading]) -> None:
        name = self._names[receipt.stored.path]
        kept = _Kept(plan=self._plan, name=name, reading=receipt.reading, stored=receipt.stored)
        await self._records.write(name + _RECEIPT, kept)
        self._adopt(kept)

    async def commit(self, manifest: Manifest) -> None:
        await self._place.commit(manifest)

    async def abort(self) -> None:
        await self._place.abort()

    def _adopt(self, kept: _Kept) -> None:
        self._place.unshelve(kept.stored.path, kept.name, kept.stored.size_bytes)
        self._receipts[kept.stored.path] = Receipt(kept.reading, kept.stored)
