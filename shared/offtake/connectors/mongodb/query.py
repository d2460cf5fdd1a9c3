"""A step as a `find` command, and the filters that are left for Offtake to apply."""

from collections import defaultdict

from bson.raw_bson import RawBSONDocument

from offtake.connectors.mongodb.driver import Document
from offtake.connectors.mongodb.filters import clauses, dotted, is_exact
from offtake.connectors.mongodb.identity import Identity
from offtake.connectors.mongodb.keys import ids_of
from offtake.connectors.mongodb.session import BATCH_DOCUMENTS
from offtake.connectors.mongodb.values import RAW
from offtake.model.base import Model
from offtake.model.filter import Predicate
from offtake.model.names import join_name, path_of
from offtake.model.parts import changed_between_parts
from offtake.model.plan import Step

BY_ID = {"_id": 1}


class IdRange(Model):
    """The bounds of a part. Each end is a document of an `_id` alone, as BSON in hexadecimal."""

    collection: str | None
    start: str | None
    end: str | None


def id_bound(operator: str, cut: str) -> Document:
    """As an expression, since a plain comparison would skip every `_id` of another type."""
    value = RawBSONDocument(bytes.fromhex(cut), RAW)["_id"]
    return {"$expr": {operator: ["$_id", {"$literal": value}]}}


class Find:
    """The server gets the filters that a query can spell, and any that it leaves open stay here."""

    def __init__(self, step: Step, identity: Identity, *, filtered: bool = True) -> None:
        sent: dict[str, list[Predicate]] = defaultdict(list)
        undecided = set()
        for predicate in step.predicates(identity.table):
            path = dotted(predicate.field.name) if filtered else None
            if path:
                sent[path].append(predicate)
            if not (path and is_exact(predicate)):
                undecided.add(predicate.field.name)
        self.clauses = [each for path, tests in sent.items() for each in clauses(path, tests)]
        kept = tuple(each for each in step.conditions if each.field in undecided)
        # What remains to be done to the documents that the server sends.
        self.rest = step.model_copy(update={"conditions": kept})
        self._identity = identity
        self._within: list[Document] = []
        if step.bounds:
            part = IdRange.model_validate_json(step.bounds)
            if part.collection != identity.mark or identity.table.kind != "collection":
                raise changed_between_parts(step.label)
            ends = {"$gte": part.start, "$lt": part.end}
            self._within = [id_bound(sign, cut) for sign, cut in ends.items() if cut]

    def command(self, *more: Document, by_id: bool = False) -> Document:
        step, where = self.rest, [*self.clauses, *self._within, *more]
        command = {"find": step.relation, "batchSize": BATCH_DOCUMENTS} | self._identity.pin
        if step.row_keys is not None:
            where.append({"_id": {"$in": list(ids_of(step))}})
        if step.capture:
            # A write that was rolled back would stay in the lake, since no event would undo it.
            command["readConcern"] = {"level": "majority"}
        if where:
            command["filter"] = {"$and": where}
        if by_id:
            command |= {"sort": BY_ID, "allowDiskUse": True}
        if self.clauses and self._identity.may_be_collated:
            command["collation"] = {"locale": "simple"}
        if step.limit and not step.conditions:
            command["limit"] = step.limit
        if step.fields is not None:
            names = (*step.fields, *(each.field for each in step.conditions))
            keys = {path_of(name)[0] for name in names}
            if all(dotted(join_name(key)) for key in keys):
                command["projection"] = dict.fromkeys(sorted(keys), 1)
        return command
