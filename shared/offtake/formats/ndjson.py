"""NDJSON, plain or compressed."""

from anyio import to_thread

from offtake.engine.batch import Batch, Read
from offtake.engine.read import Block, Emit
from offtake.engine.workers import in_order
from offtake.model.limits import KIB
from offtake.model.manifest import Reading
from offtake.model.plan import Step
from offtake.model.schema import Table

# So little is written sooner than it is handed to a thread.
_SMALL_BYTES = 64 * KIB


async def write(step: Step, read: Read, emit: Emit) -> Reading:
    if step.encoding.compression == "none":
        return await _lines(read, emit)
    from offtake.formats.compression import compressor  # which a plain run does not wait for

    stream = compressor(step.encoding.compression)

    def compress(block: Block) -> Block:
        return Block(stream.compress(block.data), block.rows)

    async with in_order(compress, emit, at_once=1) as put:
        reading = await _lines(read, put)
    await emit(Block(await to_thread.run_sync(stream.flush), 0))
    return reading


async def _lines(read: Read, emit: Emit) -> Reading:
    table: Table | None = None

    async def emit_rows(block: Block) -> None:
        if block.rows:
            await emit(block)

    async def take(batch: Batch) -> None:
        nonlocal table
        is_first, table = table is None, batch.table
        if is_first and batch.most_bytes < _SMALL_BYTES:
            await emit_rows(_block(batch))
        else:
            await put(batch)

    async with in_order(_block, emit_rows) as put:
        reading = await read(take)
    # Finding the types of documents would take longer than writing them, so none are recorded.
    return reading.typed(table.fields) if table and not table.sampled else reading


def _block(batch: Batch) -> Block:
    return Block(batch.ndjson(), batch.rows)
