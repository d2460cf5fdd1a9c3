"""Change capture on a replica set: a snapshot's time, and the change stream's keys up to it.

A position is a cluster time and no resume token, since a token has a document's `_id` in it. The
stream has only what a majority has, and so has the snapshot, so neither is ever rolled back.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bson import Int64, Timestamp

from offtake.connectors.mongodb.catalog import definition
from offtake.connectors.mongodb.driver import Document
from offtake.connectors.mongodb.errors import OUT_OF_TIME, UNAUTHORIZED
from offtake.connectors.mongodb.keys import key_of
from offtake.connectors.mongodb.scan import MAJORITY_SECONDS
from offtake.connectors.mongodb.session import CursorReply, MongoSession
from offtake.connectors.mongodb.values import decode_all
from offtake.connectors.sql.query import table_gone
from offtake.engine.capture import GAP, OTHER_SERVER, Changes, Key, LogCheck
from offtake.model.capture import LogUnavailable
from offtake.model.errors import InexactValue, ReadInterrupted
from offtake.model.plan import Step

# The oplog does not reach back that far, or went round while it was read.
_HISTORY_LOST = (136, 280, 286)
_BATCH_EVENTS = 5000
_WAIT_MILLISECONDS = 20
_STALL_SECONDS = 60
_WRITES = frozenset(("insert", "update", "replace", "delete"))
_SET_ID = "$updateDescription.updatedFields._id"
# With its new values, an event could pass 16 MB and fail the stream. A write may still give an
# `_id` the equal value of another type, such as 1.0 for 1, which a lake takes for another key.
_KEYS_ONLY = {
    "operationType": 1,
    "ns.coll": 1,
    "to.coll": 1,
    "old": "$documentKey",
    "new": {"_id": {"$ifNull": ["$fullDocument._id", _SET_ID, "$$REMOVE"]}},
}
_REASONS = {
    "drop": "it was dropped",
    "rename": "it was renamed or replaced",
    "dropDatabase": "its database was dropped",
}


@dataclass(frozen=True)
class ChangeStream:
    _session: MongoSession
    _database: str  # of a step that names none
    # The set's name and its election term. A set that was restored from a backup goes on with the
    # same names and later times, and only a new term gives it away.
    _server: str
    time: Timestamp  # the snapshot's

    @classmethod
    async def open(cls, session: MongoSession, steps: Sequence[Step]) -> Self:
        await _require_replica_set(session)
        database = session.database
        session.database = steps[0].namespace or database
        limit = {"maxTimeMS": int(MAJORITY_SECONDS * 1000)}
        # It has every write so far, unless a majority of the members does not keep up.
        for after in ({"afterClusterTime": session.time}, {}):
            concern = {"readConcern": {"level": "snapshot"} | after}
            trial = await session.open(steps[0].relation, concern | limit, (OUT_OF_TIME,))
            await session.close(trial)
            if trial.time:
                hello = await session.command({"hello": 1})
                server = f"{hello['setName']} {hello['lastWrite']['opTime']['t']:d}"
                return cls(session, database, server, trial.time)
        raise ReadInterrupted(
            f"{session.server} has no snapshot that a majority of its members has.",
            fix="Check the other members, and try again.",
        )

    async def read(self, tables: Sequence[Changes]) -> None:
        groups: dict[tuple[str, Timestamp], list[Changes]] = defaultdict(list)
        served = []
        for changes in tables:
            step = changes.step
            self._session.database = database = step.namespace or self._database
            entry = await _entry(self._session, step)
            if reason := _unfit(step, entry):
                changes.refuse(reason)
                continue
            served.append(changes)
            changes.describe(entry["info"]["uuid"].hex(), step.estimated_rows)
            if not (step.capture and step.capture.mark):
                await _try_stream(self._session, step)  # before a long copy that would lead nowhere
            else:
                server, _, since = step.capture.mark.position.rpartition(" ")
                if server != self._server:
                    changes.reread(OTHER_SERVER)
                elif changes.wants_keys:
                    groups[database, Timestamp(*map(int, since.split(".")))].append(changes)
        for (self._session.database, start), group in groups.items():
            await self._follow(group, start)
        for changes in served:
            changes.reach(f"{self._server} {self.time.time}.{self.time.inc}")

    async def _follow(self, tables: list[Changes], since: Timestamp) -> None:
        session = self._session
        if since > self.time:
            raise ReadInterrupted(
                f"{session.server} has not caught up with the last sync.", fix="Try again."
            )
        if since == self.time:
            return
        by_name: dict[str, list[Changes]] = defaultdict(list)
        for changes in tables:
            by_name[changes.step.relation].append(changes)
        batch = await _watch(session, list(by_name), since, self.time)
        reached, moved_at = since, time.monotonic()
        while batch.cursor:
            _report(batch.documents, by_name)
            if not any(changes.wants_keys for changes in tables):
                break
            scanned = _time_of(batch)
            # One transaction's events share a time, and may fill many batches.
            if scanned > self.time or (scanned == self.time and not batch.documents):
                break
            if scanned > reached or batch.documents:
                reached, moved_at = scanned, time.monotonic()
            if time.monotonic() - moved_at > _STALL_SECONDS:
                raise ReadInterrupted(
                    f"The change stream of {session.server} stopped short of the snapshot.",
                    fix="Try again.",
                )
            batch = await session.fetch(_get_more(batch), _HISTORY_LOST)
        await session.close(batch)
        for changes in () if batch.cursor else tables:
            changes.reread(GAP if batch.code else _REASONS["dropDatabase"])  # which ends a stream


async def check_log(session: MongoSession, steps: Sequence[Step]) -> list[LogCheck]:
    try:
        await _require_replica_set(session)
    except LogUnavailable as problem:
        return [LogCheck("replica set", problem)]
    checks, default = [LogCheck("replica set")], session.database
    for step in steps:
        session.database = step.namespace or default
        try:
            reason = _unfit(step, await _entry(session, step))
            await _try_stream(session, step)
        except LogUnavailable as problem:
            checks.append(LogCheck(step.table, problem))
        else:
            note = reason and f"Each sync copies it whole, as {reason}."
            checks.append(LogCheck(step.table, note=note))
    return checks


async def _require_replica_set(session: MongoSession) -> None:
    await session.command({"ping": 1})  # which gives the session its time
    cursor = "give `incremental` a `cursor` in place of `method: cdc`."
    if session.is_router:
        raise LogUnavailable(
            f"{session.server} is a sharded cluster, in which two documents may have one _id.",
            fix=f"To sync it, {cursor}",
        )
    if not session.has_snapshots:
        raise LogUnavailable(
            f"{session.server} is a standalone server, or is older than MongoDB 5.0, and so has"
            " no change stream with snapshots.",
            fix=f"Make it a replica set, for which one member is enough, or {cursor}",
        )


async def _entry(session: MongoSession, step: Step) -> Document:
    entry = await definition(session, step.relation)
    if entry is None:
        raise _no_right(session)
    if not entry:
        raise table_gone(step)
    return entry


def _unfit(step: Step, entry: Document) -> str | None:
    if entry["type"] != "collection":
        return "a view or a time series has no change stream"
    if step.capture and step.capture.key != ("_id",):
        return "the change stream gives no key but _id"
    return None


async def _try_stream(session: MongoSession, step: Step) -> None:
    assert session.time
    await session.close(await _watch(session, [step.relation], session.time, session.time))


async def _watch(
    session: MongoSession, names: list[str], since: Timestamp, until: Timestamp
) -> CursorReply:
    """From `since` itself, so that the server says if its oplog begins any later."""
    ours = [{"ns.coll": {"$in": names}}, {"to.coll": {"$in": names}}, {"ns.coll": None}]
    pipeline = [
        {"$changeStream": {"startAtOperationTime": since}},
        {"$match": {"clusterTime": {"$gt": since, "$lte": until}, "$or": ours}},
        {"$project": _KEYS_ONLY},
    ]
    command = {"aggregate": 1, "pipeline": pipeline, "cursor": {"batchSize": _BATCH_EVENTS}}
    batch = await session.fetch(command, (UNAUTHORIZED, *_HISTORY_LOST))
    if batch.code == UNAUTHORIZED:
        raise _no_right(session)
    return batch


def _get_more(batch: CursorReply) -> Document:
    return {
        "getMore": Int64(batch.cursor),
        "collection": batch.collection,
        "batchSize": _BATCH_EVENTS,
        "maxTimeMS": _WAIT_MILLISECONDS,
    }


def _report(documents: list[bytes], tables: dict[str, list[Changes]]) -> None:
    keys: dict[str, list[Key]] = defaultdict(list)
    for raw, event in zip(documents, decode_all(documents), strict=True):
        kind, name = event["operationType"], event.get("ns", {}).get("coll")
        reason = _REASONS.get(kind, "the change stream has an event of an unknown kind")
        if kind in _WRITES:
            try:
                step, found = tables[name][0].step, keys[name]
                found.append(key_of(step, event["old"]["_id"], raw, "old"))
                if event["new"] and kind != "insert":
                    found.append(key_of(step, event["new"]["_id"], raw, "new"))
                continue
            except (KeyError, InexactValue):
                reason = "the change stream has an _id that cannot be read"
        for each in (name, event.get("to", {}).get("coll")) if name else tables:
            for changes in tables.get(each, ()):
                changes.reread(reason)
    for name, found in keys.items():
        for changes in tables.get(name, ()):
            changes.add(found)


def _time_of(batch: CursorReply) -> Timestamp:
    """How far the server has read its oplog. A token begins with a byte for the type, then that."""
    return Timestamp(int(batch.token[2:10], 16), int(batch.token[10:18], 16))


def _no_right(session: MongoSession) -> LogUnavailable:
    return LogUnavailable(
        f"This login may not follow the changes of the database {session.database!r}.",
        fix="Give it the read role on that database, as `offtake source prereqs` prints.",
    )
