"""How to reach one system. Each type of source extends these models in its own connector."""

import re
from collections.abc import Sequence
from operator import not_
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    SecretStr,
    SerializationInfo,
    StrictBool,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import to_jsonable_python

from offtake.model.base import Model
from offtake.model.errors import Cause, InvalidInput
from offtake.model.masks import FieldRules, MaskedName
from offtake.model.names import suggest
from offtake.model.report import ErrorInfo
from offtake.model.traits import Traits

MASK = "********"
_CONFIG_NAME = r"^[A-Za-z0-9_-]{1,100}$"
# What to do about a URL's parameter that is refused, by a pattern for its name.
_INSTEAD = {
    "^(ssl|tls)[_-]?(ca|cert|rootcert|key)": "Describe the connection in a job file, with the PEM"
    " text itself as ssl.ca, ssl.cert or ssl.key.",
    "ssl|tls|encrypt|certificate": "Use sslmode: disable, prefer, require, verify-ca or"
    " verify-full.",
    "schema|search_?path|^options$": "Remove it, and name a table outside the default schema as"
    " schema.table.",
}


def _dump_secret(secret: SecretStr, info: SerializationInfo) -> str:
    return secret.get_secret_value() if info.context == "reveal" else MASK


def _digits_as_text(value: object) -> object:
    # YAML reads `password: 1234` as a number.
    return str(value) if type(value) is int else value


def _config_name(name: str) -> str:
    if not re.fullmatch(_CONFIG_NAME, name):
        raise ValueError("Use 1 to 100 of A-Z a-z 0-9 _ -.")
    return name


