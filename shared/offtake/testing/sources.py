"""What a connector's tests give the contract suite: a way to make tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, ClassVar, Protocol

# The neutral types, with the Python values that stand for them. None is NULL.
TYPES = {
    "integer": int,  # 64 bits
    "decimal": Decimal,  # up to 9 digits before the point and 4 after
    "float": float,  # 64 bits, finite
    "boolean": bool,
    "text": str,  # up to 200 characters of any plane, no NUL, compared case-sensitively
    "date": date,
    "timestamp": datetime,  # with no zone, to the millisecond
    "instant": datetime,  # in UTC, to the millisecond
    "bytes": bytes,  # up to 200
}


@dataclass(frozen=True)
class Sample:
    """A table. Its first column is the integer `id`, its primary key."""

    name: str
    columns: dict[str, str]  # name -> neutral type
    rows: Sequence[tuple[Any, ...]]

    @property
    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Source(ABC):
    """An empty source for one test. The attributes say what this type of source cannot do."""

    types: ClassVar[tuple[str, ...]] = tuple(TYPES)
    # Names of tables and fields that would break a query built carelessly.
    hostile_names: ClassVar[tuple[str, ...]] = (
        "order",
        "from",
        "t",
        "Mixed Case",
        'dou"ble',
        "sin'gle",
        "back`tick]",
        "100%s ?",
        "a$1:b",
        "x; -- y\\z",
        "naïve名",
    )
    # The key of a row that the source adds itself, such as MongoDB's `_id`.
    own_fields: ClassVar[tuple[str, ...]] = ()
    sampled = False  # fields come from a sample, so any name is accepted
    splits = False  # its connector has `split`, and can cut a table by `id`
    sortable = True  # `ordered` sorts by `id`
    has_empty_values = True  # empty text and bytes differ from NULL

    @abstractmethod
    def create(self, sample: Sample) -> None: ...

    @abstractmethod
    def connection(self) -> dict[str, Any]:
        """Named `db`. Asked for after the tables are made."""

    def append(self, sample: Sample) -> bool:
        """Add these rows to the table of that name. False if this source cannot."""
        return False

    def add_column(self, table: str, column: str) -> bool:
        """Add an integer column that is 7 in every row. False if this source cannot."""
        return False


class SqlDatabase(Protocol):
    def sql(self, text: str) -> object:
        """Run statements, each of which ends with a semicolon."""

    def connection(self) -> dict[str, Any]: ...


class SqlSource(Source):
    """For an empty SQL database. Subclasses give `sql_types`, and literals where theirs differ."""

    sql_types: ClassVar[dict[str, str]]
    rows_per_insert = 1000

    def __init__(self, database: SqlDatabase) -> None:
        self.database = database

    def connection(self) -> dict[str, Any]:
        return self.database.connection()

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def literal(self, type_: str, value: Any) -> str:
        """Never given None."""
        if type_ == "bytes":
            return f"X'{value.hex()}'"
        if type_ in ("integer", "decimal", "float", "boolean"):
            return str(value)
        if type_ == "instant":
            value = value.astimezone(UTC)
        return "'" + str(value).replace("'", "''") + "'"

    def create(self, sample: Sample) -> None:
        table = self.quote(sample.name)
        columns = [f"{self.quote(name)} {self.sql_types[t]}" for name, t in sample.columns.items()]
        create = f"CREATE TABLE {table} ({', '.join(columns)}, PRIMARY KEY ({self.quote('id')}))"
        self.run([create, *self._inserts(sample)])

    def append(self, sample: Sample) -> bool:
        self.run(self._inserts(sample))
        return True

    def _inserts(self, sample: Sample) -> list[str]:
        table, types = self.quote(sample.name), sample.columns.values()
        statements = []
        rows = [
            ", ".join(
                "NULL" if value is None else self.literal(type_, value)
                for type_, value in zip(types, row, strict=True)
            )
            for row in sample.rows
        ]
        for start in range(0, len(rows), self.rows_per_insert):
            batch = "), (".join(rows[start : start + self.rows_per_insert])
            statements.append(f"INSERT INTO {table} VALUES ({batch})")
        return statements

    def add_column(self, table: str, column: str) -> bool:
        table, column = self.quote(table), self.quote(column)
        self.run(
            [
                f"ALTER TABLE {table} ADD {column} {self.sql_types['integer']}",
                f"UPDATE {table} SET {column} = 7",
            ]
        )
        return True

    def run(self, statements: list[str]) -> None:
        self.database.sql("".join(f"{statement};\n" for statement in statements))
