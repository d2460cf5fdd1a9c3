"""What a user's URL, connection string or path stands for."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from offtake.connectors.postgres.strings import completed
from offtake.connectors.registry import connection_from_url, parse_connection
from offtake.connectors.strings import vendor_of
from offtake.model.connection import Connection, config_name_from
from offtake.model.errors import InvalidInput
from offtake.store.disk import local_path

_SQLITE_MAGIC = b"SQLite format 3\x00"
_DATA_FILES = (
    ".csv",
    ".tsv",
    ".ndjson",
    ".jsonl",
    ".parquet",
    ".gz",
    ".xlsx",
    ".zip",
    ".zst",
    ".bz2",
    ".xz",
)


def is_source(text: str) -> bool:
    """Whether it plainly names data, and so is no job file."""
    if "://" in text or _is_connection_string(text):
        return True
    return text.lower().endswith(_DATA_FILES) or _is_sqlite(Path(text))


def connections_of(target: str, options: Sequence[str] = ()) -> list[Connection]:
    """From a URL, a job file, a connection file or a data file."""
    from offtake.local import job_file

    if "://" in target or _is_connection_string(target) or not describes_connections(Path(target)):
        return [with_options(connection_of(target), options)]
    if options:
        raise InvalidInput("--option goes with data files.", fix="Set the key in this file.")
    document = job_file.read(Path(target), "file")
    refuse_declared_source(document.data)
    if isinstance(document.data, dict) and document.data.keys() & {"connections", "dataRequest"}:
        return job_file.connections_in(document)
    return [job_file.connection_at(document)]


def connection_of(source: str, tables: Sequence[str] = ()) -> Connection:
    """From a URL or connection string, or the path of a SQLite database or of data files."""
    if "://" in source or _is_connection_string(source):
        return connection_from_url(completed(source), tuple(tables))
    if not source:
        raise InvalidInput("The URL or path is empty.", fix="Is a shell variable unset?")
    path = local_path(source).absolute()
    if _is_sqlite(path):
        name = config_name_from(path.stem)
        return parse_connection({"configName": name, "type": "SQLITE", "path": str(path)})
    refuse_login(source, path)
    return connection_from_url("file://" + quote(bytes(path)), tuple(tables))


def with_options(connection: Connection, flags: Sequence[str]) -> Connection:
    """Loaded late, so that a run on a database does not wait for the files' models."""
    if not flags:
        return connection
    from offtake.local import file_options

    return file_options.with_options(connection, flags)


def _is_connection_string(text: str) -> bool:
    """A path can look like one, as host=a/rows.csv and exports/me@home/2026 do."""
    has_keys = re.search(r"=.*[;\s]", text)
    shaped = text.lower().endswith(_DATA_FILES) or re.search(r"^\w+=.*/|\*[^@]*$", text)
    like_a_path = shaped and not has_keys
    return bool(vendor_of(text)) and not like_a_path and not os.path.exists(text)  # noqa: PTH110


def refuse_login(text: str, path: Path) -> None:
    """The error for a missing file would show the password."""
    is_login = re.search(r":.*@|(password|pwd|dbname) *=", text, re.IGNORECASE)
    if is_login and not os.path.exists(path):  # noqa: PTH110 - pathlib raises on a long name
        raise InvalidInput(
            "This is neither a URL nor a file.", fix="Write scheme://user:password@host/database."
        )


def refuse_declared_source(data: object) -> None:
    if isinstance(data, dict) and data.keys() & {"apiVersion", "sources"}:
        raise InvalidInput(
            "This file declares a source, and not a job or a connection.",
            fix="Give it to `offtake preview`, `offtake source test` or `offtake sync`.",
        )


def describes_connections(path: Path) -> bool:
    from offtake.documents.document import MAX_FILE_BYTES

    if path.suffix.lower() == ".json":  # which data files are too
        head = _head(path, MAX_FILE_BYTES)
        return b'"configName"' in head or b'"dataRequest"' in head
    return path.suffix.lower() in (".yaml", ".yml")


def _is_sqlite(path: Path) -> bool:
    return _head(path, len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _head(path: Path, size: int) -> bytes:
    """Nothing for a pipe, which reading would empty. Whoever reads the file reports its faults."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(size)
    return b""
