"""Admitting a sync: the same way in as any job, with the source as its request."""

import hashlib
from collections.abc import Sequence

from offtake.catalog.records import JobRecord
from offtake.catalog.sources import AppliedSource, source_owner
from offtake.documents import json
from offtake.keys import Keyring, Sealed
from offtake.model.errors import Conflict, InvalidJob, NotFound
from offtake.model.event import JobAccepted, RequestedTable, fitted
from offtake.model.job import ALL_FIELDS
from offtake.model.names import EVERY, suggest
from offtake.model.sync_order import NamedSync, SyncOrder
from offtake.pipeline import lifecycle
from offtake.pipeline.admission import (
    Admission,
    job_with_id,
    keep_request,
    new_job,
    pin_connections,
    repeated,
)
from offtake.pipeline.callbacks import expect_callbacks
from offtake.pipeline.change import Change
from offtake.pipeline.messages import JobPointer
from offtake.sources.model import DeclaredSource
from offtake.sync.job import SyncRequest


def unsealed(keys: Keyring, tenant: str, applied: AppliedSource) -> DeclaredSource:
    sealed = Sealed(applied.key_version, applied.sealed)
    document = json.loads(keys.unseal(tenant, source_owner(applied.name), sealed))
    return DeclaredSource.parse(document, "source")


async def running_sync(change: Change, applied: AppliedSource) -> JobRecord | None:
    """Locks the job."""
    job = await change.session.jobs.get(applied.job_id, lock=True) if applied.job_id else None
    return job if job and not job.status.ended else None


def no_such_source(name: str, known: Sequence[str]) -> NotFound:
    hint = suggest(name, known).strip() or "Apply it first, with `offtake source apply`."
    return NotFound(f"There is no source named {name!r}.", fix=hint)


def refuse_during(sync: JobRecord | None) -> None:
    if sync:
        raise Conflict(
            f"A sync of {sync.source} is running, as job {sync.id}.",
            fix="Wait for it to end, or cancel it.",
        )


async def order_sync(change: Change, order: SyncOrder) -> Admission:
    """Start one now. A running one will not do instead: it may have read its rows already."""
    if order.request_id and (
        existing := await job_with_id(change, order.request_id, _digest(change.tenant, order))
    ):
        return await repeated(change, existing)
    sources = change.session.sources
    applied = await sources.get(order.sync.source, lock=True)
    if applied is None:
        raise no_such_source(order.sync.source, await sources.names())
    refuse_during(await running_sync(change, applied))
    source = unsealed(change.platform.keys, change.tenant, applied)
    request = SyncRequest.model_validate(dict(order.sync) | {"source": source})
    job = await admit_sync(change, applied, request, "request", order)
    await sources.save(applied)
    return Admission(job, created=True)


def _digest(tenant: str, order: SyncOrder) -> str:
    """Not of the source, so that an id still finds its job after the source is applied again."""
    asked = order.model_dump(exclude={"request_id"}, exclude_defaults=True, context="reveal")
    return hashlib.sha256(json.canonical([tenant, asked])).hexdigest()


async def admit_sync(
    change: Change,
    applied: AppliedSource,
    request: SyncRequest,
    trigger: str,
    order: SyncOrder | None = None,
) -> JobRecord:
    """The source is locked, has no sync running, and must be saved afterwards."""
    source = request.source
    order = order or SyncOrder(sync=NamedSync(source=source.name))
    metadata = order.metadata | {"source": source.name, "trigger": trigger}
    job = new_job(change, "sync", _digest(change.tenant, order), metadata)
    job.source, job.request_id, applied.job_id = source.name, order.request_id, job.id
    # The order and not the source, whose secrets must go when it is retired.
    keep_request(change, job, order)
    job.calls_back = await expect_callbacks(change, job.id, order.callback_url, source.callback_url)
    schemas = [each if each == EVERY else f"{each}.{EVERY}" for each in source.schemas]
    tables = [
        RequestedTable(
            config_name=source.config_name,
            table=table,
            fields=source.settings_of(table).fields or (ALL_FIELDS,),
            filtered_fields=tuple(sorted(source.settings_of(table).filters)),
        )
        for table in request.tables or [*(source.tables or ()), *schemas] or (EVERY,)
    ]
    accepted = JobAccepted(
        request_hash=job.request_hash, mode="sync", tables=fitted(tables), table_count=len(tables)
    )
    change.emit(job, accepted)
    try:
        if source.connection is None:
            names = {source.config_name}
            await pin_connections(change, job, names, await change.session.jobs.revisions(names))
    except InvalidJob as error:
        # Nobody is there to hear a scheduled sync refused, so it fails where that shows.
        await lifecycle.fail(change, job, error)
    else:
        await change.instruct(job, {job.id: request})
        change.send(JobPointer(tenant=change.tenant, job_id=job.id).outgoing())
    await change.session.jobs.add(job)
    return job
