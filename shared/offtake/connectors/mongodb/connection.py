"""How to reach a MongoDB database."""

import json
import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, Field, StrictBool, model_validator

from offtake.model.base import Model
from offtake.model.capture import CaptureScope, Prerequisite
from offtake.model.connection import DatabaseConnection, Host, Port, Text
from offtake.model.errors import InvalidInput
from offtake.model.names import EVERY
from offtake.model.schema import Kind
from offtake.model.traits import Traits

DEFAULT_PORT = 27017

_IGNORED = """
    w wtimeoutms journal retrywrites retryreads maxpoolsize minpoolsize maxidletimems compressors
    connecttimeoutms sockettimeoutms serverselectiontimeoutms uuidrepresentation
    authmechanism=default authsource=$external maxconnecting waitqueuetimeoutms timeoutms
    heartbeatfrequencyms localthresholdms servermonitoringmode zlibcompressionlevel
    readconcernlevel=local readconcernlevel=available readconcernlevel=majority
    readconcernlevel=snapshot loadbalanced=false maxstalenessseconds=-1
"""
_URL = re.compile(r"([^/]*//(?:[^/?#]*@)?)([^/?#]*)([^?#]*)(.*)", re.DOTALL)
# Cosmos DB writes appName=@account@, and an @ anywhere else could be the end of a password.
_COSMOS_APP_NAME = re.compile(r"(?<=[?&]appName=)@([\w-]+)@(?=&|$)")
# Names from older drivers, which DocumentDB's instructions have used.
_CA_FILE = ("ssl_ca_certs", "sslcafile")
_ADDRESS = re.compile(r"(?:\[(.*)\]|([^:]*))(?::(\d{1,5}))?", re.ASCII | re.DOTALL)


def _database_name(name: str) -> str:
    if re.search(r'[ ."$/\\]', name):
        raise ValueError('A MongoDB database has no space in its name, and none of . " $ / \\')
    return name


DatabaseName = Annotated[Text, AfterValidator(_database_name)]


class Seed(Model):
    host: Host
    port: Port = DEFAULT_PORT


class MongoOptions(Model):
    auth_source: DatabaseName | None = Field(None, description="The database that has the user.")
    auth_mechanism: Literal["SCRAM-SHA-256", "SCRAM-SHA-1", "MONGODB-X509"] | None = None
    srv: StrictBool = Field(False, description="`host` names DNS records, as in mongodb+srv://.")
    seeds: tuple[Seed, ...] = Field((), max_length=50, description="More servers to try.")
    replica_set: Text | None = None
    direct_connection: bool | None = Field(None, description="Use `host` and no other member.")
    read_preference: Literal[
        "primary", "primaryPreferred", "secondary", "secondaryPreferred", "nearest"
    ] = "primary"
    read_preference_tags: tuple[dict[Text, Text], ...] = Field(
        (), max_length=50, description="Sets of tags that a member must have, the best first."
    )
    max_staleness_seconds: int | None = Field(None, ge=90, le=2**31 - 1)
    # Only a connection that may use this machine's credentials can have these two.
    tls_ca_file: Text | None = Field(
        None, alias="tlsCAFile", description="A file to read ssl.ca from."
    )
    tls_certificate_key_file: Text | None = Field(
        None, description="A file to read ssl.cert and ssl.key from."
    )
    snapshot: bool = Field(True, description="Keep writes from hiding or repeating a document.")
    app_name: Annotated[str, Field(pattern=r"^[ -~]{1,128}$")] = "offtake"

    @model_validator(mode="after")
    def _one_way_to_find_servers(self) -> Self:
        if self.srv + bool(self.seeds) + bool(self.direct_connection) > 1:
            raise ValueError("Use only one of srv, seeds and directConnection.")
        return self

    @model_validator(mode="after")
    def _the_primary_is_not_chosen(self) -> Self:
        narrowed = any(self.read_preference_tags) or self.max_staleness_seconds
        if narrowed and self.read_preference == "primary":
            raise ValueError(
                "readPreferenceTags and maxStalenessSeconds need a readPreference other than"
                " primary."
            )
        return self


