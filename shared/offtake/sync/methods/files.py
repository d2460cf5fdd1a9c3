"""The rows of a table's new and changed files, found by key and ETag."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import compress
from typing import Any, cast

from anyio.to_thread import run_sync

from offtake.connectors.files.connector import FileSetConnector
from offtake.connectors.files.place import FileObject
from offtake.connectors.files.table import FileOptions, FileTable
from offtake.engine.batch import Batch, Take
from offtake.engine.ports import Connector, Outlet
from offtake.engine.read import read_step
from offtake.model.connection import Connection
from offtake.model.errors import ReadFailed
from offtake.model.lake import TableState
from offtake.model.manifest import Reading
from offtake.model.plan import Step
from offtake.sync.masks import cover_of
from offtake.sync.methods.base import Method, Outcome, Resumed
from offtake.sync.reader import InputReader
from offtake.sync.scope import GONE
from offtake.sync.window import ALWAYS, Window, WindowRow, digest, open_window


@dataclass(frozen=True)
class _ChosenFiles:
    """Stands in for a connector, and reads only these of a table's files."""

    connector: FileSetConnector[Any]
    files: Sequence[FileObject]
    known: frozenset[str]
    rows: Counter[str] | None

    async def read(self, step: Step, out: Outlet) -> Reading:
        return await self.connector.read_objects(step, self.files, out, self.known, self.rows)


class FilesMethod(Method):
    async def read(self, reader: InputReader, take: Take) -> Outcome:
        step, label, state = self.table.step, self.table.step.label, self.table.state
        listing = await reader.listing(step)
        files, left_out = listing.files, listing.warnings(label)
        if not (files or state.file):
            return Outcome(replace(state, fields=()), (f"{label} has no file yet.", *left_out))
        connector = reader.file_connector(await reader.connection(step))
        async with open_window(reader.landing, cover_of(self.table)) as window:
            if state.file:
                await window.load(state.file)
            rows = [WindowRow(_digest(file.key), _digest(file.etag), ALWAYS) for file in files]
            known = set(compress(files, await run_sync(window.knows, rows)))
            touched = list(compress(files, await run_sync(window.admit, rows)))
            added = [file for file in touched if file not in known]
            again = await _with_new_content(connector, [f for f in touched if f in known], window)
            new, old, warnings = sorted(added + again), sorted(known.difference(again)), []
            if again:
                more = f", like {len(again) - 1:,} more," if len(again) > 1 else ""
                first = again[0].key
                warnings = [f"In {label}, {first!r}{more} changed, so all its rows landed again."]
            afresh = not await self._reads_as_before(reader, old)
            if afresh:
                new, state = files, replace(state, since=reader.target.number, outline=None)
            if afresh and old:
                warnings = [f"The reading options of {label} changed, so all of it landed again."]
            reading = Reading(fields=())
            if new:
                reading = await self._read(reader, connector, new, take, afresh=afresh)
            if touched:
                # After the read, which has fetched their bytes.
                await _with_new_content(connector, added, window)
                state = replace(state, file=await window.save(reader.target, step.path))
        state = replace(state, fields=reading.fields)
        return Outcome(state, (*reading.warnings, *warnings, *left_out))

    async def read_all(self, reader: InputReader, take: Take, changes: Outcome) -> Outcome:
        return await self._read_afresh(reader, take)

    def _go_on(self, before: TableState) -> Resumed:
        now = self.table.state
        if before.file and before.scope not in (now.scope, GONE):
            raise ReadFailed(
                f"The fields or filters of {self.table.step.label} changed, and rows in files have"
                " no key to say which have landed.",
                fix=f"To land every file again, sync with --full --table {now.output}.",
            )
        old = None if before.options == self.table.state.options else before.options
        return Resumed(replace(self._holding(before), old_options=old))

    async def _read(
        self,
        reader: InputReader,
        connector: FileSetConnector[Any],
        files: Sequence[FileObject],
        take: Take,
        *,
        afresh: bool = False,
        rows: Counter[str] | None = None,
    ) -> Reading:
        state = self.table.state
        known = frozenset(column.name for column in state.fields if state.file and not afresh)
        only = cast(Connector, _ChosenFiles(connector, files, known, rows))
        return await read_step(only, self.table.step, take, reader.limits.max_row_bytes)

    async def _reads_as_before(self, reader: InputReader, files: Sequence[FileObject]) -> bool:
        """Whether today's options leave these files' rows as they landed.

        One that was set for the sake of a new file, such as `delimiter`, must not double the rest.
        """
        table = self.table
        if table.old_options is None:
            return True
        old = FileTable.as_recorded(table.old_options)

        async def outcome(connection: Connection) -> object:
            rows = sha256()

            async def take(batch: Batch) -> None:
                await run_sync(lambda: rows.update(batch.ndjson()))

            reading = await self._read(reader, reader.file_connector(connection), files, take)
            # A model or Parquet sees types that the rows' text does not show.
            return rows.digest(), None if table.lands_as_is else reading.fields

        now = await reader.connection(table.step)
        before = now.model_copy(
            update={"tables": {table.step.relation: old}, "options": FileOptions()}
        )
        with suppress(ReadFailed):  # if it is the new options' fault, the real read says so
            return bool(files) and await outcome(before) == await outcome(now)
        return False


async def _with_new_content(
    connector: FileSetConnector[Any], files: Sequence[FileObject], window: Window
) -> list[FileObject]:
    """An ETag changes with the same bytes too: by a copy or a chmod, or an upload in parts."""
    if not files:
        return []
    contents = zip(files, await connector.digests(files), strict=True)
    # No file's key has a NUL, so these rows cannot clash with those that hold the ETags.
    rows = [WindowRow(_digest(f"\0{file.key}"), digest(data), ALWAYS) for file, data in contents]
    return list(compress(files, await run_sync(window.admit, rows)))


def _digest(text: str) -> bytes:
    return digest(text.encode(errors="surrogateescape"))
