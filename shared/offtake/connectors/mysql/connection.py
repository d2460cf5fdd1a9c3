"""How to reach a MySQL or MariaDB database."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field

from offtake.model.base import Model
from offtake.model.capture import CaptureScope, Prerequisite
from offtake.model.connection import DatabaseConnection, Port, QueryConnection
from offtake.model.names import EVERY, quoted
from offtake.model.traits import Traits

# The session sets its own character set and time zone.
_IGNORED = """
    charset characterencoding useunicode servertimezone timezone parsetime loc connecttimeout
    timeout reconnect autoreconnect connectionlimit pooltimeout allowpublickeyretrieval=true
    requiressl=false verifyservercertificate=false
"""
# Not statements to run: some need a restart, and GTIDs go on in steps, on every replica too.
_LOG_SETTINGS = (
    "In the server's options: log_bin, binlog_format=ROW, and no binlog-do-db or binlog-ignore-db.",
    "On MySQL, also: gtid_mode=ON and enforce_gtid_consistency=ON.",
    "On a replica or a Galera node, also: log_slave_updates=ON.",
    "Keep binlog_expire_logs_seconds above the longest time between two syncs.",
)


class MysqlOptions(Model):
    cleartext_password: bool = Field(
        False, description="Let PAM, LDAP or IAM logins have the password itself, over TLS only."
    )


class MysqlConnection(QueryConnection, DatabaseConnection):
    # The mysql client's.
    tls_words: ClassVar = {
        "disabled": "disable",
        "preferred": "prefer",
        "required": "require",
        "verify_ca": "verify-ca",
        "verify_identity": "verify-full",
    }
    foreign_parameters: ClassVar = {
        **dict.fromkeys(_IGNORED.split()),
        "usessl=false": "disable",
        "usessl=true": "require",
        "requiressl=true": "require",
        "verifyservercertificate=true": "verify-ca",
        "sslaccept=strict": "verify-full",
        "ssl=true": "verify-full",
        "tls=true": "verify-full",
        'ssl={"rejectunauthorized":true}': "verify-full",
    }

    type: Literal["MYSQL"] = "MYSQL"
    port: Port = 3306
    options: MysqlOptions = MysqlOptions()

    def sync_traits(self, relation: str) -> Traits:
        return self.traits_by_address(snapshot=True)

    def grants(self, tables: Sequence[tuple[str, ...]]) -> list[str]:
        login = quoted("'", self.user_name or "")
        return [
            "-- % means any host. Put Offtake's address in its place if the login is limited"
            " to it.",
            *(f"GRANT SELECT ON {quoted('`', *table)} TO {login}@'%';" for table in tables),
        ]

    def log_prerequisites(self, scope: CaptureScope) -> list[Prerequisite]:
        login = quoted("'", self.user_name or "")
        return [
            Prerequisite(
                step="binary_log",
                description="Have the server log every changed row. `offtake source test` names"
                " each setting that is missing.",
                sql=tuple(f"-- {line}" for line in _LOG_SETTINGS),
            ),
            Prerequisite(
                step="replication",
                description="Let the login read the log, which has the changes of every database"
                " on the server.",
                sql=(
                    f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {login}@'%';",
                    "-- If changes cascade from a table that it may not read, also:"
                    " GRANT REFERENCES ON that table.",
                ),
            ),
        ]

    def schema_grants(self, schemas: Sequence[str]) -> list[str]:
        login = quoted("'", self.user_name or "")
        names = ((self.database_name or "") if each == EVERY else each for each in schemas)
        return [
            "-- % means any host. Unless partial_revokes is on, an _ in the name of a database"
            " is any character.",
            *(f"GRANT SELECT ON {quoted('`', name)}.* TO {login}@'%';" for name in names),
        ]
