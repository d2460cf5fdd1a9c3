"""The tables, on disk, and how far into the outcomes topic they reach.

That topic is kept for ever and every event on it is signed, so it is the tables' changelog. One of
their own would be unsigned, and would split the tables among processes. Rows and offsets commit
together, so after a crash the two agree.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple
from datetime import date
from itertools import count
from pathlib import Path

import msgspec
from prometheus_client import Counter

from offtake.history.checks import doubt
from offtake.history.timeline import CHANGES, Entry, JobEvent, Timeline, read_event
from offtake.history.usage import COUNTED, Usage, added_by
from offtake.keys import Keyring
from offtake.model.errors import WriteFailed

MESSAGES = Counter("offtake_audit_messages", "Messages read from the outcomes topic.", ["verdict"])
BELIEVED = ("folded", "repeated")

# A later schema takes another name, and folds the topic again.
_FILE = "tables-v1-{}.db"
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS subjects (
    tenant TEXT, is_change INTEGER, id TEXT, echo BLOB, PRIMARY KEY (tenant, id)
);
CREATE INDEX IF NOT EXISTS subjects_by_kind ON subjects (tenant, is_change, id);
CREATE TABLE IF NOT EXISTS events (tenant TEXT, subject TEXT, id TEXT, type TEXT, entry BLOB);
CREATE INDEX IF NOT EXISTS events_by_id ON events (tenant, subject, id);
CREATE TABLE IF NOT EXISTS usage (
    tenant TEXT, day TEXT, name TEXT, jobs INTEGER, rows INTEGER, bytes INTEGER, failures INTEGER,
    PRIMARY KEY (tenant, day, name)
);
CREATE TABLE IF NOT EXISTS places (part INTEGER PRIMARY KEY, last INTEGER, sha256 BLOB);
CREATE TABLE IF NOT EXISTS verdicts (verdict TEXT PRIMARY KEY, messages INTEGER);
CREATE TABLE IF NOT EXISTS keys (pem TEXT PRIMARY KEY);
COMMIT;
"""
_ADD_USAGE = """
INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    jobs = jobs + excluded.jobs, rows = rows + excluded.rows, bytes = bytes + excluded.bytes,
    failures = failures + excluded.failures
"""
_ADD_VERDICT = (
    "INSERT INTO verdicts VALUES (?, 1) ON CONFLICT DO UPDATE SET messages = messages + 1"
)
_decoder = msgspec.msgpack.Decoder(Entry)


