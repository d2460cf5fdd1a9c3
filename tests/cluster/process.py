"""One `offtake` process, with its log in a file."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.waiting import eventually

OFFTAKE = (sys.executable, "-m", "offtake_cli")
# Generous, as it only bounds a test that is failing.
PATIENCE = 120


def environment(settings):
    """This process's variables, without any that would point Offtake somewhere else."""
    ours = ("OFFTAKE_", "ENGINE_", "AWS_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return inherited | {name: str(value) for name, value in settings.items()}


class Process:
    def __init__(self, command, settings, log: Path):
        self.log = log
        with log.open("wb") as out:
            self._process = subprocess.Popen(
                command,
                env=environment(settings),
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )

    @property
    def pid(self):
        return self._process.pid

    @property
    def exit_code(self):
        return self._process.poll()

    @property
    def alive(self):
        return self.exit_code is None

    def logged(self, event):
        """The log's lines of this event."""
        lines = self.log.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{") and event in line]
        return [entry for entry in entries if entry.get("event") == event]

    async def started(self):
        await eventually(lambda: self.logged("started") or not self.alive, PATIENCE)
        assert self.alive, self.log.read_text()
        return self

    async def ended(self):
        await eventually(lambda: not self.alive, PATIENCE)
        return self.exit_code

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def peak_memory(self):
        """In bytes. Needs Linux."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
