"""The private folder that holds whatever the settings do not put elsewhere."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from offtake.model.errors import WriteFailed
from offtake.store.disk import replace_secret

DEFAULT_HOME = Path(".offtake")
TOKEN = "token"


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()

    def path(self, name: str) -> Path:
        """A place in the home, which is made on first use."""
        try:
            with suppress(FileExistsError):
                self.root.mkdir(mode=0o700, parents=True)
                # It holds keys, and its default place is often inside a checkout.
                (self.root / ".gitignore").write_text("*\n")
        except OSError as error:
            raise self._unusable(error) from None
        return self.root / name

    def secret(self, name: str, make: Callable[[], str]) -> str:
        """Read a secret, making it once. Of two processes that race, both get the same one."""
        path = self.path(name)
        try:
            if not path.exists():
                with tempfile.NamedTemporaryFile("w", dir=self.root) as draft:
                    print(make(), file=draft, flush=True)
                    os.fsync(draft.fileno())
                    with suppress(FileExistsError):
                        path.hardlink_to(draft.name)
            return path.read_text().strip()
        except OSError as error:
            raise self._unusable(error) from None

    def replace_secret(self, name: str, text: str) -> None:
        try:
            replace_secret(self.root / name, f"{text}\n".encode())
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> WriteFailed:
        return WriteFailed(
            f"{self.root} cannot be used: {error.strerror}.",
            fix="Set OFFTAKE_HOME to a folder that you may write to.",
        )
