"""`source test`: whether a sync could run, one check at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal, cast

from offtake.engine.batch import Batch
from offtake.engine.capture import LogConnector
from offtake.engine.core import Core
from offtake.model.base import Model
from offtake.model.errors import OfftakeError
from offtake.model.plan import Step
from offtake.sources.model import DeclaredSource
from offtake.sync.capture.inputs import CapturePlan
from offtake.sync.inputs import fresh_inputs, new_input
from offtake.sync.inventory import Inventory
from offtake.sync.masks import with_masks
from offtake.sync.outputs import outputs
from offtake.sync.steps import varied


class Check(Model):
    check: Literal["secret", "connection", "network", "login", "table", "cursor", "log"]
    subject: str | None = None
    ok: bool = True
    detail: str | None = None


async def checks(
    tenant: str, source: DeclaredSource, connect: Callable[[], Awaitable[Core]]
) -> AsyncIterator[Check]:
    """`connect` reads the secrets, and gives an engine that has the source's connection."""
    first: Literal["secret", "connection"] = "secret" if source.connection else "connection"
    try:
        core = await connect()
    except OfftakeError as error:
        yield Check(check=first, ok=False, detail=str(error))
        return
    if source.secrets or first == "connection":
        yield Check(check=first)
    test = await core.connections.test(tenant, source.config_name)
    detail = test.error and " ".join(filter(None, [test.error.message, test.error.fix]))
    if test.cause in ("name", "network", "tls"):
        yield Check(check="network", ok=False, detail=detail)
        return
    yield Check(check="network")
    yield Check(check="login", ok=test.error is None, detail=detail)
    if test.error is None:
        async for check in _tables(core, tenant, source):
            yield check


async def _tables(core: Core, tenant: str, source: DeclaredSource) -> AsyncIterator[Check]:
    try:
        inventory = await Inventory.of(core, tenant, source)
        spellings = dict.fromkeys(name for each in outputs(inventory) for name in each.tables)
    except OfftakeError as error:
        yield Check(check="table", ok=False, detail=str(error))
        return
    try:
        inventory.check_cursor()
    except OfftakeError as error:
        yield Check(check="cursor", ok=False, detail=str(error))
    for spelling in spellings:
        check = Check(check="table", subject=spelling)
        try:
            selected = await inventory.table(spelling)
            step = with_masks(core, tenant, new_input(inventory, selected, None, spelling, 0)).step
            await core.batches(tenant, varied(step, limit=1), _ignore)
            if cursor := source.cursor_of(spelling):
                yield check
                check = Check(check="cursor", subject=f"{spelling}.{cursor}")
                if inventory.cursor(selected) is None:
                    whole = "It has no such field, so each sync lands a full copy."
                    check = Check(check="cursor", subject=check.subject, detail=whole)
        except OfftakeError as error:
            check = Check(check=check.check, subject=check.subject, ok=False, detail=str(error))
        yield check
    for check in await _log(core, tenant, inventory) if source.captures else ():
        yield check


async def _log(core: Core, tenant: str, inventory: Inventory) -> list[Check]:
    """What change capture needs. It makes no slot."""
    try:
        plan, steps = CapturePlan(inventory, consumer=""), list[Step]()
        for output in outputs(inventory):
            inputs = await fresh_inputs(inventory, output, 0, plan)
            steps += (table.step for table in inputs if table.step.capture)
        connector = cast(LogConnector, core.connectors.open(tenant, inventory.connection))
        found = await connector.check_log(steps) if steps else ()
    except OfftakeError as error:
        return [Check(check="log", ok=False, detail=str(error))]
    return [
        *(
            Check(check="log", subject=subject, ok=not problem, detail=str(problem or "") or note)
            for subject, problem, note in found
        ),
        *(Check(check="log", detail=warning) for warning in plan.warnings()),
    ]


async def _ignore(batch: Batch) -> None:
    pass
