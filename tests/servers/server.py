"""The life of a server process: a directory, a port, start, stop and clean up."""

import atexit
import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from tests.servers.ports import HOST, free_port, is_listening

START_SECONDS = 180
STOP_SECONDS = 30


def unique_name(separator: str = "_") -> str:
    return f"test{separator}{uuid.uuid4().hex[:12]}"


class Server(ABC):
    """`with Postgres() as server:` runs a private one; `Postgres(url)` stands for a running one."""

    system_user: ClassVar[str | None] = None  # for the programs that refuse to run as root
    stop_signal: ClassVar[signal.Signals] = signal.SIGTERM

    directory: Path

    def __init__(self, address: str | None = None) -> None:
        self.host = HOST
        self.port = free_port()
        self.ca: Path | None = None
        self.external = address is not None
        self._process: subprocess.Popen[bytes] | None = None
        if address is not None:
            self._attach(address)

    @classmethod
    def shared(cls, *arguments: Any) -> Self:
        """The server that OFFTAKE_TEST_<NAME> points at, or else a new one."""
        variable = f"OFFTAKE_TEST_{cls.__name__.upper()}"
        server = cls(*arguments, address=os.environ.get(variable) or None)
        if server.external and (ca := os.environ.get(f"{variable}_CA")):
            server.ca = Path(ca)
        return server

    def __enter__(self) -> Self:
        if self.external:
            return self
        # Not under pytest's own temporary directory, which a system user cannot enter.
        self.directory = Path(tempfile.mkdtemp(prefix=f"offtake-{type(self).__name__.lower()}-"))
        atexit.register(self.close)
        try:
            self._hand_over()
            self._prepare()
            self._hand_over()
            self.start()
            self._provision()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Return once the server answers, on the same port and data as before."""
        self._require_own()
        if self._process is not None:
            return
        with (self.directory / "log").open("wb") as log:
            self._process = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self._environment(),
                **self._as_owner(),
            )
        self._wait_until_ready()

    def stop(self) -> None:
        """Shut down cleanly, keeping the data."""
        self._end(self.stop_signal)

    def kill(self) -> None:
        """Crash, keeping the data."""
        self._end(signal.SIGKILL)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Its sockets stay open, and nothing answers. Only for a server of one process."""
        process = self._process
        assert process is not None
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        if not self.external:
            atexit.unregister(self.close)
            self.kill()
            shutil.rmtree(self.directory, ignore_errors=True)

    def log(self) -> str:
        """What the server has printed since its last start."""
        return (self.directory / "log").read_text(errors="replace")

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @abstractmethod
    def _attach(self, address: str) -> None:
        """Take the host, port and login of a server that is already running."""

    @abstractmethod
    def _command(self) -> list[str]:
        """What runs the server in the foreground."""

    def _prepare(self) -> None:  # noqa: B027
        """Fill the directory, before the first start."""

    def _provision(self) -> None:  # noqa: B027
        """Finish setting up, after the first start."""

    def _environment(self) -> dict[str, str]:
        return {}

    def _ready(self) -> bool:
        """Asked once the port is open."""
        return True

    def _wait_until_ready(self) -> None:
        assert self._process is not None
        deadline = time.monotonic() + START_SECONDS
        while not (is_listening(self.port) and self._ready()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log()[-4000:]}")
            time.sleep(0.05)

    def _end(self, how: signal.Signals) -> None:
        self._require_own()
        process, self._process = self._process, None
        if process is None:
            return
        process.send_signal(how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()
        process.wait()

    def _require_own(self) -> None:
        if self.external:
            raise RuntimeError(f"This needs a private server: use `with {type(self).__name__}()`.")

    def _as_owner(self) -> dict[str, Any]:
        """Options for `subprocess` that run a program as the owner of the directory."""
        if self.system_user is None or os.geteuid() != 0:
            return {"cwd": self.directory}
        user = pwd.getpwnam(self.system_user)
        return {
            "cwd": self.directory,
            "user": user.pw_uid,
            "group": user.pw_gid,
            "extra_groups": [],
        }

    def _hand_over(self) -> None:
        if "user" in (owner := self._as_owner()):
            for path in [self.directory, *self.directory.rglob("*")]:
                os.chown(path, owner["user"], owner["group"])
