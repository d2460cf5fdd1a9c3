"""From a place, as a user writes it, to the destination there: a folder, or `s3://bucket/prefix`."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from offtake.destinations.folder import FolderSink
from offtake.destinations.proof import Pem, Sign, signer
from offtake.engine.ports import Sink
from offtake.engine.watch import OnWait
from offtake.model.errors import InvalidInput
from offtake.store.disk import local_path
from offtake.store.location import is_url, open_store
from offtake.store.port import Store

Location = str | os.PathLike[str]

_FILE_ENDINGS = (
    *(".ndjson", ".jsonl", ".json", ".csv", ".tsv", ".txt", ".parquet", ".pq", ".arrow", ".avro"),
    *(".xlsx", ".db", ".sqlite", ".duckdb", ".sql", ".gz", ".zst", ".zip", ".tar", ".tgz"),
)


class Destination(Sink, Protocol):
    sign: Sign | None

    @property
    def shelf(self) -> Store:
        """For objects that are to outlive a run. Any commit clears it. Call `reserve` first."""

    def unshelve(self, path: str, key: str, size_bytes: int) -> None:
        """Stage an object that is on the shelf. An abort leaves it there."""

    async def clear_shelf(self) -> None: ...

    async def reserve(self, paths: Iterable[str]) -> None:
        """Refuse now, before any row is read, what `open` would."""


@asynccontextmanager
async def open_destination(
    out: Location, on_wait: OnWait = lambda text: None, *, sign: Pem | Sign | None = None
) -> AsyncIterator[Destination]:
    """Mends what a stopped run left there. What was not committed is removed on the way out."""
    out = os.fspath(out)
    check_out(out)
    if is_url(out):
        # Loaded late, as a run to a folder has no use for claims or verification.
        from offtake.destinations.prefix import PrefixSink

        async with (
            open_store(out) as store,
            PrefixSink(store, out, on_wait, signer(sign)) as prefix,
        ):
            yield prefix
    else:
        async with FolderSink(local_path(out), sign=sign) as folder:
            yield folder


def check_out(out: str) -> None:
    """Refuse a name that was plainly not meant for a folder, rather than make one of it."""
    if not out:
        raise InvalidInput("--out is empty.", fix="Give a folder, or s3://bucket/prefix.")
    if out in ("-", "/dev/stdout"):
        raise InvalidInput(
            f"--out takes a folder, and {out} stands for stdout.",
            fix="Give a folder. To print rows, use `offtake run --direct` or `offtake preview`.",
        )
    if out.lower().startswith("s3:") and not is_url(out):
        raise InvalidInput("--out is not a whole S3 address.", fix="Write s3://bucket/prefix.")
    # A bucket's own name may end like a file's.
    name = "".join(out.split("/", 3)[3:]) if is_url(out) else out
    if name.lower().endswith(_FILE_ENDINGS) and (is_url(out) or not local_path(out).is_dir()):
        raise InvalidInput(
            f"--out takes a folder, but this name ends in {Path(name).suffix}, like a file's.",
            fix="Give a folder: each table gets its own file there. For a folder of that very"
            " name, end it with /.",
        )
