"""Which masks each table has, from its connection's and from those of the job or source."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from offtake.engine.choice import is_in
from offtake.engine.discretion import without_members, without_values
from offtake.model.errors import InvalidInput, ReadFailed, UnknownKey
from offtake.model.failure import Failure, FailureType
from offtake.model.masks import FieldRules, Mask, MaskKey, beneath, dotted
from offtake.model.names import EVERY, schema_asked, suggest
from offtake.model.plan import Step
from offtake.model.schema import Kind, Schema, Table

_DOCUMENTS = (Kind.JSON, Kind.OBJECT, Kind.ARRAY, Kind.ANY)
_OF_CONNECTION = "The connection masks this field"
_NAMED_BY_VALUE = (
    "A table would be named after a folder that holds a masked value. Declare `tables` with a"
    " `match`, or read the folder above."
)


class FieldUses(NamedTuple):
    """The fields that a job or a source names, by what it does with them."""

    selected: Sequence[str] | None = None
    typed: Sequence[str] = ()
    filtered: Sequence[str] = ()
    sorted_by: Sequence[str] = ()  # its order or its cursor
    key: Sequence[str] = ()


class _Entry(NamedTuple):
    mask: Mask
    required: bool  # if not, it is for whichever of several tables have the field


class MaskPolicy:
    """`schema` must be fresh, for its coverage, and have a sample if `needs_sample` says so.

    `bound` and `own` are by table, where `*` and `sales.*` stand for several. `queries` are names
    in `own` that are no table's.
    """

    def __init__(
        self,
        name: str,
        schema: Schema,
        bound: Mapping[str, FieldRules] | None,
        own: Mapping[str, FieldRules],
        queries: Iterable[str] = (),
    ) -> None:
        self._name = name
        self._schema = schema
        self.is_empty = not any((*(bound or {}).values(), *own.values()))
        self.failures: list[Failure] = []
        coverage = schema.coverage
        # A mask on a table that is not offered still binds those that have its rows.
        self._known = Schema(
            tables=(*coverage.unreadable, *coverage.partitions, *schema.tables),
            default_namespace=schema.default_namespace,
            fold_upper=schema.fold_upper,
        )
        self._by_path = {(each.namespace, each.relation): each for each in schema.tables}
        self._partitions = {each.name for each in coverage.partitions}
        self._descendants = defaultdict[str, list[str]](list)
        for child, above in coverage.ancestors.items():
            for each in above:
                self._descendants[each].append(child)
        self._of_queries = {name: _masks(own.get(name, {}), bound=False) for name in queries}
        self._by_table: dict[str, list[_Entry]] = {}
        self._shared: list[tuple[str, Mask]] = []
        for key, rules in sorted((bound or {}).items()):
            self._add(key, _masks(rules, bound=True))
        for key in sorted(own.keys() - self._of_queries.keys()):
            self._add(key, _masks(own[key], bound=False))
        self._check_shared(schema.tables, bound=True)

    def _add(self, key: str, masks: list[Mask]) -> None:
        if wanted := schema_asked(key):
            self._shared += ((wanted, mask) for mask in masks)
            tables = [] if wanted == EVERY else self._within(wanted, self._known.tables)
        elif table := self._known.table(key):
            tables = [table]
        else:
            # It may have been renamed, and would then be read with no mask.
            if any(mask.bound for mask in masks):
                hint = suggest(key, (each.name for each in self._schema.tables))
                detail = f"The connection has masks for this table, which is not there.{hint}"
                self.failures.append(self._failure("invalid_mask", key, None, detail))
            return
        for table in tables:
            for other, has_every_field in self._sharing_rows(table.name).items():
                required = has_every_field and not wanted
                self._by_table.setdefault(other, []).extend(_Entry(m, required) for m in masks)
            for other, is_alike in self._schema.coverage.overlaps.get(table.name, {}).items():
                # Read in the same way, it lacks the field only if the files that it shares do.
                self._by_table.setdefault(other, []).extend(
                    _Entry(m, required=not (is_alike and _presence(table, m) == "yes"))
                    for m in masks
                )
            # Its parent has its rows and may lack its fields, so would not notice a wrong name.
            if not wanted and table.fields and table.name in self._schema.coverage.ancestors:
                absent = (mask for mask in masks if _presence(table, mask) == "no")
                self.failures += (self._no_field(table.name, table, mask) for mask in absent)

    def _sharing_rows(self, name: str) -> dict[str, bool]:
        """It and the tables that hold any of its rows, and whether each has all its fields."""
        coverage = self._schema.coverage
        below = [name, *self._descendants[name]]
        above = (each for it in below for each in coverage.ancestors.get(it, ()))
        return dict.fromkeys(above, name in self._partitions) | dict.fromkeys(below, True)

    def _within(self, wanted: str, tables: Iterable[Table]) -> list[Table]:
        return [it for it in tables if wanted == EVERY or is_in(it, wanted, self._schema)]

    def check_shared(self, read: Sequence[Table]) -> None:
        """Of the tables that the job reads, one must have each field that it masks under `*`."""
        self._check_shared(read, bound=False)

    def _check_shared(self, among: Sequence[Table], *, bound: bool) -> None:
        for wanted, mask in self._shared:
            tables = self._within(wanted, among) if mask.bound == bound else None
            if tables is not None and all(_presence(it, mask) == "no" for it in tables):
                hint = suggest(mask.field, {f.name for table in tables for f in table.fields})
                if not hint and any(it.sampled for it in tables):
                    hint = " If it is too rare to be in a sample, mask it in its own table."
                detail = f"No table has this field, which is in {_whose(mask)}.{hint}"
                key = wanted if wanted == EVERY else f"{wanted}.*"
                self.failures.append(self._failure("field_not_found", key, mask.field, detail))

    def _entries(self, table: Table) -> list[_Entry]:
        coverage = self._schema.coverage
        # Another table of the same files may give their columns other names.
        unlike = (it for it, alike in coverage.overlaps.get(table.name, {}).items() if not alike)
        twins = [*filter(None, map(self._known.table, unlike))]
        shared = [
            _Entry(mask, required=any(_presence(twin, mask) != "no" for twin in twins))
            for wanted, mask in self._shared
            if wanted == EVERY
        ]
        entries = [*self._by_table.get(table.name, ()), *shared]
        for field, origin in coverage.copies.get(table.name, {}).items():
            source = self._known.table(origin.table)
            for mask, _ in self._entries(source) if source else ():
                if origin.field is None or mask.touches(origin.field):
                    rule = mask.rule if origin.field and mask.names(origin.field) else "redact"
                    copy = Mask(field=field, rule=rule, bound=mask.bound, optional=True)
                    entries.append(_Entry(copy, required=False))
        return entries

    def of(self, spelling: str, table: Table, uses: FieldUses) -> tuple[list[Mask], list[Failure]]:
        """The table's masks, the connection's first, and all that stands in their way."""
        if self.is_empty:
            return [], []
        if spelling in self._of_queries:
            entries = [_Entry(mask, required=True) for mask in self._of_queries[spelling]]
            entries += (_Entry(m, required=False) for of, m in self._shared if of == EVERY)
        else:
            # A sync's own tables come with no sample.
            table = self._by_path.get((table.namespace, table.relation), table)
            entries = self._entries(table)
        found: dict[tuple[str, object], Mask] = {}
        failures = []
        # An object's members go before it, since its token leaves none to find.
        for mask, required in sorted(entries, key=lambda e: (not e.mask.bound, -len(e.mask.field))):
            presence = _presence(table, mask)
            if presence == "no" and not table.sampled:
                failures += [self._no_field(spelling, table, mask)] * required
                continue
            if presence == "no" and required and not mask.comes_with(uses.selected):
                detail = (
                    f"This field is in {_whose(mask)}, but is not read, and so cannot be found."
                    " Correct its name, or add it to the fields."
                )
                failures.append(self._failure("field_not_found", spelling, mask.field, detail))
            optional = table.sampled and (presence == "yes" or (presence == "no" and not required))
            declared = presence == "yes" and not table.sampled
            mask = mask.model_copy(update={"optional": optional, "declared": declared})
            found.setdefault((mask.field.casefold(), mask.rule), mask)
        masks = [*found.values()]
        if without_values(table.name, masks) != table.name:
            return masks, [self._failure("invalid_mask", None, None, _NAMED_BY_VALUE)]
        dropped = [mask.names for mask in masks if mask.rule == "drop"]
        listed = uses.selected or [each.name for each in table.fields if not table.sampled]
        if listed and all(any(names(name) for names in dropped) for name in listed):
            detail = "The masks drop every field that is read."
            failures.append(self._failure("invalid_mask", spelling, None, detail))
        failures += (
            self._failure(kind, spelling, field, detail)
            for mask in masks
            for kind, field, detail in _misuses(mask, table, uses)
        )
        return masks, failures

    def idle(self, table: Table) -> tuple[Mask, ...]:
        """Those under `*` that a table with known fields has nothing for."""
        names = [each.name for each in table.fields]
        entries = () if table.sampled or self.is_empty else self._entries(table)
        return tuple(m for m, required in entries if not (required or m.comes_with(names)))

    def shown(self, table: Table) -> Table:
        """As discovery may show and keep it."""
        masks = [each.mask for each in self._entries(table)]
        if without_values(table.name, masks) != table.name:
            raise InvalidInput(_NAMED_BY_VALUE)
        return table.with_fields(without_members(table.fields, masks)) if table.sampled else table

    def _no_field(self, spelling: str, table: Table, mask: Mask) -> Failure:
        holder = next((it for it in table.fields if beneath(it.name, mask.field)), None)
        hint = suggest(mask.field, (each.name for each in table.fields))
        if holder:
            hint = f" {holder.name!r} is {holder.type}, and not a document. Mask all of it."
        detail = f"No such field, which is in {_whose(mask)}.{hint}"
        return self._failure("field_not_found", spelling, mask.field, detail)

    def _failure(
        self, kind: FailureType, table: str | None, field: str | None, detail: str
    ) -> Failure:
        return Failure(type=kind, config_name=self._name, table=table, field=field, detail=detail)


def with_key(step: Step, text: str | None, tenant: str, *, always: bool) -> Step:
    if not (step.mask_key_id or any(always or mask.rule == "hash" for mask in step.masks)):
        return step
    key = MaskKey.of(text, tenant)
    if step.mask_key_id not in (None, key.id):
        raise UnknownKey(
            f"{step.label} was planned under another mask key than this process has.",
            fix="Give every process the same OFFTAKE_MASK_KEY.",
        )
    return step.model_copy(update={"mask_key": key, "mask_key_id": key.id})


def not_met(label: str, field: str, known: Iterable[str]) -> ReadFailed:
    return ReadFailed(
        f"No row that was read of {label} has the field {field!r}, which is to be masked."
        + suggest(field, known),
        fix="Correct its name in the masks, or read rows that have it.",
    )


def needs_sample(bound: Mapping[str, FieldRules] | None, own: Iterable[str] = ()) -> bool:
    """Whether a mask's name may need checking where the rows of a read cannot do it."""
    return bool(bound) or any(map(schema_asked, own))


