"""What the engine needs from the world."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from offtake.engine.batch import Batch
from offtake.model.connection import Connection
from offtake.model.consistency import Consistency
from offtake.model.limits import MIB
from offtake.model.manifest import Manifest, Reading
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Schema, Snapshot, Table

# What a connector aims for. A block is larger only by the row that fills it.
BLOCK_BYTES = MIB
CONNECT_SECONDS = 10


class Outlet(Protocol):
    """Where a connector puts a table's rows."""

    @property
    def rows(self) -> int:
        """The rows written so far, for checking against the source's own count."""

    @property
    def max_row_bytes(self) -> int: ...

    @property
    def stall_seconds(self) -> float | None:
        """The longest that `write` waits. A server may be told to end a reader that is slower."""

    def declare(self, table: Table) -> Table:
        """Say what the table is now, before writing. Returns it with only the step's fields.

        If this is not called, a format that needs types gets them from `discover`.
        """

    async def write(self, rows: Batch | bytes) -> None:
        """Take a batch or whole NDJSON lines, waiting while the consumer is behind.

        Several tasks may call it at once. Whatever it raises must pass through the connector.
        """

    async def borrow_slots(self, wanted: int) -> int:
        """Ask to open more connections to the source. Returns how many, for the whole read."""


class Connector(Protocol):
    """One connection's source. Each call opens and closes what it needs, and only reads.

    Errors are those of `offtake.model.errors`. Cancelling a call cancels its work on the server.
    A call that raises SourceFull before it has written a row is made again.
    """

    async def ping(self) -> None:
        """Connect and log in."""

    async def discover(self, *, sample: bool) -> Schema:
        """List what the login may read. Without `sample`, sampled tables need no fields."""

    async def read(self, step: Step, out: Outlet) -> Reading:
        """Write the step's rows in bounded blocks. Returns only when every row was written."""


class QueryConnector(Connector, Protocol):
    """The connector of a `QueryConnection`. Its `read` also takes a step with a `query`."""

    async def describe(self, name: str, sql: str) -> Table:
        """The query's result as a table, without running it. Raises InvalidQuery."""


@runtime_checkable
class SplitConnector(Connector, Protocol):
    """Optional. It offers `parts`."""

    async def split(self, step: Step, parts: Parts) -> Sequence[TablePart]:
        """Cut the step's rows into at most `part_count` near equal parts, in the key's order.

        `read` then gets each as `step.bounds`, in any process, and perhaps days later. A row that
        is there throughout must be in exactly one. Fewer than two means that the table is one part.
        """


@runtime_checkable
class NamingConnector(Connector, Protocol):
    """Optional, for a source whose tables cost far less to name than to describe."""

    async def name_tables(self) -> Schema:
        """As `discover`, but every table is sampled and has no fields."""


class Lane(Connector, Protocol):
    """A connector that keeps one login. Its calls come one at a time."""

    @property
    def holds_snapshot(self) -> bool:
        """Whether its next read is from the shared snapshot. A read that fails ends that."""

    @property
    def token(self) -> str | None:
        """What a lane in any process needs to join its snapshot. None if none can."""


class ResettableLane(Lane, Protocol):
    """The lane of a connector with `lanes_reset = True`. It may serve one job after another."""

    async def reset(self) -> None:
        """Drop whatever a read has left in the session, such as a function's locks."""


@runtime_checkable
class LaneConnector(Connector, Protocol):
    """Optional. It saves a login for each table, and offers `consistency: job`."""

    @property
    def consistency(self) -> Consistency:
        """What a job gets that names none."""

    def lane(
        self, shared: Sequence[Step], join: str | None, stall_seconds: float
    ) -> AbstractAsyncContextManager[Lane]:
        """Log in. With no `shared` steps, each read has a snapshot of its own.

        Otherwise take one snapshot for them all, or join the one whose token is given, before
        entering. A read that it cannot serve, as of a table emptied since, raises SnapshotLost.
        """


class Connectors(Protocol):
    def parse(self, document: Connection | Mapping[str, Any]) -> Connection:
        """Validate a connection by the model of its `type`."""

    def open(self, tenant: str, connection: Connection) -> Connector: ...


@dataclass(frozen=True)
class StoredConnection:
    connection: Connection
    # Never repeats, even for a name that was deleted and made again.
    revision: str


class ConnectionStore(Protocol):
    async def get(self, tenant: str, name: str) -> StoredConnection | None: ...

    async def names(self, tenant: str) -> list[str]:
        """In order."""

    async def add(self, tenant: str, stored: StoredConnection) -> bool:
        """False if the name is taken."""

    async def replace(self, tenant: str, stored: StoredConnection, revision: str) -> bool:
        """False unless `revision` is current. Raises Conflict while a job uses the connection."""

    async def remove(self, tenant: str, name: str) -> bool:
        """False if there is none. Raises Conflict while a job uses the connection."""


class SchemaCache(Protocol):
    async def get(self, tenant: str, name: str, revision: str) -> Snapshot | None: ...

    async def put(self, tenant: str, name: str, revision: str, snapshot: Snapshot) -> None: ...


class Writer(Protocol):
    async def write(self, data: bytes) -> None: ...


class Sink(Protocol):
    """Where a result goes. Nothing may look like a result before `commit`.

    Each path is opened once, unless the sink has `reopens = True`. Then opening it again replaces
    what it staged, which lets a job that lost its snapshot start again under a new one.
    """

    def open(self, path: str) -> AbstractAsyncContextManager[Writer]:
        """Stage one object. Several may be open at once."""

    async def commit(self, manifest: Manifest) -> None:
        """Publish the staged objects, the manifest last."""

    async def abort(self) -> None:
        """Discard what was staged. Called once if the job or its commit fails."""
