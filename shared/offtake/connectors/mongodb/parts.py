"""A collection's parts, as ranges of `_id`, which no update can change."""

from itertools import pairwise

import bson

from offtake.connectors.mongodb.identity import Identity
from offtake.connectors.mongodb.query import BY_ID, Find, IdRange, id_bound
from offtake.connectors.mongodb.session import MongoSession
from offtake.connectors.mongodb.values import id_of
from offtake.model.parts import Parts, TablePart, part_count
from offtake.model.plan import Step


async def split(
    session: MongoSession, step: Step, identity: Identity, parts: Parts
) -> list[TablePart]:
    if identity.table.kind != "collection":
        return []
    find = Find(step, identity)
    whole = find.command()
    counting = {"count": step.relation, "query": whole.get("filter", {})}
    if "collation" in whole:
        counting["collation"] = whole["collation"]
    rows = int((await session.command(counting))["n"])
    count = part_count(parts, rows=rows) if rows else 1
    cuts: list[str] = []
    for number in range(1, count):
        size = rows * number // count - rows * (number - 1) // count
        # The search starts past the last cut, which is the first document of this part.
        skipped = size - 1 if cuts else size
        command = find.command(*(id_bound("$gt", cut) for cut in cuts[-1:]), by_id=True)
        command |= {"projection": BY_ID, "skip": skipped, "limit": 1}
        found = (await session.fetch(command | {"singleBatch": True})).documents
        if not found:
            break
        cuts.append(bson.encode({"_id": id_of(step, found[0])}).hex())
    ranges = (
        IdRange(collection=identity.mark, start=start, end=end)
        for start, end in pairwise([None, *cuts, None])
    )
    each = rows // (len(cuts) + 1)
    return [TablePart(bounds=it.model_dump_json(), estimated_rows=each) for it in ranges]
