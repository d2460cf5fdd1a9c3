"""A job's `types`: each value's text, as NDJSON shows it, read as the type that was asked for."""

from collections.abc import Mapping

import msgspec
import pyarrow as pa

from offtake.documents.raw import NULL, encode_lines
from offtake.engine.batch import Batch, Lines
from offtake.formats.arrow.columns import Columns, Vector
from offtake.formats.arrow.nested import readable_json, records_of
from offtake.formats.arrow.text import Array, unquoted
from offtake.model.errors import InexactValue
from offtake.model.schema import Field, Kind
from offtake.model.type_words import declared_field
from offtake.transforms.kernels import Misfit, typed


def retyped(types: Mapping[str, str], label: str, batch: Batch) -> Batch:
    wanted = {name: declared_field(name, word) for name, word in types.items()}
    table = batch.table.with_fields(({f.name: f for f in batch.table.fields} | wanted).values())
    if isinstance(batch, Columns):
        with readable_json(label):
            texts = {name: unquoted(batch.vector(name).document()) for name in wanted}
        vectors = {name: _typed(field, label, texts[name]) for name, field in wanted.items()}
        return Columns(table, batch.rows, {**batch.vectors, **vectors})
    records = records_of(batch.ndjson(), label)
    for name, field in wanted.items():
        # A string that is wanted as text keeps its very bytes.
        kept = b'"n' if field.kind is Kind.TEXT else b"n"
        changed = [each for each in records if bytes(each.get(name, NULL))[:1] not in kept]
        if not changed:
            continue
        with readable_json(label):
            text = unquoted(pa.array([bytes(each[name]) for each in changed], pa.string()))
        values = _typed(field, label, text).json().cast(pa.binary()).to_pylist()
        for record, value in zip(changed, values, strict=True):
            record[name] = msgspec.Raw(value or NULL)
    return Lines(table, encode_lines(records))


def _typed(field: Field, label: str, texts: Array) -> Vector:
    try:
        return typed(field, texts)
    except Misfit as misfit:
        raise InexactValue(
            f"The field {field.name!r} of {label} is asked for as {field.type}, so each value must"
            f" be {misfit.error}.",
            fix="Correct the value, or change its type in `types` (--type). TEXT holds any.",
        ) from None
