"""Reading one table several times, as it was at one moment."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from offtake.engine.lanes import lane_for
from offtake.model.errors import ReadFailed, SourceFull
from offtake.model.plan import Step
from offtake.sync.reader import InputReader


@asynccontextmanager
async def one_moment(reader: InputReader, step: Step) -> AsyncIterator[None]:
    """In the snapshot that the sync's tables share, or else in its own, if it can have one."""
    held = lane_for(await reader.connection(step))
    async with AsyncExitStack() as stack:
        lanes = await reader.core.lanes(reader.target.tenant, step.config_name)
        if lanes and not (held and held.shared):
            with suppress(ReadFailed, SourceFull):  # a table with no snapshots, or a full server
                await stack.enter_async_context(lanes.open([step], last_try=True))
        yield
