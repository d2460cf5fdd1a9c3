"""The first rows of a source's tables and models, as a first sync would find them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from offtake.engine.batch import Batch
from offtake.engine.core import Core
from offtake.engine.read import Block
from offtake.model.encoding import Encoding
from offtake.model.errors import OfftakeError
from offtake.model.manifest import Reading
from offtake.model.plan import Step
from offtake.path import transformed
from offtake.sources.model import DeclaredSource
from offtake.sql_models.model import Sql
from offtake.sync.inputs import fresh_inputs
from offtake.sync.inventory import Inventory
from offtake.sync.outputs import outputs
from offtake.sync.records import Input
from offtake.sync.steps import varied

# A model that goes row by row is tried on this many first, which is nearly always enough.
FIRST_TRY_ROWS = 10_000


@dataclass(frozen=True)
class Preview:
    name: str
    # Set for a model's rows.
    file: str | None
    lines: list[bytes]
    reading: Reading


async def previews(
    core: Core, tenant: str, source: DeclaredSource, limit: int
) -> AsyncIterator[Preview]:
    """Every table before any model, so that a model's mistake is seen beside the fields."""
    inventory = await Inventory.of(core, tenant, source)
    inventory.check_cursor()
    planned = [(output, await fresh_inputs(inventory, output, 0)) for output in outputs(inventory)]
    steps = {
        spelling: table.step
        for output, tables in planned
        for spelling, table in zip(output.tables, tables, strict=True)
    }
    for spelling, step in steps.items():
        # A model's step has only the fields that the model uses.
        name, fields = step.table, (await inventory.table(spelling)).fields
        rows = _PreviewRows()
        first = varied(step, limit=limit, fields=fields, encoding=Encoding())
        yield Preview(name, None, rows.lines, await core.read(tenant, first, rows.add))
    for output, tables in planned:
        if model := output.model:
            step = varied(tables[0].step, table=output.name, limit=limit, fields=None)
            yield await _modelled(core, tenant, model, tables, step)


class _PreviewRows:
    def __init__(self) -> None:
        self.lines: list[bytes] = []

    async def add(self, block: Block) -> None:
        self.lines += block.data.split(b"\n")[:-1]

    async def take(self, batch: Batch) -> None:
        await self.add(Block(batch.ndjson(), batch.rows))


async def _modelled(
    core: Core, tenant: str, model: Sql, tables: list[Input], step: Step, *, whole: bool = False
) -> Preview:
    from offtake.sql_models.run import model_run
    from offtake.sync.model_output import table_of

    most = None if whole or model.query().whole_input else FIRST_TRY_ROWS
    rows, warnings = _PreviewRows(), list[str]()
    async with model_run(model, [*map(table_of, tables)]) as run:
        for table, each in zip(tables, run.inputs, strict=True):
            some = varied(table.step, limit=most)
            read = partial(core.batches, tenant, some)
            warnings += (await transformed(some, read, each.take)).warnings
        cut = any(each.spool.rows == most for each in run.inputs)
        try:
            reading = await run.batches(step, rows.take, core.limits.max_row_bytes)
            if not cut or len(rows.lines) == step.limit:
                reading = Reading(fields=reading.fields, warnings=(*warnings, *reading.warnings))
                return Preview(step.table, model.file, rows.lines, reading)
        except OfftakeError:
            if not cut:
                raise
    return await _modelled(core, tenant, model, tables, step, whole=True)
