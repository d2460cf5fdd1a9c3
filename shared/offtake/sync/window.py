"""What has landed: a fingerprint for each row that may be read again, kept on disk.

A row can commit late, with a cursor below one that a sync has already seen. So each read starts a
window before the cursor, and meets some rows again. With a lookback of 15 minutes:

    sync 1 reads    a 09:00    b 09:50    c 10:00
           lands    a, b, c
           keeps    b, c       the cursor is 10:00, so the next read starts at 09:45

    sync 2 reads    b 09:50    d 09:55    c 10:20
           lands    d, c       b has the fingerprint that was kept; d came late; c has changed
           keeps    c          the cursor is 10:20, so the next read starts at 10:05

A row is kept under its key. Rows with no key are kept under their fingerprint, with a count, so
that a third equal row lands when two have. A row with no cursor is in every window.
"""

import math
import os
import sqlite3
import struct
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from hashlib import sha256
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from anyio.to_thread import run_sync

from offtake.destinations.bronze import Landing, SyncTarget
from offtake.model.errors import Corrupt, WriteFailed
from offtake.model.lake import StateFile
from offtake.sync.records import STATE_HEADER

if TYPE_CHECKING:
    from offtake.sync.cover import Cover

# The position of a row that is in every window.
ALWAYS = math.inf

_RECORD = struct.Struct("<16s16sdQ")  # key, fingerprint, position, copies
_NONCE_BYTES = 16  # before the records of a table with masks, which are encrypted
_BATCH = 900  # old SQLite builds bind at most 999 values
_SAVE_RECORDS = 20_000
# `landed` and `seen` count the copies of a row with no key. Both are 0 for a row with one, which
# has a `slot` in memory instead, so that meeting it unchanged writes nothing.
_SCHEMA = """
    PRAGMA journal_mode = OFF; PRAGMA cache_size = -48000;
    CREATE TABLE rows (
        key BLOB PRIMARY KEY, print BLOB, position REAL, landed INT, seen INT, slot INT
    ) WITHOUT ROWID
"""
_FIND = "SELECT key, print, landed, seen, slot FROM rows WHERE key IN ({})"
_PUT = "INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)"
_NO_SLOT = -1
_ABSENT = (b"", 0, 0, _NO_SLOT)
# What a read found in a slot: the row that had landed, or a new one.
_UNCHANGED, _NEW = 1, 2
# Version 1 has the same records, but none for the further copies of a row with a key.
_UNCOUNTED_HEADER = b"offtake-window 1\n"


def digest(data: bytes) -> bytes:
    return sha256(data).digest()[:16]


class WindowRow(NamedTuple):
    key: bytes | None  # a digest, like the fingerprint
    fingerprint: bytes
    # Rounding keeps order, so comparing floats can keep a row too long but never drop it early.
    position: float


