"""What a connection holds: tables and their fields."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AwareDatetime
from pydantic.json_schema import SkipJsonSchema

from offtake.model.base import Model
from offtake.model.names import path_of, split_name

T = TypeVar("T")
# For this process only: no reply, cache or repr has it.
Unshown = Annotated[T, SkipJsonSchema(), pydantic.Field(exclude=True, repr=False)]


class Kind(StrEnum):
    """A source's type, as far as filters, cursors and Arrow need to know it."""

    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    BOOLEAN = "boolean"
    TEXT = "text"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"  # with no zone
    INSTANT = "instant"
    INTERVAL = "interval"
    BYTES = "bytes"
    UUID = "uuid"
    JSON = "json"
    ARRAY = "array"
    OBJECT = "object"
    OTHER = "other"  # given as the source's text form
    ANY = "any"  # each value has its own type


class ValueType(Model):
    """The type of a value, whatever its source. What is left as None, only the values can say."""

    kind: Kind
    # Digits in all: of a decimal, or of an integer that may not fit 64 bits.
    precision: int | None = None
    # Digits after the point: of a decimal, or of the seconds in a time.
    scale: int | None = None
    unsigned: bool | None = None  # true of an integer that takes all of 64 bits and no sign
    element: "ValueType | None" = None  # of an array
    members: "tuple[NamedType, ...] | None" = None  # of an object

    def bare(self) -> "ValueType":
        return ValueType(**self._parts())

    def named(self, name: str) -> "NamedType":
        return NamedType(name=name, **self._parts())

    def _parts(self) -> dict[str, Any]:
        return {part: getattr(self, part) for part in ValueType.model_fields}


class NamedType(ValueType):
    name: str


class Field(NamedType):
    type: str  # as the source spells it
    nullable: bool = True
    # The source's words for values outside the kind, such as `infinity`. Filters may use them.
    literals: tuple[str, ...] | None = None
    # True where values are kept in whatever form they were written, so that `kind` is only a hint.
    free_form: bool | None = None


class Table(Model):
    name: str  # as a job spells it
    # The source's own identifiers, unquoted.
    namespace: str | None = None
    relation: str
    kind: str = "table"
    fields: tuple[Field, ...] = ()
    primary_key: tuple[str, ...] = ()
    # True when fields come from a sample, so that a job may name any other.
    sampled: bool = False
    # False when the source cannot sort by its primary key.
    sortable: bool = True
    estimated_rows: int | None = None
    # The SELECT that gives its rows, where they are a user's query's.
    query: Unshown[str | None] = None

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @property
    def binary_fields(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields if field.kind is Kind.BYTES)

    def with_fields(self, fields: Iterable[Field]) -> "Table":
        # A copy would keep the cached index of the old ones.
        parts = {part: getattr(self, part) for part in Table.model_fields}
        return Table(**parts | {"fields": tuple(fields)})

    def field(self, name: str, *, fold_upper: bool = False) -> Field | None:
        if self.sampled:
            return Field(name=name, type="any", kind=Kind.ANY)
        if name in self._by_name:
            return self._by_name[name]
        part, *others = split_name(name)
        if others:
            return None
        return self._by_name.get(part.text.upper() if fold_upper and not part.quoted else part.text)


class FieldOrigin(Model):
    table: str
    field: str | None = None  # None if it may be any


class Coverage(Model):
    """What it takes to say whether a schema's tables are all of them, each row once."""

    unreadable: tuple[Table, ...] = ()  # with no fields
    # By table, those above it whose rows include its own.
    ancestors: Mapping[str, tuple[str, ...]] = {}
    # With no fields. One is among a schema's tables only if no table of its namespace holds it.
    partitions: tuple[Table, ...] = ()
    # These two are for masks. By table, those that read some of the same files, each with whether
    # it gives their columns the same names.
    overlaps: Mapping[str, Mapping[str, bool]] = {}
    # By table, the fields that it takes from another.
    copies: Mapping[str, Mapping[str, FieldOrigin]] = {}
    # True where a namespace is a database, so that "all" means only the connection's own.
    lists_other_databases: bool = False
    # True where there may be tables that this login is not even shown.
    hides_tables: bool = False


class Schema(Model):
    tables: tuple[Table, ...]
    coverage: Unshown[Coverage] = Coverage()
    # The namespace of tables that go by a bare name.
    default_namespace: str | None = None
    # True where an unquoted name also matches its upper-case form.
    fold_upper: bool = False

    @cached_property
    def _by_path(self) -> dict[tuple[str, ...], Table]:
        index: dict[tuple[str, ...], Table] = {}
        for table in self.tables:
            if table.namespace is not None:
                index[table.namespace, table.relation] = table
            if table.namespace in (None, self.default_namespace):
                index[table.relation,] = table
        return index

    def table(self, name: str) -> Table | None:
        spellings = [path_of(name)]
        if self.fold_upper:
            spellings.append(tuple(t if quoted else t.upper() for t, quoted in split_name(name)))
        if self.default_namespace is None:
            # With no namespaces, a dot is not ambiguous and needs no quotes.
            spellings.append((name,))
        return next((self._by_path[path] for path in spellings if path in self._by_path), None)


class Snapshot(Schema):
    taken_at: AwareDatetime
    # False when sampled tables are listed without their fields, which planning does not need.
    with_samples: bool
