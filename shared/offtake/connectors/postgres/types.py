"""The server's types, with domains resolved, and the SQL that writes each as exact JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from offtake.connectors.postgres.session import PostgresSession
from offtake.model.names import quoted
from offtake.model.schema import Kind, ValueType

_FIRST_USER_OID = 16384
_TYPES = """
    SELECT t.oid, t.typname::text AS name, n.nspname::text AS namespace, t.typtype::text AS form,
        t.typbasetype AS base, t.typtypmod AS modifier, t.typndims AS dimensions,
        CASE WHEN t.typcategory = 'A' THEN t.typelem ELSE 0::oid END AS element,
        ARRAY(SELECT a.attname::text FROM pg_attribute a
            WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped
            ORDER BY a.attnum) AS names,
        ARRAY(SELECT a.atttypid FROM pg_attribute a
            WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped
            ORDER BY a.attnum) AS members,
        ARRAY(SELECT a.atttypmod FROM pg_attribute a
            WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped
            ORDER BY a.attnum) AS modifiers,
        EXISTS (SELECT FROM pg_cast c
            WHERE c.castsource = t.oid AND c.casttarget = 'json'::regtype) AS casts_to_json,
        has_schema_privilege(n.oid, 'USAGE') AND (t.typtype IN ('e', 'r', 'm') OR EXISTS (
            SELECT FROM pg_opclass o JOIN pg_am m ON m.oid = o.opcmethod
            WHERE o.opcintype = t.oid AND o.opcdefault AND m.amname = 'btree')) AS comparable
    FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
    WHERE t.oid = ANY ($1::oid[])
