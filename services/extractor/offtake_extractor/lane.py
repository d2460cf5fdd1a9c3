"""Opening the lane of an attempt that shares a snapshot, as its leader or as a helper."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

import anyio

from offtake.engine.lanes import SNAPSHOT_TRIES
from offtake.engine.waits import awaiting
from offtake.model.consistency import SnapshotLost
from offtake.model.errors import OfftakeError, ReadFailed, SourceUnreachable
from offtake.model.plan import Step
from offtake.pipeline.runtime import persist
from offtake.pipeline.snapshots import tokens_of
from offtake_extractor.attempt import Attempt, Fenced


async def under_snapshot(attempt: Attempt, read: Callable[[], Awaitable[None]]) -> None:
    tasks = await persist(attempt.sharing)
    last_try = sum(task.failures for task in tasks) >= SNAPSHOT_TRIES - 1
    engine, tenant, name = await persist(attempt.kind.engine), attempt.tenant, attempt.config_name
    lanes = await persist(partial(engine.lanes, tenant, name, shared=True))
    if lanes is None:
        raise ReadFailed(
            f"This extractor cannot read the tables of {name} from one snapshot.",
            fix="Give every process the same version of the connector.",
        )

    async def lead() -> None:
        steps = [await _step(attempt, task.id) for task in tasks]
        async with AsyncExitStack() as stack:
            tokens = tokens_of(tasks)
            for token in tokens:
                try:
                    lane = await stack.enter_async_context(lanes.open(steps, token))
                    break
                except SourceUnreachable:
                    raise
                except OfftakeError:
                    pass  # that lane has closed
            else:
                if tokens:
                    lost = SnapshotLost(f"No session still has the snapshot of {name}.")
                    await persist(partial(attempt.start_again, lost))
                lane = await stack.enter_async_context(lanes.open(steps, last_try=last_try))
            if lane.token:
                await persist(partial(attempt.invite_helpers, lane.token))
            await read()

    if attempt.role == "leader":
        await attempt.take(tenant, lead)
        return
    lane = lanes.open([await _step(attempt, attempt.task_id)], attempt.snapshot, last_try=last_try)
    async with AsyncExitStack() as stack:
        with attempt.waiting(), awaiting():
            try:
                token = (await stack.enter_async_context(lane)).token
            except OfftakeError:
                # The leader takes the task, or is found dead. Either fences this attempt out.
                # Until then it keeps its slot, or another would be sent to be turned away too.
                await anyio.sleep_forever()
        await persist(partial(attempt.joined, token))
        await read()


async def _step(attempt: Attempt, task_id: str) -> Step:
    output = await persist(partial(attempt.kind.output, task_id))
    if output is None:
        raise Fenced
    return output.step
