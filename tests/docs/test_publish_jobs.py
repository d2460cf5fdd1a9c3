"""The commands of "Publish jobs and syncs from another system". tests/cluster runs its kcat."""

import os
import sys
from functools import partial
from pathlib import Path

import anyio

from tests.cluster.process import PATIENCE, Process
from tests.docs.manual import DOCS, ROOT, blocks, shell, text_of
from tests.intake.harness import TOKEN
from tests.servers.ports import free_port
from tests.service_sync.conftest import idle, logs, service
from tests.waiting import eventually

__all__ = ["idle", "logs", "service"]

PAGE = DOCS / "how-to/publish-jobs.md"


async def test_a_sync_is_asked_for_told_of_and_run_again(service, tmp_path):
    _kcat, post, receive, again = blocks(PAGE, "sh")
    (receiver,) = blocks(PAGE, "python")
    assert receiver == text_of(ROOT / "examples/http/receiver.py")
    port = str(free_port())  # only this differs, as the page's may be taken
    (tmp_path / "receiver.py").write_text(receiver.replace("8000", port))
    env = {"OFFTAKE_URL": service.url, "OFFTAKE_API_TOKEN": TOKEN}
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    await service.apply()

    script = f"cd {tmp_path}; exec >told; {receive}"
    process = Process(["sh", "-ec", script], env | {"PATH": path}, tmp_path / "log")
    try:
        for block, times in ((post.replace("8000", port), 1), (again, 2)):
            await anyio.to_thread.run_sync(partial(shell, block, tmp_path, **env))
            told = tmp_path / "told"
            await eventually(lambda: told.read_text().count("\n") == times, PATIENCE)  # noqa: B023
    finally:
        process.kill()
    assert told.read_text() == "nightly-42 offtake.job.completed\nNone offtake.job.completed\n"
