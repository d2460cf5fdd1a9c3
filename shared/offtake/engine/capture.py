"""The optional port for change capture. The log gives the keys, and the table gives the rows.

    log_lane ── read_log ── for each table: read(step), or for each batch of its keys:
    (snapshot)                              spell_keys(step), read(step) with `step.row_keys`
    ... the sync commits ... release_log

A connector only finds keys. `sync/methods/cdc.py` keeps them, and works out which are gone.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol, runtime_checkable

from offtake.engine.batch import Batch
from offtake.engine.ports import Connector, Lane
from offtake.model.capture import LogUnavailable
from offtake.model.plan import Step

# One row's whole key, in any form that its connector likes. Equal bytes are one key.
Key = bytes

# Reasons to read a table again that every source has. Each completes "It was read whole, as ...".
TRUNCATED = "it was truncated"
GAP = "the log no longer holds all that followed the last sync"
OTHER_SERVER = "the server is another, or was restored or failed over"


def fingerprint_of(entry: str) -> str:
    """What a `LogMark` keeps of the text that was given to `Changes.describe`."""
    return hashlib.sha256(entry.encode()).hexdigest()[:32]


class Changes(Protocol):
    """Where a connector puts what the log says of one table."""

    @property
    def step(self) -> Step:
        """It has a `capture`."""

    @property
    def wants_keys(self) -> bool:
        """False once the table is to be read whole, so that its events need no decoding."""

    def describe(self, fingerprint: str, rows: int | None = None) -> None:
        """Call it first, with the table's catalog entry as text, and its estimated rows.

        The table is read whole if the text is not the last sync's. Only a digest of it is kept.
        """

    def add(self, keys: Iterable[Key]) -> None:
        """Keys, old and new, that may have changed since the mark. Too many do no harm."""

    def reread(self, reason: str) -> None:
        """When in doubt. The reason is for the manifest, so it quotes no row or statement."""

    def reach(self, position: str) -> None:
        """Call it last. Every change that the snapshot cannot see must follow this position."""

    def refuse(self, reason: str) -> None:
        """In place of all the above: the log cannot serve it, so each sync copies it whole."""


class LogLane(Lane, Protocol):
    """It holds one snapshot, and has no token. It is given only steps that have a `capture`.

    With `step.row_keys`, its `read` gives at least the rows with those keys that pass the filters.
    It may give others that the source takes as equal, as under a collation.
    """

    async def read_log(self, tables: Sequence[Changes]) -> int | None:
        """Called once, with each of its steps. Every change that the snapshot sees is reported.

        Returns the bytes of log that the source keeps for this consumer, if it keeps any.
        It calls `engine.waits.heard` as the log arrives.
        """

    async def spell_keys(self, step: Step) -> Batch:
        """A row for each of `step.row_keys`, whether or not the table has it.

        The step's fields are the key's, and each value is byte for byte what `read` would give.
        """


class LogCheck(NamedTuple):
    subject: str  # such as the name of a setting
    problem: LogUnavailable | None = None
    note: str | None = None  # worth saying, though a sync would work


@runtime_checkable
class LogConnector(Connector, Protocol):
    """Its connection is a `model.capture.LogConnection`."""

    def log_lane(
        self, steps: Sequence[Step], stall_seconds: float
    ) -> AbstractAsyncContextManager[LogLane]:
        """Log in, make sure that the log is kept from here on, and then take the snapshot.

        Raises LogUnavailable. After SnapshotLost from any of its calls, the sync starts again.
        """

    async def check_log(self, steps: Sequence[Step]) -> Sequence[LogCheck]:
        """For `source test`: each setting, right and table. It changes nothing."""

    async def release_log(self, consumer: str, positions: Sequence[str]) -> None:
        """All before the oldest of these has landed. It may be repeated, late or out of order."""

    async def drop_log(self, consumer: str) -> None:
        """Keep nothing more for this consumer, which may be unknown."""
