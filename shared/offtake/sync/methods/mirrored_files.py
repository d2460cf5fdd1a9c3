"""Files that land in a mirror, where a changed or removed file's rows go.

Rows have nothing added that says which file they are from. But the mirror keeps them in the order
in which they landed, so a list of the files in that order, each with its count of rows, finds them:

    the ledger has    a 3    b 2    c 4      and b changes, so the mirror's rows 3 and 4 go
    it then has       a 3    c 4    b 5
"""

import struct
from collections import Counter
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from offtake.engine.batch import Take
from offtake.model.errors import Corrupt
from offtake.model.lake import StateFile
from offtake.model.manifest import Reading
from offtake.sync.masks import cover_of
from offtake.sync.methods.base import Outcome, ReadWhole, RowRuns
from offtake.sync.methods.files import FilesMethod
from offtake.sync.reader import InputReader
from offtake.sync.window import digest

_HEADER = b"offtake-ledger 1\n"
_ENTRY = struct.Struct("<16s16s16sQ")


class _LandedFile(NamedTuple):
    # These three are digests.
    key: bytes
    etag: bytes
    content: bytes
    rows: int


class MirroredFilesMethod(FilesMethod):
    async def read(self, reader: InputReader, take: Take) -> Outcome:
        step, state, cover = self.table.step, self.table.state, cover_of(self.table)
        if self.table.old_options is not None:
            raise ReadWhole("its reading options changed")
        listing = await reader.listing(step)
        left_out = listing.warnings(step.label)
        if not (listing.files or state.file):
            return Outcome(replace(state, fields=()), (f"{step.label} has no file yet.", *left_out))

        def named(data: str | bytes) -> bytes:
            plain = digest(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
            return cover.digest(plain) if cover else plain

        connector = reader.file_connector(await reader.connection(step))
        before = await _load(reader, state.file) if state.file else []
        files = {named(file.key): file for file in listing.files}
        kept = {each.key: each for each in before if each.key in files}
        # An ETag changes with the same bytes too: by a copy or a chmod, or an upload in parts.
        touched = [key for key, each in kept.items() if each.etag != named(files[key].etag)]
        contents = await connector.digests(files[key] for key in touched) if touched else []
        for key, content in zip(touched, contents, strict=True):
            kept[key] = kept[key]._replace(etag=named(files[key].etag))
            if kept[key].content != named(content):
                del kept[key]
        if before and not kept:
            raise ReadWhole("all its files changed or went")
        reading, rows, after = Reading(fields=()), Counter[str](), [*kept.values()]
        if new := sorted(file for key, file in files.items() if key not in kept):
            reading = await self._read(reader, connector, new, take, rows=rows)
            # After the read, which has fetched their bytes.
            for file, content in zip(new, await connector.digests(new), strict=True):
                key, count = named(file.key), rows[file.key]
                after.append(_LandedFile(key, named(file.etag), named(content), count))
        if after != before:
            state = replace(state, file=await _save(reader, f"{step.path}.state", after))
        runs, count = [], 0
        for each in before:
            if each.rows and each.key not in kept:
                runs.append((count, count + each.rows))
            count += each.rows
        return Outcome(
            replace(state, fields=reading.fields),
            (*reading.warnings, *left_out),
            dropped=RowRuns(runs, count) if runs else None,
        )


async def _load(reader: InputReader, file: StateFile) -> list[_LandedFile]:
    try:
        async with aclosing(reader.landing.read(file, file.sync_id, file.key_version)) as pieces:
            data = b"".join([piece async for piece in pieces])
    except Corrupt:
        data = b""
    if not data.startswith(_HEADER):
        raise ReadWhole("the list of its files was lost")
    return [*map(_LandedFile._make, _ENTRY.iter_unpack(data.removeprefix(_HEADER)))]


async def _save(reader: InputReader, path: str, files: Iterable[_LandedFile]) -> StateFile:
    async with reader.landing.stage(reader.target, path) as out:
        await out.write(_HEADER + b"".join(_ENTRY.pack(*each) for each in files))
    return StateFile(path=path, sync_id=reader.target.sync_id, **dict(out.staged()))
