"""A snapshot, and the log up to it, which comes on a connection of its own."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Self

import anyio
from anyio import to_thread

from offtake.connectors.mysql.binlog.events import MALFORMED, EventStream, UnreadableLog
from offtake.connectors.mysql.binlog.keys import KeyColumn
from offtake.connectors.mysql.binlog.scan import (
    FIRST_EVENT,
    BinlogPosition,
    Displaced,
    Horizon,
    LogPlace,
    LogScan,
    reason_for,
)
from offtake.connectors.mysql.binlog.server import NO_RIGHT, LogSettings, horizon, log_end, no_right
from offtake.connectors.mysql.binlog.tables import BinlogTable, BinlogTables, Unfit
from offtake.connectors.mysql.binlog.watches import CascadeWatch, KeyWatch, Watch
from offtake.connectors.mysql.errors import StatementFailed
from offtake.connectors.mysql.session import MysqlSession
from offtake.connectors.mysql.snapshot import lock_definitions, name_of
from offtake.connectors.mysql.types import quote
from offtake.engine.capture import GAP, OTHER_SERVER, Changes, LogCheck
from offtake.model.capture import Capture, LogUnavailable
from offtake.model.errors import ReadFailed, ReadInterrupted
from offtake.model.plan import Step

Login = Callable[[], AbstractAsyncContextManager[MysqlSession]]

_CANNOT_DUMP = 1236
# The server sends only what it has synced to disk, and names an end that may not be yet.
_PAUSES = (0, 0.01, 0.1, 0.5, 1, 2, 4)
_PING_SECONDS = 1
# It takes checksums, and on MariaDB the events that begin transactions.
_AS_A_REPLICA = """
    SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',
        @mariadb_slave_capability = 4
"""
# Or a long list of keys would be looked for in every row.
_MYSQL = "SET sql_quote_show_create = 1, range_optimizer_max_mem_size = 0"
_MARIADB = "SET sql_quote_show_create = 1, in_predicate_conversion_threshold = 0"


@dataclass
class BinlogReader:
    _session: MysqlSession
    _login: Login
    _settings: LogSettings
    _horizon: Horizon
    _tables: dict[str, BinlogTable | Unfit]  # by output
    _end: LogPlace
    _pinged: float = field(default_factory=time.monotonic)

    @classmethod
    async def open(cls, session: MysqlSession, login: Login, steps: Sequence[Step]) -> Self:
        """Takes the session's snapshot. The order of these steps is what makes a sync exact."""
        settings = await LogSettings.of(session)
        for check in settings.checks():
            if check.problem:
                raise check.problem
        before = await horizon(session)
        await session.reset(keep_snapshot=False)  # in case asking took one
        names = await lock_definitions(session, steps)
        catalog = BinlogTables(session)
        await catalog.load(names)
        if name := next(filter(catalog.has_snapshots, names), None):
            await session.fetch(f"SELECT 1 FROM {'.'.join(map(quote, name))} LIMIT 1")
        # A parent is not locked. If it changes before this has read it, the log will say so.
        tables = await _found(session, catalog, steps)
        return cls(session, login, settings, before, tables, await log_end(session))

    def key_of(self, step: Step) -> list[KeyColumn]:
        table = self._tables[_capture(step).output]
        assert isinstance(table, BinlogTable)
        return table.key

    async def read(self, tables: Sequence[Changes]) -> None:
        watches: dict[str, list[Watch]] = defaultdict(list)
        unplaced = []
        for changes in tables:
            capture = _capture(changes.step)
            table = self._tables[capture.output]
            if isinstance(table, Unfit):
                changes.refuse(str(table))
                continue
            changes.describe(table.fingerprint, table.rows)
            if capture.mark is None:
                unplaced.append(changes)
                continue
            watches[capture.mark.position] += [
                KeyWatch(changes, table.name, table.key),
                *(CascadeWatch(changes, c.table, c.action, at) for c, at in table.cascades.items()),
            ]
        reached = None
        for since, group in watches.items():
            followers = [watch.changes for watch in group if isinstance(watch, KeyWatch)]
            if position := await self._follow(group, since):
                reached = position
                for changes in followers:
                    changes.reach(position)
            else:
                unplaced += followers
        for changes in unplaced:
            reached = reached or await self._first_position()
            changes.reach(reached)

    async def _follow(self, watches: list[Watch], since: str) -> str | None:
        """The new position. None if the log does not lead there, and all are to be read again."""
        try:
            position = BinlogPosition.model_validate_json(since)
            if position.server != self._settings.server:
                raise Displaced
            scan = await self._scan(watches, position)
            for began in scan.committed:
                await self._scan(watches, began, LogScan.take_prepared)
        except (Displaced, ValueError):
            reason = OTHER_SERVER
        except UnreadableLog as error:
            reason = reason_for(error)
        except StatementFailed as error:
            if error.number != _CANNOT_DUMP:
                raise
            reason = GAP
        else:
            for watch in watches:
                watch.flush()
            return scan.position(self._settings.server).model_dump_json()
        for watch in watches:
            watch.changes.reread(reason)
        return None

    async def _first_position(self) -> str:
        """An event can be found only by reading its file from the start."""
        try:
            scan = await self._scan([], LogPlace(self._horizon.place.file, FIRST_EVENT))
            return scan.position(self._settings.server).model_dump_json()
        except (Displaced, UnreadableLog, StatementFailed):
            raise ReadFailed(
                f"The newest file of {self._session.subject} cannot be read.",
                fix="Try again. If it is damaged, run FLUSH BINARY LOGS to begin another.",
            ) from None

    async def _scan(
        self,
        watches: list[Watch],
        since: BinlogPosition | LogPlace,
        take: Callable[[LogScan, Iterable[bytes]], None] = LogScan.take,
    ) -> LogScan:
        for pause in _PAUSES:
            await anyio.sleep(pause)
            scan = LogScan(watches, since, self._horizon, self._end, self._settings.fold)
            await self._dump(scan, take)
            if scan.done:
                return scan
        raise ReadInterrupted(
            f"The server stopped sending {self._session.subject} before its end.", fix="Try again."
        )

    async def _dump(self, scan: LogScan, take: Callable[[LogScan, Iterable[bytes]], None]) -> None:
        if scan.start.order >= self._end.order:
            raise Displaced
        stream = EventStream()

        async def feed(data: bytes) -> bool:
            try:
                # One compressed event can hold gigabytes.
                await to_thread.run_sync(take, scan, stream.feed(data))
            except MALFORMED:
                raise UnreadableLog("a malformed event") from None
            if time.monotonic() - self._pinged > _PING_SECONDS:
                await self._session.fetch("DO 0")  # or the server would end the idle snapshot
                self._pinged = time.monotonic()
            return scan.done or stream.ended

        async with self._login() as session:
            session.subject = self._session.subject
            if (await LogSettings.of(session)).server != self._settings.server:
                raise ReadInterrupted(
                    f"Two logins for {session.subject} reached different servers.",
                    fix="Give the address of one server, and not of a load balancer.",
                )
            await request_dump(session, scan.start, feed)


