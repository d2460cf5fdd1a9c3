"""The engine's operations, each behind the tenant check."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import Any, Self

from offtake.engine.batch import Read, Take
from offtake.engine.capture import LogConnector
from offtake.engine.connections import CheckTenant, Connections
from offtake.engine.deadline import Deadline
from offtake.engine.discovery import Discovery
from offtake.engine.lanes import Lanes, lane_for, settle
from offtake.engine.masks import with_key
from offtake.engine.planning import Verdict, examine
from offtake.engine.ports import (
    ConnectionStore,
    Connector,
    Connectors,
    LaneConnector,
    NamingConnector,
    SchemaCache,
)
from offtake.engine.read import (
    STALL_SECONDS,
    BorrowSlots,
    Emit,
    Encode,
    discard,
    no_slots,
    read_step,
)
from offtake.engine.slots import DEFAULT_SLOTS, LocalTurns, Turns
from offtake.engine.split import cut, with_parts
from offtake.engine.tasks import task_group
from offtake.engine.waits import listening
from offtake.model.connection import Connection
from offtake.model.errors import InvalidInput
from offtake.model.failure import Failure
from offtake.model.ids import check_tenant_id
from offtake.model.job import ExtractionRequest, JobRequest
from offtake.model.limits import Limits
from offtake.model.manifest import Reading
from offtake.model.parts import Parts
from offtake.model.plan import Plan, Step
from offtake.model.report import Report
from offtake.model.schema import Schema, Snapshot, Table

Request = JobRequest | Mapping[str, Any]
# From a step and a read of it, to the fields that its format can type only by all their values.
FindOpenFields = Callable[[Step, Read], Awaitable[Sequence[str]]]


class Core:
    def __init__(
        self,
        *,
        connectors: Connectors,
        connections: ConnectionStore,
        schemas: SchemaCache,
        encode: Encode,
        open_fields: FindOpenFields | None = None,
        limits: Limits,
        check_tenant: CheckTenant | None = None,
        slots: int = DEFAULT_SLOTS,
        stall_seconds: float = STALL_SECONDS,
        turns: Turns | None = None,
        mask_key: str | None = None,
    ) -> None:
        self.limits = limits
        self.slots = slots
        self.stall_seconds = stall_seconds
        self.turns = turns or LocalTurns()
        self.connectors = connectors
        self.encode = encode
        self.open_fields = open_fields
        self.mask_key = mask_key
        self.connections = Connections(connections, connectors, self.check_tenant)
        self._discovery = Discovery(schemas, connectors, self.turns, stall_seconds)
        self._host_check = check_tenant

    def reading_by(self, turns: Turns) -> Self:
        """The same engine, whose reads wait in this way for a source that is full."""
        engine = copy(self)
        engine.turns = turns
        return engine

    async def check_tenant(self, tenant: str) -> None:
        check_tenant_id(tenant)
        if self._host_check:
            await self._host_check(tenant)

    async def discover(self, tenant: str, name: str, *, refresh: bool = False) -> Snapshot:
        stored = await self.connections.stored(tenant, name)
        cached = None if refresh else await self._discovery.cached(tenant, stored, sample=True)
        return cached or await self._discovery.fresh(tenant, stored, sample=True)

    async def schema(self, tenant: str, connection: Connection, *, fields: bool = True) -> Schema:
        """The tables as they are now: never cached, and with no sample. `fields` may be spared."""
        held = lane_for(connection)
        connector = held.lane if held else self.connectors.open(tenant, connection)

        async def discover() -> Schema:
            with listening(f"the tables of {connection.config_name}", self.stall_seconds):
                if not fields and isinstance(connector, NamingConnector):
                    return await connector.name_tables()
                return await connector.discover(sample=False)

        return await self.turns.take(tenant, discover)

    async def describe(self, tenant: str, connection: Connection, name: str, sql: str) -> Table:
        """A user's query as a table, for a step that has it as `query`. Raises InvalidQuery."""
        return await self._discovery.describe(tenant, connection, name, sql)

    async def validate(self, tenant: str, request: Request) -> Report:
        return (await self.examine(tenant, *self.accept(request))).report()

    async def plan(self, tenant: str, request: Request) -> Plan:
        job, limits = self.accept(request)
        plan = (await self.examine(tenant, job, limits)).plan()
        return await self.split(tenant, plan, job.parts, limits)

    async def split(self, tenant: str, plan: Plan, parts: Parts | None, limits: Limits) -> Plan:
        """The plan with a step for each part of each of its tables."""
        if parts is None:
            return plan
        found: dict[str, list[Step]] = {step.config_name: [] for step in plan.steps}

        async def open_fields(step: Step) -> Sequence[str]:
            if self.open_fields is None:
                return ["*"]
            first = step.model_copy(update={"limit": 1})
            return await self.open_fields(step, partial(self.batches, tenant, first, limits=limits))

        trial = partial(self.read, tenant, emit=discard, limits=limits)

        async def visit(name: str) -> None:
            connection = await self.connections.get(tenant, name)
            lanes, found[name] = await self.lanes(tenant, name), []
            own = nullcontext(self.connectors.open(tenant, connection))
            async with lanes.open() if lanes else own as connector:
                for step in (step for step in plan.steps if step.config_name == name):
                    steady = connection.sync_traits(step.relation).snapshot
                    with listening(step.label, self.stall_seconds):
                        found[name] += await cut(connector, step, parts, steady, open_fields, trial)

        with Deadline(limits.deadline_seconds).enforced():
            async with task_group() as group:
                for name in found:
                    group.start_soon(self.turns.take, tenant, partial(visit, name))
        return with_parts(found.values(), limits)

    def accept(self, request: Request) -> tuple[JobRequest, Limits]:
        """The request as a model, and the limits that apply to it."""
        if not isinstance(request, JobRequest):
            request = ExtractionRequest.parse(request, "job")
        overrides = request.overrides if isinstance(request, ExtractionRequest) else None
        return request, self.limits.lowered(overrides)

    async def examine(self, tenant: str, request: JobRequest, limits: Limits) -> Verdict:
        await self.check_tenant(tenant)
        with Deadline(limits.deadline_seconds).enforced():
            verdict = await examine(tenant, request, limits, self.connections, self._discovery)
            if not verdict.failures:
                self._add_keys(tenant, verdict)
            if not verdict.failures:
                self._settle(tenant, verdict, request)
            return verdict

    def keyed(self, tenant: str, step: Step, *, always: bool = False) -> Step:
        """With the tenant's mask key, if its masks need one. Raises if there is none to give."""
        return with_key(step, self.mask_key, tenant, always=always)

    def _add_keys(self, tenant: str, verdict: Verdict) -> None:
        try:
            verdict.steps = [self.keyed(tenant, step) for step in verdict.steps]
        except InvalidInput as error:
            verdict.failures.add(Failure(type="invalid_mask", detail=str(error)))

    def _settle(self, tenant: str, verdict: Verdict, request: JobRequest) -> None:
        steps, verdict.steps = verdict.steps, []
        for name in {step.config_name for step in steps}:
            connection = verdict.connections[name]
            own = [step for step in steps if step.config_name == name]
            connector, in_parts = self.connectors.open(tenant, connection), bool(request.parts)
            outcome = settle(request.consistency, connector, connection, own, in_parts=in_parts)
            if isinstance(outcome, Failure):
                verdict.failures.add(outcome)
            else:
                verdict.steps += outcome

    async def lanes(self, tenant: str, name: str, *, shared: bool = False) -> Lanes | None:
        """None if the connection's type logs in for each read. `shared` is for one snapshot."""
        connection = await self.connections.get(tenant, name)
        connector = self.connectors.open(tenant, connection)
        if isinstance(connector, LaneConnector) or (shared and isinstance(connector, LogConnector)):
            return Lanes(connection, connector, self.stall_seconds)
        return None

    async def read(
        self,
        tenant: str,
        step: Step,
        emit: Emit,
        borrow: BorrowSlots = no_slots,
        limits: Limits | None = None,
    ) -> Reading:
        """One step as the bytes of its object, for hosts that carry them elsewhere."""
        read = partial(self.batches, tenant, step, borrow=borrow, limits=limits)
        return await self.encode(self.keyed(tenant, step), read, emit)

    async def batches(
        self,
        tenant: str,
        step: Step,
        take: Take,
        borrow: BorrowSlots = no_slots,
        limits: Limits | None = None,
    ) -> Reading:
        """One step's rows as its connector gives them."""
        connection = await self.connections.get(tenant, step.config_name)
        most = (limits or self.limits).max_row_bytes

        async def read_with(connector: Connector, take: Take) -> Reading:
            visit = partial(read_step, connector, step, take, most, borrow, self.stall_seconds)
            return await self.turns.take(tenant, visit)

        if held := lane_for(connection):
            return await held.read(read_with, take)
        return await read_with(self.connectors.open(tenant, connection), take)
