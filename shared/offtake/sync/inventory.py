"""What a source asks for, set against the tables that its connection has now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from offtake.documents.yaml import KeyPath
from offtake.engine.choice import Choice, choose, exclusion_of, is_in
from offtake.engine.core import Core
from offtake.engine.masks import FieldUses, MaskPolicy
from offtake.engine.planning import nearest_name
from offtake.model.connection import Connection, with_queries
from offtake.model.errors import InvalidInput, InvalidQuery, ReadFailed
from offtake.model.filter import Condition, InvalidFilter, predicates
from offtake.model.job import ALL_FIELDS, TypeWord
from offtake.model.lake import TableState
from offtake.model.masks import Mask
from offtake.model.names import join_name, path_of, suggest
from offtake.model.schema import Field, Kind, Schema, Table
from offtake.model.traits import CLOCKS, NUMBERS
from offtake.sources.model import DeclaredSource, TableSettings, landing_name

# The values of the last two are looked at one by one.
_CURSOR_KINDS = (*CLOCKS, *NUMBERS, Kind.TEXT, Kind.ANY)
_MOST_NAMED = 20


@dataclass(frozen=True)
class SelectedTable:
    """A table or a query, with its settings in the source's own names."""

    spelling: str
    table: Table  # with only the fields that land
    settings: TableSettings
    fields: tuple[str, ...] | None
    conditions: tuple[Condition, ...]
    types: Mapping[str, TypeWord]
    key: tuple[str, ...]
    masks: tuple[Mask, ...] = ()