def _host(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*", host):
        raise ValueError("Give only a host name or an IP address, with no scheme, port or path.")
    return host


Secret = Annotated[SecretStr, BeforeValidator(_digits_as_text), PlainSerializer(_dump_secret)]
Text = Annotated[
    str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$"), BeforeValidator(_digits_as_text)
]
ConfigName = Annotated[
    str, AfterValidator(_config_name), WithJsonSchema({"type": "string", "pattern": _CONFIG_NAME})
]
Host = Annotated[str, StringConstraints(max_length=253), AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
TlsMode = Literal["disable", "prefer", "require", "verify-ca", "verify-full"]


class Connection(Model):
    """Every secret is a `Secret`, so a dump or a repr is masked unless it comes from `reveal`."""

    config_name: ConfigName
    type: str
    masks: dict[MaskedName, FieldRules] | None = Field(
        None,
        description="table -> field -> rule. They bind every job and source that uses it.",
        exclude_if=not_,
    )

    def reveal(self) -> dict[str, Any]:
        """The whole document, secrets included, for sealing or for merging an update into."""
        return self.model_dump(exclude_unset=True, context="reveal") | {"type": self.type}

    def redirects_secrets(self, updated: Self) -> bool:
        """Whether the update could send this connection's secrets elsewhere, or less safely."""
        return self.model_dump() != updated.model_dump()

    def secret_hosts(self) -> list[str]:
        """Every host that could be sent its secrets. A service binds a secretRef to these."""
        return ["the address that the secret itself holds"]

    def first_host(self) -> str | None:
        """The name that a read would dial, if known, so that a service can refuse it early."""
        return None

    def with_address(self) -> Self:
        """With what this machine's settings add to it, so that a sync notices another server."""
        return self

    def sync_traits(self, relation: str) -> Traits:
        """Unless a type says otherwise, any key that is not a secret may lead to other rows."""
        keys = _visible(self.model_dump(exclude={"config_name", "type", "masks"}, by_alias=False))
        database = keys.pop("database_name") if isinstance(keys.get("database_name"), str) else None
        return Traits(keys, database)

    @classmethod
    def from_url(cls, url: str, table_names: tuple[str, ...] = ()) -> Self:
        """The connection that `--from` means. `table_names` is for types that declare tables."""
        raise InvalidInput("This type has no URL form.", fix="Describe it in a job file.")


class QueryConnection(Connection):
    """A source that can run a user's SQL. Its connector is a `QueryConnector`."""

    allow_queries: StrictBool | None = Field(
        None,
        description="Whether jobs may run their own SQL. By default only where the connection is"
        " written beside the job, and never where it is stored.",
    )


def with_queries(connection: Connection) -> Connection:
    """For a connection that comes with its job, whose writer has the login anyway."""
    if isinstance(connection, QueryConnection) and connection.allow_queries is None:
        return connection.model_copy(update={"allow_queries": True})
    return connection


def _visible(node: Any) -> Any:
    """As JSON that is the same in every process, with no secret and no key that is unset."""
    if isinstance(node, dict):
        shown = {str(key): _visible(value) for key, value in node.items()}
        return {key: value for key, value in shown.items() if value is not None}
    if isinstance(node, list | tuple):
        return [*map(_visible, node)]
    if isinstance(node, set | frozenset):
        return sorted(map(_visible, node), key=repr)
    if isinstance(node, SecretStr) or node == MASK:
        return None
    return to_jsonable_python(node, bytes_mode="hex", fallback=str)


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def config_name_from(text: str) -> str:
    """A connection's name made from the name of its database or file."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")[:100] or "source"


class Tls(Model):
    mode: TlsMode | None = Field(
        None,
        description="With none: no plaintext to a public address, and the password itself only to"
        " loopback or a verified server.",
    )
    ca: Text | None = Field(None, description="PEM text of the authorities to trust.")
    cert: Text | None = Field(None, description="PEM text of the client's certificate.")
    key: Secret | None = Field(None, description="PEM text of the client's private key.")

    def weaker_than(self, other: Self) -> bool:
        if self.ca != other.ca:
            return True
        if other.mode is None:  # any other mode gives the password to a server of another name
            return self.mode not in (None, "verify-full")
        modes = ("disable", "prefer", None, "require", "verify-ca", "verify-full")
        return modes.index(self.mode) < modes.index(other.mode)


def _not_a_switch(tls: object) -> object:
    if isinstance(tls, bool | str):
        raise ValueError("Give a mode, such as {mode: verify-full} or {mode: disable}.")
    return tls


class DatabaseConnection(Connection):
    """A database server. Subclasses give `port` its default and `options` its type."""

    # Other words for the modes in `?sslmode=`.
    tls_words: ClassVar[dict[str, TlsMode]] = {}
    # What URLs for other programs hold, as `name` or `name=value`, in lower case and with no _ or -
    # in the name. Each has the TLS mode that it implies, or None if it has no bearing on a read.
    foreign_parameters: ClassVar[dict[str, TlsMode | None]] = {}

    host: Host
    port: Port
    database_name: Text
    user_name: Text | None = None
    password: Secret | None = None
    ssl: Annotated[Tls, BeforeValidator(_not_a_switch)] = Tls()

    @model_validator(mode="before")
    @classmethod
    def _has_no_url(cls, document: Any) -> Any:
        if isinstance(document, dict) and document.keys() & {"url", "uri", "connectionString"}:
            raise ValueError(
                "Give a URL's parts: host, port, databaseName, userName and password. Outside a"
                " source's own connection, the key url also takes it whole."
            )
        return document

    def secret_hosts(self) -> list[str]:
        return [f"{self.host.lower()}:{self.port}"]

    def first_host(self) -> str | None:
        return self.host

    def grants(self, tables: Sequence[tuple[str, ...]]) -> list[str]:
        """The SQL that lets its login read these tables."""
        return []

    def schema_grants(self, schemas: Sequence[str]) -> list[str]:
        """As `grants`, for every table that these schemas have or will have. `*` is all of them."""
        return []

    def traits_by_address(self, *, snapshot: bool) -> Traits:
        """For `sync_traits`, where the login, TLS and `options` have no bearing on the rows."""
        return Traits({"host": self.host, "port": self.port}, self.database_name, snapshot=snapshot)

    def redirects_secrets(self, updated: Self) -> bool:
        harmless = {"database_name", "user_name", "password", "ssl"}
        moved = self.model_dump(exclude=harmless) != updated.model_dump(exclude=harmless)
        return moved or updated.ssl.weaker_than(self.ssl)

    @classmethod
    def from_url(cls, url: str, table_names: tuple[str, ...] = ()) -> Self:
        document = cls.url_document(url)
        known = cls._option_names().values()
        for name in document.get("options", ()):
            if name not in known:
                fixes = (fix for like, fix in _INSTEAD.items() if re.search(like, name.lower()))
                other = f"Remove it.{suggest(name, ['sslmode', *known])}"
                raise InvalidInput(
                    f"The URL's parameter {name!r} is not supported.", fix=next(fixes, other)
                )
        return cls.parse(document, "URL")

    @classmethod
    def url_document(cls, url: str) -> dict[str, Any]:
        """The keys that a URL gives. Parameters that mean nothing else become options."""
        parts = _split(url)
        database = unquote(parts.path.strip("/"))
        login = {"user": unquote(parts.username or ""), "password": unquote(parts.password or "")}
        names, options, stated = cls._option_names(), {}, None
        implied: set[TlsMode | None] = set()
        for name, value in parse_qsl(parts.query):
            key, word = re.sub("[_-]", "", name.lower()), value.lower()
            if key in login:
                login[key] = value
            elif key == "sslmode":
                stated = cls.tls_words.get(word, word)
            elif meant := {key, f"{key}={word}"} & cls.foreign_parameters.keys():
                implied.add(cls.foreign_parameters[meant.pop()])
            else:
                options[names.get(key, name)] = value
        mode = stated or max(filter(None, implied), key=get_args(TlsMode).index, default=None)
        document = {
            "configName": config_name_from(database),
            "host": parts.hostname,
            "port": parts.port,
            "databaseName": database,
            "userName": login["user"],
            "password": login["password"],
            "ssl": mode and {"mode": mode},
            "options": options,
        }
        return {key: value for key, value in document.items() if value}

    @classmethod
    def _option_names(cls) -> dict[str, str]:
        options = cls.model_fields.get("options")
        fields = type(options.default).model_fields.values() if options else ()
        return {field.alias.lower(): field.alias for field in fields}


def _split(url: str) -> SplitResult:
    form = "scheme://user:password@host:port/database"
    try:
        parts = urlsplit(url)
        # A raw / ? or # in a password would put the rest of it in names that errors show.
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        # And so would a password that follows ; or &.
        if "=" in parts.netloc.rpartition("@")[2] + parts.path:
            raise InvalidInput(
                "The URL's parameters do not follow a ?.",
                fix=f"Write {form}?name=value&name=value.",
            )
        host, _ = parts.hostname, parts.port  # which raises unless it is a number
    except ValueError:
        raise InvalidInput(
            "The URL is not valid.",
            fix=f"Write {form}, and percent-encode any of @ : / ? # [ ] in the user, the password"
            " or a parameter.",
        ) from None
    if not (host and parts.path.strip("/")):
        raise InvalidInput(
            f"The URL names no {'database' if host else 'host'}.", fix=f"Write {form}."
        )
    return parts


class ConnectionTest(Model):
    status: Literal["ok", "failed"]
    latency_ms: float | None = None
    cause: Cause | None = None
    error: ErrorInfo | None = None
