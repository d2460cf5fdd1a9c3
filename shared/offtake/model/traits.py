"""What a connector tells a sync about itself. Each default is the one that can lose no row."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from offtake.model.schema import Kind

CLOCKS = (Kind.INSTANT, Kind.TIMESTAMP, Kind.DATE)
NUMBERS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)


@dataclass(frozen=True)
class Watermark:
    """A cursor that the table itself declares. The connector gets it as `Step.watermark`."""

    # How the cursor and the key are found in a record. A sync only compares and shows these.
    cursor: str
    key: tuple[str, ...]
    # Where the first read starts.
    initial: object
    # From a record's line to its key and its cursor, either of which may be None.
    keys_of: Callable[[bytes], tuple[Any, Any]]
    # The key as fields of a record, each a path of names. Empty where it cannot be said so.
    key_fields: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Traits:
    """Of one table. Its cursor holds while `identity`, `database` and `request` stay the same."""

    # The keys that say which system is read, or its URL. Manifests keep a digest: give no secret.
    identity: Mapping[str, object] | str
    # Under another name, the table is another table, and all of it lands.
    database: str | None = None
    # Any other settings that decide which rows the table has.
    request: Sequence[object] = ()
    # Whether a read gives all rows as they were at one moment.
    snapshot: bool = False
    # The kinds of field on which a filter finds every row. A sampled table's fields are ANY.
    cursors: Collection[Kind] = (*CLOCKS, *NUMBERS)
    watermark: Watermark | None = None
    # Only for a FileSetConnector: the options by which the table's files become rows.
    file_options: Mapping[str, Any] | None = None
