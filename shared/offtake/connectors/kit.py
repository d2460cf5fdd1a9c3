"""All that the author of a connector needs, from one place. See docs/connectors.md."""

from offtake.connectors.access import Access
from offtake.connectors.network.dial import dial
from offtake.connectors.network.tls import PasswordWanted, secured, tls_context
from offtake.connectors.records import RecordWriter, infer_fields, one_line
from offtake.connectors.registry import SourceType
from offtake.connectors.sql.dialect import Dialect
from offtake.connectors.sql.query import reading, select
from offtake.connectors.sql.rows import RowEncoder
from offtake.engine.batch import Batch
from offtake.engine.ports import BLOCK_BYTES, CONNECT_SECONDS, Connector, Outlet
from offtake.formats.arrow.columns import Columns, Vector
from offtake.model.connection import Connection, DatabaseConnection, Secret, Text
from offtake.model.consistency import SnapshotLost
from offtake.model.errors import (
    DatabaseNotFound,
    Failed,
    HostNotFound,
    InexactValue,
    LoginRefused,
    ReadFailed,
    ReadInterrupted,
    SourceFull,
    SourceUnreachable,
    TlsFailed,
    TooLarge,
    Transient,
)
from offtake.model.manifest import Reading
from offtake.model.names import join_name
from offtake.model.parts import Parts, TablePart, part_count
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind, NamedType, Schema, Table, ValueType
from offtake.model.traits import Traits

__all__ = [
    "BLOCK_BYTES",
    "CONNECT_SECONDS",
    "Access",
    "Batch",
    "Columns",
    "Connection",
    "Connector",
    "DatabaseConnection",
    "DatabaseNotFound",
    "Dialect",
    "Failed",
    "Field",
    "HostNotFound",
    "InexactValue",
    "Kind",
    "LoginRefused",
    "NamedType",
    "Outlet",
    "Parts",
    "PasswordWanted",
    "ReadFailed",
    "ReadInterrupted",
    "Reading",
    "RecordWriter",
    "RowEncoder",
    "Schema",
    "Secret",
    "SnapshotLost",
    "SourceFull",
    "SourceType",
    "SourceUnreachable",
    "Step",
    "Table",
    "TablePart",
    "Text",
    "TlsFailed",
    "TooLarge",
    "Traits",
    "Transient",
    "ValueType",
    "Vector",
    "dial",
    "infer_fields",
    "join_name",
    "one_line",
    "part_count",
    "reading",
    "secured",
    "select",
    "tls_context",
]