class Inventory:
    """A table's settings are checked only when it is asked for, so one cannot hold up the rest."""

    def __init__(
        self,
        core: Core,
        tenant: str,
        source: DeclaredSource,
        connection: Connection,
        schema: Schema,
        sample: Schema | None = None,
    ) -> None:
        self.core = core
        self.tenant = tenant
        self.source = source
        self.connection = connection
        self.schema = schema
        own = {spelling: each.masks for spelling, each in source.settings.items() if each.masks}
        self.policy = MaskPolicy(
            source.name, sample or schema, connection.masks, own, source.queries
        )
        self._positions = {spelling: at for at, spelling in enumerate(source.tables or ())}
        self._found: dict[str, Table] = {}
        choice = self._choose()
        self.warnings = [f"{source.name}: {warning}" for warning in choice.warnings]
        # An entry stands for its table even if the login cannot read it, and fails by that name.
        barred = Schema(
            tables=choice.unreadable,
            default_namespace=schema.default_namespace,
            fold_upper=schema.fold_upper,
        )
        entries = (each for each in self._positions if not source.settings_of(each).query)
        named = (schema.table(each) or barred.table(each) for each in entries)
        taken = {table.name for table in named if table}
        # The tables that only `read.schemas` asks for.
        self.chosen = {
            _spelling(table): table
            for table in (*choice.tables, *choice.unreadable)
            if table.name not in taken
        }
        self._unreadable = {table.name: table for table in choice.unreadable}
        if source.namespace is not None:
            self.spellings = [join_name(it.namespace or "", it.relation) for it in schema.tables]
        elif source.tables or source.schemas:
            self.spellings = [*self._positions, *self.chosen]
        else:
            self.spellings = sorted(table.name for table in schema.tables)
        if source.schemas and not self.spellings:
            raise ReadFailed(f"{source.place('read', 'exclude')}exclude leaves out every table.")

    @classmethod
    async def of(
        cls, core: Core, tenant: str, source: DeclaredSource, *, fields: bool = True
    ) -> Self:
        """A sample is a read of its own, so one is taken only to check a connection's masks."""
        connection = await core.connections.get(tenant, source.config_name)
        if source.connection is not None:
            connection = with_queries(connection)
        fields = fields or bool(connection.masks)
        schema, sample = await core.schema(tenant, connection, fields=fields), None
        if connection.masks and any(table.sampled for table in schema.tables):
            sample = await core.discover(tenant, source.config_name, refresh=True)
        return cls(core, tenant, source, connection, schema, sample)

    def folder(self, spelling: str) -> str:
        """It depends on no other table, so one that appears later cannot move or take it."""
        if name := self.source.settings_of(spelling).lands_as:
            return landing_name(name, qualified=False)
        table, home = self._own(spelling), self.schema.default_namespace
        if table and table.namespace not in (None, home) and self._in_schemas(table):
            return landing_name(f"{table.namespace}_{table.relation}", qualified=False)
        return landing_name(spelling, qualified=home is not None)

    def names(self, spelling: str) -> set[str]:
        """All that a user might call the table."""
        table = self._own(spelling)
        return {spelling, table.name, _spelling(table)} if table else {spelling}

    def check_readable(self, spellings: Iterable[str]) -> None:
        wanted = (self.chosen[each] for each in dict.fromkeys(spellings) if each in self.chosen)
        if barred := [table for table in wanted if table.name in self._unreadable]:
            patterns = ", ".join(repr(exclusion_of(table)) for table in barred[:_MOST_NAMED])
            raise ReadFailed(
                f"{self.source.place('read', 'schemas')}The login of {self.source.name} cannot"
                f" read {some([table.name for table in barred])}.",
                fix="Grant it more (`offtake source prereqs`), or add to `read`:"
                f" exclude: [{patterns}]",
            )

    def vanished(self, states: Iterable[TableState]) -> set[str]:
        """Of these states' tables, those that `read.schemas` would read if they were there."""
        schema, queries = self.schema, self.source.queries
        there = {table.name for table in (*schema.tables, *schema.coverage.unreadable)}
        qualified = schema.default_namespace is not None
        missing = tuple(
            Table(
                name=state.table,
                namespace=state.origin[-2] if qualified and len(state.origin) > 1 else None,
                relation=state.origin[-1],
            )
            for state in states
            if state.table not in there and state.table not in queries
        )
        were = Schema(
            tables=missing, default_namespace=schema.default_namespace, fold_upper=schema.fold_upper
        )
        choice = choose(were, self.source.schemas, self.source.exclude)
        return {table.name for table in choice.tables}

    async def table(self, spelling: str) -> SelectedTable:
        settings = self.source.settings_of(spelling)
        if spelling not in self._found:
            self._found[spelling] = await self._find(spelling, settings.query)
        whole = table = self._found[spelling]

        def name_of(name: str, role: str, *place: str | int) -> str:
            return self._field(whole, name, role, self._entry(spelling, *place)).name

        named = [
            name_of(name, "is in its fields", "fields", at)
            for at, name in enumerate(settings.fields)
            if name != ALL_FIELDS
        ]
        fields = None
        if named and ALL_FIELDS not in settings.fields:
            fields = tuple(sorted({*named}))
            if not whole.sampled:
                table = whole.with_fields(each for each in whole.fields if each.name in fields)
        if (fields or settings.query) and not whole.sampled:
            fields = tuple(each.name for each in table.fields)

        def landing(name: str, role: str, *place: str | int) -> str:
            name = name_of(name, role, *place)
            self._check_lands(spelling, table, fields, name, role)
            return name

        key = tuple(landing(name, "is its key", "key", at) for at, name in enumerate(settings.key))
        if not key and all(_lands(table, fields, name) for name in whole.primary_key):
            key = whole.primary_key
        types = {
            landing(name, "is in its types", "types", name): word
            for name, word in settings.types.items()
        }
        conditions = self._conditions(spelling, whole, settings)
        cursor, filtered = self.source.cursor_of(spelling), [each.field for each in conditions]
        uses = FieldUses(fields, [*types], filtered, [cursor] if cursor else (), settings.key)
        masks, failures = self.policy.of(spelling, whole, uses)
        for failure in (*self.policy.failures, *failures):
            raise InvalidInput(f"{self.source.place(*self._entry(spelling, 'masks'))}{failure}")
        return SelectedTable(spelling, table, settings, fields, conditions, types, key, (*masks,))

    def cursor(self, selected: SelectedTable) -> Field | None:
        """None for a table that has no cursor, or that may lack the source's and does."""
        source, spelling, own = self.source, selected.spelling, selected.settings.cursor
        name, whole = source.cursor_of(spelling), self._found[spelling]
        if name is None:
            return None
        may_lack = not own and (selected.settings.query or self._in_schemas(whole))
        if may_lack and not self._has(whole, name):
            return None
        place = self._entry(spelling, "cursor") if own else ("incremental", "cursor")
        fix = None if own else "Correct incremental.cursor, or give the table its own `cursor`."
        field = self._field(whole, name, "is the cursor", place, fix)
        if field.kind not in _CURSOR_KINDS:
            raise InvalidInput(
                f"{source.place(*place)}The cursor {name!r} of {source.name}.{whole.name} is"
                f" {field.type}.",
                fix="Use a timestamp, a date or a number that grows whenever a row changes.",
            )
        self._check_lands(spelling, selected.table, selected.fields, field.name, "is the cursor")
        return field

    def check_cursor(self) -> None:
        """Any table under `read.schemas` may lack the source's cursor. If all do, it is a slip."""
        source = self.source
        name = source.incremental and source.incremental.cursor
        if not (name and source.schemas) or source.queries:
            return
        tables = [*filter(None, map(self._own, self.spellings))]
        if not any(self._has(table, name) for table in tables):
            hint = suggest(name, {field.name for table in tables for field in table.fields})
            raise ReadFailed(
                f"{source.place('incremental', 'cursor')}No table of {source.name} has the field"
                f" {name!r}, which is the cursor.{hint}",
                fix="Correct incremental.cursor, or remove it.",
            )

    def _choose(self) -> Choice:
        source = self.source
        if not source.schemas:
            return Choice((), (), {}, ())
        choice = choose(self.schema, source.schemas, source.exclude)
        for wanted, why in choice.empty.items():
            raise ReadFailed(source.place("read", "schemas", source.schemas.index(wanted)) + why)
        return choice

    def _own(self, spelling: str) -> Table | None:
        """None for a query too."""
        return None if self.source.settings_of(spelling).query else self.schema.table(spelling)

    def _in_schemas(self, table: Table) -> bool:
        return any(is_in(table, each, self.schema) for each in self.source.schemas)

    def _entry(self, spelling: str, *keys: str | int) -> KeyPath:
        at = self._positions.get(spelling)
        return ("read",) if at is None else ("read", "tables", at, *keys)

    async def _find(self, spelling: str, query: str | None) -> Table:
        source = self.source
        if query:
            try:
                return await self.core.describe(self.tenant, self.connection, spelling, query)
            except InvalidQuery as error:
                place = source.place(*self._entry(spelling, "query"))
                hint = nearest_name(error, self.schema)
                error.message = f"{place}{source.name}.{spelling}: {error.message}{hint}"
                raise
        self.check_readable([spelling])
        table = self.schema.table(spelling)
        if table is None:
            hint = suggest(spelling, (each.name for each in self.schema.tables))
            raise ReadFailed(
                f"{source.place(*self._entry(spelling))}{source.name} has no table {spelling!r}"
                f" that this login may read.{hint}",
                fix="Check its name and grants (`offtake source prereqs`), or take it off the"
                " list.",
            )
        return table

    def _conditions(
        self, spelling: str, table: Table, settings: TableSettings
    ) -> tuple[Condition, ...]:
        found = []
        for name, operators in settings.filters.items():
            place = self._entry(spelling, "filters", name)
            field = self._field(table, name, "is in its filters", place)
            for operator, values in operators.items():
                found.append(Condition(field=field.name, operator=operator, values=values))
                try:
                    predicates(field, found[-1])
                except InvalidFilter as error:
                    label = f"{self.source.name}.{table.name}.{field.name}"
                    error.message = f"{self.source.place(*place, operator)}{label}: {error.message}"
                    raise
        return tuple(sorted(found, key=lambda each: (each.field, each.operator)))

    def _has(self, table: Table, name: str) -> bool:
        return table.field(name, fold_upper=self.schema.fold_upper) is not None

    def _field(
        self, table: Table, name: str, role: str, place: KeyPath, fix: str | None = None
    ) -> Field:
        field = table.field(name, fold_upper=self.schema.fold_upper)
        if field is None:
            hint = suggest(name, (each.name for each in table.fields))
            raise ReadFailed(
                f"{self.source.place(*place)}{self.source.name}.{table.name} has no field"
                f" {name!r}, which {role}.{hint}",
                fix=fix or "Correct its entry in read.tables.",
            )
        return field

    def _check_lands(
        self, spelling: str, table: Table, fields: tuple[str, ...] | None, name: str, role: str
    ) -> None:
        if not _lands(table, fields, name):
            raise InvalidInput(
                f"{self.source.place(*self._entry(spelling, 'fields'))}The fields of"
                f" {self.source.name}.{table.name} leave out {name!r}, which {role}.",
                fix="Add it to them.",
            )


def some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _spelling(table: Table) -> str:
    return join_name(table.namespace, table.relation) if table.namespace else table.name


def _lands(table: Table, fields: tuple[str, ...] | None, name: str) -> bool:
    """In documents, a field lands with any object that holds it."""
    if fields is None or name in fields:
        return True
    holders = map(path_of, fields if table.sampled else ())
    return any(path_of(name)[: len(each)] == each for each in holders)