class MongoConnection(DatabaseConnection):
    foreign_parameters: ClassVar = dict.fromkeys(_IGNORED.split())

    type: Literal["MONGODB"] = "MONGODB"
    port: Port = DEFAULT_PORT
    database_name: DatabaseName | None = Field(  # type: ignore[assignment]
        None, description="With none, a table is named as database.collection."
    )
    options: MongoOptions = MongoOptions()

    def sync_traits(self, relation: str) -> Traits:
        return replace(self.traits_by_address(snapshot=False), cursors=(Kind.ANY,))

    @property
    def auth_sources(self) -> list[str]:
        """The databases that may have its user, in the order to try them."""
        if self.options.auth_mechanism == "MONGODB-X509":
            return ["$external"]
        if self.options.auth_source:
            return [self.options.auth_source]
        return [*dict.fromkeys([self.database_name or "admin", "admin"])]

    def log_prerequisites(self, scope: CaptureScope) -> list[Prerequisite]:
        named = {*scope.schemas, *(table[0] for table in scope.tables)}
        roles = [
            {"role": "readAnyDatabase", "db": "admin"}
            if name == EVERY
            else {"role": "read", "db": name}
            for name in ([self.database_name] if self.database_name else sorted(named))
        ]
        user, homes = json.dumps(self.user_name or ""), json.dumps(self.auth_sources)
        home = f"{homes}.map(name => db.getSiblingDB(name)).find(home => home.getUser({user}))"
        return [
            Prerequisite(
                step="replica_set",
                description="Run MongoDB 5.0 or later as a replica set, for which one member is"
                " enough. Its oplog must outlast the longest time between two syncs.",
            ),
            Prerequisite(
                step="read_role",
                description="Run the next line in mongosh, to let the login read and follow.",
                sql=(f"{home}.grantRolesToUser({user}, {json.dumps(roles)});",),
            ),
        ]

    @model_validator(mode="before")
    @classmethod
    def _srv_verifies_by_default(cls, document: Any) -> Any:
        """As in every MongoDB driver, because anyone on the way could answer for DNS."""
        match document:
            case {"options": {"srv": True} | MongoOptions(srv=True)}:
                if isinstance(tls := document.get("ssl", {}), dict):
                    return {**document, "ssl": {"mode": "verify-full"} | tls}
        return document

    @classmethod
    def url_document(cls, url: str) -> dict[str, Any]:
        parts = _URL.fullmatch(url)
        start, hosts, path, query = parts.groups() if parts else ("", "", "", "")
        first, *others = hosts.split(",")
        query = _COSMOS_APP_NAME.sub(r"\1", query)
        # Atlas, Cosmos DB and DocumentDB all hand out URLs that name no database.
        named = path.strip("/")
        document = super().url_document(f"{start}{first}/{named or 'none'}{query}")
        if not named:
            del document["databaseName"]
            document["configName"] = "mongodb"
        options = {
            "tlsCAFile" if name.lower() in _CA_FILE else name: value
            for name, value in document.get("options", {}).items()
        }
        given = parse_qsl(urlsplit(query).query, keep_blank_values=True)
        if tags := [_tags(text) for name, text in given if name.lower() == "readpreferencetags"]:
            options["readPreferenceTags"] = tags
        if mode := _tls_mode(options):
            document.setdefault("ssl", {"mode": mode})
        if url.lower().startswith("mongodb+srv:"):
            options["srv"] = True
        if others:
            options["seeds"] = list(map(_seed, others))
        return document | {"options": options}


def _tags(text: str) -> dict[str, str]:
    """An empty set, which every member suits, is written as no text at all."""
    pairs = (pair.partition(":") for pair in text.split(",") if pair)
    return {name: value for name, _, value in pairs}


def _seed(address: str) -> dict[str, Any]:
    match = _ADDRESS.fullmatch(address)
    if not match:
        return {"host": ""}  # refused, with the rule for hosts
    return {"host": match[1] or match[2], "port": match[3] or DEFAULT_PORT}


def _tls_mode(options: dict[Any, str]) -> str | None:
    """Take MongoDB's TLS switches out of a URL's options."""

    def switches(*names: str) -> set[str]:
        values = {options.pop(name).lower() for name in list(options) if name.lower() in names}
        if values - {"true", "false"}:
            raise InvalidInput("The URL is not valid.", fix="Its TLS options take true or false.")
        return values

    tls = switches("tls", "ssl")
    any_certificate = "true" in switches("tlsinsecure", "tlsallowinvalidcertificates")
    any_name = "true" in switches("tlsallowinvalidhostnames")
    if tls == {"false"}:
        return "disable"
    if any_certificate:
        return "require"
    has_files = options.keys() & {"tlsCAFile", "tlsCertificateKeyFile"}
    return "verify-ca" if any_name else "verify-full" if tls or has_files else None
