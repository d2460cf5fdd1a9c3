"""Cutting a plan's tables into parts, and checking that the parts make one table again."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from offtake.engine.discretion import discreetly
from offtake.engine.job import Receipt
from offtake.engine.masks import not_met
from offtake.engine.ports import Connector, LaneConnector, SplitConnector
from offtake.engine.shape import over_limit
from offtake.model.consistency import SnapshotLost
from offtake.model.errors import InvalidJob
from offtake.model.limits import Limits
from offtake.model.manifest import Column, Reading
from offtake.model.parts import Parts, TablePart, changed_between_parts
from offtake.model.plan import Plan, Step

# The fields of a step that its format would give a type only after it has seen their values.
OpenFields = Callable[[Step], Awaitable[Sequence[str]]]

_NAMED_FIELDS = 5


async def cut(
    connector: Connector, step: Step, parts: Parts, steady: bool, open_fields: OpenFields
) -> list[Step]:
    """A table's parts, of which there may be one. `steady` is its trait `snapshot`."""
    found: Sequence[TablePart] = ()
    warnings = step.warnings
    can_hold = step.consistency == "part" or isinstance(connector, LaneConnector)
    if isinstance(connector, SplitConnector) and can_hold and not step.query and parts != 1:
        with discreetly(step.masks, anyway=step.discreet):
            found = await connector.split(step, parts)
    steps = [_part(step, number, each) for number, each in enumerate(found)]
    if len(steps) > 1 and step.encoding.is_typed and (names := await open_fields(steps[0])):
        listed = ", ".join(map(repr, names[:_NAMED_FIELDS])) + ", …" * (len(names) > _NAMED_FIELDS)
        warnings += (
            f"{step.label} is one part, as only all of its values can give a type to {listed}. To"
            " split it, name its fields and give those a type in `types` (--type), or use NDJSON.",
        )
    elif len(steps) > 1:
        return steps
    elif parts not in ("auto", 1) and (step.estimated_rows or 0) > parts:
        warnings += (f"{step.label} is one part, as it has nothing that it can be split by.",)
    whole: dict[str, object] = {"part": 0, "path": _path(step, 0), "warnings": warnings}
    if step.consistency == "part":
        whole["consistency"] = "table" if steady else None
    return [step.model_copy(update=whole)]


def with_parts(connections: Iterable[Sequence[Step]], limits: Limits) -> Plan:
    """From each connection's steps, once they are cut."""
    steps: list[Step] = []
    for own in connections:
        # A table's parts must not go on without their snapshot, as whole tables may.
        strict = {"consistency_asked": True} if any(step.bounds for step in own) else {}
        steps += (step.model_copy(update=strict) for step in own)
    count = sum(bool(step.bounds) for step in steps)
    if failures := [*over_limit(limits, "max_parts", count, "parts")]:
        raise InvalidJob(failures)
    return Plan(steps=tuple(steps))


def _part(step: Step, number: int, part: TablePart) -> Step:
    own = {"part": number, "path": _path(step, number), "bounds": part.bounds}
    more = {"estimated_rows": part.estimated_rows, "warnings": step.warnings + part.warnings}
    return step.model_copy(update=own | more)


def _path(step: Step, number: int) -> str:
    ending = step.encoding.ending
    return f"{step.path.removesuffix(ending)}/part-{number:05}{ending}"


def agreed(receipts: Sequence[Receipt[Reading]]) -> Iterator[Receipt[Reading]]:
    """The same receipts, with one list of fields for each table, and its warnings once."""
    tables = defaultdict[tuple[str, str], list[Receipt[Reading]]](list)
    for each in receipts:
        tables[each.stored.config_name, each.stored.table].append(each)
    for (name, table), parts in tables.items():
        if len(parts) == 1:
            yield from parts
            continue
        label = f"{name}.{table}"
        if any(each.stored.types != parts[0].stored.types for each in parts):
            raise changed_between_parts(label)
        if any(each.stored.consistency != "part" and not each.reading.shared for each in parts):
            raise SnapshotLost(f"The parts of {label} were not read under one snapshot.")
        fields, warnings = _fields(parts), _warnings(parts)
        met = {pair for each in parts for pair in each.reading.masks_met.items()}
        for field, _ in sorted(met):
            if (field, True) not in met:
                raise not_met(label, field, (each.name for each in fields))
        for each in parts:
            reading = each.reading.model_copy(update={"warnings": warnings})
            stored = each.stored.model_copy(update={"fields": fields})
            yield replace(each, reading=reading, stored=stored)
            warnings = ()


def _fields(parts: Sequence[Receipt[Reading]]) -> tuple[Column, ...]:
    """Documents declare none, so each part lists those that its first rows had."""
    spellings = defaultdict[str, set[str]](set)
    for each in parts:
        for column in each.stored.fields:
            spellings[column.name].add(column.type)
    return tuple(Column(name=name, type=_either(types)) for name, types in spellings.items())


def _either(spellings: set[str]) -> str:
    if len(spellings) > 1:
        spellings = {word for each in spellings for word in each.split(" | ")}
    return " | ".join(sorted(spellings - {"null", "any"} or spellings))


def _warnings(parts: Sequence[Receipt[Reading]]) -> tuple[str, ...]:
    """What only some parts say, such as that no row has a field, may be false of the table."""
    said = Counter(text for each in parts for text in dict.fromkeys(each.reading.warnings))
    return tuple(
        text if count == len(parts) else f"In {count:,} of {len(parts):,} parts: {text}"
        for text, count in said.items()
    )
