"""A change of state and the messages that announce it, as one catalog transaction."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import anyio
import structlog

from offtake.bus.port import Outgoing
from offtake.catalog.batches import Batches, Needs
from offtake.catalog.catalog import Catalog, CatalogSession
from offtake.catalog.chain import extend_chain
from offtake.catalog.events import BriefEvent
from offtake.catalog.records import JobRecord, Task
from offtake.catalog.tasks import LARGE_ROWS
from offtake.documents import json
from offtake.model.base import Model
from offtake.model.errors import NotFound, Unavailable
from offtake.model.event import Link, Payload, ResultDownloaded, Subject
from offtake.model.ids import new_id
from offtake.model.status import TaskState
from offtake.pipeline import metrics
from offtake.pipeline.caller import CALLER
from offtake.pipeline.events import event_message
from offtake.pipeline.messages import TaskOffer
from offtake.pipeline.platform import Platform

M = TypeVar("M", bound=Model)
# Gets first refusal of a task that has just got a slot. True if it took it, so it is not offered.
Taker = Callable[["Change", Task], Awaitable[bool]]

# After this long, a message still in the outbox is the sweeper's to send.
RELAY_SECONDS = 5

log = structlog.get_logger()


class Change:
    """Locks are taken in one order: a job, its tasks, connections' slots by name, the chain."""

    def __init__(self, platform: Platform, tenant: str, session: CatalogSession) -> None:
        self.platform = platform
        self.tenant = tenant
        self.session = session
        self.now = time.time()
        self.messages: list[Outgoing] = []
        self.events: list[tuple[Subject, Payload]] = []
        self.timeline: list[BriefEvent] = []
        self._caller = CALLER.get()
        # The chain's next links, each with its place among the messages.
        self._links: list[tuple[int, Subject, Payload, float]] = []
        self._to_dispatch: dict[str, list[Taker]] = {}
        self._to_call_back: list[tuple[int, str]] = []  # each job, after its event's place

    def send(self, message: Outgoing) -> None:
        self.messages.append(message)

    def emit(self, job: JobRecord, payload: Payload) -> None:
        """Record the job's next event. The job must be locked, and saved afterwards."""
        job.seq += 1
        subject = Subject(
            job_id=job.id,
            seq=job.seq,
            tenant_id=self.tenant,
            request_id=job.request_id,
            metadata=job.metadata,
        )
        self.announce(subject, payload)
        self.timeline.append(BriefEvent.of(job.id, job.seq, payload, self.now))

    def announce(self, subject: Subject, payload: Payload) -> None:
        subject = subject.model_copy(update={"caller": self._caller})
        self.events.append((subject, payload))
        # No later event of its own subject would show either of these to be missing.
        if subject.seq == 1 or isinstance(payload, ResultDownloaded):
            self._links.append((len(self.messages) + len(self._links), subject, payload, self.now))
        else:
            self.send(event_message(self.platform.keys, subject, payload, self.now))

    def announce_alone(self, payload: Payload) -> None:
        """An event of no job."""
        alone = Subject(job_id=new_id(), seq=1, tenant_id=self.tenant, request_id=None, metadata={})
        self.announce(alone, payload)

    def absorb(self, other: "Change") -> None:
        """Take on what another change in this transaction has yet to send and dispatch."""
        start = len(self.messages) + len(self._links)
        for place, subject, payload, at in other._links:
            self._links.append((start + place, subject, payload, at))
        self._to_call_back += [(start + place, job_id) for place, job_id in other._to_call_back]
        self.messages += other.messages
        self.events += other.events
        self.timeline += other.timeline
        for name, takers in other._to_dispatch.items():
            self._to_dispatch.setdefault(name, []).extend(takers)

    async def link(self) -> None:
        """Put the events that wait for the chain among the messages."""
        if not self._links:
            return
        links = (
            Link(event=subject.event_id, time=datetime.fromtimestamp(at, UTC))
            for _, subject, _, at in self._links
        )
        heads = [{"previous": link.document()} for link in links]
        await self.session.sql.flush()  # so that the chain's lock is the last
        befores = [await extend_chain(self.session.sql, heads.pop()), *heads]
        for (place, subject, payload, at), before in zip(self._links, befores, strict=True):
            linked = Subject.model_validate(dict(subject) | before)
            self.messages.insert(place, event_message(self.platform.keys, linked, payload, at))
        self._links.clear()

    def call_back(self, job_id: str) -> None:
        """Give the job's callbacks the event that was just recorded, before this change commits."""
        self._to_call_back.append((len(self.messages) + len(self._links) - 1, job_id))

    async def release_callbacks(self) -> None:
        """After `link`."""
        for place, job_id in self._to_call_back:
            await self.session.callbacks.release(job_id, self.messages[place].value, self.now)

    def dispatch(self, config_name: str, taker: Taker | None = None) -> None:
        """Fill the connection's free slots before this change commits."""
        self._to_dispatch.setdefault(config_name, []).extend([taker] if taker else [])

    def offer(self, task: Task) -> None:
        task.offers += 1
        task.due_at = self.now + self.platform.timings.next_offer(task.offers)
        offer = TaskOffer(tenant=self.tenant, job_id=task.job_id, task_id=task.id)
        self.messages += offer.outgoing(task.offers)

    async def instruct(self, job: JobRecord, instructions: Mapping[str, Model]) -> None:
        """Keep the job's request, or its tasks' steps, under their ids."""
        sealed = {
            owner: self.platform.keys.seal(
                self.tenant, owner, json.dumps(model.model_dump(context="reveal"))
            )
            for owner, model in instructions.items()
        }
        await self.session.jobs.instruct(job.id, sealed)

    async def fill_slots(self) -> None:
        for name, takers in sorted(self._to_dispatch.items()):
            held = await self.session.tasks.lock_slots(name)
            for _ in range(self.platform.engine.slots - sum(held.values())):
                task = await self._next_in_turn(name, held)
                if task is None:
                    break
                task.state, task.offers = TaskState.QUEUED, 0
                if takers and await takers[-1](self, task):
                    takers.pop()
                else:
                    self.offer(task)
                await self.session.tasks.save(task)
                held[task.job_id] = held.get(task.job_id, 0) + 1

    async def _next_in_turn(self, name: str, held: dict[str, int]) -> Task | None:
        """A job that holds no slot goes first, so that a small one passes a huge one."""
        tasks, slots = self.session.tasks, self.platform.engine.slots
        waiting = partial(tasks.next_waiting, name, self.now)

        async def oldest(small_only: bool) -> Task | None:
            first = await waiting(small_only=small_only)
            if first is None or first.job_id not in held:
                return first
            return await waiting(small_only=small_only, skip_jobs=list(held)) or first

        task = await oldest(small_only=False)
        # Large tables never hold every slot, since each may keep its own for hours.
        is_last = sum(held.values()) == slots - 1 > 0
        is_large = task is not None and (task.estimated_rows or 0) >= LARGE_ROWS
        if is_last and is_large and await tasks.slots_of_large(name) == slots - 1:
            return await oldest(small_only=True)
        return task


