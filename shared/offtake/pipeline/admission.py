"""The one way in for a job, whether it came over HTTP or on the jobs topic."""

import hashlib
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from offtake.catalog.batches import Needs
from offtake.catalog.database import lock
from offtake.catalog.records import JobRecord
from offtake.catalog.requests import request_owner
from offtake.catalog.tables import connections
from offtake.documents import json
from offtake.engine.connections import not_found
from offtake.engine.shape import limit_failures, shape_failures
from offtake.model.base import Model
from offtake.model.encoding import Encoding
from offtake.model.errors import Conflict, InvalidJob, LimitExceeded
from offtake.model.event import JobAccepted, JobDuplicate, RequestedTable, fitted
from offtake.model.failure import Failure
from offtake.model.ids import new_id
from offtake.model.job import JobRequest
from offtake.model.limits import Limits, setting_of
from offtake.model.status import JobMode, ResultRef
from offtake.pipeline.callbacks import expect_callbacks
from offtake.pipeline.change import Change
from offtake.pipeline.timings import DUPLICATE_WINDOW_SECONDS


@dataclass(frozen=True)
class Admission:
    job: JobRecord
    created: bool  # False for a duplicate of this job


def read_request(body: bytes, limits: Limits) -> object:
    """Parse a request's JSON, refusing one that is too large before reading any of it."""
    if len(body) > limits.max_request_bytes:
        raise LimitExceeded(
            f"The request is larger than the limit of {limits.max_request_bytes:,} bytes.",
            fix=f"Split the job, or raise {setting_of('max_request_bytes')}.",
        )
    return json.parse_document(body, "request")


def needs_of(tenant: str, request: JobRequest) -> Needs:
    """The lock that `admit` will take, which a batch must hold before it gives `admit` a turn."""
    if request.request_id is not None:
        return Needs(lock=f"request/{request.request_id}")
    return Needs(lock=None if request.fresh else f"hash/{hash_request(tenant, request)}")


async def admit(change: Change, request: JobRequest) -> Admission:
    """Make a job, or find the one that this request repeats. Raises Refused."""
    platform = change.platform
    failures = list(limit_failures(request, platform.engine.limits))
    failures = failures or list(shape_failures(request.data_request))
    if failures:
        raise InvalidJob(failures)
    if request.mode == "direct":
        request.check_direct()

    digest = hash_request(change.tenant, request)
    names = set(request.data_request.config_names)
    revisions = await change.session.jobs.revisions(names)
    if existing := await _find_duplicate(change, request, digest, revisions):
        return await repeated(change, existing)

    job = new_job(change, request.mode, digest, request.metadata)
    job.request_id = request.request_id
    await pin_connections(change, job, names, revisions)
    await change.instruct(job, {job.id: request})
    keep_request(change, job, request)
    job.calls_back = await expect_callbacks(change, job.id, request.callback_url)
    change.emit(job, _accepted(request, job.request_hash))
    await change.session.jobs.add(job)
    return Admission(job, created=True)


async def repeated(change: Change, job: JobRecord) -> Admission:
    result = ResultRef.model_validate(job.outcome) if job.kept_since else None
    change.emit(job, JobDuplicate(status=job.status, result=result))
    await change.session.jobs.save(job)
    return Admission(job, created=False)


def keep_request(change: Change, job: JobRecord, request: Model) -> None:
    document = json.dumps(request.model_dump(exclude_unset=True, context="reveal"))
    sealed = change.platform.keys.seal(change.tenant, request_owner(job.id), document)
    change.session.requests.add(job.id, sealed)


def new_job(change: Change, mode: JobMode, digest: str, metadata: dict[str, Any]) -> JobRecord:
    platform = change.platform
    return JobRecord(
        id=new_id(),
        mode=mode,
        request_hash=_keyed(change, digest, platform.keys.current),
        request_id=None,
        metadata=metadata,
        key_version=platform.keys.current,
        encrypted=platform.encrypt_results,
        created_at=change.now,
        progress_at=change.now,
        due_at=change.now + platform.timings.lease_seconds,
    )


