"""One folder of a store, as a store."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager

from offtake.engine.ports import Writer
from offtake.store.keys import folder
from offtake.store.port import Store


class PrefixedStore:
    def __init__(self, inner: Store, prefix: str) -> None:
        self._inner = inner
        self._root = folder(prefix)

    def create(self, key: str, *, exclusive: bool = False) -> AbstractAsyncContextManager[Writer]:
        return self._inner.create(self._root + key, exclusive=exclusive)

    def read(self, key: str) -> AsyncGenerator[bytes]:
        return self._inner.read(self._root + key)

    async def fetch(self, key: str, start: int, size: int) -> bytes:
        return await self._inner.fetch(self._root + key, start, size)

    def url(self, key: str) -> str:
        return self._inner.url(self._root + key)

    async def keys(self, prefix: str) -> list[str]:
        return [key.removeprefix(self._root) for key in await self._inner.keys(self._root + prefix)]

    async def move(self, source: str, target: str) -> None:
        await self._inner.move(self._root + source, self._root + target)

    async def remove(self, key: str) -> None:
        await self._inner.remove(self._root + key)

    async def abandon(self, key: str) -> None:
        await self._inner.abandon(self._root + key)

    async def check(self) -> None:
        await self._inner.check()

    async def check_exclusive(self) -> None:
        await self._inner.check_exclusive()
