"""Exact, verifiable tables out of databases, APIs and files."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from offtake.connectors.registry import SourceType, connection_from_url, parse_connection
from offtake.destinations.folder import FolderSink
from offtake.destinations.location import open_destination
from offtake.engine.ports import Sink
from offtake.engine.runner import Progress
from offtake.library import DirectResult, Engine, StoreResult
from offtake.model.connection import Connection
from offtake.model.errors import Failed, InvalidInput, InvalidJob, OfftakeError, Refused, Transient
from offtake.model.job import DataRequest, ExtractionRequest, JobRequest
from offtake.model.limits import Limits, Overrides
from offtake.model.manifest import Manifest

# Every command imports this package, and few of them use these.
_LATE = {
    **dict.fromkeys(("read", "run", "run_sync"), "offtake.local.blocking"),
    **dict.fromkeys(("verify", "verify_lake"), "offtake.destinations.verify"),
}

if TYPE_CHECKING:
    from offtake.destinations.verify import verify, verify_lake
    from offtake.local.blocking import read, run, run_sync
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'offtake' has no attribute {name!r}")
        return resolve_name(f"{_LATE[name]}:{name}")

    def __dir__() -> list[str]:
        return [*globals(), *_LATE]


__all__ = [
    "Connection",
    "DataRequest",
    "DirectResult",
    "Engine",
    "ExtractionRequest",
    "Failed",
    "FolderSink",
    "InvalidInput",
    "InvalidJob",
    "JobRequest",
    "Limits",
    "Manifest",
    "OfftakeError",
    "Overrides",
    "Progress",
    "Refused",
    "Sink",
    "SourceType",
    "StoreResult",
    "Transient",
    "connection_from_url",
    "open_destination",
    "parse_connection",
    "read",
    "run",
    "run_sync",
    "verify",
    "verify_lake",
]
