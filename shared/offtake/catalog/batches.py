"""One transaction for the changes of many jobs.

Changes that arrive while a batch is being written form the next one. Each takes its turn in its own
task, and waits for the commit:

    lock all   change 1   change 2   change 3   finish   commit
                  waits ------------------------------------> goes on

If the last batch saw several jobs, about as many are likely to come again, as when reads go from
job to job. So the next waits for that many changes, but for no longer than the last one took. A
lone job never waits.

A batch waits for no job that another process holds. That change is told to go alone.
"""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio

from offtake.catalog.catalog import Catalog, CatalogSession
from offtake.catalog.database import is_outage, lock_free, outages
from offtake.engine.bell import Bell
from offtake.engine.waits import awaiting
from offtake.model.errors import Unavailable

C = TypeVar("C")

# Runs in the transaction, after the last change. What it returns runs after the commit.
Finish = Callable[[CatalogSession, Sequence[C]], Awaitable[Callable[[], Awaitable[None]]]]

MAX_CHANGES = 50
# In case the last batch was slow for a reason of its own, such as a lock.
_MOST_WAIT_SECONDS = 0.1


@dataclass(frozen=True)
class Needs:
    """All that a change locks, but for its job's own rows. Two batches could deadlock on more."""

    job_id: str | None = None
    task_id: str | None = None  # of that job
    lock: str | None = None


@dataclass(eq=False)
class Seat(Generic[C]):
    needs: Needs
    session: CatalogSession | None = None  # None, once called, means to go alone
    change: C | None = None  # set by its task, if it ends well
    own_error: BaseException | None = None
    batch_error: Exception | None = None
    called: asyncio.Event = field(default_factory=asyncio.Event)
    left: asyncio.Event = field(default_factory=asyncio.Event)
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    def check(self) -> None:
        if isinstance(error := self.batch_error, Unavailable):
            raise Unavailable(error.message, fix=error.fix)
        if error:
            raise error


class Batches(Generic[C]):
    def __init__(self, catalog: Catalog, finish: Finish[C]) -> None:
        self._catalog = catalog
        self._finish = finish
        self._waiting: list[Seat[C]] = []
        self._is_writing = False
        self._expected = 0
        self._patience = 0.0
        self._arrived = Bell()
        # Not a task group, since a batch outlives the change that began it.
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def join(self, needs: Needs) -> AsyncIterator[Seat[C]]:
        """A block that raises leaves nothing behind. Otherwise it exits once it is committed."""
        self._waiting.append(seat := Seat[C](needs))
        self._arrived.ring()
        if not self._is_writing:
            self._is_writing = True
            self._start(self._write_all)
        with awaiting(), anyio.CancelScope(shield=True), outages():
            try:
                await seat.called.wait()
                seat.check()
                yield seat
            except BaseException as error:
                seat.own_error = error
                raise
            finally:
                seat.left.set()
            if seat.session:
                await seat.settled.wait()
                seat.check()

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            await work()

        # With none of the first change's context, such as its caller and its job's id for logs.
        task = asyncio.create_task(run(), context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                await self._gather()
                began = anyio.current_time()
                met = [*await self._write(), *self._waiting]
                self._expected = min(len({seat.needs.job_id or seat for seat in met}), MAX_CHANGES)
                self._patience = min(anyio.current_time() - began, _MOST_WAIT_SECONDS)
        finally:
            self._is_writing = False

    async def _gather(self) -> None:
        with anyio.move_on_after(self._patience):
            while len(self._waiting) < self._expected:
                await self._arrived.wait()

    async def _write(self) -> list[Seat[C]]:
        """Returns those that it committed."""
        seats: list[Seat[C]] = []
        try:
            async with self._catalog.write() as session:
                seats, self._waiting = self._waiting[:MAX_CHANGES], self._waiting[MAX_CHANGES:]
                seats = await self._lock(session, seats)
                for seat in seats:
                    await self._give_turn(session, seat)
                changes = [seat.change for seat in seats if seat.change and not seat.own_error]
                after = await self._finish(session, changes)
        except Exception as error:
            if not seats:  # it could not begin, and no later batch would
                seats, self._waiting = self._waiting, []
            _settle(seats, error)
            return []

        async def follow() -> None:
            try:
                await after()
            except Exception as error:
                _settle(seats, error)
            else:
                _settle(seats, None)

        self._start(follow)
        return seats

    async def _lock(self, session: CatalogSession, seats: list[Seat[C]]) -> list[Seat[C]]:
        """Returns those that have what they need, and sends the rest away."""
        needs = [seat.needs for seat in seats]
        await lock_free(session.sql, {each.lock for each in needs if each.lock})
        jobs = await session.jobs.lock_free({each.job_id for each in needs if each.job_id})
        await session.tasks.lock_ahead(
            {each.task_id for each in needs if each.task_id and each.job_id in jobs}
        )
        seated = []
        for seat in seats:
            if seat.needs.job_id in (None, *jobs) and seat.needs.lock in (None, *session.sql.locks):
                seated.append(seat)
            else:
                seat.called.set()
        return seated

    async def _give_turn(self, session: CatalogSession, seat: Seat[C]) -> None:
        writes = session.sql.writes
        seat.session = session
        seat.called.set()
        await seat.left.wait()
        if seat.own_error and is_outage(seat.own_error):
            raise seat.own_error
        if seat.own_error and not session.sql.take_back(writes):
            raise Unavailable("The catalog undid this change, with another that failed half-way.")


def _settle(seats: Sequence[Seat[C]], error: Exception | None) -> None:
    for seat in seats:
        seat.batch_error = error
        seat.called.set()
        seat.settled.set()
