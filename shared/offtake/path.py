"""The end of every row's path: through the step's transforms, and into its format.

Each stage is imported on first use, since pyarrow is slow to, and plain NDJSON does without it.
"""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name

from offtake.engine.batch import Batch, Read, Take
from offtake.engine.discretion import without_values
from offtake.engine.read import Emit, Encode
from offtake.engine.workers import in_order
from offtake.model.manifest import Reading
from offtake.model.plan import Step


async def encode(step: Step, read: Read, emit: Emit) -> Reading:
    """The engine's `Encode` port."""
    write: Encode = resolve_name(f"offtake.formats.{step.encoding.format}:write")
    reading = await write(step, partial(transformed, step, read), emit)
    planned = (without_values(warning, step.masks) for warning in step.warnings)
    return reading.model_copy(update={"warnings": (*planned, *reading.warnings)})


async def transformed(step: Step, read: Read, take: Take) -> Reading:
    if step.masks:
        from offtake.transforms.mask import masked

        read = partial(masked, step, read)
    if not step.types:
        return await read(take)
    from offtake.transforms.retype import retyped

    async with in_order(partial(retyped, step.types, step.label), take) as put:
        return await read(put)


async def open_fields(step: Step, read: Read) -> Sequence[str]:
    """Those that would get their types from their values, which differ from part to part."""
    from offtake.formats.arrow import stream

    tables = []

    async def take(batch: Batch) -> None:
        tables.append(batch.table)

    await transformed(step, read, take)
    return stream.open_fields(step, tables[0])
