"""Dotted fields that reach into Parquet's nested columns, by the rules for JSON."""

from collections.abc import Sequence

from offtake.connectors.records import Selection
from offtake.model.names import join_name, path_of
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind, Table, ValueType

NESTED = (Kind.OBJECT, Kind.ARRAY, Kind.JSON)


def column_of(table: Table, name: str) -> Field | None:
    """The column of that name, or else the nested one that the name leads into."""
    if field := table.field(name):
        return field
    holder = table.field(join_name(path_of(name)[0]))
    return holder if holder and holder.kind in NESTED else None


def member_selection(step: Step, table: Table) -> Selection | None:
    """What is left to do once whole columns are read and filtered. None if nothing is."""
    conditions = tuple(each for each in step.conditions if not table.field(each.field))
    if not conditions and all(map(table.field, step.fields or ())):
        return None
    fields = step.fields and tuple(
        join_name(field.name) if (field := table.field(name)) else name for name in step.fields
    )
    rest = step.model_copy(update={"fields": fields, "conditions": conditions})
    return Selection(rest, table.model_copy(update={"sampled": True}))


def narrowed(step: Step, table: Table, field: Field) -> Field:
    """A column as it is left once the step's dotted fields have been taken from it."""
    names = [name for name in step.fields or () if column_of(table, name) == field]
    if not names or any(map(table.field, names)):
        return field
    type_ = _narrowed(field, [path_of(name)[1:] for name in names])
    return field.model_copy(update=dict(type_))


def _narrowed(type_: ValueType | None, paths: Sequence[tuple[str, ...]]) -> ValueType:
    if type_ and not all(paths):
        return type_.bare()
    if not (type_ and type_.members):  # a null list gives an object, so only the values can say
        return ValueType(kind=Kind.ANY)
    declared = {member.name: member for member in type_.members}
    members = (
        _narrowed(declared.get(key), [path[1:] for path in paths if path[0] == key]).named(key)
        for key in dict.fromkeys(path[0] for path in paths)
    )
    return ValueType(kind=Kind.OBJECT, members=tuple(members))