"""
_KINDS = {
    **dict.fromkeys(["int2", "int4", "int8"], Kind.INTEGER),
    **dict.fromkeys(["numeric", "money"], Kind.DECIMAL),
    **dict.fromkeys(["float4", "float8"], Kind.FLOAT),
    **dict.fromkeys(["text", "varchar", "bpchar", "name"], Kind.TEXT),
    **dict.fromkeys(["json", "jsonb"], Kind.JSON),
    "bool": Kind.BOOLEAN,
    "date": Kind.DATE,
    "time": Kind.TIME,
    "timestamp": Kind.TIMESTAMP,
    "timestamptz": Kind.INSTANT,
    "interval": Kind.INTERVAL,
    "bytea": Kind.BYTES,
    "uuid": Kind.UUID,
}
_CLOCKS = (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT)


def quote(name: str) -> str:
    return quoted('"', name)


@dataclass(frozen=True)
class PostgresType:
    namespace: str
    name: str
    kind: Kind
    element: "PostgresType | None"
    members: tuple[tuple[str, "PostgresType"], ...]
    casts_to_json: bool
    # Whether it has an equality and an order of its own that this login can use.
    comparable: bool
    domain: bool = False  # whether a domain led here
    # The length or scale, and an array's depth, that a domain or a column gave.
    modifier: int = -1
    dimensions: int = 1

    def sized(self, modifier: int, dimensions: int = 1) -> "PostgresType":
        return replace(
            self, modifier=max(modifier, self.modifier), dimensions=max(dimensions, self.dimensions)
        )

    def value_type(self) -> ValueType:
        if self.element:
            type_ = self.element.sized(self.modifier).value_type()
            for _ in range(self.dimensions):
                type_ = ValueType(kind=Kind.ARRAY, element=type_)
            return type_
        if self.kind is Kind.OBJECT:
            members = tuple(member.value_type().named(name) for name, member in self.members)
            return ValueType(kind=self.kind, members=members)
        if self.is_a("numeric") and (packed := self.modifier - 4) >= 0:
            # Precision in the high half, and an 11-bit signed scale in the low one.
            precision, scale = packed >> 16, ((packed & 0x7FF) ^ 0x400) - 0x400
            precision, scale = max(precision - min(scale, 0), scale), max(scale, 0)
            return ValueType(kind=self.kind, precision=precision, scale=scale)
        return ValueType(kind=self.kind, scale=6 if self.kind in _CLOCKS else None)

    @property
    def sql(self) -> str:
        """With no length or scale, either of which would cut a value cast to it."""
        return f"{quote(self.namespace)}.{quote(self.name)}"

    def is_a(self, name: str) -> bool:
        return (self.namespace, self.name) == ("pg_catalog", name)

    def holds(self, name: str) -> bool:
        """Whether it is that built-in type, or has one anywhere inside."""
        inner = [self.element] if self.element else [member for _, member in self.members]
        return self.is_a(name) or any(part.holds(name) for part in inner)


async def load_types(session: PostgresSession, oids: Iterable[int]) -> dict[int, PostgresType]:
    rows = dict(session.built_in_types)
    wanted = set(oids) - set(rows)
    while wanted:
        found = await session.fetch(_TYPES, list(wanted))
        rows |= {row["oid"]: row for row in found}
        inner = {oid for row in found for oid in (row["base"], row["element"], *row["members"])}
        wanted = inner - {0, *rows}
    session.built_in_types = {oid: row for oid, row in rows.items() if oid < _FIRST_USER_OID}
    types: dict[int, PostgresType] = {}

    def resolve(oid: int) -> PostgresType:
        if oid in types:
            return types[oid]
        row = rows[oid]
        if row["form"] == "d":
            base = resolve(row["base"]).sized(row["modifier"], row["dimensions"])
            types[oid] = replace(base, domain=True)
            return types[oid]
        kind = Kind.TEXT if row["name"] == "citext" else Kind.OTHER
        if row["element"]:
            kind = Kind.ARRAY
        elif row["form"] == "c":
            kind = Kind.OBJECT
        elif row["namespace"] == "pg_catalog":
            kind = _KINDS.get(row["name"], kind)
        members = map(PostgresType.sized, map(resolve, row["members"]), row["modifiers"])
        types[oid] = PostgresType(
            row["namespace"],
            row["name"],
            kind,
            resolve(row["element"]) if row["element"] else None,
            tuple(zip(row["names"], members, strict=True)),
            row["casts_to_json"] and kind in (Kind.OTHER, Kind.TEXT),
            row["comparable"],
        )
        return types[oid]

    return {oid: resolve(oid) for oid in rows}


def text_form(value: str) -> str:
    # A cast to text can differ from the type's own output: inet's adds a mask.
    return f"CASE WHEN {value} IS NOT NULL THEN pg_catalog.concat({value}) END"


def exact(value: str, type_: PostgresType, depth: int = 0) -> str:
    """An expression that `to_json` writes as the values table says. Most need no change."""
    if type_.is_a("money"):
        return f"{value}::numeric"
    if type_.is_a("bytea"):
        return f"replace(encode({value}::bytea, 'base64'), chr(10), '')"
    if type_.casts_to_json:
        return text_form(value)
    alias = f"v{depth}"
    if type_.element:
        item = exact(f"{alias}.item", type_.element, depth + 1)
        return value if item == f"{alias}.item" else _array(value, item, alias)
    members = {
        quote(name): exact(f"({value}).{quote(name)}", member, depth + 1)
        for name, member in type_.members
    }
    if all(member == f"({value}).{name}" for name, member in members.items()):
        return value
    outputs = ", ".join(f"{member} AS {name}" for name, member in members.items())
    # IS NULL would also be true of a value whose members are all NULL.
    return (
        f"(SELECT pg_catalog.row_to_json({alias}.*) FROM (SELECT {outputs}) {alias}"
        f" WHERE pg_catalog.num_nulls({value}) = 0)"
    )


def _array(value: str, item: str, alias: str) -> str:
    """`unnest` flattens, so its items are set into a template of the same shape: [[%s],[%s]]."""
    lengths = (
        f"ARRAY(SELECT pg_catalog.array_length({value}, {alias}.n)"
        f" FROM generate_series(1, pg_catalog.array_ndims({value})) {alias}(n))"
    )
    template = f"replace(pg_catalog.to_json(pg_catalog.array_fill(0, {lengths}))::text, '0', '%s')"
    items = (
        f"ARRAY(SELECT coalesce(pg_catalog.to_json({item})::text, 'null')"
        f" FROM (SELECT pg_catalog.unnest({value}) AS item) {alias})"
    )
    filled = f"pg_catalog.format({template}, VARIADIC {items})::json"
    return f"CASE WHEN {value} IS NOT NULL THEN {filled} END"
