"""PostgreSQL's SQL. COPY takes no parameters, so values are constants, written as escapes.

Only with constants does the planner leave partitions unlocked, and send a filter to a foreign
table's server.
"""

from collections.abc import Mapping, Sequence

from offtake.connectors.postgres.types import PostgresType, exact, text_form
from offtake.connectors.sql.dialect import NEVER, Dialect
from offtake.connectors.sql.ranges import KeyRange
from offtake.model.filter import Sign
from offtake.model.moment import Moment
from offtake.model.schema import Field, Kind
from offtake.model.values import Value

_INTEGERS = {f"int{size}": range(-(256**size) // 2, 256**size // 2) for size in (2, 4, 8)}
# Every character that means anything to SQL is ASCII, in each encoding that a database can have.
_ESCAPES = {code: f"\\x{code:02x}" for code in range(128)}
# COLLATE "C" orders by the bytes of the database's encoding.
_IN_CODE_POINT_ORDER = ("UTF8", "LATIN1", "SQL_ASCII")
# The widest type of each kind, so that no value is cut or refused.
_CASTS = {
    Kind.INTEGER: "int8",
    Kind.DECIMAL: "numeric",
    Kind.FLOAT: "float8",
    Kind.DATE: "date",
    Kind.TIME: "interval",
}


class PostgresDialect(Dialect):
    def __init__(self, types: Mapping[str, PostgresType], encoding: str) -> None:
        super().__init__()
        self._types = types
        self._encoding = encoding
        # Values that only the server can parse, and the schemas that hold their operators.
        self.unchecked: list[tuple[Field, str]] = []
        self.namespaces: set[str] = set()

    def output(self, field: Field) -> str:
        value = exact(self.column(field), self._types[field.name])
        nested = field.kind in (Kind.ARRAY, Kind.OBJECT)
        return f"pg_catalog.to_json({value})" if nested else value

    def operand(self, field: Field) -> str:
        column, type_ = self.column(field), self._types[field.name]
        if type_.is_a("float4"):
            # The number that a result shows: widened directly, 0.1 would be 0.10000000149.
            return f"{column}::text::float8"
        if field.kind in (Kind.OTHER, Kind.TEXT) and self._cast(field) == "text":
            return text_form(column) if field.kind is Kind.OTHER else f"{column}::text"
        if type_.is_a("money") or field.kind is Kind.TIME:
            return f"{column}::{self._cast(field)}"
        return f"{column}::{type_.sql}" if type_.domain else column

    def bind(self, field: Field, value: Value) -> str:
        too_big = field.kind is Kind.INTEGER and value not in _INTEGERS["int8"]
        return self._bind(field, _text(value), "numeric" if too_big else self._cast(field))

    def is_null(self, field: Field) -> str:
        # IS NULL is also true of a composite whose members are all NULL.
        return f"{self.column(field)} IS NOT DISTINCT FROM NULL"

    def one_of(self, field: Field, values: Sequence[Value]) -> str:
        if field.kind is Kind.INTEGER:
            values = [value for value in values if value in _INTEGERS[self._types[field.name].name]]
        values = [value for value in values if not (isinstance(value, str) and "\0" in value)]
        if not values:
            return NEVER
        collated = super().one_of(field, values)
        if field.kind is not Kind.TEXT:
            return collated
        # The first test can use an index. The second is exact on citext and in any collation.
        exact = self.among(f'{self.column(field)}::text COLLATE "C"', field, values, as_text=True)
        return f"{collated} AND {exact}"

    def among(
        self, expression: str, field: Field, values: Sequence[Value], *, as_text: bool = False
    ) -> str:
        if len(values) == 1:
            return f"{expression} = {self.bind(field, values[0])}{'::text' * as_text}"
        items = (_text(value).replace("\\", "\\\\").replace('"', '\\"') for value in values)
        # The server looks a row up in a long list by hash only if the two have the same type.
        cast = self._types[field.name].sql if field.kind is Kind.INTEGER else self._cast(field)
        array = self._bind(field, '{"' + '","'.join(items) + '"}', f"{cast}[]")
        return f"{expression} = ANY ({array}{'::text[]' * as_text})"

    def compare(self, field: Field, sign: Sign, value: Value) -> str:
        operand = self.operand(field)
        if isinstance(value, str) and "\0" in value:
            # No text holds a NUL, so none lies between this value and its part before one.
            value, sign = value.partition("\0")[0], ">" if sign in (">", ">=") else "<="
        if field.kind in (Kind.FLOAT, Kind.DECIMAL):
            # PostgreSQL puts NaN above every number. Here it has no order, as on other sources.
            if _text(value).lower() == "nan":
                return NEVER
            return f"{operand} {sign} {self.bind(field, value)} AND {operand} <> 'NaN'"
        sides = [operand, self.bind(field, value)]
        if field.kind is Kind.TEXT or self._cast(field) == "text":
            if self._encoding not in _IN_CODE_POINT_ORDER:
                sides = [f"convert_to({side}::text, 'UTF8')" for side in sides]
            elif self._types[field.name].name == "citext":  # which folds case in any collation
                sides = [f'{side}::text COLLATE "C"' for side in sides]
            else:
                sides[0] += ' COLLATE "C"'
        return f" {sign} ".join(sides)

    def day_of(self, field: Field) -> str:
        return f"{self.column(field)}::date"

    def like(self, field: Field, pattern: str) -> str:
        if "\0" in pattern:
            return NEVER
        if field.kind is not Kind.TEXT:
            return f"{text_form(self.column(field))} LIKE {self._bind(field, pattern, 'text')}"
        self.namespaces.add(self._types[field.name].namespace)
        # LIKE refuses a nondeterministic collation, which the default never is.
        operand = f'{self.operand(field)} COLLATE "default"'
        return f"{operand} LIKE {self._bind(field, pattern, 'text')}"

    def key_columns(self, key: Sequence[str]) -> list[str]:
        """Each in its own type and collation, so that its index serves. No key means the ctid."""
        types = [self._types[name] for name in key]
        self.namespaces.update(type_.namespace for type_ in types)
        casts = [f"::{type_.sql}" * type_.domain for type_ in types]
        columns = [f"t.{self.quote(name)}{cast}" for name, cast in zip(key, casts, strict=True)]
        return columns or ["t.ctid"]

    def within(self, part: KeyRange) -> list[str]:
        columns = ", ".join(self.key_columns(part.key))
        casts = [self._types[name].sql for name in part.key] or ["tid"]
        conditions = []
        for sign, cut in ((">=", part.start), ("<", part.end)):
            if cut:
                pairs = zip(cut, casts, strict=True)
                values = ", ".join(f"E'{text.translate(_ESCAPES)}'::{cast}" for text, cast in pairs)
                conditions.append(f"({columns}) {sign} ({values})")
        return conditions

    def _cast(self, field: Field) -> str:
        type_ = self._types[field.name]
        if field.kind in _CASTS:
            return _CASTS[field.kind]
        plain = any(map(type_.is_a, ("text", "varchar", "name", "char")))
        return type_.sql if type_.comparable and not plain else "text"

    def _bind(self, field: Field, text: str, cast: str) -> str:
        expression = f"E'{text.translate(_ESCAPES)}'::{cast}"
        self.parameters.append(text)
        if cast.startswith(self._types[field.name].sql):
            self.namespaces.add(self._types[field.name].namespace)
            if field.kind in (Kind.OTHER, Kind.INTERVAL):
                self.unchecked.append((field, expression))
        return expression


def _text(value: Value) -> str:
    if isinstance(value, Moment):
        return value.iso()  # the transaction's zone is UTC
    return f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)
