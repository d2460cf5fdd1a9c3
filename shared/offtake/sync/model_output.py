"""An output that a SQL model makes from the new rows of its inputs."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from offtake.engine.batch import Take
from offtake.engine.read import Emit
from offtake.extras import needs_extra
from offtake.model.encoding import Encoding
from offtake.model.errors import InexactValue
from offtake.model.lake import TableState
from offtake.model.manifest import Column, Reading
from offtake.model.masks import masked_table
from offtake.model.names import path_of
from offtake.model.schema import Field, Kind, Table
from offtake.model.type_words import declared_field
from offtake.path import transformed
from offtake.sql_models.model import Sql
from offtake.sync.masks import having_met
from offtake.sync.methods import method_of
from offtake.sync.reader import InputReader
from offtake.sync.records import Input, Work
from offtake.sync.steps import varied

with needs_extra("models"):
    from offtake.sql_models.inputs import ModelTable
    from offtake.sql_models.query import Names
    from offtake.sql_models.run import model_run
    from offtake.sql_models.usage import FieldUsage


def for_model(plain: Input, table: Table, model: Sql, names: Sequence[Names]) -> Input:
    """The input of a table that was never synced, as this model needs it."""
    query, types = model.query(), plain.step.types
    shown = masked_table(table, plain.step.masks)
    binary = tuple(name for name in shown.binary_fields if name not in types)
    step = varied(plain.step, binary=binary, encoding=Encoding())
    # Either may change with no change of meaning: one with DuckDB, the other with a comment.
    digests = (query.digest, hashlib.sha256(model.sql.encode()).hexdigest())
    state = replace(plain.state, model=digests)
    if query.whole_input:
        # Over only the new files or records, its answer would be wrong.
        state = replace(state, method="full", cursor=None)
    if not plain.sampled:
        usage = FieldUsage(query, names)
        tracking = (state.cursor, *state.key) if state.cursor else ()
        used = [f.name for f in table.fields if usage.needs(f.name) or f.name in tracking]
        if len(used) < len(table.fields):
            step = varied(step, fields=tuple(used) or ((shown.fields or table.fields)[0].name,))
    # Only its values can say what type a field of no one form has.
    others = {
        f.name: Field(name=f.name, type=f.type, kind=Kind.ANY) for f in shown.fields if f.free_form
    }
    others |= {name: declared_field(name, word) for name, word in types.items()}
    declared = tuple(others.get(field.name, field) for field in shown.fields)
    return replace(
        plain, step=step, state=state, names=tuple(names), declared=declared, lands_as_is=False
    )


def watched(model: Sql, table: Input, fields: Sequence[Column]) -> tuple[Column, ...]:
    """A change to a field that the model does not use is no drift."""
    usage = FieldUsage(model.query(), table.names)
    return tuple(
        field
        for field in fields
        if field.name == table.state.cursor
        or usage.reads((field.name,))
        or (table.sampled and usage.reads(path_of(field.name)))
    )


def table_of(table: Input) -> ModelTable:
    return ModelTable(table.step.label, table.names, table.declared, not table.sampled)


async def model_rows(
    reader: InputReader, work: Work, model: Sql, emit: Emit
) -> tuple[list[TableState], Reading]:
    """Emit them. Returns the states to commit with them."""
    states, warnings = list[TableState](), list[str]()

    async def read(table: Input, take: Take) -> Reading:
        state, noted, *_ = await method_of(table).read(reader, take)
        states.append(state)
        return Reading(fields=state.fields, warnings=noted)

    async with model_run(model, [*map(table_of, work.inputs)]) as run:
        for table, each in zip(work.inputs, run.inputs, strict=True):
            reading = await transformed(table.step, partial(read, table), each.take)
            warnings += reading.warnings
            state = having_met(states.pop(), reading)
            each.spool.expect(_expected(table, state, each.spool.rows))
            fields = watched(model, table, state.fields)
            states.append(replace(state, fields=fields, outline=each.spool.outline()))
        reading = Reading(fields=())
        if any(each.spool.rows for each in run.inputs) or any(s.method == "full" for s in states):
            rows = partial(run.batches, work.written, max_row_bytes=reader.limits.max_row_bytes)
            try:
                reading = await reader.core.encode(work.written, rows, emit)
            except InexactValue as error:
                if not error.message.startswith(model.file):  # the format's, whose fix is a table's
                    error.fix = f"Cast it to VARCHAR in {model.file}, or filter those rows out."
                raise
    noted = (*warnings, *reading.warnings)
    return states, Reading(fields=reading.fields, types=reading.types, warnings=noted)


def _expected(table: Input, state: TableState, rows: int) -> dict[str, object]:
    """A few new rows may all lack a field. A schema, or a whole read, shows that it has gone."""
    outline = state.outline or {}
    if not table.sampled:
        return {
            field.name: outline[field.name] for field in table.declared if field.name in outline
        }
    return {} if rows and state.method == "full" else outline
