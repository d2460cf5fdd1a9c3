"""Syncing again and again, in this process, whenever a source's log has anything new."""

from collections.abc import Awaitable, Callable, Sequence

import anyio

from offtake.destinations.bronze import Lake, Overtaken
from offtake.engine.core import Core
from offtake.engine.tasks import task_group
from offtake.model.errors import InvalidInput, OfftakeError, Transient
from offtake.model.ids import DEFAULT_TENANT
from offtake.sources.files import Declared
from offtake.sync.capture.consumer import LogConsumer
from offtake.sync.job import SyncRequest
from offtake.sync.local import Synced, sync_one
from offtake.sync.plan import prepare

_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60


async def follow(
    sources: Sequence[Declared],
    connect: Callable[[Declared], Awaitable[Core]],
    lake: Lake,
    report: Callable[[str, Synced | OfftakeError], None],
    *,
    accept_drift: bool = False,
) -> dict[str, OfftakeError]:
    """Returns only when every source has met an error that waiting cannot mend, with those.

    `accept_drift` is for each source's first sync: nobody has seen what later ones will meet.
    """
    for each in sources:
        if not each.source.captures:
            raise InvalidInput(
                f"{each.source.name} cannot be followed: only a log can say that nothing changed.",
                fix="Give it `incremental: {method: cdc}`, or sync it on a schedule.",
            )
    ended = {}

    async def keep_up(declared: Declared) -> None:
        name, pause = declared.source.name, _PAUSE_SECONDS
        request = SyncRequest(source=declared.source, accept_drift=accept_drift)
        while True:
            started = anyio.current_time()
            try:
                core = await connect(declared)  # a secret may have been rotated
                if request.accept_drift or await _has_news(core, lake, request):
                    report(name, await sync_one(core, lake, DEFAULT_TENANT, request))
                    request = SyncRequest(source=declared.source)
                pause = _PAUSE_SECONDS
            except (Transient, Overtaken) as error:
                report(name, error)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            except OfftakeError as error:
                ended[name] = error
                if len(ended) < len(sources):
                    report(name, error)
                return
            await anyio.sleep_until(started + pause)

    async with task_group() as group:
        for each in sources:
            group.start_soon(keep_up, each)
    return ended


async def _has_news(core: Core, lake: Lake, request: SyncRequest) -> bool:
    consumer = LogConsumer.on(core, lake, DEFAULT_TENANT, request.source)
    states = await consumer.idle(await prepare(core, lake, DEFAULT_TENANT, request.source))
    await consumer.release(states or ())
    return states is None