class Tables:
    def __init__(self, database: sqlite3.Connection, keys: Keyring) -> None:
        self._database = database
        self._keys = keys
        # By partition: the next offset to fold, and the one to reach before anything is served.
        self.offsets: dict[int, int] = {}
        self.backlog: dict[int, int] | None = None

    def last_folded(self) -> list[tuple[int, int, bytes]]:
        """Each partition, with the offset and the SHA-256 of its last message."""
        return self._database.execute("SELECT * FROM places").fetchall()

    def resume(self, *, same_topic: bool) -> None:
        """Go on from where the last process stopped, unless what it left cannot be right."""
        run = self._database.execute
        pems = [[self._keys.signing_key(each, None).public().pem()] for each in self._keys.versions]
        has_new_key = self._database.executemany("INSERT OR IGNORE INTO keys VALUES (?)", pems)
        ignored = run("SELECT 1 FROM verdicts WHERE verdict IN ('forged', 'unknown_key')")
        if not same_topic:
            for table in ("subjects", "events", "usage"):
                run(f"DELETE FROM {table}")
        if not same_topic or (has_new_key.rowcount and ignored.fetchall()):
            run("DELETE FROM places")
            run("DELETE FROM verdicts")
        self.save()
        self.offsets = {partition: last + 1 for partition, last, _ in self.last_folded()}
        for verdict, messages in run("SELECT * FROM verdicts"):
            MESSAGES.labels(verdict).inc(messages)

    @property
    def caught_up(self) -> bool:
        return self.backlog is not None and all(
            self.offsets.get(partition, 0) >= end for partition, end in self.backlog.items()
        )

    def fold(self, partition: int, offset: int, value: bytes) -> str:
        """Idempotent. Returns what became of the message."""
        try:
            verdict = self._fold(value)
            place = (partition, offset, hashlib.sha256(value).digest())
            self._database.execute("INSERT OR REPLACE INTO places VALUES (?, ?, ?)", place)
            self._database.execute(_ADD_VERDICT, [verdict])
        except Exception:
            self._database.close()  # so that half of a message is never saved
            raise
        self.offsets[partition] = offset + 1
        MESSAGES.labels(verdict).inc()
        return verdict

    def save(self) -> None:
        self._database.commit()

    def _fold(self, value: bytes) -> str:
        told = read_event(value)
        if (kind := doubt(self._keys, value, told)) or told is None:
            return str(kind)
        run, entry, job = self._database.execute, told.entry, (told.tenant, told.job_id)
        query = "SELECT entry FROM events WHERE tenant = ? AND subject = ? AND id = ?"
        known = [_decoder.decode(row) for (row,) in run(query, (*job, entry.id))]
        if entry not in known:
            packed = msgspec.msgpack.encode(entry)
            run("INSERT INTO events VALUES (?, ?, ?, ?, ?)", (*job, entry.id, entry.type, packed))
        if known:
            return "repeated"
        subject = (told.tenant, entry.type in CHANGES, told.job_id, told.echo)
        run("INSERT OR IGNORE INTO subjects VALUES (?, ?, ?, ?)", subject)
        # Only these need others of their job, and a job has one of each.
        timeline = self.timeline(*job, only=COUNTED) if entry.type in COUNTED else None
        for day, name, added in added_by(entry, timeline or Timeline(told)):
            run(_ADD_USAGE, (told.tenant, day.isoformat(), name, *astuple(added)))
        return "folded"

    def timeline(self, tenant: str, job_id: str, only: tuple[str, ...] = ()) -> Timeline | None:
        query = """
            SELECT echo, entry FROM subjects AS s JOIN events AS e
            ON e.tenant = s.tenant AND e.subject = s.id WHERE s.tenant = ? AND s.id = ?
        """
        query += f" AND type IN ({', '.join('?' * len(only))})" if only else ""
        timeline = None
        for echo, row in self._database.execute(
            f"{query} ORDER BY e.rowid", (tenant, job_id, *only)
        ):
            entry = _decoder.decode(row)
            timeline = timeline or Timeline(JobEvent(tenant, job_id, echo, entry))
            timeline.fold(entry)
        return timeline

    def timelines(
        self, tenant: str, before: str | None, limit: int, *, changes: bool = False
    ) -> Iterator[Timeline]:
        """By falling id, which is newest first."""
        query = "SELECT id FROM subjects WHERE tenant = ? AND is_change = ? AND id < ?"
        values = (tenant, changes, "\U0010ffff" if before is None else before, limit)
        ids = self._database.execute(f"{query} ORDER BY id DESC LIMIT ?", values).fetchall()
        return filter(None, (self.timeline(tenant, job_id) for (job_id,) in ids))

    def usage(self, tenant: str, since: date, until: date) -> Iterator[tuple[str, str, Usage]]:
        query = "SELECT * FROM usage WHERE tenant = ? AND day BETWEEN ? AND ? ORDER BY day, name"
        rows = self._database.execute(query, (tenant, since.isoformat(), until.isoformat()))
        return ((day, name, Usage(*counts)) for _, day, name, *counts in rows.fetchall())


@contextmanager
def open_tables(folder: Path, keys: Keyring) -> Iterator[Tables]:
    """The first file that no other process holds, so that several can share a home."""
    try:
        folder.mkdir(exist_ok=True)
        for number in count():
            with closing(sqlite3.connect(folder / _FILE.format(number), timeout=0)) as database:
                if _take(database):
                    yield Tables(database, keys)
                    return
    except (OSError, sqlite3.Error) as error:
        raise WriteFailed(
            f"The audit service's tables in {folder} cannot be used: {error}.",
            fix="Free some space, or delete the folder: the topic is then folded again.",
        ) from None


def _take(database: sqlite3.Connection) -> bool:
    try:
        database.executescript(_SCHEMA)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            return False
        raise
    return True
