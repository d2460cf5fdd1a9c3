"""Which applied sources a folder answers for, so that applying it retires no others."""

import re
import socket
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from offtake.sources.files import Declared
from offtake.web.source_documents import Origin, SourceView


@dataclass(frozen=True)
class Project:
    """A repository is the same project in every checkout. Any other folder is its machine's."""

    name: str
    root: Path

    @classmethod
    def of(cls, folder: Path) -> Self:
        root = _git(folder, "rev-parse", "--show-toplevel")
        remote = root and _git(folder, "config", "--get", "remote.origin.url")
        if remote:
            return cls(_repository(remote), Path(root).resolve())
        return cls(socket.gethostname(), Path(folder.anchor))

    def origin(self, file: Path) -> Origin:
        return Origin(project=self.name, file=_placed(file).relative_to(self.root).as_posix())

    def orphans(
        self, folder: Path, declared: Sequence[Declared], applied: Iterable[SourceView]
    ) -> tuple[list[str], dict[str, Path]]:
        """Of the sources that `folder` no longer declares: those to retire, and those to keep.

        A file that is there and declares nothing is more likely a slip than a decision.
        """
        names = {each.source.name for each in declared}
        declaring = {_placed(each.file) for each in declared}
        retire, keep = [], {}
        for source in applied:
            if source.name in names or not source.origin or source.origin.project != self.name:
                continue
            file = self.root / source.origin.file
            if not file.is_relative_to(folder):
                continue
            if file in declaring or not (file.exists() or file.is_symlink()):
                retire.append(source.name)
            else:
                keep[source.name] = file
        return retire, keep


def _placed(file: Path) -> Path:
    """A linked file belongs to the folder that holds the link."""
    return file.parent.resolve() / file.name


def _repository(url: str) -> str:
    """The same over SSH and HTTPS, and without the token that a CI job's URL may hold."""
    place = re.sub(r"^(\w[\w+]*://)?(.*@)?", "", url).partition("?")[0]
    return re.sub(r":(\d+/)?", "/", place, count=1).rstrip("/").removesuffix(".git")


def _git(folder: Path, *arguments: str) -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(folder), *arguments]
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
    return ""
