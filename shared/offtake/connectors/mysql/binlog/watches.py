"""What the row events of one table mean for a table that is captured."""

from collections.abc import Sequence
from dataclasses import dataclass

from offtake.connectors.mysql.binlog.events import UnreadableLog
from offtake.connectors.mysql.binlog.images import ABSENT, Action, Image
from offtake.connectors.mysql.binlog.keys import KeyColumn
from offtake.connectors.mysql.catalog import Name
from offtake.engine.capture import Changes, Key
from offtake.model.names import join_name

_KEYS_AT_ONCE = 1000


class KeyWatch:
    """On the captured table itself: its keys. End with `flush`."""

    def __init__(self, changes: Changes, table: Name, columns: Sequence[KeyColumn]) -> None:
        self.changes = changes
        self.table = table
        self.places = [column.place for column in columns]
        self._literals = [column.literal for column in columns]
        self._keys: list[Key] = []

    def see(self, action: Action, images: list[Image]) -> None:
        if action == "update":
            befores, afters = images[::2], images[1::2]
            moved = (pair for pair in zip(befores, afters, strict=True) if pair[0] != pair[1])
            images = befores + [new for old, after in moved if (new := _after(old, after)) != old]
        for image in images:
            if None in image or ABSENT in image:
                raise UnreadableLog("a row without its whole key")
        columns = map(map, self._literals, zip(*images, strict=True))
        self._keys += map(b",".join, zip(*columns, strict=True))
        if len(self._keys) >= _KEYS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        keys, self._keys = self._keys, []
        if keys:
            self.changes.add(keys)


@dataclass(frozen=True)
class CascadeWatch:
    """On an ancestor, whose changes InnoDB passes down with no trace in the log."""

    changes: Changes
    table: Name
    action: Action
    places: Sequence[int]  # of an update: the columns that a child refers to

    def see(self, action: Action, images: list[Image]) -> None:
        if action != self.action:
            return
        pairs = zip(images[::2], images[1::2], strict=True)
        if action == "delete" or any(_after(before, after) != before for before, after in pairs):
            self.changes.reread(
                f"a change to {join_name(*self.table)} may have cascaded to it, which the binary"
                " log leaves out"
            )

    def flush(self) -> None:
        pass


Watch = KeyWatch | CascadeWatch


def _after(before: Image, after: Image) -> Image:
    """A minimal image leaves out the columns that the update did not set."""
    return tuple(old if new is ABSENT else new for old, new in zip(before, after, strict=True))
