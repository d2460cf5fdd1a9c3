"""Events gathered by job in a temporary file, so that memory holds one job at a time."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from datetime import UTC, datetime, timedelta
from uuid import UUID

import msgspec

from offtake.bus.port import Bus, Message, Topic
from offtake.history.timeline import JobEvent, Timeline, read_event
from offtake.model.errors import WriteFailed
from offtake.model.event import HistoryVouched

# How far apart the clocks of two hosts may be.
CLOCK_SKEW = timedelta(minutes=10)
EPOCH = datetime.fromtimestamp(0, UTC)

# Decides whether a message, with its event if it holds one, is kept.
Admit = Callable[[Message, JobEvent | None], bool]

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE events (
    job TEXT, tenant TEXT, seq INTEGER, at REAL, event BLOB, digest TEXT, place TEXT
);
CREATE TABLE vouched (digest TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX by_job ON events (job, tenant, seq, at);
"""
_UNPROVED = "FROM events WHERE digest IS NOT NULL AND digest NOT IN vouched"
_decoder = msgspec.msgpack.Decoder(JobEvent)


def began(job_id: str) -> datetime | None:
    """When a job was admitted, which its id says."""
    try:
        parsed = UUID(job_id)
        return EPOCH + timedelta(milliseconds=parsed.int >> 80) if parsed.version == 7 else None
    except (ValueError, OverflowError):
        return None


def place_of(message: Message) -> str:
    return f"partition {message.partition}, offset {message.offset}"


class EventSpool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # Whether the unsigned past has been listed; and the tenants that never had one.
        self._has_vouch = False
        self._always_signed: set[str] = set()

    async def fill(self, bus: Bus, since: datetime | None, admit: Admit) -> None:
        """Gather every job that has an event since then, with its earlier events too."""
        async with aclosing(bus.replay(Topic.OUTCOMES, since)) as messages:
            async for message in messages:
                event = read_event(message.value)
                if admit(message, event) and event:
                    self._add(event, message)
        if since is None or (start := self._earliest()) is None or start >= since:
            return
        since_ms = int(since.timestamp() * 1000)
        async with aclosing(bus.replay(Topic.OUTCOMES, start)) as messages:
            async for message in messages:
                event = read_event(message.value) if message.timestamp_ms < since_ms else None
                if event and self.holds(event.tenant, event.job_id) and admit(message, event):
                    self._add(event, message)

    def is_empty(self) -> bool:
        return self._database.execute("SELECT 1 FROM events LIMIT 1").fetchone() is None

    def holds(self, tenant: str, job_id: str, seq: int = 0) -> bool:
        """Whether it has an event of the job, from that `seq` on."""
        query = "SELECT 1 FROM events WHERE job = ? AND tenant = ? AND seq >= ? LIMIT 1"
        return self._database.execute(query, (job_id, tenant, seq)).fetchone() is not None

    def is_vouched(self, digest: str) -> bool:
        query = "SELECT 1 FROM vouched WHERE digest = ?"
        return self._database.execute(query, (digest,)).fetchone() is not None

    def unsigned(self) -> Iterator[JobEvent]:
        """The events with no signature for which nobody has vouched."""
        return (
            _decoder.decode(row) for (row,) in self._database.execute(f"SELECT event {_UNPROVED}")
        )

    def drop_unsigned(self, *, has_hmacs: bool) -> Iterator[tuple[JobEvent, str]]:
        """Remove those that cannot be believed, and give each with its place on the topic.

        A checked HMAC will do for as long as the event may be an older Offtake's.
        """
        doubted, tenants = _UNPROVED, []
        if has_hmacs and not self._has_vouch:
            doubted += " AND tenant IN (SELECT value FROM json_each(?))"
            tenants = [msgspec.json.encode(self._always_signed).decode()]
        for event, place in self._database.execute(f"SELECT event, place {doubted}", tenants):
            yield _decoder.decode(event), place
        self._database.execute(f"DELETE {doubted}", tenants)

    def timelines(self) -> Iterator[Timeline]:
        """Oldest first."""
        jobs = "SELECT job, tenant FROM events GROUP BY job, tenant ORDER BY min(at), job"
        of_job = "SELECT event FROM events WHERE job = ? AND tenant = ? ORDER BY seq, rowid"
        for job in self._database.execute(jobs):
            events = [_decoder.decode(row) for (row,) in self._database.execute(of_job, job)]
            timeline = Timeline(events[0])
            for event in events:
                timeline.fold(event.entry)
            yield timeline

    def _add(self, event: JobEvent, message: Message) -> None:
        entry, packed = event.entry, msgspec.msgpack.encode(event)
        row = (event.job_id, event.tenant, entry.seq, entry.time.timestamp(), packed)
        unsigned = (event.digest, event.digest and place_of(message))
        self._database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", row + unsigned)
        if event.digest:
            return
        if entry.type == HistoryVouched.type and isinstance(
            listed := entry.data.get("digests"), list
        ):
            self._has_vouch = True
            rows = ([str(digest)] for digest in listed)
            self._database.executemany("INSERT OR IGNORE INTO vouched VALUES (?)", rows)
        elif entry.seq == 1 and entry.data.get("first"):
            self._always_signed.add(event.tenant)

    def _earliest(self) -> datetime | None:
        """A time before which none of these jobs has an event."""
        jobs = self._database.execute("SELECT job, min(seq) FROM events GROUP BY job, tenant")
        # A rejection's id holds no time, but it has only the one event.
        starts = (began(job_id) or (EPOCH if first > 1 else None) for job_id, first in jobs)
        start = min(filter(None, starts), default=None)
        return start and max(EPOCH, start - CLOCK_SKEW)


@contextmanager
def open_spool() -> Iterator[EventSpool]:
    try:
        # With no name, SQLite keeps the database in a private file that goes with the process.
        with closing(sqlite3.connect("")) as database:
            database.executescript(_SCHEMA)
            yield EventSpool(database)
    except sqlite3.OperationalError as error:
        raise WriteFailed(
            f"The events could not be sorted in a temporary file: {error}.",
            fix="Set TMPDIR to a folder with room, or narrow the range with --since.",
        ) from None
