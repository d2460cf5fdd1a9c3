"""The keys that a method finds to be gone, staged beside its rows and in their format."""

from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio

from offtake.engine.batch import Batch, Read, Take
from offtake.engine.read import Block
from offtake.engine.tasks import task_group
from offtake.model.manifest import Reading, TableObject
from offtake.model.names import path_of
from offtake.model.plan import Step
from offtake.sync.reader import InputReader
from offtake.sync.records import Work
from offtake.sync.steps import varied


@dataclass
class Removals:
    staged: TableObject | None = None  # set on a clean exit, if any key was gone


@asynccontextmanager
async def removals(reader: InputReader, work: Work) -> AsyncIterator[Removals]:
    found = Removals()

    async def stage(read: Read) -> None:
        step, rows = key_step(work), 0

        async def emit(block: Block) -> None:
            nonlocal rows
            rows += block.rows
            await out.write(block.data)

        async with reader.landing.stage(work.target, step.path) as out:
            reading = await reader.core.encode(step, read, emit)
        found.staged = out.describe(step, reading, rows)

    async with on_removal(reader, stage):
        yield found


@asynccontextmanager
async def on_removal(
    reader: InputReader, write: Callable[[Read], Coroutine[Any, Any, None]]
) -> AsyncIterator[None]:
    """Within this, `reader.remove` takes batches. `write` starts at the first key."""
    begun = False
    send, receive = anyio.create_memory_object_stream[Batch]()

    async def remove(batch: Batch) -> None:
        nonlocal begun
        if batch.rows:
            if not begun:
                begun = True
                group.start_soon(write, read)
            await send.send(batch)

    async def read(take: Take) -> Reading:
        async for batch in receive:
            await take(batch)
        return Reading(fields=())

    reader.remove = remove
    with send, receive:
        async with task_group() as group:
            yield
            send.close()


def key_columns(key: Sequence[str]) -> set[str]:
    """In documents, a key may lie within an object."""
    return {*key, *(path_of(name)[0] for name in key)}


def key_step(work: Work) -> Step:
    """What the format is told of the keys, which must come out just as they do in the rows."""
    step, key = work.written, work.inputs[0].state.key
    names = key_columns(key)
    return varied(
        step,
        table=work.output,
        path=work.deletes_path,
        fields=None,
        types={name: word for name, word in step.types.items() if name in names},
        masks=tuple(mask.trusted() for mask in step.masks if any(map(mask.touches, key))),
        earlier_types=tuple(each for each in work.earlier_types if each.name in names),
    )
