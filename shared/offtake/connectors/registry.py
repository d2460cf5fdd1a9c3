"""The types of source. Other packages add theirs to the `offtake.connectors` entry point group."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

from offtake.connectors.access import Access
from offtake.connectors.strings import as_url
from offtake.connectors.vault import FolderVault, Vault
from offtake.engine.ports import Connector, Connectors
from offtake.extras import needs_extra
from offtake.model.connection import Connection
from offtake.model.errors import InvalidInput, Problem
from offtake.model.names import suggest


@dataclass(frozen=True)
class SourceType:
    """Both classes are named as `module:Class`, so that a driver is imported on first use."""

    connection: str  # a Connection model, importable without the driver
    connector: str  # called with (connection, access)
    schemes: tuple[str, ...] = ()
    extra: str = "all"
    # The `spec.type` of a source file that holds such a connection itself.
    declared_as: str | None = None

    @property
    def model(self) -> type[Connection]:
        model: type[Connection] = resolve_name(self.connection)
        return model


def _built_in(
    package: str, prefix: str, *schemes: str, extra: str = "all", declared_as: str | None = None
) -> SourceType:
    return SourceType(
        f"offtake.connectors.{package}.connection:{prefix}Connection",
        f"offtake.connectors.{package}.connector:{prefix}Connector",
        schemes,
        extra,
        declared_as,
    )


BUILT_IN = {
    "POSTGRESQL": _built_in("postgres", "Postgres", "postgresql", "postgres", declared_as="jdbc"),
    "SQLITE": _built_in("sqlite", "Sqlite", "sqlite"),
    "MYSQL": _built_in("mysql", "Mysql", "mysql", "mariadb", declared_as="jdbc"),
    "SQL_SERVER": _built_in("sqlserver", "SqlServer", "sqlserver", "mssql", extra="sqlserver"),
    "ORACLE": _built_in("oracle", "Oracle", "oracle", extra="oracle"),
    "MONGODB": _built_in("mongodb", "Mongo", "mongodb", "mongodb+srv", extra="mongodb"),
    "REST": _built_in("rest", "Rest", declared_as="rest"),
    "FILES": _built_in("files", "Files", "file", extra="models", declared_as="files"),
    "S3": _built_in("files", "S3", "s3", extra="s3", declared_as="s3"),
    "AZURE_BLOB": _built_in("files", "AzureBlob", extra="azure", declared_as="azure_blob"),
}


def source_types() -> dict[str, SourceType]:
    # Scanning installed packages is slow, so the usual path does not come here.
    from importlib.metadata import entry_points

    plugged = {entry.name: entry.load() for entry in entry_points(group="offtake.connectors")}
    return plugged | BUILT_IN


def _source_type(name: object) -> SourceType:
    if isinstance(name, str) and (found := BUILT_IN.get(name) or source_types().get(name)):
        return found
    known = source_types()
    hint = suggest(str(name), known) or f" Use one of {', '.join(known)}."
    detail = "This key is required." if name is None else "Unknown type."
    raise InvalidInput("The connection is not valid.", problems=[Problem(("type",), detail + hint)])


def declared_as(connection: Connection) -> str | None:
    return _source_type(connection.type).declared_as


def parse_connection(document: object) -> Connection:
    return parse_keys(url_as_keys(document))


def parse_keys(document: object) -> Connection:
    """For a document that is kept as written, and so must have no password inside a `url`."""
    if isinstance(document, Connection):
        return document
    if not isinstance(document, Mapping):
        raise InvalidInput("A connection is a set of keys and values, with configName and type.")
    return _source_type(document.get("type")).model.parse(document, "connection")


def url_as_keys(document: Any) -> Any:
    """With its `url` replaced by the keys that it gives. Those written beside it win."""
    if not (isinstance(document, Mapping) and "url" in document):
        return document
    if "type" in document and "url" in _source_type(document["type"]).model.model_fields:
        return document  # a plug-in's own key
    keys = dict(document)
    try:
        given = _from_text_alone(keys.pop("url")).reveal()
        if keys.get("type", given["type"]) != given["type"]:
            raise InvalidInput(f"It is for {given['type']}.", fix="Remove type.")
    except InvalidInput as error:
        details = [*map(str, error.problems)] or [str(error)]
        problems = [Problem(("url",), detail) for detail in details]
        raise InvalidInput("The connection is not valid.", problems=problems) from None
    for key in ("ssl", "options"):
        if isinstance(keys.get(key), Mapping):
            keys[key] = {**given.get(key, {}), **keys[key]}
    return given | keys


def _from_text_alone(url: object) -> Connection:
    """A service parses this for any tenant, so it must not look at a file or a variable."""
    if not isinstance(url, str):
        raise InvalidInput("Expected text, such as postgresql://reader@localhost/shop.")
    source_type, url = _by_scheme(url)
    if source_type is BUILT_IN["FILES"] or source_type not in BUILT_IN.values():
        raise InvalidInput(
            "This takes the URL of a database, or s3://.",
            fix="Give any other source its type and keys, such as type: FILES and path.",
        )
    return source_type.model.from_url(url)


def connection_from_url(url: str, table_names: tuple[str, ...] = ()) -> Connection:
    """From a URL, or a connection string of libpq, SQL Server or Oracle."""
    source_type, url = _by_scheme(url)
    return source_type.model.from_url(url, table_names)


def _by_scheme(url: str) -> tuple[SourceType, str]:
    url = as_url(url)
    start = re.match(r"\s*(?:jdbc:)?([a-z][\w+.-]*)://", url, re.IGNORECASE)
    if not start:
        raise InvalidInput(
            "The URL does not start with its scheme.",
            fix="Give only scheme://…, with no command, variable name or quote before it.",
        )
    scheme, rest = start[1].lower(), url[start.end() :].rstrip()
    for types in (BUILT_IN.copy, source_types):
        schemes = {name: entry for entry in types().values() for name in entry.schemes}
        # SQLAlchemy adds its driver, as in postgresql+psycopg2.
        for name in (scheme, scheme.partition("+")[0]):
            if name in schemes:
                return schemes[name], f"{name}://{rest}"
    hint = suggest(scheme, schemes).strip() or f"Use one of {', '.join(schemes)}."
    raise InvalidInput("The URL's scheme is not known.", fix=hint)


class Registry:
    """The engine's `Connectors` port."""

    def __init__(
        self, access: Callable[[str], Access] = lambda tenant: Access(), vault: Vault | None = None
    ) -> None:
        self.access = access
        self._vault = vault or FolderVault()

    def parse(self, document: Connection | Mapping[str, Any]) -> Connection:
        return parse_connection(document)

    def open(self, tenant: str, connection: Connection) -> Connector:
        source_type = _source_type(connection.type)
        access = replace(self.access(tenant), tenant=tenant, vault=self._vault)
        with needs_extra(source_type.extra):
            connector: Connector = resolve_name(source_type.connector)(connection, access)
        return connector


def access_of(connectors: Connectors, tenant: str) -> Access:
    """For what else is dialled on a tenant's word. Another port's rules are not known."""
    if isinstance(connectors, Registry):
        return connectors.access(tenant)
    return Access(link_local=False, private=False, ambient_credentials=False)
