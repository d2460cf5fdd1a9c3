"""The engine as a program uses it, with in-memory ports unless others are given."""

import hashlib
import os
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self, overload

from offtake import path
from offtake.connectors.registry import Registry
from offtake.destinations.direct import DirectSink
from offtake.destinations.location import Location
from offtake.destinations.proof import Pem, Sign
from offtake.documents import json
from offtake.engine.connections import CheckTenant
from offtake.engine.core import Core, Request
from offtake.engine.deadline import Deadline, clean_up
from offtake.engine.extraction import Extraction, SinkStage
from offtake.engine.memory import MemoryConnections, MemorySchemas
from offtake.engine.ports import ConnectionStore, Connectors, SchemaCache, Sink
from offtake.engine.read import STALL_SECONDS
from offtake.engine.runner import Checkpoint, OnProgress, run_job
from offtake.engine.slots import DEFAULT_SLOTS, Slots
from offtake.engine.streams import Streams, Unbroken
from offtake.engine.watch import watching
from offtake.model.errors import InvalidInput, OfftakeError
from offtake.model.ids import new_id
from offtake.model.job import DataRequest, JobRequest
from offtake.model.limits import Limits
from offtake.model.manifest import Manifest
from offtake.model.names import schema_asked
from offtake.model.plan import Plan

# Most programs never sync, and need not wait for these imports.
if TYPE_CHECKING:
    from offtake.keys import Keyring
    from offtake.model.lake import SyncManifest
    from offtake.sources.model import DeclaredSource


@dataclass(frozen=True)
class StoreResult:
    manifest: Manifest


@dataclass(frozen=True)
class DirectResult:
    data: bytes = field(repr=False)
    digest: str  # SHA-256 of exactly `data`
    row_count: int
    warnings: tuple[str, ...]
    manifest: Manifest = field(repr=False, compare=False)  # with each table's fields and count

    @classmethod
    def of(cls, data: bytes, manifest: Manifest) -> Self:
        digest = hashlib.sha256(data).hexdigest()
        return cls(data, digest, manifest.row_count, manifest.warnings, manifest)

    def json(self) -> dict[str, dict[str, list[dict[str, Any]]]]:
        """The document parsed, with fractions as Decimal so that none is rounded."""
        document: dict[str, dict[str, list[dict[str, Any]]]] = json.loads(self.data)
        return document


