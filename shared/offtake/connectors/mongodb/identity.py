"""What a step's name stands for, and the proof that it stood for that throughout the read.

To a query, a collection that has been dropped or renamed looks empty, and one that has taken its
name looks the same. The server notices only within one cursor, and a read may need several.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from offtake.connectors.mongodb.catalog import definition, find_table
from offtake.connectors.mongodb.driver import Document
from offtake.connectors.mongodb.errors import interrupted
from offtake.connectors.mongodb.session import MongoSession
from offtake.connectors.sql.query import table_gone
from offtake.model.plan import Step
from offtake.model.schema import Table

_BUCKETS = "system.buckets."
_MONGODB_6 = 17  # its wire version


@dataclass(frozen=True)
class Identity:
    table: Table
    # By name: its own entry in the catalog, and those of all that it reads. Empty if the login
    # may not list them.
    entries: dict[str, Document]
    # What makes the server refuse a command if the name has passed to another collection.
    pin: Document

    @property
    def may_be_collated(self) -> bool:
        entry = self.entries.get(self.table.relation)
        return entry is None or "collation" in entry.get("options", {})

    @property
    def mark(self) -> str | None:
        """What tells it from another of the same name, if the login may see that."""
        return _marks(self.entries).get(self.table.relation)

    def collections_behind(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that are not views, and all that the views read."""
        found, waiting = set[str](), set(names)
        while waiting := (waiting & self.entries.keys()) - found:
            found |= waiting
            waiting = {each for name in waiting for each in _inputs(self.entries[name])}
        return {
            name
            for name in found
            if self.entries[name]["type"] != "view" and not name.startswith(_BUCKETS)
        }


@asynccontextmanager
async def unchanged(session: MongoSession, step: Step) -> AsyncIterator[Identity]:
    """Raises at the end if the name, or one that its view reads, has changed hands."""
    table = await find_table(session, step.relation)
    if table is None:
        raise table_gone(step)
    entries = await _entries(session, step.relation)
    witness, pin = None, {}
    if entries is not None:
        if entries.get(step.relation, {}).get("type") != table.kind:
            raise interrupted(step.label)
        uuid = entries[step.relation].get("info", {}).get("uuid")
        if uuid and table.kind == "collection" and session.wire_version >= _MONGODB_6:
            pin = {"collectionUUID": uuid}
    elif table.kind == "collection":
        # With no UUID to compare, a cursor waits until the end: a drop or a rename kills it.
        witness = await session.fetch({"find": step.relation, "limit": 1, "batchSize": 0})
        if not (witness.cursor or witness.documents):
            raise interrupted(step.label)
    yield Identity(table, entries or {}, pin)
    if witness:
        await session.drain(witness)
    same = _marks(await _entries(session, step.relation)) == _marks(entries)
    if not same or await find_table(session, step.relation) != table:
        raise interrupted(step.label)


def joined(pipeline: Any) -> Iterator[str]:
    """The names that its stages read, at any depth."""
    for stage in ("$lookup", "$graphLookup", "$unionWith"):
        for given in values_at(stage, pipeline):
            name = given.get("from", given.get("coll")) if isinstance(given, dict) else given
            if isinstance(name, str):
                yield name


def values_at(key: str, tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        if key in tree:
            yield tree[key]
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from values_at(key, branch)


async def _entries(session: MongoSession, name: str) -> dict[str, Document] | None:
    entries: dict[str, Document] = {}
    wanted = [name]
    for each in wanted:  # which grows
        if (entry := await definition(session, each)) is None:
            return None
        if entry:
            entries[each] = entry
            wanted += set(_inputs(entry)).difference(wanted)
    return entries


def _inputs(entry: Document) -> list[str]:
    if entry["type"] == "view":
        return [entry["options"]["viewOn"], *joined(entry["options"].get("pipeline"))]
    return [_BUCKETS + entry["name"]] if entry["type"] == "timeseries" else []


def _marks(entries: dict[str, Document] | None) -> dict[str, str]:
    """A view has no UUID. Its options are compared as text, since a NaN does not equal itself."""
    return {
        name: repr(
            entry["options"] if entry["type"] == "view" else entry.get("info", {}).get("uuid")
        )
        for name, entry in (entries or {}).items()
    }
