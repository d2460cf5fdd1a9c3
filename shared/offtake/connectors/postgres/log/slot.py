"""A lake's replication slot, and the server's settings that it needs."""

from dataclasses import dataclass
from typing import Any

import anyio
import asyncpg

from offtake.connectors.postgres.errors import sqlstate
from offtake.connectors.postgres.publication import publication_of
from offtake.connectors.postgres.session import PostgresSession
from offtake.engine.capture import LogCheck
from offtake.model.capture import LogUnavailable
from offtake.model.errors import ReadInterrupted

OLDEST_VERSION = 13
IN_USE, _EXISTS, _MISSING, _NO_ROOM = "55006", "42710", "42704", "53400"
# The backend of a sync that was killed holds the slot until it notices.
_BUSY_SECONDS = 30
_PREREQS = "`offtake source prereqs` prints the SQL."

_SETTINGS = """
    SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS is_standby,
        current_setting('max_slot_wal_keep_size') AS cap,
        current_setting('max_replication_slots')::int
            - (SELECT count(*) FROM pg_replication_slots) AS free_slots,
        EXISTS (SELECT FROM pg_roles WHERE (rolname = current_user AND (rolreplication OR rolsuper))
            OR (rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE'))) AS may_replicate,
        (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
            FROM pg_publication WHERE pubname = $1::text::name) AS publishes_all,
        ARRAY(SELECT slot_name::text FROM pg_replication_slots
            WHERE database = current_database() AND slot_name ~ '^offtake_' ORDER BY 1) AS slots
"""
# The control file has the timeline only after a checkpoint, which a promotion does not wait for.
_SERVER = """
    SELECT concat(system_identifier, '.', left(pg_walfile_name(pg_current_wal_lsn()), 8)),
        extract(epoch FROM pg_postmaster_start_time())::text
    FROM pg_control_system()
"""
_SLOT = """
    SELECT confirmed_flush_lsn AS confirmed,
        (pg_current_wal_lsn() - restart_lsn)::int8 AS held_bytes,
        (plugin = 'pgoutput' AND database = current_database() AND wal_status <> 'lost'
            AND confirmed_flush_lsn IS NOT NULL) IS TRUE AS is_usable
    FROM pg_replication_slots WHERE slot_name = $1::text::name
"""
_CREATE = "SELECT pg_create_logical_replication_slot($1::text::name, 'pgoutput')"
_DROP = "SELECT pg_drop_replication_slot($1::text::name)"
_ADVANCE = """
    SELECT pg_replication_slot_advance(slot_name, $2::pg_lsn) FROM pg_replication_slots
    WHERE slot_name = $1::text::name AND database = current_database() AND wal_status <> 'lost'
        AND confirmed_flush_lsn < $2::pg_lsn
"""


@dataclass(frozen=True)
class SlotState:
    confirmed: int  # it gives no commit before this
    held_bytes: int | None
    is_usable: bool


async def check_settings(session: PostgresSession, source: str) -> list[LogCheck]:
    def check(subject: str, ok: object, message: str, fix: str = _PREREQS) -> LogCheck:
        return LogCheck(subject, None if ok else LogUnavailable(message, fix=fix))

    if session.version < OLDEST_VERSION:
        message = f"Change capture needs PostgreSQL {OLDEST_VERSION} or later."
        return [check("version", False, message, "Give `incremental` a `cursor` instead.")]
    name = publication_of(source)
    (found,) = await session.fetch(_SETTINGS, name)
    uncapped = "It is not set, so a slot that is no longer read can fill the server's disk."
    slots = f"{found['free_slots']} free. Offtake's here: {', '.join(found['slots']) or 'none'}."
    return [
        check(
            "primary",
            not found["is_standby"],
            "This server is a standby, whose changes Offtake cannot capture.",
            "Connect to the primary.",
        ),
        check(
            "wal_level",
            found["wal_level"] == "logical",
            f"The server's wal_level is {found['wal_level']}, and change capture needs logical.",
            f"Set it and restart the server. {_PREREQS}",
        ),
        check("replication", found["may_replicate"], "This login may not read the server's log."),
        check(
            "publication",
            found["publishes_all"] is not None,
            f"The database has no publication {name}.",
        )
        if found["publishes_all"] is not False
        else check(
            "publication",
            False,
            f"The publication {name} leaves out some kinds of change, or hides their partitions.",
            f"""ALTER PUBLICATION "{name}" SET (publish = 'insert, update, delete, truncate',"""
            " publish_via_partition_root = false);",
        ),
        LogCheck("max_slot_wal_keep_size", note=uncapped if found["cap"] == "-1" else None),
        LogCheck("slots", None if found["free_slots"] or found["slots"] else _full(), slots),
    ]


async def identify(session: PostgresSession) -> tuple[str, str]:
    """Which server it is, and when it was started."""
    ((server, started),) = await session.fetch(_SERVER)
    return server, started


class Slot:
    """Its methods that change it end the session's transaction."""

    def __init__(self, session: PostgresSession, name: str) -> None:
        self._session = session
        self.name = name

    async def state(self) -> SlotState | None:
        found = await self._session.fetch(_SLOT, self.name)
        return SlotState(**found[0]) if found else None

    async def ensure(self) -> SlotState:
        """Making one waits for the transactions that are writing."""
        while not ((state := await self.state()) and state.is_usable):
            if state:
                await self.drop()
            await self._change(_CREATE, unless=_EXISTS)
        return state

    async def advance(self, lsn: int) -> None:
        await self._change(_ADVANCE, lsn, unless=_MISSING)

    async def drop(self) -> None:
        await self._change(_DROP, unless=_MISSING)

    async def _change(self, statement: str, *arguments: Any, unless: str) -> None:
        patience = Patience(self.name)
        while True:
            await self._session.begin()
            with self._session.driver() as driver:
                try:
                    await driver.execute(statement, self.name, *arguments)
                    return None
                except asyncpg.PostgresError as error:
                    if (state := sqlstate(error)) == _NO_ROOM:
                        raise _full() from None
                    if state not in (unless, IN_USE):
                        raise
            if state == unless:
                return await self._session.begin()
            await patience.wait()


class Patience:
    """With a slot that another session is using."""

    def __init__(self, slot: str) -> None:
        self._slot = slot
        self._ends_at = anyio.current_time() + _BUSY_SECONDS

    async def wait(self) -> None:
        if anyio.current_time() > self._ends_at:
            raise ReadInterrupted(
                f"Another session is using the slot {self._slot}.",
                fix="Try again once the source's other sync has ended.",
            )
        await anyio.sleep(0.1)


def _full() -> LogUnavailable:
    return LogUnavailable(
        "The server has no free replication slot.",
        fix="Drop one that is not in use, or raise max_replication_slots and restart the server.",
    )
