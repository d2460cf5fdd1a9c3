"""Taking messages from a topic: acknowledge each once it is accepted, then do its work.

One job or tenant never holds up the rest. Work that only waits, for a source or a catalog, gives
its room to the next message. Messages that must keep their order wait in a line for each tenant.
"""

import hashlib
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

import anyio
import structlog

from offtake.bus.port import Bus, Message, Revoked, Subscription, Topic
from offtake.bus.topics import topics
from offtake.engine.bell import Bell
from offtake.engine.tasks import Subtasks, task_group
from offtake.engine.waits import Activity
from offtake.model.limits import MIB
from offtake.pipeline import metrics
from offtake.pipeline.messages import DeadLetter, Unreadable
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import explain, persist, until

Work = Callable[[], Awaitable[None]]
# Records the message in the catalog, and gives any work that follows. Must be idempotent.
Accept = Callable[[Message], Awaitable[Work | None]]
# The tenant among whose messages this one must be accepted in order; None if any order will do.
LineOf = Callable[[Message], str | None]

# Whatever they wait for, these bound the memory of the messages in hand.
MAX_IN_HAND = 10_000
MAX_IN_HAND_BYTES = 64 * MIB
_LOOK_SECONDS = 0.25

log = structlog.get_logger()


@dataclass
class Offsets:
    """How far a partition may be committed while some of its messages are still needed."""

    next: int = 0
    needed: set[int] = field(default_factory=set)

    @property
    def safe(self) -> int:
        return min(self.needed, default=self.next)


async def consume(
    platform: Platform,
    topic: Topic,
    group: str,
    accept: Accept,
    *,
    room: int,
    stop: anyio.Event,
    line_of: LineOf = lambda message: None,
) -> None:
    """Work on up to `room` messages at once until `stop`, then give their work time to finish."""
    async with task_group() as workers:
        async with platform.bus.subscribe(topic, group) as subscription, until(stop.wait):
            await _Consumer(platform.bus, subscription, accept, _Room(room), workers).run(line_of)
        workers.cancel_scope.deadline = anyio.current_time() + platform.timings.drain_seconds


class _Room:
    """An idle activity that wakes goes on at once, as it may hold locks. Only new ones wait."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._activities: set[Activity] = set()
        self._idle: set[Activity] = set()
        self._messages = self._bytes = 0
        self._changed = Bell()

    def can_start(self) -> bool:
        return len(self._activities) - len(self._idle) < self._size

    def can_take(self) -> bool:
        is_laden = self._messages >= MAX_IN_HAND or self._bytes >= MAX_IN_HAND_BYTES
        return self.can_start() and not is_laden

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def take(self, message: Message) -> None:
        self._messages += 1
        self._bytes += len(message.value)

    def start(self) -> Activity:
        self._activities.add(activity := Activity())
        return activity

    def leave(self, message: Message, activity: Activity | None = None) -> None:
        self._messages -= 1
        self._bytes -= len(message.value)
        self._activities -= {activity}
        self._idle -= {activity}
        self._changed.ring()

    async def look_for_idle(self) -> NoReturn:
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            self._idle = {activity for activity in self._activities if activity.is_idle}
            self._changed.ring()


class _Consumer:
    def __init__(
        self, bus: Bus, subscription: Subscription, accept: Accept, room: _Room, workers: Subtasks
    ) -> None:
        self._bus = bus
        self._subscription = subscription
        self._accept = accept
        self._room = room
        self._workers = workers
        self._partitions: dict[int, Offsets] = {}
        self._lines: dict[str, deque[tuple[Message, Offsets]]] = {}

    async def run(self, line_of: LineOf) -> None:
        try:
            async with task_group() as lines:
                lines.start_soon(self._room.look_for_idle)
                while True:
                    message, offsets = await self._next()
                    if (tenant := line_of(message)) is None:
                        self._start(message, offsets)
                        continue
                    if tenant not in self._lines:
                        self._lines[tenant] = deque()
                        lines.start_soon(self._follow, tenant)
                    self._lines[tenant].append((message, offsets))
        finally:
            self._partitions.clear()

    async def _next(self) -> tuple[Message, Offsets]:
        while True:
            if not self._room.can_take():
                async with self._subscription.paused():
                    await self._room.wait_until(self._room.can_take)
            received = await self._subscription.receive()
            if not isinstance(received, Revoked):
                break
            for number in received.partitions:
                self._partitions.pop(number, None)
        self._room.take(received)
        offsets = self._partitions.setdefault(received.partition, Offsets())
        offsets.next = received.offset + 1
        offsets.needed.add(received.offset)
        return received, offsets

    async def _follow(self, tenant: str) -> None:
        structlog.contextvars.bind_contextvars(tenant=tenant)
        line = self._lines[tenant]
        while line:
            await self._room.wait_until(self._room.can_start)
            message, offsets = line.popleft()
            if self._partitions.get(message.partition) is offsets:
                await self._start(message, offsets).wait()
            else:  # its partition's next owner gets it again
                self._room.leave(message)
        del self._lines[tenant]

    def _start(self, message: Message, offsets: Offsets) -> anyio.Event:
        accepted = anyio.Event()
        self._workers.start_soon(self._handle, message, offsets, self._room.start(), accepted)
        return accepted

    async def _handle(
        self, message: Message, offsets: Offsets, activity: Activity, accepted: anyio.Event
    ) -> None:
        activity.adopt()
        work = None
        try:
            work = await persist(partial(self._accept, message))
        except Exception as error:
            await dead_letter(self._bus, message, error)
        offsets.needed.discard(message.offset)
        if self._partitions.get(message.partition) is offsets:
            await self._subscription.commit(message.partition, offsets.safe)
        accepted.set()
        if work:
            await work()
        self._room.leave(message, activity)


async def dead_letter(bus: Bus, message: Message, error: Exception) -> None:
    letter = DeadLetter(
        topic=topics()[message.topic].name,
        partition=message.partition,
        offset=message.offset,
        size_bytes=len(message.value),
        sha256=hashlib.sha256(message.value).hexdigest(),
        reason=str(error) if isinstance(error, Unreadable) else explain(error).message,
    )
    await persist(lambda: bus.publish([letter.outgoing()]))
    metrics.DEAD_LETTERS.labels(letter.topic).inc()
    log.warning("dead letter", topic=letter.topic, offset=letter.offset, reason=letter.reason)
