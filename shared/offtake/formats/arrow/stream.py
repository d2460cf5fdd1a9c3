"""A read as record batches of one schema."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import pyarrow as pa
from anyio import to_thread

from offtake.engine.batch import Batch, Lines, Read
from offtake.engine.workers import in_order
from offtake.formats.arrow.cast import Cast
from offtake.formats.arrow.columns import batch_bytes
from offtake.formats.arrow.iceberg import held_fields, stored_schema, without_room
from offtake.formats.arrow.spool import Spool, as_columns
from offtake.formats.arrow.types import ARROW, PARQUET, Consumer, TypedField, is_settled, is_wide
from offtake.formats.arrow.wider import widened
from offtake.model.errors import InvalidInput
from offtake.model.manifest import Reading
from offtake.model.names import path_of, suggest
from offtake.model.plan import Step
from offtake.model.schema import Kind, Table


async def record_batches(
    step: Step, read: Read, take: Callable[[Any], Awaitable[None]], consumer: Consumer = ARROW
) -> Reading:
    """Give `take` at least one, so that no rows still give the schema.

    Where the source leaves a type open, the whole table is read before the first:

        every type declared    read -> cast -> take
        otherwise              read -> split into columns -> spool, and then spool -> cast -> take
    """
    cast: Cast | None = None
    spool: Spool | None = None
    lines = bytearray()
    table = Table(name=step.table, relation=step.relation, sampled=True)
    has_given, warnings = False, list[str]()

    def convert(batch: Batch) -> list[Any]:
        return [*cast.all_of(batch)] if cast else []

    async def give(batches: list[Any]) -> None:
        nonlocal has_given
        for batch in batches:
            has_given = True
            await take(batch)

    async def route(batch: Batch) -> None:
        nonlocal cast, spool, table
        if not (cast or spool):
            table = batch.table
            if not table.sampled and all(is_settled(field, consumer) for field in table.fields):
                cast = _cast(step, table, [TypedField(f.name, f.bare()) for f in table.fields])
            else:
                spool = stack.enter_context(closing(Spool(step.label, table.fields, consumer)))
        if spool and isinstance(batch, Lines):
            lines.extend(batch.data)
            if len(lines) >= batch_bytes(len(spool.names)):
                await split_lines()
        elif batch.rows:
            await split_lines()
            await (split if spool else put_pieces)(batch)

    async def put_pieces(batch: Batch) -> None:
        for piece in cast.pieces(batch) if cast else ():
            await put(piece)

    async def split_lines() -> None:
        if lines:
            await split(Lines(table, bytes(lines)))
        lines.clear()

    def hold(batch: Batch) -> None:
        if spool:
            spool.add(batch)

    with ExitStack() as stack:
        async with in_order(convert, give) as put:
            async with (
                in_order(hold, _nothing, at_once=1) as add,
                in_order(partial(as_columns, step.label), add) as split,
            ):
                reading = await read(route)
                await split_lines()
            warnings += _add_absent(step, table, spool) if spool else ()
            cast = cast or _cast(step, table, _settle(step, table, spool) if spool else [])
            spooled = spool.batches() if spool else iter(())
            while spool and (batch := await to_thread.run_sync(next, spooled, None)):
                await put_pieces(batch)
    if not has_given:
        await take(pa.RecordBatch.from_pylist([], cast.schema))
    warnings += (
        f"In {step.label}, {problem.text}, so it is written as"
        f" {'text' if field.type.kind is Kind.TEXT else 'JSON text'}."
        for field in cast.fields
        for problem in field.problems
    )
    warnings += (
        f"In {step.label}, {field.name!r} needs a decimal of over 38 digits, which DuckDB rounds"
        f" and Polars refuses. For them, set `types: {{{field.name!r}: TEXT}}` or --type."
        for field in cast.fields
        if consumer is not ARROW and is_wide(field.type)
    )
    return reading.typed((field.type.named(field.name) for field in cast.fields), warnings)


def open_fields(step: Step, table: Table) -> list[str]:
    """Those that a Parquet file of the step would type by their values."""
    if table.sampled:
        named = step.fields or ["*"]
        return [name for name in named if name not in step.types or len(path_of(name)) > 1]
    return [field.name for field in table.fields if not is_settled(field, PARQUET)]


async def _nothing(result: None) -> None:
    pass


def _cast(step: Step, table: Table, fields: list[TypedField]) -> Cast:
    earlier = {each.name: each for each in step.earlier_types or ()}
    present = {field.name for field in fields}
    if not step.mirror:  # which is rewritten when a type changes
        fields = [
            widened(step.label, f, earlier[f.name], asked=f.name in step.types)
            if f.name in earlier
            else f
            for f in fields
        ]
    if table.sampled:  # a few new records may all lack a field, which has not gone for that
        fields += (TypedField(name, t.bare()) for name, t in earlier.items() if name not in present)
    if not step.mirror:
        return Cast(step.label, fields, ARROW)
    cast = Cast(step.label, held_fields(step.label, fields, [*earlier.values()]), ARROW)
    cast.schema = stored_schema(step.mirror.evolved([f.type.named(f.name) for f in cast.fields]))
    return cast


def _add_absent(step: Step, table: Table, spool: Spool) -> list[str]:
    """Give a column to each field of `types` that no row has. Returns the warnings."""
    known = {*spool.names, *(each.name for each in step.earlier_types or ())}
    absent = [name for name in step.types if spool.rows and name not in known]
    warnings = []
    for name in absent:
        lacking = f"No row of {step.label} has the field {name!r}, which is in types."
        hint = suggest(name, spool.names)
        if not table.sampled:
            raise InvalidInput(lacking, fix=hint.strip() or None)
        warnings.append(lacking + hint)
    spool.expect(dict.fromkeys(absent))
    return warnings


def _settle(step: Step, table: Table, spool: Spool) -> list[TypedField]:
    names = [field.name for field in table.fields] or [*table.primary_key]
    if table.sampled and step.fields:
        names = [name if name in names else path_of(name)[0] for name in step.fields]
    names = [n for n in names if not any(m.rule == "drop" and m.names(n) for m in step.masks)]
    earlier = step.earlier_types or ()
    spool.widen([*map(without_room, earlier)] if step.mirror else earlier)
    return spool.fields(if_empty=names)
