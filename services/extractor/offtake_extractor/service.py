"""The extractor's loop."""

from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NoReturn

import anyio

from offtake.bus.port import Message, Topic
from offtake.model.errors import Unavailable, WorkerLost
from offtake.pipeline import metrics
from offtake.pipeline.change import changing_job
from offtake.pipeline.consumer import Work, consume
from offtake.pipeline.messages import TaskOffer
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import beside, contained, explain, persist
from offtake.pipeline.suspects import is_suspect, keep_waiting
from offtake_extractor.attempt import Attempt, Fenced, offered
from offtake_extractor.chunks import open_chunks
from offtake_extractor.lane import under_snapshot
from offtake_extractor.succession import job_after_job

GROUP = "offtake-extractor"


def _claiming(offer: TaskOffer) -> AbstractContextManager[None]:
    return contained("claiming", tenant=offer.tenant, job_id=offer.job_id, task_id=offer.task_id)


class Extractor:
    def __init__(self, platform: Platform, concurrency: int) -> None:
        self._platform = platform
        self._room = concurrency
        self._attempts = 0
        self._stop = anyio.Event()

    async def run(self, stop: anyio.Event) -> None:
        self._stop = stop
        await consume(self._platform, Topic.TASKS, GROUP, self._claim, room=self._room, stop=stop)

    async def _claim(self, message: Message) -> Work | None:
        """The message is done with here: a table may take hours, and outlast a rebalance."""
        offer = TaskOffer.read(message)
        with _claiming(offer):
            task = await offered(self._platform, offer)
            if task and is_suspect(task):
                return partial(self._try_suspect, offer)
            if task and (attempt := await Attempt.claim(self._platform, offer)):
                return partial(self._work, attempt)
        return None

    async def _try_suspect(self, offer: TaskOffer) -> None:
        """While another suspect runs here, it stays queued, and is offered again."""
        platform = self._platform
        with _claiming(offer):
            if not platform.trial.acquire(blocking=False):
                async with changing_job(platform, offer.tenant, offer.job_id) as (change, job):
                    keep_waiting(change, job)
                return
            try:
                if attempt := await Attempt.claim(platform, offer):
                    await self._work(attempt)
            finally:
                platform.trial.release()

    async def _work(self, attempt: Attempt) -> None:
        ids = {"tenant": attempt.tenant, "job_id": attempt.job.id, "task_id": attempt.task_id}
        counted = metrics.TASKS_READING.track_inprogress()
        with counted, contained("reporting", **ids), suppress(Fenced):
            self._attempts += 1
            try:
                await self._extract(attempt)
            except Fenced:
                raise
            except Exception as error:
                await persist(partial(attempt.end, explain(error)))
            except anyio.get_cancelled_exc_class():
                with anyio.CancelScope(shield=True), suppress(Fenced, Unavailable):
                    await attempt.end(WorkerLost("The extractor shut down."), blameless=True)
                raise
            finally:
                self._attempts -= 1

    async def _extract(self, attempt: Attempt) -> None:
        async with beside(partial(self._keep_lease, attempt)):
            if attempt.role:
                await under_snapshot(attempt, partial(self._read_all, attempt))
            else:
                await job_after_job(attempt, partial(self._read, attempt))

    async def _read_all(self, attempt: Attempt) -> None:
        while await self._read(attempt):
            pass

    async def _read(self, attempt: Attempt) -> bool:
        """True if the attempt has turned to another task."""
        async with open_chunks(attempt) as out:
            reading = await attempt.kind.read(attempt.task_id, out.write, attempt.borrow_slots)
        if reading is None:
            raise Fenced
        # With no room to spare, another connection's task may be waiting for this one's.
        has_room = self._attempts < self._room
        may_go_on = has_room and not (self._stop.is_set() or self._platform.trial.locked())
        return await persist(partial(attempt.streamed, reading, may_go_on=may_go_on))

    async def _keep_lease(self, attempt: Attempt) -> NoReturn:
        while True:
            await anyio.sleep(self._platform.timings.heartbeat_seconds)
            await persist(attempt.renew)
