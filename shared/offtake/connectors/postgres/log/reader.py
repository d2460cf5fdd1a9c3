"""One sync's reading of the log: the slot first, then the snapshot, then the keys up to it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

import anyio
import asyncpg

from offtake.connectors.postgres.catalog import DEFAULT_NAMESPACE, find_relation
from offtake.connectors.postgres.copied import CSV, CopyParser
from offtake.connectors.postgres.dialect import PostgresDialect
from offtake.connectors.postgres.errors import sqlstate
from offtake.connectors.postgres.keys import keys_query, send_keys
from offtake.connectors.postgres.log.pgoutput import FollowedTable, KeyDecoder
from offtake.connectors.postgres.log.position import LogPosition, Visibility, lsn_text
from offtake.connectors.postgres.log.slot import IN_USE, Patience, Slot, check_settings, identify
from offtake.connectors.postgres.log.tables import LoggedTable, capture_of, describe_tables
from offtake.connectors.postgres.publication import publication_of
from offtake.connectors.postgres.scan import DATABASE_MONEY
from offtake.connectors.postgres.session import PostgresSession
from offtake.connectors.postgres.types import quote
from offtake.connectors.sql.query import table_gone
from offtake.engine.batch import Batch
from offtake.engine.capture import GAP, OTHER_SERVER, Changes, LogCheck, fingerprint_of
from offtake.engine.waits import heard
from offtake.model.capture import LogMark
from offtake.model.consistency import SnapshotLost
from offtake.model.errors import ReadInterrupted
from offtake.model.names import quoted
from offtake.model.plan import Step

Login = Callable[[], AbstractAsyncContextManager[PostgresSession]]

_WRITERS_SECONDS = 600
_WRITERS = """
    SELECT ARRAY(SELECT DISTINCT virtualtransaction FROM pg_locks
        WHERE mode = 'RowExclusiveLock' AND granted AND relation = ANY ($1::oid[])
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
"""
_NOW = """
    SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()
"""
# Its commit flushes all before it, and must not wait for a standby.
_BEGIN_FLUSH = "BEGIN READ WRITE; SET LOCAL synchronous_commit = local"
_FLUSH = "SELECT pg_catalog.pg_logical_emit_message(true, 'offtake', ''::text)"
_PEEK = """
    SELECT data FROM pg_logical_slot_peek_binary_changes(
        {slot}, '{end}', NULL, 'proto_version', '1', 'publication_names', {publication})
"""
# What would stop every later reading of the same log: a publication that was missing for a while,
# text with no UTF-8 form, temp_file_limit, a value too long, a lost slot or log file.
_UNREADABLE = ("42704", "22", "53400", "54", "55000", "58P01", "0A", "XX")


async def check_log(session: PostgresSession, steps: Sequence[Step]) -> list[LogCheck]:
    await session.begin()
    checks = await check_settings(session, capture_of(steps[0]).source)
    if any(check.problem and check.subject in ("version", "publication") for check in checks):
        return checks
    for step, table in zip(steps, await describe_tables(session, steps), strict=True):
        note = table.refusal and f"Each sync copies it whole, as {table.refusal}."
        checks.append(LogCheck(step.table, note=note))
    return checks


async def release_log(session: PostgresSession, consumer: str, texts: Sequence[str]) -> None:
    await session.begin()
    server, started = await identify(session)
    positions = (each for each in map(LogPosition.parse, texts) if each and each.server == server)
    oldest = min(positions, key=lambda each: each.lsn, default=None)
    # After a restart the next sync must find the slot as it is, to see whether it was restored.
    if oldest and oldest.started == started:
        await Slot(session, consumer).advance(oldest.lsn)


async def drop_log(session: PostgresSession, consumer: str) -> None:
    await Slot(session, consumer).drop()


class LogReader:
    def __init__(self, steps: Sequence[Step], login: Login) -> None:
        self._steps = steps
        self._login = login
        self._capture = capture_of(steps[0])

    async def prepare(self, session: PostgresSession) -> None:
        """Before the snapshot."""
        await session.begin()
        await self._require_settings(session)
        self._early = await describe_tables(session, self._steps)
        self._confirmed = (await Slot(session, self._capture.consumer).ensure()).confirmed
        await self._outwait_writers(session)

    async def read(self, session: PostgresSession, tables: Sequence[Changes]) -> int | None:
        """In the snapshot. `tables` are in the order of the steps."""
        ((text, written, flushed),) = await session.fetch(_NOW)
        # The snapshot may see an asynchronous commit, and only what is flushed can be decoded.
        end = written if written <= flushed else await self._flush()
        await self._require_settings(session)
        now = LogPosition(end, *await identify(session), Visibility.parse(text))
        followed, served = defaultdict[int, list[FollowedTable]](list), []
        logged = await describe_tables(session, self._steps)
        for changes, early, table in zip(tables, self._early, logged, strict=True):
            if table.refusal:
                changes.refuse(table.refusal)
                continue
            served.append(changes)
            if landed := self._resume(changes, now, early, table):
                wanted = FollowedTable(changes, landed.snapshot)
                for oid in table.oids:
                    followed[oid].append(wanted)
        decoder = KeyDecoder(now.snapshot, followed)
        await self._peek(session, now, decoder)
        slot = await Slot(session, self._capture.consumer).state()
        # Whoever moved it may have passed a commit that this snapshot cannot see.
        if not (slot and slot.is_usable and slot.confirmed == self._confirmed):
            raise SnapshotLost(f"The slot {self._capture.consumer} was moved during the sync.")
        reached = LogPosition(decoder.first_unseen or end, now.server, now.started, now.snapshot)
        for changes in served:
            changes.reach(str(reached))
        return slot.held_bytes

    async def spell_keys(self, session: PostgresSession, step: Step) -> Batch:
        """The server casts them, and they come back as a table's own values do."""
        relation = await find_relation(session, step.namespace or DEFAULT_NAMESPACE, step.relation)
        if relation is None:
            raise table_gone(step)
        query = keys_query(relation, capture_of(step).key)
        table = relation.table.with_fields(step.selected(relation.table))
        if any(type_.holds("money") for type_ in relation.types.values()):
            await session.execute(DATABASE_MONEY)
        await send_keys(session, step)
        outputs = PostgresDialect(relation.types, relation.encoding).outputs(table.fields)
        parts: list[bytes] = []

        async def take(data: bytes) -> None:
            parts.append(data)

        await session.copy(f"SELECT {outputs} FROM ({query}) t", CSV, take)
        return CopyParser(table, relation.types).parse(parts)

    def _resume(
        self, changes: Changes, now: LogPosition, early: LoggedTable, table: LoggedTable
    ) -> LogPosition | None:
        """Where the table goes on from, unless it is to be read whole."""
        mark = capture_of(changes.step).mark
        landed = LogPosition.parse(mark.position) if mark else None
        if landed is None or landed.server != now.server or self._may_be_restored(landed, now):
            changes.reread(OTHER_SERVER)
        elif landed.lsn < self._confirmed:
            changes.reread(GAP)
        # If it changed after its writers were waited for, this matches no sync's, nor the next's.
        prints = dict.fromkeys((early.fingerprint, table.fingerprint))
        changes.describe("\n\n".join(prints), table.estimated_rows)
        return landed if changes.wants_keys else None

    def _may_be_restored(self, landed: LogPosition, now: LogPosition) -> bool:
        """A copy of the disk comes up as the same server, with its slot as it was then."""
        is_behind = now.lsn < landed.lsn or now.snapshot.xmax < landed.snapshot.xmax
        return is_behind or (landed.started != now.started and self._confirmed < landed.lsn)

    async def _require_settings(self, session: PostgresSession) -> None:
        for check in await check_settings(session, self._capture.source):
            if check.problem:
                raise check.problem

    async def _outwait_writers(self, session: PostgresSession) -> None:
        """So that the snapshot sees what the slot will never give.

        That is a write from before its table was published, whenever it commits, and a commit from
        before the slot's start that still waits for a standby.
        """
        server, _ = await identify(session)
        oids = [
            oid
            for step, table in zip(self._steps, self._early, strict=True)
            if not (table.refusal or self._is_followed(capture_of(step).mark, table, server))
            for oid in table.oids
        ]
        writers = set(await session.value(_WRITERS, oids)) if oids else set()
        ends_at = anyio.current_time() + _WRITERS_SECONDS
        while writers:
            if anyio.current_time() > ends_at:
                raise ReadInterrupted(
                    f"A table of {self._capture.source} is to be read whole, and a transaction that"
                    " writes to it has stayed open for ten minutes.",
                    fix="Try again once it has ended.",
                )
            await anyio.sleep(0.05)
            writers &= set(await session.value(_WRITERS, oids))

    def _is_followed(self, mark: LogMark | None, table: LoggedTable, server: str) -> bool:
        """Whether the slot has every change to the table that the last sync did not see."""
        if mark is None or mark.fingerprint != fingerprint_of(table.fingerprint):
            return False
        landed = LogPosition.parse(mark.position)
        return bool(landed and landed.server == server and landed.lsn >= self._confirmed)

    async def _flush(self) -> int:
        async with self._login() as other:
            await other.execute(_BEGIN_FLUSH)
            end: int = await other.value(_FLUSH)
            await other.execute("COMMIT")
        return end

    async def _peek(self, session: PostgresSession, now: LogPosition, decoder: KeyDecoder) -> None:
        async def take(data: bytes) -> None:
            heard()
            decoder.feed(data)

        slot = Slot(session, self._capture.consumer)
        query = _PEEK.format(
            slot=quoted("'", slot.name),
            end=lsn_text(now.lsn),
            publication=quoted("'", quote(publication_of(self._capture.source))),
        )
        patience = Patience(slot.name)
        while True:
            await session.begin()
            await session.execute(DATABASE_MONEY)
            with session.driver() as driver:
                try:
                    await driver.copy_from_query(query, output=take, format="binary")
                    return
                except asyncpg.PostgresError as error:
                    if not (state := sqlstate(error)).startswith((IN_USE, *_UNREADABLE)):
                        raise
            if state != IN_USE:
                await slot.drop()  # so the next try finds a gap, and reads every table
                raise SnapshotLost(f"The server could not decode its log (SQLSTATE {state}).")
            await patience.wait()
