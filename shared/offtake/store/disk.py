"""What every writer of local files needs. Each function blocks."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from offtake.model.errors import WriteFailed


def local_path(written: str) -> Path:
    """A shell leaves the `~` of `--out=~/x`. Unlike pathlib, this lets `~name` be a plain name."""
    return Path(os.path.expanduser(written))  # noqa: PTH111


@contextmanager
def writing_in(root: Path) -> Iterator[None]:
    """Raises WriteFailed in place of an OSError."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise WriteFailed(
            f"Could not write in {root}: {error.strerror}.",
            fix="Free some space, or write elsewhere."
            if full
            else "Check the folder's permissions, or write elsewhere.",
        ) from None


def write_durably(file: Path, data: bytes) -> None:
    with file.open("xb") as out:
        out.write(data)
        out.flush()
        os.fsync(out.fileno())


def replace_secret(file: Path, data: bytes) -> None:
    """Only its owner can read it, who finds the old bytes or the new, even after a crash."""
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(data)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(file)
    sync_folder(file.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