@asynccontextmanager
async def changing(
    platform: Platform, tenant: str, needs: Needs | None = None
) -> AsyncIterator[Change]:
    """With `needs`, it shares a transaction with other such changes. It should then raise, if at
    all, before it writes."""
    catalog = await platform.catalogs.of(tenant)
    if needs:
        if tenant not in platform.batches:
            platform.batches[tenant] = Batches(catalog, partial(_finish, platform, catalog))
        async with platform.batches[tenant].join(needs) as seat:
            if seat.session:
                seat.change = Change(platform, tenant, seat.session)
                yield seat.change
                return
    async with catalog.write() as session:
        yield (change := Change(platform, tenant, session))
        relay = await _finish(platform, catalog, session, [change])
    await relay()


async def _finish(
    platform: Platform, catalog: Catalog, session: CatalogSession, changes: Sequence[Change]
) -> Callable[[], Awaitable[None]]:
    """Post the changes' messages. Returns what sends them, once that is committed."""
    whole = Change(platform, catalog.tenant, session)
    for change in changes:
        whole.absorb(change)
    await whole.fill_slots()
    await session.events.add(whole.timeline)
    await whole.link()
    await whole.release_callbacks()
    batch = new_id()
    posted = {f"{batch}.{n:05}": message for n, message in enumerate(whole.messages)}
    await session.mailbox.post(posted, whole.now + RELAY_SECONDS)

    async def relay() -> None:
        for subject, payload in whole.events:
            metrics.EVENTS.labels(payload.type).inc()
            log.info(payload.type, tenant=catalog.tenant, job_id=subject.job_id, seq=subject.seq)
        if not posted:
            return
        try:
            with anyio.move_on_after(RELAY_SECONDS, shield=True):
                await platform.bus.publish(whole.messages)
                catalog.receipts.add(posted)
        except Unavailable as error:
            log.warning("messages stay in the outbox", tenant=catalog.tenant, error=error.message)

    return relay


@asynccontextmanager
async def changing_job(
    platform: Platform, tenant: str, job_id: str, *, batch: bool = False, task_id: str | None = None
) -> AsyncIterator[tuple[Change, JobRecord]]:
    """Lock a job, and save whatever was done to it.

    It may be in a `batch` if it locks only the job's own rows. Name any one task that it will get.
    """
    async with changing(platform, tenant, Needs(job_id, task_id) if batch else None) as change:
        job = await change.session.jobs.get(job_id, lock=True)
        if job is None:
            raise no_such_job()
        before = dict(vars(job))
        yield change, job
        if vars(job) != before:
            await change.session.jobs.save(job)


def no_such_job() -> NotFound:
    return NotFound("There is no job with that id.", fix="List the jobs to find it.")


async def instruction(platform: Platform, tenant: str, owner: str, model: type[M]) -> M | None:
    """What `Change.instruct` kept; None once the job has ended."""
    async with (await platform.catalogs.of(tenant)).read() as session:
        sealed = await session.jobs.instruction(owner)
    if sealed is None:
        return None
    return model.model_validate(json.loads(platform.keys.unseal(tenant, owner, sealed)))
