"""Which tables of a source are captured, as far as its file and its schema can say."""

from collections import defaultdict
from dataclasses import replace
from hashlib import sha256
from typing import Self

from offtake.destinations.bronze import Landing
from offtake.documents import json
from offtake.model.capture import Capture, log_connection
from offtake.sync.inventory import Inventory, SelectedTable, some
from offtake.sync.records import Input
from offtake.sync.scope import settings_scope
from offtake.sync.steps import varied


class CapturePlan:
    def __init__(self, inventory: Inventory, consumer: str) -> None:
        log_connection(inventory.connection)
        self._source = inventory.source
        self._consumer = consumer
        self._copied = defaultdict[str, dict[str, None]](dict)  # tables, by why

    @classmethod
    async def of(cls, inventory: Inventory, landing: Landing) -> Self | None:
        """None unless the source asks for change capture."""
        if not inventory.source.captures:
            return None
        log_connection(inventory.connection)  # before the lake is given a name
        return cls(inventory, await landing.log.enrol())

    def input(self, selected: SelectedTable, plain: Input, *, modelled: bool) -> Input:
        """From the input that the table has without change capture."""
        if plain.state.method != "full" or selected.settings.full_copy:
            return plain
        if reason := _why_copied(selected, modelled):
            self._copied[reason][plain.state.table] = None
            return plain
        capture = Capture(
            source=self._source.name,
            consumer=self._consumer,
            output=plain.state.output,
            key=selected.key,
        )
        # Rows that did not change would otherwise stay as they landed under other settings.
        shape = json.canonical([plain.columns, dict(selected.types), selected.key])
        scope = (sha256(shape).hexdigest()[:16], *settings_scope(selected))
        return replace(
            plain,
            step=varied(plain.step, capture=capture),
            state=replace(plain.state, method="cdc", scope=scope),
            declared=selected.table.fields,
        )

    def warnings(self) -> list[str]:
        return [
            f"Each sync copies {some([*tables])} whole, as {reason}."
            for reason, tables in self._copied.items()
        ]


def _why_copied(selected: SelectedTable, modelled: bool) -> str | None:
    if modelled:
        return "a model needs every row"
    if selected.settings.query or "view" in selected.table.kind:
        return "the log does not name the rows of a view or a query"
    if not selected.key:
        return "change capture needs a primary key among the fields that land"
    if any(mask.rule != "hash" and any(map(mask.touches, selected.key)) for mask in selected.masks):
        return "a key with any mask but `hash` cannot say which row is gone"
    return None