def all_masks(by_table: Mapping[str, FieldRules] | None) -> list[Mask]:
    return [mask for rules in (by_table or {}).values() for mask in _masks(rules, bound=True)]


def _masks(rules: FieldRules, *, bound: bool) -> list[Mask]:
    return [Mask(field=dotted(name), rule=rules[name], bound=bound) for name in sorted(rules)]


def _whose(mask: Mask) -> str:
    return "the connection's masks" if mask.bound else "masks"


def _presence(table: Table, mask: Mask) -> Literal["yes", "maybe", "no"]:
    """`maybe` is inside a document, whose members only its values show."""
    fields = table.fields
    if any(mask.names(it.name) or (table.sampled and mask.holds(it.name)) for it in fields):
        return "yes"
    holders = (it for it in fields if it.kind in _DOCUMENTS and mask.comes_with([it.name]))
    return "maybe" if any(holders) else "no"


def _misuses(mask: Mask, table: Table, uses: FieldUses) -> Iterator[tuple[FailureType, str, str]]:
    for name in filter(mask.holds, (uses.selected or ()) if table.sampled else ()):
        yield "invalid_mask", name, f"{mask.field!r} is masked whole. Name all of it."
    for name in filter(mask.names, uses.typed):
        yield "invalid_mask", name, "A masked field takes no type. Remove it from types."
    if not mask.bound:
        return
    for name in filter(mask.touches, uses.filtered):
        yield "invalid_filter", name, f"{_OF_CONNECTION}, and a filter would reveal its values."
    for name in filter(mask.touches, uses.sorted_by):
        detail = "so it cannot order rows or be a cursor, which would reveal its values"
        yield "invalid_mask", name, f"{_OF_CONNECTION}, {detail}."
    for name in filter(mask.touches, uses.key):
        if not (mask.rule == "hash" and mask.names(name)):
            detail = "and as a key it would reveal which of its values are equal"
            yield "invalid_mask", name, f"{_OF_CONNECTION}, {detail}."
