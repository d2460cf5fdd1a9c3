"""Cutting a plan's tables into parts."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from offtake.engine.discretion import discreetly
from offtake.engine.ports import Connector, LaneConnector, SplitConnector
from offtake.engine.shape import over_limit
from offtake.model.encoding import Encoding
from offtake.model.errors import InvalidJob
from offtake.model.limits import Limits
from offtake.model.manifest import Reading
from offtake.model.masks import unproved
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Plan, Step

# The fields of a step that its format would give a type only after it has seen their values.
OpenFields = Callable[[Step], Awaitable[Sequence[str]]]
# Reads a step through its masks, and drops the rows.
TrialRead = Callable[[Step], Awaitable[Reading]]

_NAMED_FIELDS = 5
_TRIAL_ROWS = 10_000


async def cut(
    connector: Connector,
    step: Step,
    parts: Parts,
    steady: bool,
    open_fields: OpenFields,
    trial: TrialRead,
) -> list[Step]:
    """A table's parts, of which there may be one. `steady` says that one read is of one moment."""
    found: Sequence[TablePart] = ()
    warnings = step.warnings
    # Without lanes, no two parts could share the snapshot that the manifest would claim.
    can_hold = step.consistency == "part" or isinstance(connector, LaneConnector)
    if isinstance(connector, SplitConnector) and can_hold and not step.query and parts != 1:
        with discreetly(step.masks, anyway=step.discreet):
            found = await connector.split(step, parts)
    steps = [_part(step, number, each) for number, each in enumerate(found)]
    if len(steps) > 1:
        steps = await _with_masks_met(steps, trial)
    if len(steps) > 1 and (unmet := _unseen_fields(steps[0])):
        warnings += (
            f"{step.label} is one part, as the rows that were tried lack {unmet[0]!r}, and only all"
            " of them can show that its mask has the right name.",
        )
    elif len(steps) > 1 and step.encoding.is_typed and (names := await open_fields(steps[0])):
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


async def _with_masks_met(parts: list[Step], trial: TrialRead) -> list[Step]:
    """One part cannot tell a misspelt field from one that only other parts' documents have."""
    for part in (parts[0], parts[-1]):
        if _unseen_fields(parts[0]):
            head = {"limit": _TRIAL_ROWS, "encoding": Encoding(), "types": {}}
            lenient = tuple(mask.trusted() for mask in part.masks)
            met = (await trial(part.model_copy(update=head | {"masks": lenient}))).masks_met
            masks = tuple(it.trusted() if it.field in met else it for it in parts[0].masks)
            parts = [each.model_copy(update={"masks": masks}) for each in parts]
    return parts


def _unseen_fields(step: Step) -> list[str]:
    return [mask.field for mask in unproved(step.masks, step.fields) if not mask.declared]


def _part(step: Step, number: int, part: TablePart) -> Step:
    own = {"part": number, "path": _path(step, number), "bounds": part.bounds}
    more = {"estimated_rows": part.estimated_rows, "warnings": step.warnings + part.warnings}
    return step.model_copy(update=own | more)


def _path(step: Step, number: int) -> str:
    ending = step.encoding.ending
    return f"{step.path.removesuffix(ending)}/part-{number:05}{ending}"
