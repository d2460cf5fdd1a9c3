"""What an object store promises."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from offtake.engine.ports import Writer


class Store(Protocol):
    """Keys are `/`-separated paths under the store's root.

    A fault that may pass raises Unavailable; one that will not, such as a full disk or a refused
    login, raises WriteFailed or ReadFailed.
    """

    def create(self, key: str, *, exclusive: bool = False) -> AbstractAsyncContextManager[Writer]:
        """Stream an object, which appears whole and durable on a clean exit, or not at all.

        With `exclusive`, raises Conflict if the key exists: of two that race, one wins.
        """

    def read(self, key: str) -> AsyncGenerator[bytes]:
        """Yield all of an object in bounded pieces. Raises NotFound."""

    async def fetch(self, key: str, start: int, size: int) -> bytes:
        """That many bytes, at least one, or fewer where the object ends. Raises NotFound."""

    def url(self, key: str) -> str:
        """Where another program finds the object: a full path, or s3://bucket/key."""

    async def keys(self, prefix: str) -> list[str]:
        """The finished objects under a folder-like prefix, in order."""

    async def move(self, source: str, target: str) -> None:
        """Give an object another key, where it appears whole. Raises NotFound."""

    async def remove(self, key: str) -> None:
        """Delete the object, if there is one."""

    async def abandon(self, key: str) -> None:
        """Drop the unfinished uploads at this key, such as a killed process leaves.

        One that the login may not see or drop is left to the store's own rules.
        """

    async def check(self) -> None:
        """Raise unless the store can be reached."""

    async def check_exclusive(self) -> None:
        """Raise WriteFailed now if `create` would, because the store cannot keep `exclusive`."""


async def read_all(store: Store, key: str) -> bytes:
    return b"".join([piece async for piece in store.read(key)])


async def write_all(store: Store, key: str, data: bytes, *, exclusive: bool = False) -> None:
    async with store.create(key, exclusive=exclusive) as out:
        await out.write(data)
