"""Syncs in this process, with no service."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from copy import copy
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

from offtake.connectors.registry import access_of
from offtake.destinations.bronze import Lake, SyncTarget
from offtake.destinations.location import check_out
from offtake.destinations.proof import Pem, Sign, signer
from offtake.engine.connections import Connections
from offtake.engine.core import Core
from offtake.engine.deadline import Deadline, clean_up
from offtake.engine.memory import MemoryConnections
from offtake.engine.runner import run_job
from offtake.engine.watch import Watch, unwatched
from offtake.engine.write import DigestWriter
from offtake.model.errors import NotFound, OfftakeError
from offtake.model.lake import SyncManifest
from offtake.sources.bindings import checked, offered_source
from offtake.sources.model import DeclaredSource
from offtake.store.location import open_store
from offtake.sync.capture.consumer import LogConsumer
from offtake.sync.job import Sync, SyncRequest

if TYPE_CHECKING:
    from offtake.keys import Keyring

_DISCARD_SECONDS = 30


@dataclass(frozen=True)
class Synced:
    manifest: SyncManifest
    outputs: int  # with or without new rows
    seconds: float
    # Why the source could not be told, after the commit, that it may let go of its log.
    unreleased: OfftakeError | None = None


async def sync_source(
    core: Core,
    tenant: str,
    given: DeclaredSource | Mapping[str, Any],
    out: str,
    secrets: Mapping[str, str],
    keys: "Keyring | None",
    options: Mapping[str, Any],
    sign: Pem | Sign | None,
    watch: Watch,
) -> SyncManifest:
    """For a program's own engine. Nothing comes from the environment, or from a file.

    `options` are the keys of a `SyncRequest`, other than its source.
    """

    def secret(name: str) -> str:
        if name not in secrets:
            raise NotFound(f"There is no secret named {name!r}.", fix="Give it in `secrets`.")
        return secrets[name]

    source = given if isinstance(given, DeclaredSource) else offered_source(dict(given))
    if checked(source):  # it has a connection of its own, which no other job is to find
        core = copy(core)
        core.connections = Connections(MemoryConnections(), core.connectors, core.check_tenant)
        await core.connections.create(tenant, source.connect(secret))
    check_out(out)
    request = SyncRequest(source=source, **options)
    async with open_store(out) as store:
        lake = Lake(store, keys, signer(sign), secret, access_of(core.connectors, tenant))
        return (await sync_one(core, lake, tenant, request, watch)).manifest


async def sync_one(
    core: Core, lake: Lake, tenant: str, request: SyncRequest, watch: Watch = unwatched
) -> Synced:
    started, job = monotonic(), Sync(core, lake, tenant)
    deadline = Deadline(core.limits.for_large_work().deadline_seconds)
    with deadline.enforced():
        tasks = await job.plan(request)
    stage = _LakeStage(lake, job.prepared.target)
    with watch(len(tasks)) as on_progress:
        manifest = await run_job(
            job, tasks, stage, slots=core.slots, deadline=deadline, on_progress=on_progress
        )
    consumer = LogConsumer.on(core, lake, tenant, request.source)
    unreleased = await consumer.committed(job.prepared, manifest, partial=bool(request.tables))
    return Synced(manifest, len(tasks), monotonic() - started, unreleased)


class _LakeStage:
    reopens = True  # each attempt has a key of its own

    def __init__(self, lake: Lake, target: SyncTarget) -> None:
        self._landing = lake.of(target)
        self._target = target

    @asynccontextmanager
    async def open(self, path: str) -> AsyncIterator[DigestWriter]:
        landing, target = self._landing, self._target
        async with landing.racing(target), landing.stage(target, path) as out:
            yield out

    async def abort(self) -> None:
        with clean_up(_DISCARD_SECONDS), suppress(OfftakeError):
            await self._landing.discard(self._target)
