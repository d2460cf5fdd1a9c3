"""What is ticked on the page of a connection's tables, and the job that it asks for."""

from dataclasses import dataclass, field
from typing import Any, Self

from starlette.datastructures import FormData

from offtake.documents import json
from offtake.model.errors import InvalidInput
from offtake.model.job import ALL_FIELDS
from offtake.model.names import EVERY, path_of
from offtake.model.schema import Table


@dataclass
class Checklist:
    """A table is read whole only while none of its fields is ticked."""

    every: bool = False  # each table whole, whatever is ticked
    fields: dict[str, list[str]] = field(default_factory=dict)  # by table; none is all of them
    masks: dict[str, dict[str, str]] = field(default_factory=dict)  # by table, then field

    @classmethod
    def of(cls, form: FormData) -> Self:
        """Each control holds a JSON list, since a form would rewrite a name's line breaks."""
        ticks = cls(every=bool(form.get("every")))
        for value in form.getlist("tick"):
            match json.parse_document(str(value).encode(), "form"):
                case [str(table)]:
                    ticks.fields.setdefault(table, [])
                case [str(table), str(name)]:
                    ticks.fields.setdefault(table, []).append(name)
                case [str(table), str(name), str(rule)]:
                    ticks.masks.setdefault(table, {})[name] = rule
                case _:
                    raise InvalidInput("The form is not valid.", fix="Reload its page.")
        return ticks

    def mentions(self, table: Table) -> bool:
        return table.name in self.fields or table.name in self.masks

    def gone(self, table: Table) -> list[str]:
        """Fields that are ticked or masked, and that the table was last seen without."""
        named = {*self.fields.get(table.name, ()), *self.masks.get(table.name, ())}
        return sorted(named - {each.name for each in table.fields})

    def check(self, tables: tuple[Table, ...]) -> None:
        """In documents, a field brings all that it holds."""
        for table in (each for each in tables if each.sampled and not self.every):
            ticked = {path_of(name): name for name in self.fields.get(table.name, ())}
            for each in table.fields if ticked else ():
                path = path_of(each.name)
                holder = next((ticked[it] for it in _above(path) if it in ticked), None)
                if holder and path not in ticked:
                    raise InvalidInput(
                        f"{table.name}: {holder} is ticked, and holds {each.name}, which is not.",
                        fix=f"Tick both, or untick {holder}.",
                    )

    def request(self, connection: str, only: str | None = None) -> dict[str, Any]:
        """A job's `dataRequest`. With `only`, that table alone, ticked or not."""
        chosen = {} if self.every else self.fields
        if only:
            chosen = {only: chosen.get(only, [])}
        elif self.every:
            chosen = {EVERY: []}
        elif not chosen:
            raise InvalidInput("Nothing is ticked.", fix="Tick a table, or some of its fields.")
        fields = {
            table: [f'"{name}"' if name == ALL_FIELDS else name for name in named] or [ALL_FIELDS]
            for table, named in chosen.items()
        }
        masks = {table: it for table, it in self.masks.items() if {table, EVERY} & chosen.keys()}
        return {"mappedFields": {connection: fields}, "masks": {connection: masks} if masks else {}}


def _above(path: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [path[:end] for end in range(1, len(path))]
