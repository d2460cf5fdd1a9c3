"""An audit: the outcomes topic against its own signatures and against the store. It only reads."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import anyio.lowlevel

from offtake.bus.port import Bus, Message, Topic
from offtake.destinations.expiry_proof import ExpiryProof
from offtake.destinations.lake_layout import split_key
from offtake.destinations.service import Lakes, job_prefix, no_lake
from offtake.history import checks, stored
from offtake.history.findings import AuditReport, Finding
from offtake.history.landed import SyncTrail
from offtake.history.spool import CLOCK_SKEW, EPOCH, EventSpool, began, open_spool
from offtake.history.timeline import ENDINGS, JobEvent, Timeline, read_event
from offtake.keys import Keyring
from offtake.model.event import JobCompleted, JobRejected, ResultExpired
from offtake.model.lake import SyncManifest
from offtake.model.manifest import Manifest
from offtake.model.paths import MANIFEST
from offtake.model.status import ResultRef
from offtake.signatures import PublicKeys
from offtake.store.port import Store

# An event leaves the outbox after its change, so a later one can pass it by a moment.
_OVERTAKING = timedelta(seconds=2)

# Gives the time before which the topic's own retention may have dropped events.
KeptSince = Callable[[], Awaitable[datetime | None]]
JobKey = tuple[str, str]  # a tenant, and a job's id


async def audit(
    bus: Bus,
    store: Store,
    keys: Keyring | PublicKeys,
    *,
    land: Lakes = no_lake,
    since: datetime | None,
    grace: timedelta,
    kept_since: KeptSince | None = None,
) -> AuditReport:
    """`grace` is how long a job may take from its last table to its final event."""
    with open_spool() as spool:
        return await _Audit(bus, store, land, keys, grace, spool).run(since, kept_since)


class _Audit:
    def __init__(
        self,
        bus: Bus,
        store: Store,
        land: Lakes,
        keys: Keyring | PublicKeys,
        grace: timedelta,
        spool: EventSpool,
    ) -> None:
        self._bus, self._store, self._land, self._keys, self._spool = bus, store, land, keys, spool
        self._started = datetime.now(UTC)
        self._settled = self._started - grace
        self._report = AuditReport()
        # What an event that comes during the audit may yet explain.
        self._gapped: dict[JobKey, Timeline] = {}
        self._gone: dict[tuple[str, str], Finding] = {}  # by tenant, and key in the store or lake
        self._unlinked: dict[tuple[str, str], Finding] = {}  # by tenant and event
        self._must_wait = False
        # By tenant: the keys in its lake of the manifests that events have announced.
        self._landed = defaultdict[str, set[str]](set)
        self._trails = defaultdict[tuple[str, str], SyncTrail](SyncTrail)  # by tenant and root

    async def run(self, since: datetime | None, kept_since: KeptSince | None) -> AuditReport:
        spool, has_hmacs = self._spool, isinstance(self._keys, Keyring)
        await spool.fill(self._bus, since, self._admit)
        # Asked afterwards, since retention goes on while the topic is read.
        self._report.kept_since = await kept_since() if kept_since else None
        start = max(since or EPOCH, self._report.kept_since or EPOCH)
        for event, place in spool.drop_unsigned(has_hmacs=has_hmacs):
            self._report.add(checks.about_unsigned(event, place))
        unannounced = await stored.stored_jobs(self._store)
        for timeline in spool.timelines():
            await anyio.lowlevel.checkpoint()
            if timeline.of_type(*ENDINGS):
                unannounced.discard((timeline.tenant, timeline.job_id))
            # A rejection names whichever tenant its request did.
            if timeline.tenant and not timeline.of_type(JobRejected.type):
                ends = (entry.data for entry in timeline.of_type(JobCompleted.type))
                self._landed[timeline.tenant].update(it["path"] for it in ends if it.get("source"))
            self._check_links(timeline, start)
            await self._check_job(timeline)
        await self._judge_unopened()
        if self._gapped or self._gone or self._unlinked:
            await self._look_again()
        unannounced -= {(each.tenant_id, each.job_id) for each in self._unlinked.values()}
        for tenant, job_id in sorted(unannounced):
            if (began(job_id) or EPOCH) >= start or spool.holds(tenant, job_id):
                await self._check_unannounced(tenant, job_id)
        for tenant in self._landed if self._land is not no_lake else ():
            await self._check_lake(tenant, start)
        return self._report

    def _admit(self, message: Message, event: JobEvent | None) -> bool:
        """Only what is authentic goes further, so a forgery can neither hide nor excuse."""
        if kind := checks.doubt(self._keys, message.value, event):
            self._report.add(checks.about_message(kind, message, event))
        return kind is None

    def _check_links(self, timeline: Timeline, start: datetime) -> None:
        for entry, link in timeline.links():
            job_id, _, seq = link.event.rpartition(".")
            # Where its job has a later event, the gap in `seq` tells of it.
            if link.time >= start and not self._spool.holds(timeline.tenant, job_id, int(seq)):
                detail = (
                    f"Event {seq}, of {link.time:%Y-%m-%dT%H:%M:%SZ}, is not on the topic, nor is"
                    f" any later one of it. Event {entry.id} names it. Jobs just before it may be"
                    " gone too."
                )
                finding = Finding("missing", timeline.tenant, job_id, detail)
                self._unlinked[timeline.tenant, link.event] = finding
                self._must_wait |= entry.time > self._started - _OVERTAKING

    async def _check_job(self, timeline: Timeline) -> None:
        entries = timeline.entries
        if timeline.gaps and entries[-1].time > self._started - _OVERTAKING:
            self._gapped[timeline.tenant, timeline.job_id] = timeline
            self._must_wait = True
        else:
            self._check_events(timeline)
        if timeline.of_type(ResultExpired.type):
            self._report.expired += 1
        elif timeline.of_type(JobCompleted.type):
            await self._check_result(timeline)

    def _check_events(self, timeline: Timeline) -> None:
        report, status = self._report, timeline.status
        report.events += len(timeline.entries)
        report.jobs += status is not None
        report.unfinished += status is not None and status not in ENDINGS.values()
        trimmed = report.kept_since and (began(timeline.job_id) or EPOCH) < report.kept_since
        for finding in checks.check_timeline(timeline, self._settled, trimmed=bool(trimmed)):
            report.add(finding)

    async def _check_result(self, timeline: Timeline) -> None:
        self._report.results += 1
        tenant, job_id = timeline.tenant, timeline.job_id
        said = ResultRef.model_validate(timeline.of_type(JobCompleted.type)[0].data, extra="ignore")
        store = self._land(tenant) if said.source else self._store
        key = said.path if said.source else f"{job_prefix(tenant, job_id)}/{MANIFEST}"
        opened = await stored.open_result(
            store, self._keys, tenant, job_id, key, said, self._spool.is_vouched
        )
        if isinstance(opened, tuple):
            finding = checks.about(timeline, *opened)
            if said.source:
                self._trails[tenant, split_key(key)[0]].unopened[key] = finding
            else:
                self._add_of_store(tenant, key, finding)
            return
        blobs = opened.blobs
        if isinstance(opened.manifest, SyncManifest):
            blobs, retired = self._trails[tenant, split_key(key)[0]].follow(opened.manifest)
            for path in retired:  # jobs come oldest first, so its own has been checked
                self._gone.pop((tenant, path), None)
        for mismatch in checks.check_manifest(timeline, opened.manifest, key, said.source):
            self._report.add(mismatch)
        for blob in blobs:
            self._report.objects += 1
            if fault := await opened.fault(blob):
                self._add_of_store(tenant, blob.key or blob.path, checks.about(timeline, *fault))

    async def _judge_unopened(self) -> None:
        for (tenant, _), trail in self._trails.items():
            # For a removal whose sync has no event yet.
            proof = ExpiryProof(self._land(tenant), self._public_keys(tenant))
            for key, finding in trail.unopened.items():
                if split_key(key)[1] < trail.oldest or await proof.covers(key):
                    self._report.results -= 1
                    self._report.expired += 1
                else:
                    self._add_of_store(tenant, key, finding)

    def _public_keys(self, tenant: str) -> PublicKeys:
        return self._keys.public(tenant) if isinstance(self._keys, Keyring) else self._keys

    def _add_of_store(self, tenant: str, key: str, finding: Finding) -> None:
        if finding.kind == "missing":
            self._gone[tenant, key] = finding
        else:
            self._report.add(finding)

    async def _check_unannounced(self, tenant: str, job_id: str) -> None:
        key = f"{job_prefix(tenant, job_id)}/{MANIFEST}"
        opened = await stored.open_result(self._store, self._keys, tenant, job_id, key)
        if isinstance(opened, tuple):
            if opened[0] != "missing":  # else it was a leftover, and has been swept
                self._report.add(Finding(opened[0], tenant, job_id, opened[1]))
        else:
            self._miss_ending(tenant, key, opened.manifest)

    async def _check_lake(self, tenant: str, start: datetime) -> None:
        """A sync that no service ran has neither events nor the service's signature."""
        keys = self._public_keys(tenant)
        proof = ExpiryProof(self._land(tenant), keys)
        named = {each.job_id for each in self._unlinked.values()}
        others = stored.other_syncs(self._land(tenant), keys, self._landed[tenant], start)
        async for key, manifest, is_signed in others:
            is_ours = is_signed or self._spool.holds(tenant, manifest.job_id)
            if is_ours and manifest.job_id not in named and not await proof.covers(key):
                self._miss_ending(tenant, key, manifest)

    def _miss_ending(self, tenant: str, key: str, manifest: Manifest) -> None:
        # With public keys nothing proves this time, and one to come would excuse it for ever.
        if not self._settled <= manifest.completed_at < datetime.now(UTC) + CLOCK_SKEW:
            detail = f"{key} is stored, but job.completed is not on the topic."
            self._report.add(Finding("missing", tenant, manifest.job_id, detail))

    async def _look_again(self) -> None:
        """Take in the results that expired, and the events that arrived, while we looked."""
        if self._must_wait:
            await anyio.sleep((self._started + _OVERTAKING - datetime.now(UTC)).total_seconds())
        expired = set[JobKey]()
        async with aclosing(self._bus.replay(Topic.OUTCOMES, self._started - CLOCK_SKEW)) as recent:
            async for message in recent:
                event = read_event(message.value)
                if event is None or event.digest or checks.doubt(self._keys, message.value, event):
                    continue
                job = (event.tenant, event.job_id)
                self._unlinked.pop((event.tenant, event.entry.id), None)
                if event.entry.type == ResultExpired.type:
                    expired.add(job)
                timeline = self._gapped.get(job)
                if timeline and any(low <= event.entry.seq <= high for low, high in timeline.gaps):
                    timeline.fold(event.entry)
        for timeline in self._gapped.values():
            self._check_events(timeline)
        expired &= {(each.tenant_id, each.job_id) for each in self._gone.values()}
        self._report.expired += len(expired)
        for finding in (*self._gone.values(), *self._unlinked.values()):
            if (finding.tenant_id, finding.job_id) not in expired:
                self._report.add(finding)
