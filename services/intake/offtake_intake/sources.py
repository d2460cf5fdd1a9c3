"""A tenant's declared sources: applying and retiring them, their syncs and their cursors."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from offtake.catalog.catalog import CatalogSession
from offtake.catalog.freshness import TableSuccess
from offtake.catalog.records import JobRecord
from offtake.catalog.sources import AppliedSource
from offtake.connectors.access import Access
from offtake.destinations.bronze import Landing
from offtake.engine.connections import leaves
from offtake.engine.discovery import check_runs_queries
from offtake.model.connection import MASK
from offtake.model.errors import InvalidInput, OfftakeError, Problem
from offtake.model.event import SourceChanged
from offtake.model.lake import SyncManifest
from offtake.model.status import JobView
from offtake.model.sync_order import NamedSync, SyncOptions, SyncOrder, Tracking
from offtake.pipeline.change import changing
from offtake.pipeline.kinds.sync import consumer_of, engine_for, lake_of
from offtake.pipeline.platform import Platform
from offtake.pipeline.syncs import no_such_source, order_sync, refuse_during, running_sync, unsealed
from offtake.sources.bindings import checked, offered_source
from offtake.sources.model import DeclaredSource, Land
from offtake.sync import state
from offtake.sync.checks import Check, checks
from offtake.sync.plan import prepare
from offtake.web.source_documents import (
    Application,
    Applied,
    Offered,
    SourceDetail,
    SourcePage,
    SourceState,
    SourceView,
    SyncBody,
)
from offtake_intake.connections import ConnectionDesk
from offtake_intake.jobs import job_view
from offtake_intake.reconciler import Reconciler, Wanted

RECENT_SYNCS = 30


class SourceDesk:
    def __init__(self, platform: Platform, access: Callable[[str], Access]) -> None:
        self._platform = platform
        self._connections = ConnectionDesk(platform, access)

    async def apply(self, tenant: str, document: object) -> Applied:
        application = Application.parse(document, "application")
        await self._platform.land(tenant).check()
        await self._platform.land(tenant).check_exclusive()
        wanted = [await self._vetted(tenant, each) for each in application.sources]
        async with changing(self._platform, tenant) as change:
            reconciler = Reconciler(change, dry_run=application.dry_run)
            applied = await reconciler.apply(wanted, application.retire, application.rebind_secrets)
            for each in () if application.dry_run else applied.changes:
                if each.action != "unchanged":
                    change.announce_alone(SourceChanged(source=each.name, action=each.action))
        await self._forget(tenant, reconciler.retired)
        for old in reconciler.moved:
            await self._leave_log(tenant, old, None)
        return applied

    async def retire(self, tenant: str, name: str) -> None:
        """Removes its schedule, cursors and slot, and cancels its sync. What has landed stays."""
        await self._load(tenant, name)
        await self.apply(tenant, Application(retire=(name,)))

    async def page(self, tenant: str, *, limit: int, after: str | None = None) -> SourcePage:
        """By name, each with its last sync."""
        found = []
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            names = [name for name in await session.sources.names() if name > (after or "")]
            for name in names[:limit]:
                if applied := await session.sources.get(name):
                    last_sync = await session.jobs.syncs_of(name, 1, applied.retired_job_id)
                    found.append(_view(applied, last_sync))
        last = names[limit - 1] if len(names) > limit else None
        return SourcePage(sources=tuple(found), next_cursor=last)

    async def get(self, tenant: str, name: str) -> SourceDetail:
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            applied = await _found(session, name)
            jobs = await session.jobs.syncs_of(name, RECENT_SYNCS, applied.retired_job_id)
        syncs = tuple(job_view(job, []) for job in jobs)
        return SourceDetail(
            **dict(_view(applied, jobs)),
            source=unsealed(self._platform.keys, tenant, applied).model_dump(exclude_none=True),
            syncs=syncs,
            drift=next((each.drift for each in syncs if each.drift), ()),
        )

    async def freshness(self, tenant: str, name: str) -> list[TableSuccess]:
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            return await session.freshness.of_source(name)

    def checks(self, tenant: str, source: DeclaredSource, password: str) -> AsyncIterator[Check]:
        """Those of `source test`, for a source that is not applied.

        `password` stands for its secrets. A stored one may go only to the hosts it is bound to.
        """
        platform = replace(self._platform, secrets=lambda tenant: lambda name: password)
        return checks(tenant, source, partial(engine_for, platform, tenant, source))

    async def sync(self, tenant: str, name: str, **options: Any) -> JobView:
        """`options` are those of SyncOptions."""
        return (await self.order(tenant, name, SyncBody(**options)))[0]

    async def order(self, tenant: str, name: str, body: SyncBody) -> tuple[JobView, bool]:
        """The sync's job, and whether it is new."""
        await self._load(tenant, name)  # so that a name that no source could have is not found
        sync = NamedSync(
            source=name, **{key: getattr(body, key) for key in SyncOptions.model_fields}
        )
        order = SyncOrder(sync=sync, **{key: getattr(body, key) for key in Tracking.model_fields})
        async with changing(self._platform, tenant) as change:
            admission = await order_sync(change, order)
        return job_view(admission.job, []), admission.created

    async def state(self, tenant: str, name: str) -> SourceState:
        landing = self._landing(tenant, await self._load(tenant, name))
        return _state(name, await landing.chain.last())

    async def set_cursor(
        self, tenant: str, name: str, cursor: str, tables: Sequence[str] = ()
    ) -> SourceState:
        platform, applied = self._platform, await self._idle(tenant, name, "setCursor")
        source = unsealed(platform.keys, tenant, applied)
        engine, lake = await engine_for(platform, tenant, source), lake_of(platform, tenant)
        prepared = await prepare(engine, lake, tenant, source, accept_drift=True)
        return _state(
            name, await state.set_cursor(lake.of(prepared.target), prepared, cursor, tables)
        )

    async def reset(self, tenant: str, name: str, tables: Sequence[str] = ()) -> SourceState:
        applied = await self._idle(tenant, name, "reset")
        left = await state.reset(self._landing(tenant, applied), tables)
        await self._leave_log(tenant, applied, left)
        return _state(name, left)

    async def _vetted(self, tenant: str, offered: Offered) -> Wanted:
        source = offered_source(offered.source)
        try:
            _refuse_masks(source)
            if connection := checked(source):
                await self._connections.vet(tenant, connection)
            else:
                await self._connections.get(tenant, source.config_name)
                if source.queries:
                    stored = self._platform.engine.connections
                    check_runs_queries(await stored.get(tenant, source.config_name))
        except OfftakeError as error:
            error.message = f"{source.name}: {error.message}"
            raise
        return Wanted(source, offered.origin)

    async def _forget(self, tenant: str, retired: Sequence[AppliedSource]) -> None:
        """After the catalog: a source that lost its cursors and stayed would land all again."""
        failed = None
        for applied in retired:
            try:
                await state.reset(self._landing(tenant, applied))
            except OfftakeError as error:
                error.message += f" {applied.name} is retired, but its cursors are still there."
                failed = error
            try:
                await self._leave_log(tenant, applied, None)
            except OfftakeError as error:
                error.message += f" {applied.name} is retired."
                failed = error
        if failed:
            raise failed

    async def _leave_log(
        self, tenant: str, applied: AppliedSource, left: SyncManifest | None
    ) -> None:
        """Only a source that has a slot is unsealed, so that one whose key is lost can go too."""
        if await self._landing(tenant, applied).log.consumer():
            source = unsealed(self._platform.keys, tenant, applied)
            await consumer_of(self._platform, tenant, source).was_reset(left)

    async def _load(self, tenant: str, name: str) -> AppliedSource:
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            return await _found(session, name)

    async def _idle(
        self, tenant: str, name: str, action: Literal["setCursor", "reset"]
    ) -> AppliedSource:
        """Should a sync start after this, the lake lets only one of the two commit.

        The lake is in no transaction, so the event comes first: no change goes untold.
        """
        async with changing(self._platform, tenant) as change:
            applied = await _found(change.session, name)
            refuse_during(await running_sync(change, applied))
            change.announce_alone(SourceChanged(source=name, action=action))
        return applied

    def _landing(self, tenant: str, applied: AppliedSource) -> Landing:
        lake = lake_of(self._platform, tenant)
        return Landing(lake, tenant, applied.name, Land.model_validate(applied.land))


