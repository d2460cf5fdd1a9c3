"""Matching one connection's part of a job against its schema."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from offtake.engine.choice import choose, exclusion_of, is_in
from offtake.engine.masks import FieldUses, MaskPolicy
from offtake.engine.shape import conditions_of, over_limit
from offtake.model.failure import Failure, FailureType
from offtake.model.filter import Condition, InvalidFilter, predicates
from offtake.model.job import ALL_FIELDS, JobRequest, TypeWord
from offtake.model.limits import Limits
from offtake.model.masks import FieldRules, masked_table
from offtake.model.names import EVERY, MAX_HINTS, schema_asked, suggest
from offtake.model.paths import object_paths
from offtake.model.plan import Step
from offtake.model.schema import Field, Schema, Table


class Resolution:
    """The steps for one connection, by table name, and whatever stands in their way.

    `queries` has the table that each of the job's queries gives, less those that gave none.
    `bound` are the connection's masks.
    """

    def __init__(
        self,
        request: JobRequest,
        name: str,
        schema: Schema,
        queries: Mapping[str, Table],
        limits: Limits,
        bound: Mapping[str, FieldRules] | None = None,
    ) -> None:
        self._request = request
        self._data = request.data_request
        self._name = name
        self._schema = schema
        self._mapped = self._data.mapped_fields.get(name, {})
        self._sql = self._data.queries.get(name, {})
        self.steps: list[Step] = []
        self.failures: list[Failure] = []
        # By the name that the result gives it: the table, and its key in mappedFields.
        self._tables = {key: (table, key) for key, table in queries.items()}
        self._spellings: dict[str, str] = {}  # of the source's own tables, by their own name

        self._add_named()
        warnings = self._add_chosen()
        if too_many := [*over_limit(limits, "max_tables", len(self._tables), "tables", name)]:
            self.failures += too_many
            return
        filters = self._keys_by_table(self._data.filters.get(name, {}), "invalid_filter")
        types = self._keys_by_table(self._data.types.get(name, {}), "table_not_found")
        self._check_shared_types()
        masks = self._data.masks.get(name, {})
        self._keys_by_table((key for key in masks if not schema_asked(key)), "table_not_found")
        self._policy = MaskPolicy(name, schema, bound, masks, self._sql)
        self._policy.check_shared([table for table, _ in self._tables.values()])
        self.failures += self._policy.failures
        names = dict.fromkeys(self._data.config_names, ()) | {name: self._tables.keys()}
        paths = object_paths(names, request.encoding.ending)
        for spelling in sorted(self._tables):
            step = self._step(spelling, paths[name, spelling], filters[spelling], types[spelling])
            self.steps.append(
                step if self.steps else step.model_copy(update={"warnings": warnings})
            )

    def _add_named(self) -> None:
        for spelling in sorted(self._mapped.keys() - self._sql.keys()):
            if schema_asked(spelling):
                continue
            table = self._schema.table(spelling)
            if table is None:
                self._no_table("table_not_found", spelling)
            elif (first := self._spellings.setdefault(table.name, spelling)) != spelling:
                detail = f"This is the same table as {first!r}. Name it once."
                self._fail("table_not_found", spelling, None, detail)
            else:
                self._tables[spelling] = (table, spelling)

    def _add_chosen(self) -> tuple[str, ...]:
        """What `*` and `schema.*` stand for. Returns the warnings."""
        # A schema's own key comes before `*`, and so gives its tables their fields.
        asked = sorted((key for key in self._mapped if schema_asked(key)), key=EVERY.__eq__)
        keys = {schema_asked(key) or EVERY: key for key in asked}
        if not keys:
            return ()
        choice = choose(self._schema, keys, self._data.exclude.get(self._name, ()))
        for wanted, why in choice.empty.items():
            self._fail("table_not_found", keys[wanted], None, why)
        for table in choice.unreadable:
            detail = "This login cannot read it. Check it and its grants, or leave it out with"
            self._fail("table_not_found", table.name, None, f"{detail} {self._excluding(table)}.")
        for table in choice.tables:
            spelling = table.name
            if spelling in self._sql:
                detail = "A query has this table's name. Rename it, or leave the table out with"
                self._fail("invalid_query", spelling, None, f"{detail} {self._excluding(table)}.")
            elif table.name not in self._spellings:
                key = next(key for each, key in keys.items() if is_in(table, each, self._schema))
                self._spellings[table.name] = spelling
                self._tables[spelling] = (table, key)
        if not (self._tables or self._sql or self.failures):
            self._fail("table_not_found", asked[0], None, "exclude leaves out every table.")
        return tuple(f"{self._name}: {warning}" for warning in choice.warnings)

    def _excluding(self, table: Table) -> str:
        pattern = repr(exclusion_of(table))
        return f"--exclude {pattern}, or dataRequest.exclude: {{{self._name}: [{pattern}]}}"

    def _keys_by_table(self, keys: Iterable[str], kind: FailureType) -> dict[str, list[str]]:
        """The keys of `filters` or of `types` that bear on each table, its own last."""
        found = defaultdict(list)
        by_choice = self._data.chooses_tables(self._name)
        for key in sorted(keys, key=lambda key: (not schema_asked(key), key != EVERY)):
            if wanted := schema_asked(key):
                for spelling in self._within(wanted):
                    found[spelling].append(key)
            elif key in self._mapped or key in self._sql:
                found[key].append(key)
            elif by_choice:  # or the job's shape has failed already
                table = self._schema.table(key)
                if table is None:
                    self._no_table(kind, key)
                elif table.name in self._spellings:
                    found[self._spellings[table.name]].append(key)
                else:
                    self._fail(kind, key, None, "This table has settings, but is not read.")
        return found

    def _within(self, wanted: str) -> list[str]:
        spellings = self._spellings.values()
        return [it for it in spellings if is_in(self._tables[it][0], wanted, self._schema)]

    def _check_shared_types(self) -> None:
        """Under `*`, a type is for the tables that have its field. One of them must."""
        for key, words in self._data.types.get(self._name, {}).items():
            if wanted := schema_asked(key):
                tables = [self._tables[spelling][0] for spelling in self._within(wanted)]
                for name in words:
                    if not any(self._find(table, name) for table in tables):
                        known = sorted({field.name for table in tables for field in table.fields})
                        detail = f"No table has this field.{self._hint(name, known)}"
                        self._fail("field_not_found", key, name, detail)

    def _step(self, spelling: str, path: str, filters: list[str], typed: list[str]) -> Step:
        table, key = self._tables[spelling]
        if self._request.ordered and not (table.primary_key and table.sortable):
            detail = "ordered needs a primary key to sort by, and this table has none. Remove it."
            self._fail("field_not_found", spelling, None, detail)
        conditions = self._conditions(spelling, table, filters)
        fields = self._fields(spelling, table, set(self._mapped.get(key, [ALL_FIELDS])))
        types = self._types(spelling, table, fields, typed)
        order = table.primary_key if self._request.ordered else ()
        uses = FieldUses(fields, [*types], [each.field for each in conditions], order)
        masks, failures = self._policy.of(spelling, table, uses)
        self.failures += failures
        encoding = self._request.encoding
        decoded = masked_table(table, masks).binary_fields if encoding.is_typed else ()
        return Step(
            config_name=self._name,
            table=spelling,
            namespace=table.namespace,
            relation=table.relation,
            query=self._sql.get(spelling),
            path=path,
            fields=fields,
            conditions=conditions,
            ordered=self._request.ordered,
            estimated_rows=None if conditions else table.estimated_rows,
            binary=tuple(name for name in decoded if name not in types),
            types=types,
            masks=tuple(masks),
            idle_masks=self._policy.idle(table),
            discreet=not self._policy.is_empty,
            encoding=encoding,
        )

    def _types(
        self, spelling: str, table: Table, selected: tuple[str, ...] | None, keys: list[str]
    ) -> dict[str, TypeWord]:
        types = {}
        for key in keys:
            shared = bool(schema_asked(key))
            for name, word in self._data.types[self._name][key].items():
                field = self._find(table, name) if shared else self._field(key, table, name)
                if field and (table.sampled or selected is None or field.name in selected):
                    types[field.name] = word
                elif field and not shared:
                    detail = "This field is in types, but not among the table's mappedFields."
                    self._fail("field_not_found", key, name, detail)
        return types

    def _fields(self, spelling: str, table: Table, named: set[str]) -> tuple[str, ...] | None:
        fields = (self._field(spelling, table, name) for name in sorted(named - {ALL_FIELDS}))
        found = {field.name for field in fields if field}
        if ALL_FIELDS in named:
            return None
        if table.sampled:
            return tuple(sorted(found))
        return tuple(field.name for field in table.fields if field.name in found)

    def _conditions(self, spelling: str, table: Table, keys: list[str]) -> tuple[Condition, ...]:
        resolved = []
        for key in keys:
            label = spelling if schema_asked(key) else key
            for condition in conditions_of(self._data, self._name, key):
                if field := self._field(label, table, condition.field):
                    try:
                        predicates(field, condition)
                    except InvalidFilter as error:
                        self._fail("invalid_filter", label, condition.field, error.message)
                    resolved.append(condition.model_copy(update={"field": field.name}))
        return tuple(sorted(resolved, key=lambda condition: (condition.field, condition.operator)))

    def _find(self, table: Table, name: str) -> Field | None:
        return table.field(name, fold_upper=self._schema.fold_upper)

    def _field(self, spelling: str, table: Table, name: str) -> Field | None:
        field = self._find(table, name)
        if field is None:
            hint = self._hint(name, [field.name for field in table.fields])
            self._fail("field_not_found", spelling, name, f"No such field.{hint}")
        return field

    def _no_table(self, kind: FailureType, spelling: str) -> None:
        hint = self._hint(spelling, [table.name for table in self._schema.tables])
        self._fail(kind, spelling, None, f"No such table.{hint}")

    def _hint(self, name: str, known: list[str]) -> str:
        if len(self.failures) >= MAX_HINTS:
            return ""
        if not known:
            return " This login can read none."
        more = f" and {len(known) - 8:,} more" if len(known) > 8 else ""
        return suggest(name, known) or f" Choose from {', '.join(map(repr, known[:8]))}{more}."

    def _fail(self, kind: FailureType, table: str, field: str | None, detail: str) -> None:
        self.failures.append(
            Failure(type=kind, config_name=self._name, table=table, field=field, detail=detail)
        )
