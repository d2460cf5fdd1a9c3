"""A sync on the services, each of which takes one of its phases. Rows go only to the lake."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from offtake.catalog.freshness import TableSuccess
from offtake.catalog.records import JobRecord, Task
from offtake.connectors.registry import access_of
from offtake.destinations.bronze import Lake, Landing, SyncTarget
from offtake.destinations.expiry_proof import ExpiryProof
from offtake.destinations.service import StoredResult, open_landed, sign_landed
from offtake.engine.core import Core
from offtake.engine.memory import MemoryConnections, MemorySchemas
from offtake.engine.read import BorrowSlots, Emit
from offtake.model.base import Model
from offtake.model.errors import Corrupt, NotFound, OfftakeError, ResultGone
from offtake.model.event import JobCompleted
from offtake.model.manifest import Manifest
from offtake.model.mirror import Comparison
from offtake.model.status import ResultRef
from offtake.pipeline.change import instruction
from offtake.pipeline.kinds.port import Committed, Output, Planned, receipts_of
from offtake.pipeline.lifecycle import Undecided
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import explain, persist
from offtake.sources.model import DeclaredSource, Land
from offtake.sync.capture.consumer import LogConsumer
from offtake.sync.commit import REFUSALS
from offtake.sync.job import Sync, SyncRequest
from offtake.sync.records import Prepared, Produced, Work

M = TypeVar("M", bound=Model)

# A leftover that starts with this is all the staging of the SyncTarget that follows it.
STAGING = "staging:"


def lake_of(platform: Platform, tenant: str) -> Lake:
    keys = platform.keys
    sign = keys.signing_key(keys.current, tenant)
    access = access_of(platform.engine.connectors, tenant)
    return Lake(platform.land(tenant), keys, sign, platform.secrets(tenant), access)


async def engine_for(platform: Platform, tenant: str, source: DeclaredSource) -> Core:
    """An engine that has the source's connection, with its secrets read now."""
    shared = platform.engine
    if source.connection is None:
        return shared
    engine = Core(
        connectors=shared.connectors,
        connections=MemoryConnections(),
        schemas=MemorySchemas(),
        encode=shared.encode,
        limits=shared.limits,
        slots=shared.slots,
        stall_seconds=shared.stall_seconds,
        turns=shared.turns,
        mask_key=shared.mask_key,
    )
    await engine.connections.create(tenant, source.connect(platform.secrets(tenant)))
    return engine


def consumer_of(platform: Platform, tenant: str, source: DeclaredSource) -> LogConsumer:
    landing = Landing(lake_of(platform, tenant), tenant, source.name, source.land)
    return LogConsumer(landing, tenant, source, partial(engine_for, platform, tenant, source))


async def discard_staging(platform: Platform, leftover: str) -> None:
    target = SyncTarget.model_validate_json(leftover.removeprefix(STAGING))
    await lake_of(platform, target.tenant).of(target).discard(target)


