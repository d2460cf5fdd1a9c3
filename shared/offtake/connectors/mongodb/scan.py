"""One step's documents, each of them once, into blocks of NDJSON.

              with a snapshot                   with none
collection    by `_id`, so a later snapshot     ids from an index that held still, then by
              can carry on                      id; or else in an order that no update changes
view          one cursor, or a failure          its collection as stored, and a failure if an
                                                index that it joins by did not hold still
"""

from bson import Timestamp

from offtake.connectors.mongodb.driver import Document
from offtake.connectors.mongodb.errors import (
    OTHER_COLLATION,
    OUT_OF_TIME,
    SNAPSHOT_TOO_OLD,
    UNSUPPORTED,
    interrupted,
)
from offtake.connectors.mongodb.filters import dotted
from offtake.connectors.mongodb.identity import Identity, joined
from offtake.connectors.mongodb.indexes import gather_ids, removals
from offtake.connectors.mongodb.query import BY_ID, Find
from offtake.connectors.mongodb.session import MongoSession
from offtake.connectors.mongodb.values import id_of, to_json
from offtake.connectors.records import RecordWriter
from offtake.engine.ports import Outlet
from offtake.model.errors import ReadFailed, ReadInterrupted
from offtake.model.manifest import Reading
from offtake.model.plan import Step

# How long a snapshot may wait for a majority of the members.
MAJORITY_SECONDS = 10
_SEARCH_SECONDS = 2
_NOTHING = {"_id": 0, "found": {"$literal": 1}}
_AS_STORED = {"hint": {"$natural": 1}}
_UNPROTECTED = "If nothing writes to it meanwhile, set options.snapshot to false."


