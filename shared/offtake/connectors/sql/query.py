"""The one query builder: a step and a dialect in, a SELECT out."""

from collections.abc import Sequence
from datetime import date

from offtake.connectors.sql.dialect import NEVER, Dialect
from offtake.connectors.sql.statement import bracketed
from offtake.model.errors import ReadFailed
from offtake.model.filter import Compare, Like, OneOf, Predicate
from offtake.model.manifest import Column, Reading
from offtake.model.moment import DAY, Moment
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind, Table


def select(dialect: Dialect, step: Step, table: Table, also: Sequence[str] = ()) -> str:
    """The step's rows, given the table as it is now. `also` holds more conditions, as SQL.

    The filters' values are left in `dialect.parameters`. The table's alias is `t`.
    """
    source = bracketed(table.query) if table.query else dialect.table(table)
    statement = f"SELECT {dialect.outputs(step.selected(table))} FROM {source} t"
    statement += where(dialect, step, table, also)
    if step.ordered:
        statement += f" ORDER BY {', '.join(map(dialect.sort_key, _key(step, table)))}"
    return statement if step.limit is None else dialect.limit(statement, step.limit)


def where(dialect: Dialect, step: Step, table: Table, also: Sequence[str] = ()) -> str:
    """The clause with a space before it, or nothing."""
    conditions = [*(_condition(dialect, predicate) for predicate in step.predicates(table)), *also]
    return f" WHERE {_join('AND', conditions)}" if conditions else ""


def reading(step: Step, table: Table, warnings: Sequence[str] = ()) -> Reading:
    columns = (Column(name=field.name, type=field.type) for field in step.selected(table))
    return Reading(fields=tuple(columns), warnings=tuple(warnings))


def table_gone(step: Step) -> ReadFailed:
    return ReadFailed(
        f"{step.label} no longer exists, or this login may no longer read it.",
        fix="Check the table and its grants, and run the job again.",
    )


def withheld_warnings(step: Step, withheld: Sequence[str]) -> list[str]:
    """`withheld` are the table's columns that the login may not read."""
    if not withheld or step.fields is not None:
        return []
    names = ", ".join(map(repr, withheld))
    return [f"{step.label}: * leaves out {names}, which this login may not read."]


def _key(step: Step, table: Table) -> list[Field]:
    if not table.primary_key:
        raise ReadFailed(
            f"{step.label} no longer has a primary key to sort by.", fix="Remove ordered."
        )
    fields = {field.name: field for field in table.fields}
    return [fields[name] for name in table.primary_key]


def _condition(dialect: Dialect, predicate: Predicate) -> str:
    field = predicate.field
    match predicate:
        case Like():
            return dialect.like(field, predicate.pattern)
        case Compare():
            condition = dialect.compare(field, predicate.sign, predicate.value)
        case OneOf():
            condition = _one_of(dialect, predicate)
    if predicate.null:
        return _join("OR", [condition, dialect.is_null(field)])
    return condition


def _one_of(dialect: Dialect, predicate: OneOf) -> str:
    field = predicate.field
    matches = []
    if predicate.values:
        matches.append(dialect.one_of(field, predicate.values))
    if predicate.days:
        matches.append(_on_days(dialect, field, sorted(set(predicate.days))))
    match = _join("OR", matches) if matches else NEVER
    return f"NOT ({dialect.is_null(field)}) AND NOT ({match})" if predicate.negated else match


def _on_days(dialect: Dialect, field: Field, days: list[date]) -> str:
    # The span lets an index help, and is all that consecutive days need.
    conditions = [dialect.compare(field, ">=", Moment.start_of(days[0]))]
    if days[-1] < date.max:
        conditions.append(
            dialect.compare(field, "<", Moment(Moment.start_of(days[-1]).nanos + DAY))
        )
    if days[-1] == date.max or (days[-1] - days[0]).days >= len(days):
        day = Field(name=field.name, type="date", kind=Kind.DATE)
        conditions.append(dialect.among(dialect.day_of(field), day, days))
    return _join("AND", conditions)


def _join(word: str, conditions: Sequence[str]) -> str:
    return f" {word} ".join(f"({condition})" for condition in conditions)
