"""Exact, verifiable tables out of databases, APIs and files."""

from offtake.connectors.registry import SourceType, connection_from_url, parse_connection
from offtake.destinations.folder import FolderSink
from offtake.destinations.location import open_destination, verify, verify_lake
from offtake.engine.ports import Sink
from offtake.engine.runner import Progress
from offtake.library import DirectResult, Engine, StoreResult
from offtake.local.blocking import read, run, run_sync
from offtake.model.connection import Connection
from offtake.model.errors import Failed, InvalidInput, InvalidJob, OfftakeError, Refused, Transient
from offtake.model.job import DataRequest, ExtractionRequest, JobRequest
from offtake.model.limits import Limits, Overrides
from offtake.model.manifest import Manifest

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