class Window:
    def __init__(
        self, database: sqlite3.Connection, landing: Landing, cover: "Cover | None"
    ) -> None:
        self._database = database
        self._cover = cover
        # A position is the cursor's value, so a masked cursor's is hidden in the database.
        self._hider = cover if cover and cover.hides_cursor else None
        self._landing = landing
        # What this read has found in each slot, or 0 if it has not met that key.
        self._met = bytearray()
        self._uncounted = False

    def admit(
        self, rows: Sequence[WindowRow], *, history: bool = False, copies: bool = False
    ) -> list[bool | None]:
        """Whether each row has yet to land. It counts as landed from then on.

        An API's id, or the key of a table that others inherit from, may stand for several rows at
        once. Each further one is kept like a row with no key, for as long as reads meet it. In a
        `history`, a key's later row replaces its earlier one.

        With `copies`, equal rows with one key are counted like those with none: an ObjectId and
        its own text are two keys that JSON spells alike. Without it they are one row that was
        sent twice. The answer is None for a copy that state of version 1 may or may not stand for.
        """
        rows = self._covered(rows)
        known = self._find([row.key or row.fingerprint for row in rows])
        differing = (r for r in rows if r.key in known and known[r.key][0] != r.fingerprint)
        known |= self._find([_version(row.key, row.fingerprint) for row in differing if row.key])
        changed, met = {}, self._met
        verdicts: list[bool | None] = []
        # By its place in `rows`: each further copy, and whether the first had landed.
        repeats: dict[int, tuple[WindowRow, bool]] = {}

        def put(
            key: bytes, held: bytes, position: float, landed: int, seen: int, slot: int
        ) -> None:
            known[key] = (held, landed, seen, slot)
            changed[key] = (key, held, position, landed, seen, slot)

        for key, fingerprint, position in rows:
            held, landed, seen, slot = known.get(key or fingerprint, _ABSENT)
            new, first = held != fingerprint, 0
            if key is None:
                new = seen >= landed
                put(fingerprint, fingerprint, position, landed, seen + 1, _NO_SLOT)
            elif not held:
                put(key, fingerprint, position, 0, 0, len(met))
                met.append(_NEW)
            elif not new:
                first = met[slot]
                met[slot] = first or _UNCHANGED
            elif history:
                put(key, fingerprint, position, 0, 0, slot)
            elif met[slot]:
                version = _version(key, fingerprint)
                new = version not in known
                _, landed, seen, _ = known.get(version, _ABSENT)
                first = seen and (_UNCHANGED if landed else _NEW)
                put(version, fingerprint, position, landed, 1, _NO_SLOT)
                put(key, held, ALWAYS, 0, 0, slot)  # the others are found only through it
            else:
                new = _version(key, fingerprint) not in known
                put(_version(key, held), held, position, 1, 0, _NO_SLOT)  # it may yet be met
                put(key, fingerprint, position, 0, 0, slot)
                met[slot] = _NEW if new else _UNCHANGED
            if copies and key and first:
                copy = WindowRow(None, digest(_version(key, fingerprint)), position)
                repeats[len(verdicts)] = (copy, first == _UNCHANGED)
            verdicts.append(new)
        self._put(sorted(changed.values()))
        if repeats:
            further = self.admit([copy for copy, _ in repeats.values()])
            for (place, (_, old)), verdict in zip(repeats.items(), further, strict=True):
                verdicts[place] = None if old and self._uncounted else verdict
        return verdicts

    def knows(self, rows: Sequence[WindowRow]) -> list[bool]:
        """Whether each row has landed, in any version."""
        keys = [row.key or row.fingerprint for row in self._covered(rows)]
        known = self._find(keys)
        return [key in known for key in keys]

    def close_read(self) -> None:
        """Make the rows admitted so far the past, as saving and loading would."""
        self._database.execute("UPDATE rows SET landed = seen, seen = 0 WHERE seen")
        self._met = bytearray(len(self._met))

    def clear(self) -> None:
        self._database.execute("DELETE FROM rows")
        self._uncounted = False

    async def load(self, file: StateFile) -> None:
        rest, begun, shown = b"", False, None
        try:
            async with aclosing(self._landing.read(file, file.sync_id, file.key_version)) as pieces:
                async for piece in pieces:
                    rest += piece
                    if not begun and len(rest) >= len(STATE_HEADER):
                        self._uncounted = rest.startswith(_UNCOUNTED_HEADER)
                        if not (self._uncounted or rest.startswith(STATE_HEADER)):
                            raise Corrupt(f"{file.key} is not state that this version can read.")
                        rest, begun = rest[len(STATE_HEADER) :], True
                    if begun and self._cover and not shown and len(rest) >= _NONCE_BYTES:
                        shown, rest = self._cover.stream(rest[:_NONCE_BYTES]), rest[_NONCE_BYTES:]
                    whole = len(rest) - len(rest) % _RECORD.size
                    records, rest = rest[:whole], rest[whole:]
                    await run_sync(self._insert, shown.update(records) if shown else records)
        except Corrupt as error:
            error.fix = "Restore it, or start afresh with --full or `offtake source state reset`."
            raise

    async def save(self, target: SyncTarget, name: str, floor: float = -math.inf) -> StateFile:
        """Stage what the next read needs. A keyless row that was not seen again has gone."""
        records = self._records(floor)

        def pack() -> bytes:
            return b"".join([_RECORD.pack(*each) for each in islice(records, _SAVE_RECORDS)])

        path = f"{name}.state"
        async with self._landing.stage(target, path) as out:
            await out.write(STATE_HEADER)
            hidden = None
            while data := await run_sync(pack):
                if self._cover and not hidden:  # only now, so that no rows leave just the header
                    await out.write(nonce := os.urandom(_NONCE_BYTES))
                    hidden = self._cover.stream(nonce)
                await out.write(hidden.update(data) if hidden else data)
        return StateFile(
            path=path, sync_id=target.sync_id, key_version=target.key_version, **dict(out.staged())
        )

    def _records(self, floor: float) -> Iterator[tuple[bytes, bytes, float, int]]:
        # SQLite sorts bytes above every number, so each hidden position passes this.
        found = self._database.execute(
            "SELECT key, print, position, seen FROM rows"
            " WHERE position >= ? AND (seen OR NOT landed)",
            [floor],
        )
        while rows := found.fetchmany(_SAVE_RECORDS):
            if self._hider:
                shown = zip(rows, self._hider.shown(row[2] for row in rows), strict=True)
                rows = [(*row[:2], at, row[3]) for row, at in shown if at >= floor]
            yield from rows

    def _put(self, rows: Sequence[tuple[Any, ...]]) -> None:
        if self._hider:
            hidden = self._hider.hidden((row[2], row[0]) for row in rows)
            rows = [(*row[:2], at, *row[3:]) for row, at in zip(rows, hidden, strict=True)]
        self._database.executemany(_PUT, rows)

    def _covered(self, rows: Sequence[WindowRow]) -> Sequence[WindowRow]:
        if self._cover is None:
            return rows
        keyed = self._cover.digest
        return [WindowRow(key and keyed(key), keyed(held), at) for key, held, at in rows]

    def _insert(self, records: bytes) -> None:
        rows = enumerate(_RECORD.iter_unpack(records), len(self._met))
        self._put([(*row, 0, slot) for slot, row in rows])
        self._met += bytes(len(records) // _RECORD.size)

    def _find(self, keys: list[bytes]) -> dict[bytes, tuple[bytes, int, int, int]]:
        return {
            key: (fingerprint, landed, seen, slot)
            for batch in _batches(sorted(keys))
            for key, fingerprint, landed, seen, slot in self._database.execute(
                _FIND.format(",".join("?" * len(batch))), batch
            )
        }


def _version(key: bytes, fingerprint: bytes) -> bytes:
    return digest(key + fingerprint)


def _batches(keys: list[bytes]) -> Iterator[list[bytes]]:
    return (keys[start : start + _BATCH] for start in range(0, len(keys), _BATCH))


@asynccontextmanager
async def open_window(landing: Landing, cover: "Cover | None" = None) -> AsyncIterator[Window]:
    try:
        # With no name, SQLite uses a private file that goes with the process.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(_SCHEMA)
            yield Window(database, landing, cover)
    except sqlite3.OperationalError:
        raise WriteFailed(
            "The temporary file of rows already landed could not be written.",
            fix="Free some space in the temporary folder, or set TMPDIR.",
        ) from None