async def check_log(session: MysqlSession, steps: Sequence[Step]) -> list[LogCheck]:
    checks = list((await LogSettings.of(session)).checks())
    if steps:
        catalog = BinlogTables(session)
        await catalog.load([name_of(session, step) for step in steps])
        tables = await _found(session, catalog, steps)
        checks += (LogCheck(s.table, note=_note(tables[_capture(s).output])) for s in steps)
    if checks[0].problem:  # there is no log to ask for
        return checks
    stream = EventStream()

    async def feed(data: bytes) -> bool:
        return bool(next(stream.feed(data), None)) or stream.ended

    try:
        await request_dump(session, LogPlace((await log_end(session)).file, FIRST_EVENT), feed)
    except LogUnavailable as problem:
        return [*checks, LogCheck("binary log", problem)]
    return [*checks, LogCheck("binary log")]


def _note(table: BinlogTable | Unfit) -> str | None:
    if isinstance(table, Unfit):
        return f"Each sync copies it whole, as {table}."
    if parents := sorted({".".join(cascade.table) for cascade in table.cascades}):
        return f"It is read whole after a change that may cascade from {', '.join(parents)}."
    return None


async def request_dump(
    session: MysqlSession, start: LogPlace, feed: Callable[[bytes], Awaitable[bool]]
) -> None:
    await session.fetch(_AS_A_REPLICA)
    try:
        await session.dump(*start, feed)
    except StatementFailed as error:
        if error.number not in NO_RIGHT:
            raise
        raise no_right("REPLICATION SLAVE") from None


async def _found(
    session: MysqlSession, catalog: BinlogTables, steps: Sequence[Step]
) -> dict[str, BinlogTable | Unfit]:
    await session.fetch(_MARIADB if session.mariadb else _MYSQL)
    tables: dict[str, BinlogTable | Unfit] = {}
    for step in steps:
        capture = _capture(step)
        try:
            tables[capture.output] = await catalog.find(name_of(session, step), capture.key)
        except Unfit as reason:
            tables[capture.output] = reason
    return tables


def _capture(step: Step) -> Capture:
    assert step.capture
    return step.capture
