"""A server's binary log: whether it has every change, and where it has got to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from offtake.connectors.mysql.binlog.gtids import GtidSet
from offtake.connectors.mysql.binlog.scan import Horizon, LogPlace
from offtake.connectors.mysql.binlog.statements import xa_name
from offtake.connectors.mysql.errors import StatementFailed
from offtake.connectors.mysql.session import MysqlSession
from offtake.engine.capture import LogCheck
from offtake.model.capture import LogUnavailable

# The right is missing. MySQL's dump reports that with either.
NO_RIGHT = (1045, 1227)
_SYNTAX = 1064
_VARIABLES = """
    SHOW GLOBAL VARIABLES WHERE variable_name IN (
        'log_bin', 'binlog_format', 'gtid_mode', 'log_slave_updates', 'log_replica_updates',
        'gtid_slave_pos', 'wsrep_on', 'binlog_storage_engine', 'lower_case_table_names',
        'server_uuid', 'server_id'
    )
"""


@dataclass(frozen=True)
class LogSettings:
    variables: dict[str, str]
    mariadb: bool

    @classmethod
    async def of(cls, session: MysqlSession) -> Self:
        return cls(dict(await session.fetch(_VARIABLES)), session.mariadb)

    @property
    def server(self) -> str:
        return self.variables["server_id" if self.mariadb else "server_uuid"]

    def fold(self, name: str) -> str:
        return name if self.variables["lower_case_table_names"] == "0" else name.lower()

    def checks(self) -> Iterator[LogCheck]:
        has = self.variables.get
        yield _check(
            "log_bin",
            has("log_bin") == "ON" and not has("binlog_storage_engine"),
            "The server writes no binary log to files of its own.",
            "Start it with log_bin, and with no binlog_storage_engine.",
        )
        yield _check(
            "binlog_format",
            has("binlog_format") == "ROW",
            f"The server's binlog_format is {has('binlog_format')}, which does not name each row.",
            "Run SET GLOBAL binlog_format = ROW, and put it in the server's options.",
        )
        if not self.mariadb:
            yield _check(
                "gtid_mode",
                has("gtid_mode") == "ON",
                "The server's gtid_mode is not ON, and only GTIDs tell whether a transaction in"
                " the log has finished committing.",
                "Set enforce_gtid_consistency and gtid_mode to ON. That needs no restart if"
                " gtid_mode goes through OFF_PERMISSIVE and ON_PERMISSIVE.",
            )
        # It is off by default on MariaDB, which shows whether it has ever applied a change.
        applies = not self.mariadb or has("gtid_slave_pos") or has("wsrep_on") == "ON"
        yield _check(
            "log_slave_updates",
            not applies or has("log_replica_updates", has("log_slave_updates")) == "ON",
            "The server's binary log leaves out the changes that other servers send it.",
            "Start it with log_slave_updates=ON.",
        )


async def log_end(session: MysqlSession) -> LogPlace:
    """Raises LogUnavailable if the login may not ask, or the log is filtered."""
    try:
        # MySQL 8.2 renamed it.
        status = await session.attempt("SHOW BINARY LOG STATUS", (_SYNTAX,))
        [(file, offset, only, ignored, *_)] = status or await session.fetch("SHOW MASTER STATUS")
    except StatementFailed as error:
        if error.number not in NO_RIGHT:
            raise
        raise no_right("REPLICATION CLIENT") from None
    if only or ignored:
        # A filter goes by a session's default database, so it can drop any table's TRUNCATE.
        raise LogUnavailable(
            "The server's binary log is filtered, and so may leave out a change to any table.",
            fix="Start it with no binlog-do-db or binlog-ignore-db.",
        )
    return LogPlace(file, int(offset))


async def horizon(session: MysqlSession) -> Horizon:
    """Ask before taking the snapshot."""
    end = await log_end(session)
    if not session.mariadb:
        [(executed,)] = await session.fetch("SELECT @@global.gtid_executed")
        return Horizon(GtidSet(executed), end)
    status = dict[str, Any](await session.fetch("SHOW STATUS LIKE 'binlog_snapshot_%'"))
    place = LogPlace(status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"]))
    # That place moves past an XA COMMIT before InnoDB has heard of it.
    prepared = await session.fetch_bytes("XA RECOVER")
    unfinished = frozenset(xa_name(parts, int(size)) for _, size, _, parts in prepared)
    return Horizon(None, min(place, end, key=lambda each: each.order), unfinished)


def no_right(name: str) -> LogUnavailable:
    return LogUnavailable(
        f"This login may not read the binary log: it lacks {name}.",
        fix="Run what `offtake source prereqs` prints.",
    )


def _check(subject: str, holds: bool, message: str, fix: str) -> LogCheck:
    return LogCheck(subject, None if holds else LogUnavailable(message, fix=fix))
