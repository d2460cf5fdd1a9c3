"""Reads that a caller pulls from with `async for`."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

import anyio

from offtake.model.errors import ReadFailed

T = TypeVar("T")


class Unbroken(AsyncGenerator[T, None]):
    """A generator that ends only if it gave all its items.

    A plain one that has raised, as when a wait for its next item timed out, seems to have ended.
    """

    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items = items
        self._is_broken = False

    async def asend(self, value: None, /) -> T:
        return await self._next(self._items.asend(value))

    async def athrow(self, *error: Any) -> T:
        return await self._next(self._items.athrow(*error))

    async def aclose(self) -> None:
        await self._items.aclose()

    async def _next(self, item: Awaitable[T]) -> T:
        try:
            return await item
        except StopAsyncIteration:
            if self._is_broken:
                raise stream_stopped() from None
            raise
        except BaseException:
            self._is_broken = True
            raise


def stream_stopped() -> ReadFailed:
    return ReadFailed("This stream has failed or was stopped.", fix="Read it anew.")


class Streams:
    """Each read has a task of its own, outside any task group.

    A generator that its caller breaks out of is closed later, by another task, and a cancel scope
    cannot be left that way.
    """

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Exception | None], anyio.CancelScope] = {}

    async def pull(
        self, read: Callable[[Callable[[T], Awaitable[None]]], Awaitable[None]]
    ) -> AsyncGenerator[T, None]:
        send, receive = anyio.create_memory_object_stream[T](1)
        scope = anyio.CancelScope()

        async def pump() -> Exception | None:
            with send, scope:
                try:
                    await read(send.send)
                except Exception as error:
                    return error
                return None
            return ReadFailed("The engine was closed before the table was read to its end.")

        task = asyncio.create_task(pump())
        self._running[task] = scope
        task.add_done_callback(self._running.pop)
        task.add_done_callback(lambda task: send.close())  # if it is cancelled before it starts
        with receive:
            try:
                async for item in receive:
                    yield item
                if error := await task:
                    raise error
            finally:
                await _stop(task, scope)

    async def stop(self) -> None:
        for task, scope in [*self._running.items()]:
            await _stop(task, scope)


async def _stop(task: asyncio.Task[Exception | None], scope: anyio.CancelScope) -> None:
    scope.cancel()
    with anyio.CancelScope(shield=True):
        await asyncio.wait([task])
