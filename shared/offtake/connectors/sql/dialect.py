"""What differs between databases in a SELECT. The defaults are standard SQL."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from offtake.model.filter import Sign
from offtake.model.names import quoted
from offtake.model.schema import Field, Table
from offtake.model.values import Value

NEVER = "1 = 0"


class Dialect(ABC):
    """An instance writes one statement, and collects its `parameters` in the order of the text.

    A method that returns a condition need not bracket it. The condition must be true or false for
    every value but NULL, because it may be negated, and must never be true for NULL.
    """

    def __init__(self) -> None:
        self.parameters: list[object] = []

    @abstractmethod
    def bind(self, field: Field, value: Value) -> str:
        """Add to `parameters`, and return an expression that compares with `operand(field)`."""

    def quote(self, name: str) -> str:
        return quoted('"', name)

    def table(self, table: Table) -> str:
        return ".".join(self.quote(part) for part in (table.namespace, table.relation) if part)

    def column(self, field: Field) -> str:
        # Qualified, so that ORDER BY means the column and not the output of the same name.
        return f"t.{self.quote(field.name)}"

    def output(self, field: Field) -> str:
        """The expression that gives the field's value exactly."""
        return self.column(field)

    def outputs(self, fields: Sequence[Field]) -> str:
        """The whole select list."""
        return ", ".join(f"{self.output(field)} AS {self.quote(field.name)}" for field in fields)

    def operand(self, field: Field) -> str:
        """The field as filters compare it."""
        return self.column(field)

    def is_null(self, field: Field) -> str:
        return f"{self.column(field)} IS NULL"

    def one_of(self, field: Field, values: Sequence[Value]) -> str:
        """`values` has 1 to 10,000 items. Text must be the same, whatever its collation."""
        return self.among(self.operand(field), field, values)

    def among(self, expression: str, field: Field, values: Sequence[Value]) -> str:
        """How a list is bound. `field` gives the type of `expression` and of the values."""
        return f"{expression} IN ({', '.join(self.bind(field, value) for value in values)})"

    def compare(self, field: Field, sign: Sign, value: Value) -> str:
        """Text is ordered by code point, whatever the column's collation."""
        return f"{self.operand(field)} {sign} {self.bind(field, value)}"

    def day_of(self, field: Field) -> str:
        """The date of a timestamp, or of an instant in UTC."""
        return f"CAST({self.operand(field)} AS DATE)"

    @abstractmethod
    def like(self, field: Field, pattern: str) -> str:
        """In `pattern` a backslash escapes, and only ever `%`, `_` or a backslash."""

    def sort_key(self, field: Field) -> str:
        return self.column(field)

    def limit(self, statement: str, rows: int) -> str:
        """`statement` starts with `SELECT `."""
        return f"{statement} LIMIT {rows:d}"
