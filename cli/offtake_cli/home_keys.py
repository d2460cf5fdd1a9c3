"""The keys that a lone process keeps in its home."""

import fcntl

import anyio

from offtake.keys import Keyring, Purpose, generate_key
from offtake.pipeline.runtime import contained, until
from offtake_cli.home import Home

KEYS = "keys"

_RELOAD_SECONDS = 2


class HomeKeys(Keyring):
    """Follows its file, so that a running service keeps up with `offtake keys rotate`."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.reload()

    def reload(self) -> None:
        super().__init__(Keyring.parse(self._text())._masters)

    def derive(self, version: int, purpose: Purpose, tenant: str, *scope: str) -> bytes:
        if version not in self.versions:
            self.reload()
        return super().derive(version, purpose, tenant, *scope)

    async def run(self, stop: anyio.Event) -> None:
        """As a service. Reading notices a new key by itself; this makes writing use it too."""
        async with until(stop.wait):
            while True:
                await anyio.sleep(_RELOAD_SECONDS)
                with contained("reading the keys"):
                    self.reload()

    def add(self) -> None:
        """Make a new key, which writes from now on."""
        # Two at once would each make the same version, and one key would be lost.
        with self._home.path(f"{KEYS}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.reload()
            newest = generate_key(max(self.versions) + 1)
            self._home.replace_secret(KEYS, f"{newest},{self._text()}")
        self.reload()

    def _text(self) -> str:
        return self._home.secret(KEYS, generate_key)