class SyncKind:
    def __init__(self, platform: Platform, tenant: str, job: JobRecord) -> None:
        self.limits = platform.engine.limits.for_large_work()
        self._platform = platform
        self._tenant = tenant
        self._job = job
        self._plan_id = f"{job.id}.plan"

    @property
    def _lake(self) -> Lake:
        return lake_of(self._platform, self._tenant)

    async def plan(self) -> Planned | None:
        request = await self._instruction(self._job.id, SyncRequest)
        if request is None:
            return None
        sync = await self._connected(request)
        tasks = [(sync.output(work), work) for work in await sync.plan(request)]
        if request.source.captures:  # in case the last sync's sink could not reach the source
            consumer = consumer_of(self._platform, self._tenant, request.source)
            await consumer.planned(sync.prepared, partial=bool(request.tables))
        return Planned(tasks, {self._plan_id: sync.prepared}, [_staging(sync.prepared.target)])

    async def read(self, task_id: str, emit: Emit, borrow: BorrowSlots) -> Produced | None:
        request = await persist(partial(self._instruction, self._job.id, SyncRequest))
        work = await persist(partial(self._instruction, task_id, Work))
        if request is None or work is None:
            return None
        return await (await self._connected(request)).read(work, emit, borrow)

    async def engine(self) -> Core:
        request = await self._instruction(self._job.id, SyncRequest)
        if request is None:
            return self._platform.engine
        return await engine_for(self._platform, self._tenant, request.source)

    async def output(self, task_id: str) -> Output | None:
        work = await self._instruction(task_id, Work)
        if work is None:
            return None
        return Output(
            Sync.output(work), partial(self._lake.of(work.target).stage, work.target, work.path)
        )

    def begin_commit(self) -> Sequence[str]:
        # From here only the lake can say how the job ends, so the sweeper must not give it up.
        self._job.progress_at = None
        return ()

    async def commit(self, tasks: Sequence[Task]) -> Committed | None:
        """Fails the job only on a verdict that every finaliser would reach, with nothing landed."""
        landing = None
        try:
            prepared = await self._instruction(self._plan_id, Prepared)
            if prepared is None:
                return None
            landing = self._lake.of(prepared.target)
            return await self._commit(prepared, tasks)
        except REFUSALS:
            raise
        except Corrupt as error:
            if landing and prepared and await _is_free(landing, prepared.target.number):
                raise  # its staged files are gone
            raise Undecided(error.message, fix=error.fix) from None
        except Exception as error:
            cause = explain(error)
            raise Undecided(cause.message, fix=cause.fix) from None

    async def result(self) -> tuple[StoredResult, Manifest]:
        announced = ResultRef.model_validate(self._job.outcome)
        lake, keys = self._lake.store, self._platform.keys
        try:
            return await open_landed(lake, keys, self._tenant, announced)
        except (NotFound, Corrupt):
            if await ExpiryProof(lake, keys.public(self._tenant)).covers(announced.path):
                raise ResultGone(
                    "The sync's result has expired: it is older than land.keep.",
                    fix="Read the mirror, which has the current rows.",
                ) from None
            raise

    async def _commit(self, prepared: Prepared, tasks: Sequence[Task]) -> Committed:
        prepared = await self._with_applied_catalog(prepared)
        target, lake, keys = prepared.target, self._lake, self._platform.keys
        sync = Sync(self._platform.engine, lake, self._tenant)
        sync.prepared = prepared
        receipts = receipts_of(tasks, Produced)
        manifest = await sync.commit(receipts)
        if request := await self._instruction(self._job.id, SyncRequest):
            consumer = consumer_of(self._platform, self._tenant, request.source)
            await consumer.committed(prepared, manifest, partial=bool(request.tables))
        key = lake.of(target).chain.key(target.number)
        hmac, sha256 = await sign_landed(lake.store, keys, self._tenant, key)
        found = [each.compared for each in (manifest.extents or {}).values() if each.compared]
        compared = Comparison.total(found) if found else None
        outcome = JobCompleted.of(manifest, key, hmac, sha256, target.source, compared)
        synced = [
            TableSuccess(
                source=target.source,
                table_name=table.output,
                at=manifest.completed_at.timestamp(),
                row_count=table.row_count,
                log_bytes=table.log_held_bytes,
            )
            for table in (each.reading for each in receipts)
        ]
        whole = not (request and request.tables)
        return Committed(outcome, [_staging(target)], manifest.drift, synced, whole)

    async def _with_applied_catalog(self, prepared: Prepared) -> Prepared:
        """A commit waits for a catalog that refuses it. Applying another, or none, ends that."""
        target = prepared.target
        if target.land.catalog is None:
            return prepared
        async with (await self._platform.catalogs.of(self._tenant)).read() as session:
            applied = await session.sources.get(target.source)
        catalog = Land.model_validate(applied.land).catalog if applied else None
        land = target.land.model_copy(update={"catalog": catalog})
        return prepared.model_copy(update={"target": target.model_copy(update={"land": land})})

    async def _connected(self, request: SyncRequest) -> Sync:
        engine = await engine_for(self._platform, self._tenant, request.source)
        return Sync(engine, self._lake, self._tenant, self._job.id)

    async def _instruction(self, owner: str, model: type[M]) -> M | None:
        return await instruction(self._platform, self._tenant, owner, model)


async def _is_free(landing: Landing, number: int) -> bool:
    with suppress(OfftakeError):
        return not await landing.chain.is_taken(number)
    return False


def _staging(target: SyncTarget) -> str:
    return STAGING + target.model_dump_json()
