"""What change capture keeps between syncs, and what it asks of a source's owner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from offtake.model.base import Model
from offtake.model.errors import Failed, InvalidInput


class LogMark(Model):
    """Where a table stands in its source's log. Manifests hold it, so it has no row's key."""

    # The connector's own text, which also says whose log it is: an LSN, a GTID set, a resume token.
    position: str
    # A digest of all that can change the table's rows with no trace in the log.
    fingerprint: str


class Capture(Model):
    """Makes a step one of change capture."""

    source: str
    # Of a-z 0-9 _, at most 63. Each lake has its own for a source, and a slot can be named by it.
    consumer: str
    output: str  # two outputs may read one table
    key: tuple[str, ...]
    mark: LogMark | None = None  # with none, the table is read whole
    why_whole: str = "it has no position in the log yet"


class Prerequisite(Model):
    step: str
    description: str
    sql: tuple[str, ...] = ()


@dataclass(frozen=True)
class CaptureScope:
    """The tables whose changes a source wants, as its file names them."""

    source: str
    tables: Sequence[tuple[str, ...]]
    schemas: Sequence[str]
    exclude: Sequence[str]


@runtime_checkable
class LogConnection(Protocol):
    """The connection of a `LogConnector`."""

    def log_prerequisites(self, scope: CaptureScope) -> list[Prerequisite]:
        """All that its owner must do, beyond letting the login read the tables."""


def log_connection(connection: object) -> LogConnection:
    if not isinstance(connection, LogConnection):
        raise InvalidInput(
            "Offtake cannot capture the changes of this type of connection.",
            fix="In place of `method: cdc`, give `incremental` a `cursor`.",
        )
    return connection


class LogUnavailable(Failed):
    """A setting or a right that change capture needs is missing. Nothing was read."""

    code = "log_unavailable"
