"""One pass over the log: what changed in the watched tables, and where the next pass begins.

A transaction is written to the log before readers can see it. So keys are gathered up to the log's
end, but the position moves only as far as the first transaction that the snapshot may have missed:

    last position      new position                   the end, after the snapshot
         | seen | seen | in doubt | seen | too new |

A position names its event's checksum as well as its place. A log that was reset, restored or
replaced may come to have the same place again, but not with that event.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from offtake.connectors.mysql.binlog import events, statements
from offtake.connectors.mysql.binlog.events import (
    BODY,
    MALFORMED,
    TYPE,
    UnreadableLog,
    size_and_end,
)
from offtake.connectors.mysql.binlog.gtids import GtidSet
from offtake.connectors.mysql.binlog.images import ACTIONS, AFTER_TABLE_ID, TableMap, mapped_name
from offtake.connectors.mysql.binlog.watches import Watch
from offtake.engine.capture import TRUNCATED
from offtake.model.base import Model

FIRST_EVENT = 4  # the offset, in each file
_OFFSETS = 2**32  # a huge transaction makes a file longer than its events' offsets can say
_BEGINNINGS = frozenset(
    (events.GTID, events.ANONYMOUS_GTID, events.TAGGED_GTID, events.MARIADB_GTID)
)
# What the server sends about the dump: formats, heartbeats, and MariaDB's start of encryption.
_UNPLACED = frozenset((events.FORMAT, 27, 41, 164))
# A stop; a commit; the text beside row events; lists of GTIDs; Group Replication's notes; a
# checkpoint. Then the values that go before a statement, which is itself a reason to read again.
_IDLE = frozenset((3, 16, 29, 160, 35, 163, 36, 37, 161, 5, 9, 11, 13, 14, 17))
_LOAD_DATA, _INCIDENT = 18, 26
_STATEMENT = "a change that was logged as a statement, which names no rows"
_MOST_MAPS = 4096
_xa_header = struct.Struct(f"<{BODY}x?4xII")


class LogPlace(NamedTuple):
    file: str
    offset: int

    @property
    def order(self) -> tuple[int, int]:
        return int(self.file.rpartition(".")[2]), self.offset


class BinlogPosition(Model):
    server: str
    event: LogPlace  # the last that needs no reading again
    checksum: int
    # By name: where each XA transaction begins that was prepared before it, and had not ended.
    prepared: Mapping[str, LogPlace]


@dataclass(frozen=True)
class Horizon:
    """What had finished committing before the snapshot was taken."""

    gtids: GtidSet | None  # on MySQL
    place: LogPlace  # on MariaDB, all before it,
    unfinished: frozenset[str] = frozenset()  # but for these XA transactions


class Displaced(Exception):
    """The position's event is not in its place."""


