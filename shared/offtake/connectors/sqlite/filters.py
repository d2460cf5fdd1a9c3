"""What a statement with filters needs of its connection, and of its table."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from offtake.connectors.sqlite.dialect import SqliteDialect
from offtake.model.errors import ReadFailed
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind, Table
from offtake.model.values import Unconvertible


@contextmanager
def functions_of(
    database: sqlite3.Connection, dialect: SqliteDialect, step: Step
) -> Iterator[None]:
    """Gives a statement the functions that its filters call."""
    unreadable: list[Field] = []
    for name, (field, function) in dialect.functions.items():
        database.create_function(name, -1, _noting(unreadable, field, function), deterministic=True)
    try:
        yield
    except sqlite3.OperationalError:
        if unreadable:
            field = unreadable[0]
            wanted = "true or false" if field.kind is Kind.BOOLEAN else "ISO 8601 text"
            raise ReadFailed(
                f"The field {field.name!r} of {step.label} cannot be filtered as"
                f" {field.type}, because it holds a value that is not {wanted}.",
                fix="Correct the value, or filter a view that converts the field.",
            ) from None
        raise


def code_point_order(database: sqlite3.Connection) -> str:
    """BINARY compares the file's own bytes, which are in that order only in UTF-8."""
    if database.execute("PRAGMA encoding").fetchone() == ("UTF-8",):
        return "BINARY"
    database.create_collation("code_points", lambda a, b: (a > b) - (a < b))
    return "code_points"


def as_stored(table: Table) -> Table:
    """An INTEGER column can hold 1.5, so a filter's fraction must not be rounded away."""
    fields = (
        field.model_copy(update={"kind": Kind.DECIMAL}) if field.kind is Kind.INTEGER else field
        for field in table.fields
    )
    return Table(
        name=table.name,
        relation=table.relation,
        fields=tuple(fields),
        primary_key=table.primary_key,
    )


def _noting(failed: list[Field], field: Field, function: Callable[..., Any]) -> Callable[..., Any]:
    """sqlite3 drops the exception that a function raises."""

    def call(*arguments: object) -> Any:
        try:
            return function(*arguments)
        except Unconvertible:
            failed.append(field)
            raise

    return call
