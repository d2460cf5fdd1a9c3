"""Retries, chores and shutdown, once for every service."""

import math
import random
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import NoReturn, Protocol, TypeVar

import anyio
import structlog

from offtake.engine.tasks import task_group
from offtake.engine.waits import awaiting
from offtake.model.errors import InternalError, OfftakeError, Unavailable
from offtake.pipeline.platform import Platform

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2
_RETELL_SECONDS = 60

log = structlog.get_logger()
# When each tenant's outage was last logged, oldest first.
_told: dict[tuple[str | None, str], float] = {}


class Service(Protocol):
    async def run(self, stop: anyio.Event) -> None:
        """Work until `stop` is set; then finish or hand on what is under way, and return."""


@asynccontextmanager
async def running(services: Sequence[Service]) -> AsyncIterator[None]:
    """Run services beside the block, then drain them in order, so list them upstream first."""

    async def run(service: Service, stop: anyio.Event, done: anyio.Event) -> None:
        await service.run(stop)
        done.set()

    signals = [(anyio.Event(), anyio.Event()) for _ in services]
    async with task_group() as group:
        for service, (stop, done) in zip(services, signals, strict=True):
            group.start_soon(run, service, stop, done)
        yield
        for stop, done in signals:
            stop.set()
            await done.wait()


@asynccontextmanager
async def until(wait: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Cancel the block when `wait` returns."""
    async with task_group() as group:

        async def watch() -> None:
            await wait()
            group.cancel_scope.cancel()

        group.start_soon(watch)
        yield
        group.cancel_scope.cancel()


@asynccontextmanager
async def beside(*loops: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Run endless loops for as long as the block does."""
    async with AsyncExitStack() as stack:
        for loop in loops:
            await stack.enter_async_context(until(loop))
        yield


async def persist(operation: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
    """Repeat an idempotent operation while the catalog, the bus or the store is unavailable."""
    ends_at, pause = time.monotonic() + (seconds or math.inf), _FIRST_PAUSE_SECONDS
    with ExitStack() as outage:
        while True:
            try:
                return await operation()
            except Unavailable as error:
                if time.monotonic() >= ends_at:
                    raise
                _warn("waiting for an outage to end", error)
            if pause == _FIRST_PAUSE_SECONDS:
                outage.enter_context(awaiting())
            await anyio.sleep(pause * random.uniform(1, 1.2))
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


def _warn(event: str, error: OfftakeError) -> None:
    """An outage fails all that a tenant does, many times a second, so it is told once a minute."""
    if isinstance(error, Unavailable):
        key = structlog.contextvars.get_contextvars().get("tenant"), error.message
        now = time.monotonic()
        while _told and next(iter(_told.values())) < now - _RETELL_SECONDS:
            del _told[next(iter(_told))]
        if key in _told:
            return
        _told[key] = now
    log.warning(event, error=error.message)


def explain(error: Exception) -> OfftakeError:
    """The error in words that are safe to show. Of a bug, only the place is logged."""
    if isinstance(error, OfftakeError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    place = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    log.error("unexpected error", type=type(error).__name__, place=place)
    return InternalError(error)


@contextmanager
def contained(what: str, **context: str) -> Iterator[None]:
    """Log a failure and go on, for work that the sweeper will ask for again."""
    with structlog.contextvars.bound_contextvars(**context):
        try:
            yield
        except Exception as error:
            _warn(f"{what} failed", explain(error))


async def for_each_tenant(
    platform: Platform, what: str, chore: Callable[[str], Awaitable[None]]
) -> NoReturn:
    """Do a chore for every tenant on each sweep. A slow tenant holds up no other."""
    busy: set[str] = set()

    async def do(tenant: str) -> None:
        with contained(what, tenant=tenant):
            await chore(tenant)
        busy.discard(tenant)

    async with task_group() as group:
        while True:
            with contained("listing tenants"):
                for tenant in set(await platform.catalogs.tenants()) - busy:
                    busy.add(tenant)
                    group.start_soon(do, tenant)
            await anyio.sleep(platform.timings.sweep_seconds)