class LogScan:
    """Give it the events from `start`, until `done`. `fold` makes the names of one table equal."""

    def __init__(
        self,
        watches: Sequence[Watch],
        since: BinlogPosition | LogPlace,
        horizon: Horizon,
        end: LogPlace,
        fold: Callable[[str], str],
    ) -> None:
        self.start = since.event if isinstance(since, BinlogPosition) else since
        self.done = False
        self.prepared = dict(since.prepared) if isinstance(since, BinlogPosition) else {}
        # Where those begin that were prepared before `start`, and have committed since.
        self.committed: list[LogPlace] = []
        self._earlier = set(self.prepared.values())
        self._expected = since.checksum if isinstance(since, BinlogPosition) else None
        self._watches = watches
        self._horizon = horizon
        self._end = end
        self._fold = fold
        self._by_name: dict[tuple[str, str], list[Watch]] = defaultdict(list)
        for watch in watches:
            self._by_name[fold(watch.table[0]), fold(watch.table[1])].append(watch)
        self._maps: dict[bytes, list[tuple[Watch, TableMap]]] = {}
        self._by_id: dict[bytes, list[tuple[Watch, TableMap]]] = {}
        self._enter(self.start.file)
        self._reached = self.start.offset
        # A file, where an event ends in it, and the event: the newest, and the one that the
        # transaction in hand follows.
        self._last = self._boundary = (self._file, 0, b"")
        self._began = (self._file, 0)
        self._held: tuple[tuple[str, int, bytes], dict[str, LogPlace]] | None = None

    def take(self, stream: Iterable[bytes]) -> None:
        for event in stream:
            kind = event[TYPE]
            if kind in _UNPLACED:
                continue
            size, offset = size_and_end(event)
            if kind == events.ROTATE:
                self._rotate(event, is_logged=bool(offset))
            else:
                if offset:  # MariaDB 11.4 gives none inside a transaction
                    self._reached += (offset - self._reached) % _OFFSETS
                if self._expected is not None:
                    if self._expected != zlib.crc32(event):  # which covers its offset too
                        raise Displaced
                    self._expected = None
                elif kind in _BEGINNINGS:
                    self._begin(event, self._reached - size)
                elif kind not in _IDLE:
                    self._read(kind, event)
                if offset and self._reached < _OFFSETS:
                    self._last = self._file, self._reached, event
            if self._reached >= self._stop:
                if self._expected is not None:
                    raise Displaced
                self.done = True
                return

    def take_prepared(self, stream: Iterable[bytes]) -> None:
        """In place of `take`, for only the XA transaction that begins at `start`."""
        for event in stream:
            self.take([event])
            if self.prepared:
                self.done = True
            if self.done:
                return

    def position(self, server: str) -> BinlogPosition:
        (file, end, event), prepared = self._held or (self._last, self.prepared)
        if not event:
            raise UnreadableLog("a file with no list of earlier transactions")
        place = LogPlace(file, end - size_and_end(event)[0])
        return BinlogPosition(
            server=server, event=place, checksum=zlib.crc32(event), prepared=prepared
        )

    def _enter(self, file: str) -> None:
        self._file, self._reached = file, FIRST_EVENT
        self._stop, self._sure = _within(file, self._end), _within(file, self._horizon.place)

    def _rotate(self, event: bytes, *, is_logged: bool) -> None:
        file = event[BODY + 8 :].decode()
        if file == self._file:
            return
        if not is_logged:
            # A crash can lose the log's tail, and a server can be run for a while with no log.
            self._doubt("the server was restarted, and its binary log may have a gap")
        self._enter(file)

    def _begin(self, event: bytes, offset: int) -> None:
        self._boundary, self._began = self._last, (self._file, offset)
        if self._held:
            return
        if (gtids := self._horizon.gtids) is None:
            is_seen = offset < self._sure
        else:
            # GTIDs are on, which they could not be while an anonymous transaction went on.
            is_seen = event[TYPE] == events.ANONYMOUS_GTID or gtids.has(event)
        if not is_seen:
            self._hold()

    def _hold(self) -> None:
        self._held = self._held or (self._boundary, dict(self.prepared))

    def _read(self, kind: int, event: bytes) -> None:
        try:
            if kind in ACTIONS:
                self._rows(kind, event)
            elif kind == events.TABLE_MAP:
                self._map(event)
            elif kind in (events.QUERY, events.ZIPPED_QUERY):
                self._statement(*statements.statement_of(event))
            elif kind == events.XA_PREPARE:
                self._prepare(event)
            elif kind == events.PAYLOAD:
                for inner in events.events_within(event):
                    if inner[TYPE] not in _IDLE:
                        self._read(inner[TYPE], inner)
            elif kind == _LOAD_DATA:
                raise UnreadableLog(_STATEMENT)
            elif kind == _INCIDENT:
                raise UnreadableLog("the server's own note that it lost events")
            else:
                raise UnreadableLog(f"an event of the unknown type {kind}")
        except (UnreadableLog, *MALFORMED) as error:
            self._doubt(reason_for(error))

    def _map(self, event: bytes) -> None:
        description = event[AFTER_TABLE_ID:]
        if (maps := self._maps.get(description)) is None:
            if len(self._maps) > _MOST_MAPS:
                self._maps.clear()
            database, table, _ = mapped_name(event)
            name = self._fold(database.decode()), self._fold(table.decode())
            maps = self._maps[description] = []
            for watch in self._by_name.get(name, ()):
                try:
                    maps.append((watch, TableMap(event, watch.places)))
                except (UnreadableLog, *MALFORMED) as error:
                    watch.changes.reread(reason_for(error))
        self._by_id[event[BODY:AFTER_TABLE_ID]] = maps

    def _rows(self, kind: int, event: bytes) -> None:
        maps = self._by_id.get(event[BODY:AFTER_TABLE_ID])
        if maps is None:
            raise UnreadableLog("rows of a table that it does not name")
        for watch, table in maps:
            if watch.changes.wants_keys:
                try:
                    watch.see(ACTIONS[kind], table.images(event))
                except (UnreadableLog, *MALFORMED) as error:
                    watch.changes.reread(reason_for(error))
        if event[AFTER_TABLE_ID] & 1:  # the statement's last, which ends its maps
            self._by_id.clear()

    def _statement(self, database: bytes, text: bytes) -> None:
        if text == b"BEGIN":
            return
        if ending := statements.xa_ending(text):
            self._finish(*ending)
        elif statements.is_definition(text):
            truncates = text[:8].upper() == b"TRUNCATE"
            for watch in self._watches:
                if watch.changes.wants_keys and statements.may_name(text, database, *watch.table):
                    watch.changes.reread(
                        TRUNCATED if truncates else "a statement may have redefined it"
                    )
        elif not statements.HARMLESS.match(text):
            raise UnreadableLog(_STATEMENT)

    def _prepare(self, event: bytes) -> None:
        """Its rows are in the log here, but change the table only when it commits."""
        one_phase, first, second = _xa_header.unpack_from(event)
        if not one_phase:
            parts = event[_xa_header.size : _xa_header.size + first + second]
            self.prepared[statements.xa_name(parts, first)] = LogPlace(*self._began)

    def _finish(self, commits: bool, name: str) -> None:
        if name in self._horizon.unfinished:
            self._hold()
        began = self.prepared.pop(name, None)
        if commits and began is None:
            raise UnreadableLog("the commit of an XA transaction from before the first sync")
        if commits and began in self._earlier:
            self.committed.append(began)

    def _doubt(self, reason: str) -> None:
        for watch in self._watches:
            watch.changes.reread(reason)


def reason_for(error: Exception) -> str:
    return (
        f"the binary log has {error if isinstance(error, UnreadableLog) else 'a malformed event'}"
    )


def _within(file: str, place: LogPlace) -> float:
    """The place as an offset in this file, where it may be before or after them all."""
    own, other = LogPlace(file, 0).order[0], place.order[0]
    return place.offset if own == other else 0 if own > other else float("inf")
