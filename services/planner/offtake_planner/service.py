"""The planner's loop."""

from functools import partial

import anyio

from offtake.bus.port import Message, Topic
from offtake.pipeline.consumer import Work, consume
from offtake.pipeline.messages import POINTER_HEADER, TENANT_HEADER, JobPointer
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import beside, contained, for_each_tenant
from offtake_planner.plans import plan_job
from offtake_planner.requests import answer
from offtake_planner.sweeper import Sweeper

GROUP = "offtake-planner"
# Plans run side by side, so that one waiting on a dead database holds up no other.
MAX_PLANNING = 256
_NAME_BYTES = 100  # more than any tenant's id


class Planner:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._planning: set[JobPointer] = set()

    async def run(self, stop: anyio.Event) -> None:
        platform = self._platform
        sweep = partial(for_each_tenant, platform, "sweep", self._sweep)
        async with beside(sweep):
            await consume(
                platform,
                Topic.JOBS,
                GROUP,
                self._accept,
                room=MAX_PLANNING,
                stop=stop,
                line_of=self._line_of,
            )

    async def _sweep(self, tenant: str) -> None:
        await Sweeper(self._platform, tenant).sweep()

    def _line_of(self, message: Message) -> str | None:
        """Of two requests with one requestId, the first must make the job."""
        if POINTER_HEADER in message.headers:
            return None
        named = message.headers.get(TENANT_HEADER, b"")[:_NAME_BYTES].decode(errors="replace")
        return named or self._platform.catalogs.sole_tenant or ""

    async def _accept(self, message: Message) -> Work | None:
        if POINTER_HEADER in message.headers:
            job: JobPointer | None = JobPointer.read(message)
        else:
            job = await answer(self._platform, message)
        return partial(self._plan, job) if job else None

    async def _plan(self, job: JobPointer) -> None:
        if job in self._planning:
            return
        self._planning.add(job)
        with contained("planning", tenant=job.tenant, job_id=job.job_id):
            await plan_job(self._platform, job.tenant, job.job_id)
        self._planning.discard(job)
