"""`offtake.read`, `offtake.run` and `offtake.run_sync`: what the commands do, as plain calls."""

import math
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offtake.connectors.registry import parse_connection
from offtake.destinations.location import Location
from offtake.destinations.proof import Pem, Sign
from offtake.engine.runner import OnProgress
from offtake.engine.watch import watching
from offtake.library import Engine
from offtake.local.inputs import connection_of, describes_connections, is_source
from offtake.local.job import (
    DEFAULT_OUT,
    JobChoice,
    LocalJob,
    job_of_file,
    job_of_keys,
    job_of_source,
    local_limits,
    run_local,
)
from offtake.local.portal import BlockingStream, wait_for
from offtake.model.connection import Connection
from offtake.model.consistency import Consistency
from offtake.model.encoding import Compression, Format
from offtake.model.errors import InvalidInput
from offtake.model.ids import DEFAULT_TENANT
from offtake.model.limits import Limits
from offtake.model.manifest import Manifest
from offtake.model.parts import Parts

if TYPE_CHECKING:
    import pyarrow

    from offtake.model.lake import SyncManifest

# A URL, a connection string, the path of a database or of data files, or a connection's keys.
Origin = Location | Connection | Mapping[str, Any]


def read(
    source: Origin,
    table: str | None = None,
    *,
    query: str | None = None,
    fields: Sequence[str] = (),
    filters: Mapping[str, Mapping[str, Sequence[object]]] | None = None,
    types: Mapping[str, str] | None = None,
    masks: Mapping[str, object] | None = None,
    ordered: bool = False,
    connections: int = 1,
) -> "pyarrow.RecordBatchReader":
    """One table, or one query's result, as an Arrow stream that can be read once."""
    wanted = JobChoice(
        tables=() if table is None else [table],
        query=query,
        fields=_listed(fields),
        filters=filters or {},
        types=types or {},
        masks=masks or {},
    )

    async def start() -> tuple[Engine, AsyncGenerator[Any, None]]:
        job = (await _job_of(source, wanted, local_limits())).changed(ordered=ordered)
        return job.engine, job.engine.arrow(DEFAULT_TENANT, job.request, connections=connections)

    batches = BlockingStream(start)
    first = next(batches)  # so that this call raises a refusal, and not whoever reads the stream
    from pyarrow import RecordBatchReader

    return RecordBatchReader.from_batches(first.schema, chain([first], batches))


def run(
    job: Origin,
    *,
    out: Location = DEFAULT_OUT,
    tables: Sequence[str] = (),
    schemas: Sequence[str] = (),
    exclude: Sequence[str] = (),
    query: str | None = None,
    fields: Sequence[str] = (),
    filters: Mapping[str, Mapping[str, Sequence[object]]] | None = None,
    types: Mapping[str, str] | None = None,
    masks: Mapping[str, object] | None = None,
    format: Format | None = None,  # noqa: A002 - as the job's key and the flag
    compression: Compression | None = None,
    ordered: bool = False,
    consistency: Consistency | None = None,
    parts: Parts | None = None,
    resume: bool = False,
    deadline: float | None = None,
    sign: Pem | Sign | None = None,
    on_progress: OnProgress | None = None,
) -> Manifest:
    """Write a result to a folder or `s3://bucket/prefix`, whole or not at all.

    `job` is a job file, or its keys, or a source with what to read of it. `tables=["*"]` is all.
    """
    if deadline is not None and not 0 < deadline < math.inf:
        raise InvalidInput("The deadline is not valid.", fix="Give a positive number of seconds.")
    wanted = JobChoice(
        tables=_listed(tables),
        schemas=_listed(schemas),
        exclude=_listed(exclude),
        query=query,
        fields=_listed(fields),
        filters=filters or {},
        types=types or {},
        masks=masks or {},
    )

    async def load(limits: Limits) -> LocalJob:
        found = await _job_of(job, wanted, limits)
        return found.changed(
            mode="store",
            format=format,
            compression=compression,
            ordered=ordered,
            consistency=consistency,
            parts=parts,
        )

    limits, watch = local_limits(deadline), watching(on_progress)
    work = partial(run_local, load, limits, os.fspath(out), sign=sign, resume=resume, watch=watch)
    manifest, _ = wait_for(work)
    return manifest


def run_sync(
    sources: Location,
    *,
    out: Location,
    full: bool = False,
    accept_drift: bool = False,
    compare: bool = False,
    tables: Sequence[str] = (),
    sign: Pem | Sign | None = None,
    on_progress: OnProgress | None = None,
) -> "list[SyncManifest]":
    """Land the new rows of a source file, or of a folder of them. Gives a manifest for each."""
    from offtake.local.sources import sync_path

    options = {
        "full": full,
        "accept_drift": accept_drift,
        "compare": compare,
        "tables": _listed(tables),
    }
    work = partial(
        sync_path, os.fspath(sources), os.fspath(out), options, sign, watching(on_progress)
    )
    manifests: list[SyncManifest] = wait_for(work)
    return manifests


async def _job_of(given: Origin, wanted: JobChoice, limits: Limits) -> LocalJob:
    if isinstance(given, Mapping) and "dataRequest" in given:
        job = await job_of_keys(given, limits)
    elif isinstance(given, Mapping | Connection):
        return await job_of_source(parse_connection(given), wanted, limits)
    elif _is_job_file(text := os.fspath(given)):
        job = await job_of_file(text, limits)
    else:
        return await job_of_source(connection_of(text, wanted.tables), wanted, limits)
    if wanted != JobChoice():
        raise InvalidInput(
            "A job says for itself what to read.",
            fix="Give tables, fields and the like only with a source, such as a URL.",
        )
    return job


def _is_job_file(text: str) -> bool:
    return not is_source(text) and describes_connections(Path(text))


def _listed(names: Sequence[str]) -> tuple[str, ...]:
    """A lone name would otherwise be taken letter by letter."""
    return (names,) if isinstance(names, str) else tuple(names)
