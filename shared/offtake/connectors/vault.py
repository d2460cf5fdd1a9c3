"""Where a connector keeps a secret that its source replaces, such as a refresh token."""

import fcntl
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import anyio
from anyio.to_thread import run_sync

from offtake.model.errors import WriteFailed
from offtake.store.disk import replace_secret

# The longest that a holder may keep an entry. After that it may be taken for dead.
HOLD_SECONDS = 60
_POLL_SECONDS = 0.05


@dataclass(frozen=True, repr=False)
class VaultEntry:
    value: bytes  # empty until something is saved
    # Returns only when the value would outlive a crash.
    save: Callable[[bytes], Awaitable[None]]


class Vault(Protocol):
    """Values come sealed, and names are hexadecimal. No tenant sees another's."""

    def hold(self, tenant: str, name: str) -> AbstractAsyncContextManager[VaultEntry]:
        """Wait until nobody else, in any process, holds this entry."""


@dataclass(frozen=True)
class FolderVault:
    """For processes on one machine. The default folder is the user's, wherever they run from."""

    folder: Path | None = None

    @asynccontextmanager
    async def hold(self, tenant: str, name: str) -> AsyncIterator[VaultEntry]:
        with _usable():
            folder = (self.folder or _default_folder()).expanduser()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = folder / f"{tenant}.{name}"
            lock = (folder / f"{path.name}.lock").open("wb")
        with lock:
            with _usable():
                while not _acquired(lock):  # noqa: ASYNC110 - no event comes from another process
                    await anyio.sleep(_POLL_SECONDS)
                value = path.read_bytes() if path.exists() else b""
                # Learn of a full or read-only disk before the old secret is spent.
                await run_sync(replace_secret, path, value)
            yield VaultEntry(value, partial(_save, path))


def _default_folder() -> Path:
    if home := os.environ.get("OFFTAKE_HOME"):
        return Path(home, "tokens")
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "offtake", "tokens")


def _acquired(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _save(path: Path, value: bytes) -> None:
    with _usable():
        await run_sync(replace_secret, path, value)


@contextmanager
def _usable() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # pathlib raises RuntimeError if there is no ~
        raise WriteFailed(
            "There is nowhere to keep the refresh token, which the server may replace:"
            f" {getattr(error, 'strerror', None) or 'no home folder'}.",
            fix="Set OFFTAKE_HOME to a folder that you may write to, and that outlasts the run.",
        ) from None