def hash_request(tenant: str, request: JobRequest) -> str:
    """The same for any order of keys, fields and listed values."""
    data = request.data_request
    fields = {
        name: {table: sorted(set(named)) for table, named in tables.items()}
        for name, tables in data.mapped_fields.items()
    }
    filters = sorted(
        (name, table, field, operator, _canonical_values(operator, values))
        for name, tables in data.filters.items()
        for table, filtered in tables.items()
        for field, operators in filtered.items()
        for operator, values in operators.items()
    )
    canonical = [tenant, fields, filters, request.mode, request.ordered, request.metadata]
    # Only where they are given, so that the requestId of a stored job still finds it.
    if data.types or request.encoding != Encoding():
        canonical += [data.types, request.encoding.document()]
    if data.exclude or data.queries:
        exclude = {name: sorted(set(patterns)) for name, patterns in data.exclude.items()}
        canonical.append({"exclude": exclude, "queries": data.queries})
    if request.consistency:
        canonical.append(request.consistency)
    if request.parts:
        canonical.append({"parts": request.parts})
    if data.masks:
        canonical.append(data.model_dump(include={"masks"}))
    if request.callback_url:
        canonical.append({"callbackUrl": request.callback_url.get_secret_value()})
    return hashlib.sha256(json.canonical(canonical)).hexdigest()


def _canonical_values(operator: str, values: tuple[object, ...]) -> list[str]:
    spelled = [json.dumps(value).decode() for value in values]
    return spelled if operator == "between" else sorted(set(spelled))


def _keyed(change: Change, digest: str, key_version: int) -> str:
    """Events show all else that was hashed, so a plain digest would confirm a guess at a filter."""
    return change.platform.keys.derive(key_version, "requests", change.tenant, digest).hex()


async def _find_duplicate(
    change: Change, request: JobRequest, digest: str, revisions: dict[str, str]
) -> JobRecord | None:
    if request.request_id is not None:
        return await job_with_id(change, request.request_id, digest)
    if request.fresh:
        return None
    await lock(change.session.sql, f"hash/{digest}")
    # A connection that has changed since may lead to other rows under the same name.
    since = change.now - DUPLICATE_WINDOW_SECONDS
    return await change.session.jobs.with_hash(_hashes(change, digest), revisions, since)


def _hashes(change: Change, digest: str) -> list[str]:
    return [_keyed(change, digest, version) for version in change.platform.keys.versions]


async def job_with_id(change: Change, request_id: str, digest: str) -> JobRecord | None:
    """Holds the id until the change commits. Raises Conflict if it is another request's."""
    await lock(change.session.sql, f"request/{request_id}")
    existing = await change.session.jobs.with_request_id(request_id)
    if existing and existing.request_hash not in _hashes(change, digest):
        raise Conflict(
            f"This requestId belongs to job {existing.id}, whose request is different.",
            fix="Use a new requestId.",
        )
    if existing is None and await change.session.retention.was_pruned(request_id):
        raise Conflict(
            "This requestId belongs to a job that completed, and whose result has expired.",
            fix="Use a new requestId to read the rows again.",
        )
    return existing


async def pin_connections(
    change: Change, job: JobRecord, names: Set[str], revisions: dict[str, str]
) -> None:
    if missing := names - revisions.keys():
        known = list(await change.session.sql.scalars(select(connections.c.name)))
        raise InvalidJob(
            [
                Failure(
                    type="datasource_not_found",
                    config_name=name,
                    detail=str(not_found(name, known)),
                )
                for name in missing
            ]
        )
    job.revisions = revisions
    await change.session.jobs.pin(job.id, names)


def _accepted(request: JobRequest, request_hash: str) -> JobAccepted:
    data = request.data_request
    tables = [
        RequestedTable(
            config_name=name,
            table=table,
            fields=fields,
            filtered_fields=tuple(sorted(data.filters.get(name, {}).get(table, {}))),
        )
        for name in sorted(data.config_names)
        for table, fields in sorted(data.tables_of(name).items())
    ]
    return JobAccepted(
        request_hash=request_hash, mode=request.mode, tables=fitted(tables), table_count=len(tables)
    )