class MongoScan:
    """With `at`, it reads the snapshot of that time for as long as the server keeps it."""

    def __init__(
        self,
        session: MongoSession,
        step: Step,
        identity: Identity,
        out: Outlet,
        at: Timestamp | None = None,
    ) -> None:
        self._at = at
        self._session = session
        self._step = step
        self._identity = identity
        self._table = identity.table
        self._out = out
        self._last: bytes | None = None
        self._warnings: dict[str, None] = {}
        self._use(Find(step, identity))

    def _use(self, find: Find) -> None:
        self._find = find
        self._writer = RecordWriter(find.rest, self._table, self._out)

    async def run(self, steady: bool) -> Reading:
        """If `steady`, writes meanwhile neither hide nor repeat a document."""
        if not steady:
            await self._from_cursor({})
        elif self._table.kind == "collection":
            await self._collection()
        else:
            await self._view()
        reading = await self._writer.finish()
        missing = await self._missing(reading.warnings) if self._step.row_keys is None else []
        return reading.model_copy(update={"warnings": (*self._warnings, *missing)})

    async def _collection(self) -> None:
        after: list[Document] = []
        while snapshot := await self._snapshot():
            start, was_given = self._last, self._at is not None
            self._at = None
            command = self._find.command(*after, by_id=True) | snapshot
            if not await self._session.scan(command, self._take, (SNAPSHOT_TOO_OLD,)):
                return
            if self._last is not None and self._last is not start:
                after = [await self._after(self._last)]
            elif not was_given:
                break  # no snapshot lasts long enough to find the next document
            self._warn("outlasted its snapshot, and was finished from a later one")
        if after or self._step.capture or not await self._by_index():
            await self._in_fixed_order(after)

    async def _after(self, document: bytes) -> Document:
        last = {"$literal": id_of(self._step, document)}
        if self._session.is_router:
            # Shards do not keep `_id` unique among them, and carrying on would skip its twin.
            twins = self._find.command({"$expr": {"$eq": ["$_id", last]}}) | {"limit": 2}
            if len((await self._session.fetch(twins | {"singleBatch": True})).documents) > 1:
                raise interrupted(self._step.label, SNAPSHOT_TOO_OLD)
        return {"$expr": {"$gt": ["$_id", last]}}  # a plain $gt would skip every other type

    async def _by_index(self) -> bool:
        """False if no index will do, and nothing was read."""
        if not self._find.clauses or self._step.bounds:
            return False
        growing = {each.field for each in self._step.conditions if each.or_null}
        where = {"$and": self._find.clauses}
        ids = await gather_ids(self._session, self._identity, where, growing)

        previous = b""

        async def read(batch: list[bytes]) -> None:
            nonlocal previous
            fresh, previous = [each for each in batch if each != previous], batch[-1]
            among = {"_id": {"$in": [id_of(self._step, each) for each in fresh]}}
            command = self._find.command(among, by_id=True) | {"hint": BY_ID}
            await self._session.scan(command, self._take)

        if ids:
            await self._session.drain(ids, read, ahead=False)
        return ids is not None

    async def _in_fixed_order(self, after: list[Document]) -> None:
        """A sort alone would not do, as the server may sort what another index found."""
        step = self._step
        by_id = bool(after or step.bounds) or step.ordered
        by_id |= any(c.field == "_id" for c in step.conditions)
        hint = {"hint": BY_ID} if by_id else _AS_STORED  # which is faster
        await self._session.scan(self._find.command(*after, by_id=by_id) | hint, self._take)

    async def _view(self) -> None:
        # A measurement never leaves its bucket, so the whole of a time series needs no snapshot,
        # and may take as long as it likes.
        whole_series = self._table.kind == "timeseries" and not self._find.clauses
        if not whole_series and (snapshot := await self._snapshot()):
            if not await self._from_cursor(snapshot, (SNAPSHOT_TOO_OLD,)):
                return
            if self._last is not None:
                raise ReadFailed(
                    f"{self._step.label} outlasted its snapshot, and a {self._table.kind} has no"
                    " order to carry on by.",
                    fix="Filter it into smaller jobs, or raise minSnapshotHistoryWindowInSeconds"
                    f" on the server. {_UNPROTECTED}",
                )
        if await self._from_still_indexes(await self._joined(), _AS_STORED, UNSUPPORTED):
            # $geoNear, for one, cannot do without its index.
            await self._from_still_indexes({self._step.relation}, {})

    async def _joined(self) -> set[str]:
        if self._identity.entries or self._table.kind != "view":
            options = (entry.get("options", {}) for entry in self._identity.entries.values())
            return set(joined([each.get("pipeline") for each in options]))
        explain = {"explain": {"find": self._step.relation}, "verbosity": "queryPlanner"}
        return set(joined(await self._session.command(explain)))

    async def _from_still_indexes(
        self, names: set[str], options: Document, unless: tuple[int, ...] = ()
    ) -> int | None:
        """Read a view that may use any index of `names`."""
        collections = self._identity.collections_behind(names)
        before = await removals(self._session, collections)
        if before is None or (names and (self._session.is_router or not self._identity.entries)):
            raise ReadFailed(
                f"{self._step.label} is read through indexes with no snapshot, and this login"
                " cannot see whether a write hides a document.",
                fix=f"Give it the read role, or read from a replica set. {_UNPROTECTED}",
            )
        code = await self._from_cursor(options, unless)
        if not code and await removals(self._session, collections) != before:
            raise ReadInterrupted(
                f"An index that {self._step.label} is read through changed meanwhile, which with"
                " no snapshot can hide a document.",
                fix="Try again, or make the server a replica set, for which one member is enough.",
            )
        return code

    async def _from_cursor(self, options: Document, unless: tuple[int, ...] = ()) -> int | None:
        """Returns the code in `unless` that refused it, or that of a snapshot that grew too old."""
        session, is_view = self._session, self._table.kind != "collection"
        command = self._find.command(by_id=self._step.ordered) | options
        # Asked for no documents yet, a view gives an open cursor only if it exists.
        first = {"batchSize": 0} if is_view else {}
        batch = await session.fetch(command | first, (OTHER_COLLATION, *unless))
        if batch.code == OTHER_COLLATION:
            # A view has to keep its own, by which different text can be equal.
            self._use(Find(self._step, self._identity, filtered=False))
            return await self._from_cursor(options, unless)
        if is_view and not (batch.code or batch.cursor or batch.documents):
            raise interrupted(self._step.label)
        return await session.drain(batch, self._take, (SNAPSHOT_TOO_OLD,))

    async def _snapshot(self) -> Document | None:
        """What makes a command read one that has every write so far. None if there is none."""
        session, name = self._session, self._step.relation
        if not session.has_snapshots:
            return None
        if self._at:
            return {"readConcern": {"level": "snapshot", "atClusterTime": self._at}}
        if session.is_router:
            # It knows the time of a write through another router only once it has asked the shards.
            await session.close(await session.open(name))
        concern = {"readConcern": {"level": "snapshot", "afterClusterTime": session.time}}
        # On the read itself, a time limit would count all of its batches.
        limit = {"maxTimeMS": int(MAJORITY_SECONDS * 1000)}
        trial = await session.open(name, concern | limit, (OUT_OF_TIME, *UNSUPPORTED))
        await session.close(trial)
        if trial.code == OUT_OF_TIME:
            self._warn("was read with no snapshot, as a majority of the members did not keep up")
        return None if trial.code else concern

    def _warn(self, what: str) -> None:
        self._warnings[f"{self._step.label} {what}."] = None

    async def _take(self, batch: list[bytes]) -> None:
        await self._writer.write(map(b"\n".join, to_json(self._step, batch)))
        self._last = batch[-1]

    async def _missing(self, unseen: tuple[str, ...]) -> list[str]:
        """Warnings for named fields that no document has, whether it passed the filters or not."""
        step, names = self._step, set[str]()
        if unseen or not self._out.rows:
            names.update(step.fields or ())
        for predicate in step.predicates(self._table):
            if not self._out.rows or getattr(predicate, "null", False):
                names.add(predicate.field.name)
        if not names or await self._any({}) is False:
            return []
        warnings = []
        for name in sorted(names):
            if path := dotted(name):
                found = await self._any({path: {"$exists": True}})
            else:  # no query can spell it, so all that is known is of the documents that were read
                found = not any(repr(name) in warning for warning in unseen)
            if not found:
                searched = f" found in {_SEARCH_SECONDS} seconds" if found is None else ""
                warnings.append(
                    f"No document of {step.label}{searched} has the field {name!r}, so it was read"
                    " as null."
                )
        return warnings

    async def _any(self, where: Document) -> bool | None:
        """None if time ran out: a warning is not worth a scan of a large collection."""
        command = {"find": self._step.relation, "filter": where, "limit": 1, "singleBatch": True}
        command |= {"projection": _NOTHING, "maxTimeMS": _SEARCH_SECONDS * 1000}
        batch = await self._session.fetch(command, (OUT_OF_TIME,))
        return None if batch.code else bool(batch.documents)
