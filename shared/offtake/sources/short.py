"""The short form, a `version` and a list of `sources`: other names for the same keys."""

import re
from dataclasses import dataclass, field
from typing import Any

from offtake.documents.yaml import KeyPath
from offtake.model.names import suggest
from offtake.sources.declared import default_land
from offtake.sources.findings import Linter
from offtake.sources.model import DeclaredSource, SourceKind
from offtake.sources.own_connection import OwnConnection
from offtake.sources.spec import Metadata

VERSIONS = ("1.0", "1")


@dataclass(frozen=True)
class ShortType:
    source_type: SourceKind
    connection_type: str
    # Each key, and the connection's name for it.
    keys: dict[str, str]
    others: dict[str, KeyPath] = field(default_factory=dict)


_FETCH: KeyPath = ("resources", 0, "fetch")
SHORT_TYPES = {
    "http": ShortType(
        "rest",
        "REST",
        {"auth": "auth"},
        {
            "endpoint": ("defaults", "baseUrl"),
            "http_method": (*_FETCH, "method"),
            "headers": (*_FETCH, "headers"),
            "body": (*_FETCH, "body"),
            "pagination": (*_FETCH, "pagination"),
        },
    ),
    "postgres": ShortType(
        "jdbc",
        "POSTGRESQL",
        {
            **{key: key for key in ("url", "host", "port", "password", "ssl")},
            "database": "databaseName",
            "username": "userName",
        },
        {"schema": ()},
    ),
    "s3": ShortType(
        "s3",
        "S3",
        {
            **{key: key for key in ("url", "region", "endpoint", "tables")},
            "bucket_name": "bucket",
            "root_folder": "prefix",
            "aws_access_key_id": "accessKeyId",
            "aws_secret_access_key": "secretAccessKey",
        },
    ),
    "azure_blob_storage": ShortType(
        "azure_blob",
        "AZURE_BLOB",
        {
            "azure_blob_storage_connection_string": "connectionString",
            "container_name": "container",
            "root_folder": "prefix",
            "tables": "tables",
        },
    ),
}


def compile_short(linter: Linter) -> dict[KeyPath, DeclaredSource]:
    """The sources that have no mistake, by the place of each one's name."""
    data = linter.document.data
    _check_keys(linter, (), data, ["version", "sources"])
    if str(data.get("version", VERSIONS[0])) not in VERSIONS:
        linter.add(("version",), "invalid-value", "Unknown version.", 'Write `version: "1.0"`.')
    entries = data.get("sources")
    if not (isinstance(entries, list) and entries):
        fix = "Write each as `- {name: users, type: http, endpoint: URL}`."
        linter.add(("sources",), "invalid-value", "Expected a list of sources.", fix)
        return {}
    sources = {
        ("sources", position, "name"): _compile(linter, ("sources", position), entry)
        for position, entry in enumerate(entries)
    }
    return {place: source for place, source in sources.items() if source}


def _compile(linter: Linter, at: KeyPath, entry: object) -> DeclaredSource | None:
    before = len(linter.findings)
    entry = {k: v for k, v in entry.items() if v is not None} if isinstance(entry, dict) else {}
    short = SHORT_TYPES.get(str(entry.get("type")))
    if short is None:
        known = ", ".join(SHORT_TYPES)
        fix = suggest(str(entry.get("type")), SHORT_TYPES).strip() or f"Use one of {known}."
        detail = "Unknown type." if "type" in entry else "A source needs a type."
        linter.add((*at, "type"), "source-type-field", detail, fix)
        return None
    _check_keys(linter, at, entry, ["name", "type", *short.keys, *short.others])
    name = "source"
    with linter.checking(lambda path: (*at, *path)):
        name = Metadata.parse({key: entry[key] for key in entry if key == "name"}, "source").name
    keys = {short.keys[key]: value for key, value in entry.items() if key in short.keys}
    keys |= {"configName": name, "type": short.connection_type}
    if short.source_type == "rest":
        keys |= _http(name, entry)
    places = {(theirs,): ours for ours, theirs in short.keys.items()} | {
        theirs: ours for ours, theirs in short.others.items() if theirs
    }

    def place(path: KeyPath) -> KeyPath:
        for theirs, ours in places.items():
            if path[: len(theirs)] == theirs:
                return (*at, ours, *path[len(theirs) :])
        return (*at, "endpoint") if short.source_type == "rest" else at

    own = OwnConnection(linter, keys, place)
    if len(linter.findings) > before:
        return None
    by_models = short.source_type == "jdbc"
    return DeclaredSource(
        name=name,
        type=short.source_type,
        config_name=name,
        connection=own.document,
        secrets=tuple(own.slots),
        tables=() if by_models else None,
        namespace=str(entry.get("schema", "public")) if by_models else None,
        land=default_land(name),
    )


def _http(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    endpoint = str(entry.get("endpoint", ""))
    path = re.sub(r"^[^/]*//[^/?]*", "", endpoint)
    fetch = {key: entry[key] for key in ("headers", "body", "pagination") if key in entry} | {
        "method": str(entry.get("http_method", "GET")).upper(),
        "path": path,
    }
    return {
        "defaults": {"baseUrl": endpoint.removesuffix(path) or endpoint} if endpoint else {},
        "resources": [{"name": name, "fetch": fetch}],
    }


def _check_keys(linter: Linter, at: KeyPath, given: dict[str, Any], known: list[str]) -> None:
    for key in given:
        if key not in known:
            fix = suggest(key, known).strip() or f"Use only {', '.join(known)}."
            linter.add((*at, key), "unknown-key", "Unknown key.", fix)