class Engine(Core):
    def __init__(
        self,
        *,
        limits: Limits | None = None,
        connections: ConnectionStore | None = None,
        schemas: SchemaCache | None = None,
        connectors: Connectors | None = None,
        check_tenant: CheckTenant | None = None,
        slots: int = DEFAULT_SLOTS,
        stall_seconds: float = STALL_SECONDS,
        mask_key: str | None = None,
    ) -> None:
        super().__init__(
            connectors=connectors or Registry(),
            connections=connections or MemoryConnections(),
            schemas=schemas or MemorySchemas(),
            encode=path.encode,
            open_fields=path.open_fields,
            limits=limits or Limits(),
            check_tenant=check_tenant,
            slots=slots,
            stall_seconds=stall_seconds,
            mask_key=mask_key,
        )
        self._streams = Streams()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        """Each operation closes what it opened, except a stream that its caller left."""
        await self._streams.stop()

    @overload
    async def extract(
        self, tenant: str, request: Request, *, on_progress: OnProgress | None = None
    ) -> DirectResult: ...

    @overload
    async def extract(
        self, tenant: str, request: Request, *, sink: Sink, on_progress: OnProgress | None = None
    ) -> StoreResult: ...

    async def extract(
        self,
        tenant: str,
        request: Request,
        *,
        sink: Sink | None = None,
        on_progress: OnProgress | None = None,
    ) -> DirectResult | StoreResult:
        """Run a job: into `sink` if there is one, else into one document in memory."""
        job, limits = self.accept(request)
        if sink is None:
            job.check_direct()
        deadline = Deadline(limits.deadline_seconds)
        direct = DirectSink(limits.max_result_bytes)
        target = direct if sink is None else sink
        try:
            plan = (await self.examine(tenant, job, limits)).plan()
            plan = await self.split(tenant, plan, job.parts, limits)
        except OfftakeError:
            await target.abort()
            raise
        manifest = await self.run(
            tenant, plan, target, limits=limits, on_progress=on_progress, deadline=deadline
        )
        return DirectResult.of(direct.data, manifest) if sink is None else StoreResult(manifest)

    async def preview(self, tenant: str, request: Request, *, limit: int = 10) -> DirectResult:
        """The first rows of each table, as a direct result, whatever format the job names."""
        if limit < 1:
            raise InvalidInput("The limit is not valid.", fix="Give 1 or more rows.")
        job, limits = self.accept(request)
        job = job.model_copy(update={"format": "ndjson", "compression": "none", "parts": None})
        deadline = Deadline(limits.deadline_seconds)
        plan = (await self.examine(tenant, job, limits)).plan()
        steps = tuple(step.model_copy(update={"limit": limit}) for step in plan.steps)
        sink = DirectSink(limits.max_result_bytes)
        plan = plan.model_copy(update={"steps": steps})
        manifest = await self.run(tenant, plan, sink, limits=limits, deadline=deadline)
        return DirectResult.of(sink.data, manifest)

    async def sync(
        self,
        tenant: str,
        source: "DeclaredSource | Mapping[str, Any]",
        *,
        out: Location,
        full: bool = False,
        accept_drift: bool = False,
        compare: bool = False,
        tables: Sequence[str] = (),
        secrets: Mapping[str, str] | None = None,
        keys: "Keyring | None" = None,
        sign: Pem | Sign | None = None,
        on_progress: OnProgress | None = None,
    ) -> "SyncManifest":
        """Land a source's new rows in a folder or `s3://bucket/prefix`.

        `source` has the keys of a source file. `secrets` has the value of each of its secretRefs.
        """
        from offtake.sync.local import sync_source

        await self.check_tenant(tenant)
        options = {"full": full, "accept_drift": accept_drift, "compare": compare, "tables": tables}
        manifest: SyncManifest = await sync_source(
            self,
            tenant,
            source,
            os.fspath(out),
            secrets or {},
            keys,
            options,
            sign,
            watching(on_progress),
        )
        return manifest

    async def run(
        self,
        tenant: str,
        plan: Plan,
        sink: Sink,
        *,
        limits: Limits | None = None,
        on_progress: OnProgress | None = None,
        deadline: Deadline | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Manifest:
        """Copy every step into the sink and commit it. Give the `deadline` that planning used."""
        deadline = deadline or Deadline((limits or self.limits).deadline_seconds)
        await self.check_tenant(tenant)
        stage = SinkStage(sink, [step.path for step in plan.steps])
        job = Extraction(self, tenant, new_id(), stage.publish, limits)
        try:
            return await run_job(
                job,
                plan.steps,
                stage,
                slots=self.slots,
                deadline=deadline,
                on_progress=on_progress,
                checkpoint=checkpoint,
            )
        except BaseException:  # in the commit too, which may refuse parts that do not agree
            with clean_up():
                await stage.abort()
            raise

    def arrow(
        self, tenant: str, request: Request, *, text: Collection[str] = (), connections: int = 1
    ) -> AsyncGenerator[Any, None]:
        """One table as `pyarrow.RecordBatch`es of one schema, and at least one of them.

        Fields named in `text` come as strings, for values that their type cannot hold. A large
        PostgreSQL table is read over that many `connections`, which a paused stream keeps.
        """
        return Unbroken(self._arrow(tenant, request, text, connections))

    async def _arrow(
        self, tenant: str, request: Request, text: Collection[str], connections: int
    ) -> AsyncGenerator[Any, None]:
        from offtake.formats.arrow.stream import record_batches

        if connections < 1:
            raise InvalidInput("`connections` must be 1 or more.")
        job, limits = self.accept(request)
        data = job.data_request
        tables = [table for name in data.config_names for table in data.tables_of(name)]
        if len(tables) != 1 or schema_asked(tables[0]):
            raise InvalidInput("An Arrow stream is one table.", fix="Make a request for each.")
        deadline = Deadline(limits.deadline_seconds)
        (step,) = (await self.examine(tenant, _typed(job, text), limits)).plan().steps

        async def produce(take: Callable[[Any], Awaitable[None]]) -> None:
            with deadline.enforced(), Slots(connections - 1).lending() as borrow:
                read = partial(self.batches, tenant, step, borrow=borrow, limits=limits)
                reading = await record_batches(step, partial(path.transformed, step, read), take)
            for warning in reading.warnings:
                warnings.warn(warning, stacklevel=1)

        async with aclosing(self._streams.pull(produce)) as batches:
            async for batch in batches:
                yield batch


def _typed(job: JobRequest, text: Collection[str]) -> JobRequest:
    """Arrow has Parquet's types, so it is planned as Parquet is."""
    data = job.data_request
    [name] = data.config_names
    [table] = data.tables_of(name)
    types = {**data.types.get(name, {}).get(table, {}), **dict.fromkeys(text, "TEXT")}
    all_types = {**data.types, name: {**data.types.get(name, {}), table: types}}
    data = DataRequest(**{**dict(data), "types": all_types})
    return JobRequest(data_request=data, ordered=job.ordered, format="parquet")
