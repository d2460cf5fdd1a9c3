"""Rows that wait in a temporary file until it is known that they will do."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import file_digest
from typing import Any, Self

from anyio import to_thread

from offtake.destinations.iceberg.files import DataFile
from offtake.engine.read import Block, Emit
from offtake.formats.arrow.iceberg import stored_schema
from offtake.formats.arrow.spool import temporary_writes
from offtake.model.limits import MIB
from offtake.model.manifest import Blob, Reading
from offtake.model.mirror_columns import MirrorColumns


class Spill:
    """An object in a file that has no name. Masks have been applied to it, as to any."""

    def __init__(self) -> None:
        self.rows = 0
        with temporary_writes():
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 - see `__exit__`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a full disk was reported by the write
            self.file.close()

    async def emit(self, block: Block) -> None:
        self.rows += block.rows
        await to_thread.run_sync(self._write, block.data)

    async def digest(self) -> str:
        self.file.seek(0)
        return (await to_thread.run_sync(file_digest, self.file, "sha256")).hexdigest()

    async def send(self, emit: Emit) -> None:
        self.file.seek(0)
        rows = self.rows
        while self.rows and (data := await to_thread.run_sync(self.file.read, 4 * MIB)):
            await emit(Block(data, rows))
            rows = 0

    def _write(self, data: bytes) -> None:
        with temporary_writes():
            self.file.write(data)
            self.file.flush()


@dataclass
class HeldFile:
    spill: Spill
    reading: Reading
    before: MirrorColumns  # those that it was written to lie beside

    @cached_property
    def columns(self) -> MirrorColumns:
        return self.before.evolved(self.reading.types or ())

    @property
    def rows(self) -> int:
        return self.spill.rows

    def open(self) -> DataFile:
        return DataFile(self.spill.file, Blob(path="A temporary file", size_bytes=0, sha256=""))

    def tables(self, columns: MirrorColumns) -> Iterator[Any]:
        if self.rows:
            yield from (rows for rows, _ in self.open().groups(stored_schema(columns)))
