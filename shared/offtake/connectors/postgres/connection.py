"""How to reach a PostgreSQL database."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from offtake.connectors.postgres.variables import WITH_VARIABLES, defaults
from offtake.model.base import Model
from offtake.model.capture import CaptureScope, Prerequisite
from offtake.model.connection import DatabaseConnection, Port, QueryConnection, Text
from offtake.model.names import EVERY, quoted
from offtake.model.traits import Traits

_IGNORED = """
    connecttimeout sockettimeout keepalives keepalivesidle keepalivesinterval keepalivescount
    clientencoding pgbouncer connectionlimit pooltimeout statementcachesize preparethreshold supa
    schema=public currentschema=public targetsessionattrs=any sslnegotiation=postgres
    channelbinding=prefer channelbinding=disable gssencmode=prefer gssencmode=disable
"""


class PostgresOptions(Model):
    row_security: bool = Field(
        False, description="Accept only the rows that policies allow, where a read would fail."
    )
    application_name: Text = "offtake"
    # As in libpq. Only a connection that may use this machine's credentials can have them.
    sslrootcert: Text | None = Field(None, description="A file to read ssl.ca from.")
    sslcert: Text | None = Field(None, description="A file to read ssl.cert from.")
    sslkey: Text | None = Field(None, description="A file to read ssl.key from.")
    passfile: Text | None = Field(None, description="A file to use in place of ~/.pgpass.")


class PostgresConnection(QueryConnection, DatabaseConnection):
    tls_words: ClassVar = {"allow": "prefer", "no-verify": "require"}
    foreign_parameters: ClassVar = {
        **dict.fromkeys(_IGNORED.split()),
        "ssl=true": "verify-full",
        "ssl=require": "require",
        "ssl=false": "disable",
    }

    type: Literal["POSTGRESQL"] = "POSTGRESQL"
    port: Port = 5432
    options: PostgresOptions = PostgresOptions()

    def sync_traits(self, relation: str) -> Traits:
        return self.traits_by_address(snapshot=True)

    def with_address(self) -> Self:
        port = defaults().get("port")
        return self.parse({"port": port} | self.reveal(), WITH_VARIABLES) if port else self

    def grants(self, tables: Sequence[tuple[str, ...]]) -> list[str]:
        login = quoted('"', self.user_name or "")
        tables = [("public", *table)[-2:] for table in tables]
        schemas = dict.fromkeys(quoted('"', table[0]) for table in tables)
        names = (quoted('"', *table) for table in tables)
        return [
            *(f"GRANT USAGE ON SCHEMA {schema} TO {login};" for schema in schemas),
            *(f"GRANT SELECT ON {name} TO {login};" for name in names),
        ]

    def schema_grants(self, schemas: Sequence[str]) -> list[str]:
        login = quoted('"', self.user_name or "")
        if EVERY in schemas:
            return [
                "-- This needs PostgreSQL 14, and holds in every database of the server.",
                f"GRANT pg_read_all_data TO {login};",
            ]
        names = ", ".join(quoted('"', schema) for schema in schemas)
        return [
            f"GRANT USAGE ON SCHEMA {names} TO {login};",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA {names} TO {login};",
            "-- For later tables. Run it as each role that creates them.",
            f"ALTER DEFAULT PRIVILEGES IN SCHEMA {names} GRANT SELECT ON TABLES TO {login};",
        ]

    def log_prerequisites(self, scope: CaptureScope) -> list[Prerequisite]:
        from offtake.connectors.postgres.publication import setup  # few runs need it

        return list(setup(scope, self.user_name or ""))

    @classmethod
    def url_document(cls, url: str) -> dict[str, Any]:
        document = super().url_document(url)
        options = document.get("options", {})
        # The driver cannot bind a login to its channel. A verified certificate, too, rules out
        # anyone in between. And libpq trusts the system's authorities only in that mode.
        for name, value in (("channel_binding", "require"), ("sslrootcert", "system")):
            if options.get(name) == value:
                del options[name]
                document["ssl"] = {"mode": "verify-full"}
        return document
