"""A task group that fails with one plain error, and never ends well with its work cut short.

anyio's own group takes a cancelled task for one that has ended. So the rows which that task had
yet to pass on would be lost, and the code after the group would go on to commit the rest.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVarTuple

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

Arguments = TypeVarTuple("Arguments")


class Subtasks:
    def __init__(self, group: TaskGroup, cancel_scope: anyio.CancelScope) -> None:
        self.cancel_scope = cancel_scope
        self._group = group

    def start_soon(
        self, work: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments
    ) -> None:
        async def run() -> None:
            try:
                await work(*arguments)
            except asyncio.CancelledError as error:
                await checkpoint_if_cancelled()
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise RuntimeError("A task awaited something that had been cancelled.") from error

        self._group.start_soon(run)


@asynccontextmanager
async def task_group() -> AsyncIterator[Subtasks]:
    """Raise the first failure itself, since the rest follow from it, so callers can catch it."""
    # A scope apart from the group's, so that only a cancellation that was asked for ends well.
    with anyio.CancelScope() as asked:
        try:
            async with anyio.create_task_group() as group:  # noqa: TID251
                yield Subtasks(group, asked)
        except BaseExceptionGroup as errors:
            first: BaseException = errors
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from first.__cause__
        # If the block was shielded, only its tasks will have noticed.
        await checkpoint_if_cancelled()
        if group.cancel_scope.cancel_called:
            raise RuntimeError("A task was cancelled from outside, before its work was done.")
