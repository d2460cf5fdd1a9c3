"""DuckDB with every way out shut."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import duckdb

from offtake.model.errors import InvalidInput
from offtake.model.names import quoted

MEMORY_SETTING = "OFFTAKE_MODEL_MEMORY_MB"
DEFAULT_MEMORY_MB = 256
# What one thread needs to sort, join or group by way of the disk.
_MB_A_THREAD = 128
# Each field takes each thread up to half a megabyte of buffers, which cannot spill.
_MANY_FIELDS = 200

Database = duckdb.DuckDBPyConnection


def memory_mb() -> int:
    text = os.environ.get(MEMORY_SETTING) or str(DEFAULT_MEMORY_MB)
    if not re.fullmatch(r"[0-9]{2,8}", text) or int(text) < 64:
        raise InvalidInput(
            f"{MEMORY_SETTING} is not a number of megabytes.", fix="Give 64 or more, such as 1024."
        )
    return int(text)


def connect(spill: Path | None = None, readable: Iterable[Path] = (), fields: int = 0) -> Database:
    """A database in memory that can open only `readable`, and whose settings are locked."""
    memory = memory_mb()
    threads = max(1, min(os.cpu_count() or 1, memory // _MB_A_THREAD))
    if fields > _MANY_FIELDS:
        memory, threads = memory + fields // 2, 1
    database = duckdb.connect(
        config={
            "memory_limit": f"{memory}MB",
            "threads": threads,
            "temp_directory": str(spill or ""),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
            "enable_external_file_cache": False,
        }
    )
    # In this order: the list of paths cannot change once access is off.
    settings = {
        "TimeZone": "'UTC'",
        "Calendar": "'gregorian'",
        "python_enable_replacements": "false",
        "enable_progress_bar": "false",
        "errors_as_json": "true",
        "streaming_buffer_size": "'1MB'",
        "allowed_paths": f"[{', '.join(literal(str(path)) for path in readable)}]",
        "enable_external_access": "false",
        "lock_configuration": "true",
    }
    database.execute("".join(f"SET {name} = {value};" for name, value in settings.items()))
    return database


@cache
def parser() -> Database:
    """One that runs no model, and is shared. Each user takes a `cursor`."""
    return connect()


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def identifier(*parts: str) -> str:
    return quoted('"', *parts)