async def _found(session: CatalogSession, name: str) -> AppliedSource:
    applied = await session.sources.get(name)
    if applied is None:
        raise no_such_source(name, await session.sources.names())
    return applied


def _refuse_masks(source: DeclaredSource) -> None:
    """A source that was read from the API and sent back would lose its secrets to their masks."""
    given = dict(leaves(source.connection or {}))
    given |= {slot.path: slot.value and slot.value.get_secret_value() for slot in source.secrets}
    problems = [
        Problem(("connection", *path), "This is a secret's mask. Give its value.")
        for path, value in given.items()
        if value == MASK
    ]
    if problems:
        raise InvalidInput("The source is not valid.", problems=problems)


def _view(applied: AppliedSource, syncs: Sequence[JobRecord]) -> SourceView:
    return SourceView.model_validate(
        {
            "name": applied.name,
            "type": applied.type,
            "land": applied.land["schema"],
            **(applied.schedule or {}),
            "origin": applied.origin,
            "appliedAt": datetime.fromtimestamp(applied.applied_at, UTC),
            "nextSyncAt": applied.due_at and datetime.fromtimestamp(applied.due_at, UTC),
            "lastSync": job_view(syncs[0], []) if syncs else None,
        }
    )


def _state(name: str, manifest: SyncManifest | None) -> SourceState:
    return SourceState(source=name, tables=tuple(state.describe(manifest)))
