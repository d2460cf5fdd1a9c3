"""The keys in pgoutput's messages (protocol 1), which arrive as the rows of a binary COPY."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from offtake.connectors.postgres.keys import SEPARATOR
from offtake.connectors.postgres.log.position import Visibility
from offtake.connectors.postgres.log.tables import capture_of
from offtake.engine.capture import TRUNCATED, Changes, Key

_HEADER_BYTES = 19
_ROW = struct.Struct("!hiB").unpack_from  # one field, its size, and the message's kind
_ROW_BYTES = 6
_BEGIN = struct.Struct("!QqI").unpack_from  # where the commit starts, its time, and its id
_NUMBER = struct.Struct("!I").unpack_from
_INSERT, _UPDATE, _DELETE, _TEXT, _UNCHANGED, _NEW = b"IUDtuN"
_SAY_NOTHING = b"COY"  # a commit, an origin, a type
_NO_KEY = "the log lacks the key of a row that changed"
_UNKNOWN = "the log holds a message that Offtake does not know"


@dataclass(eq=False)
class FollowedTable:
    """A table that wants keys, and what its last sync saw."""

    changes: Changes
    landed: Visibility
    keys: list[Key] = field(default_factory=list)


class KeyDecoder:
    def __init__(
        self, snapshot: Visibility, followed: Mapping[int, Sequence[FollowedTable]]
    ) -> None:
        """`followed` are by the oid of each table or partition."""
        self._snapshot = snapshot
        self._by_oid = followed
        self._all = list(dict.fromkeys(each for own in followed.values() for each in own))
        # By oid, each table with the places of its key's columns.
        self._layouts = defaultdict[int, list[tuple[FollowedTable, list[int]]]](list)
        self._xid = -1  # of the transaction at hand
        # For its last change: the oid, and who wants its keys, with how many values reach them.
        self._decided = -1
        self._due: list[tuple[FollowedTable, list[int], int]] = []
        self._rest, self._skip = b"", _HEADER_BYTES
        # Where the first commit starts that the snapshot cannot see.
        self.first_unseen: int | None = None

    def feed(self, chunk: bytes) -> None:
        data, at = self._rest + chunk, self._skip
        while at + _ROW_BYTES < len(data):
            _, size, kind = _ROW(data, at)
            if (end := at + _ROW_BYTES + size) > len(data):
                break
            at += _ROW_BYTES + 1
            if kind in (_INSERT, _UPDATE, _DELETE):
                self._change(data, at, kind)
            elif kind not in _SAY_NOTHING:
                self._other(data, at, kind)
            at = end
        self._rest, self._skip = data[at:], max(0, at - len(data))
        for table in self._all:
            if table.keys:
                table.changes.add(table.keys)
                table.keys = []

    def _is_due(self, table: FollowedTable) -> bool:
        xid = self._xid
        return self._snapshot.sees(xid) and not table.landed.sees(xid)

    def _change(self, data: bytes, at: int, kind: int) -> None:
        (oid,) = _NUMBER(data, at)
        if self._decided != oid:
            self._decided = oid
            self._due = [
                (table, places, max(places, default=0) + 1)
                for table, places in self._layouts[oid]
                if self._is_due(table) and table.changes.wants_keys
            ]
        for table, places, needed in self._due:
            if kind == _UPDATE and data[at + 4] != _NEW:
                # The old row comes first if its key changed, or is stored out of line.
                old, end = _values(data, at + 7, int.from_bytes(data[at + 5 : at + 7]))
                new, _ = _values(data, end + 3, needed, old)
                rows = [old, new]
            else:
                rows = [_values(data, at + 7, needed)[0]]
            for row in rows:
                key = [row[place] for place in places]
                if not key or None in key:
                    table.changes.reread(_NO_KEY)
                else:
                    table.keys.append(SEPARATOR.join(key))  # type: ignore[arg-type]

    def _other(self, data: bytes, at: int, kind: int) -> None:
        self._decided = -1
        if kind == ord("B"):
            lsn, _, xid = _BEGIN(data, at)
            self._xid = self._snapshot.widened(xid)
            if self.first_unseen is None and not self._snapshot.sees(self._xid):
                self.first_unseen = lsn
        elif kind == ord("R"):
            self._relation(data, at)
        elif kind == ord("T"):
            (count,) = _NUMBER(data, at)
            for oid in struct.unpack_from(f"!{count}I", data, at + 5):
                for table in filter(self._is_due, self._by_oid.get(oid, ())):
                    table.changes.reread(TRUNCATED)
        else:
            for table in self._all:
                table.changes.reread(_UNKNOWN)

    def _relation(self, data: bytes, at: int) -> None:
        """The columns of the changes that follow, as they were then."""
        (oid,) = _NUMBER(data, at)
        at = data.index(0, data.index(0, at + 4) + 1) + 2  # past two names and a setting
        count, at = int.from_bytes(data[at : at + 2]), at + 2
        identity = {}
        for place in range(count):
            end = data.index(0, at + 1)
            if data[at] & 1:
                identity[data[at + 1 : end].decode()] = place
            at = end + 9  # past its type and modifier
        self._layouts[oid] = []
        for table in self._by_oid.get(oid, ()):
            key = capture_of(table.changes.step).key
            places = [identity[name] for name in key] if identity.keys() >= set(key) else []
            self._layouts[oid].append((table, places))


def _values(
    data: bytes, at: int, count: int, old: Sequence[bytes | None] = ()
) -> tuple[list[bytes | None], int]:
    """A row's first values, and where they end. One that is left out as unchanged is `old`'s."""
    values: list[bytes | None] = []
    for place in range(count):
        if data[at] == _TEXT:
            start = at + 5
            at = start + _NUMBER(data, at + 1)[0]
            values.append(data[start:at])
        else:
            values.append(old[place] if old and data[at] == _UNCHANGED else None)
            at += 1
    return values, at
