"""What masks mean to a sync: its state is covered, and no field lands more openly unasked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from offtake.engine.core import Core
from offtake.model.drift import Drift
from offtake.model.lake import TableFolder, TableState
from offtake.model.masks import KeepLast, Mask, beneath, masks_of, rules_of
from offtake.sync.hazards import Hazard
from offtake.sync.records import Input, Work
from offtake.sync.steps import varied

if TYPE_CHECKING:
    from offtake.sync.cover import Cover

# By table, then field.
_Record = dict[str, dict[str, str]]


def with_masks(core: Core, tenant: str, table: Input) -> Input:
    """The input of a table that was never synced, with its key, and its masks in its state."""
    if not table.step.masks:
        return table
    step = core.keyed(tenant, table.step, always=table.state.method != "full")
    state = replace(table.state, masks=rules_of(step.masks), mask_key=step.mask_key_id)
    return replace(table, step=step, state=state, lands_as_is=False)


def with_keys(core: Core, tenant: str, work: Work) -> Work:
    """For work that was planned in another process."""
    inputs = tuple(replace(each, step=core.keyed(tenant, each.step)) for each in work.inputs)
    return work.model_copy(update={"inputs": inputs})


def masks_changed(before: TableState, now: TableState) -> str | None:
    """A note, if the rows that landed are not masked as new ones will be."""
    if (before.masks, before.mask_key) == (now.masks, now.mask_key):
        return None
    what = "masks" if before.masks != now.masks else "mask key"
    return (
        f"The {what} of {now.output} changed, so all of it landed again. Earlier files stay as they"
        " were landed."
    )


def goes_on(table: Input, number: int) -> bool:
    """Whether an earlier sync read the table with these masks. One that set a cursor read none."""
    mark = table.state.mark
    return table.state.since < number and (mark is None or mark.reached)


def trusted(table: Input) -> Input:
    """For masks that have met their fields: a few new documents may all lack one."""
    columns = {name.casefold() for name in table.columns}
    masks = tuple(
        mask if mask.field.casefold() in columns else mask.model_copy(update={"optional": True})
        for mask in table.step.masks
    )
    return replace(table, step=varied(table.step, masks=masks))


def masks_on_cursor(table: Input) -> list[Mask]:
    cursor = table.state.cursor or ""
    if table.state.method != "watermark":
        return [mask for mask in table.step.masks if cursor and mask.touches(cursor)]
    # A JSONPath, in which these could lead anywhere.
    is_open = re.search(r"\*|\.\.|\\|\?", cursor)
    keys = ".".join(re.findall(r"[^$.\[\]'\"]+", cursor))
    return [mask for mask in table.step.masks if is_open or mask.touches(keys)]


def cover_of(table: Input) -> "Cover | None":
    if not table.step.masks:
        return None
    # By name, so that only a sync with masks waits for `cryptography` to load.
    cover: Cover = resolve_name("offtake.sync.cover:Cover")(
        table.step.mask_key, hides_cursor=bool(masks_on_cursor(table))
    )
    return cover


class MaskLedger:
    """The masks that each table last landed with. Folders keep them, so they outlive a reset."""

    def __init__(self, folders: Mapping[str, TableFolder]) -> None:
        self._last = {name: folder.masks for name, folder in folders.items() if folder.masks}
        self._next = {name: {t: dict(r) for t, r in it.items()} for name, it in self._last.items()}
        self.hazards: list[Hazard] = []

    def meet(self, output: str, inputs: Sequence[Input], new_queries: Iterable[str]) -> None:
        own, names = self._last.get(output, {}), {each.state.table for each in inputs}
        # A table that takes over a folder takes over its masks.
        replaced = [rules for name, rules in own.items() if name not in names]
        record: _Record = {}
        for table in inputs:
            name = table.state.table
            earlier = [*replaced, *(each[name] for each in self._last.values() if name in each)]
            # A field that does not land now is still remembered.
            kept = {f: r for rules in earlier for f, r in rules.items() if not _lands(table, f)}
            if name in new_queries:  # only the source knows which tables it reads
                earlier = [rules for each in self._last.values() for rules in each.values()]
            for rules in earlier:
                self._compare(table, rules)
            for other in self._next.values():
                other.pop(name, None)
            record[name] = kept | table.state.masks
        self._next[output] = self._next.get(output, {}) | record
        for name in own.keys() - names:
            self._next[output].pop(name, None)

    def _compare(self, table: Input, rules: Mapping[str, str]) -> None:
        for was in masks_of(rules):
            now = [it for it in table.step.masks if beneath(it.field, was.field) is not None]
            if _lands(table, was.field) and not any(_hides(each, was) for each in now):
                after = " ".join(str(each.rule) for each in now) or "no mask"
                drift = Drift(
                    table=table.state.table, field=was.field, before=str(was.rule), after=after
                )
                advice = (
                    f"{drift.table}: {was.field!r} last landed with the mask {was.rule}, and would"
                    f" land more openly, with {after}."
                )
                self.hazards.append(Hazard(drift, advice))

    def recorded(self, folders: Mapping[str, TableFolder]) -> dict[str, TableFolder]:
        return {
            name: replace(folder, masks={t: r for t, r in self._next.get(name, {}).items() if r})
            for name, folder in folders.items()
        }


def _lands(table: Input, field: str) -> bool:
    fields = table.step.fields or (None if table.sampled else table.columns)
    return fields is None or any(map(Mask(field=field, rule="drop").touches, fields))


def _hides(now: Mask, was: Mask) -> bool:
    """Whether it shows no more. A token shows which values are equal, and `keepLast` their ends."""
    if isinstance(now.rule, KeepLast) and isinstance(was.rule, KeepLast):
        return now.rule.keep_last <= was.rule.keep_last
    return now.erases or now.rule == was.rule
