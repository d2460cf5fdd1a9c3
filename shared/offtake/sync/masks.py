"""What masks mean to a sync: its state is covered, and no field lands more openly unasked."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from offtake.engine.core import Core
from offtake.model.drift import Drift
from offtake.model.lake import TableFolder, TableState
from offtake.model.manifest import Reading
from offtake.model.masks import KeepLast, Mask, beneath, masks_of, rules_of
from offtake.sync.cover import Cover
from offtake.sync.hazards import Hazard
from offtake.sync.records import Input, Work
from offtake.sync.steps import varied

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


def with_masks_met(table: Input, before: TableState) -> Input:
    """For an input that goes on from there: a few new documents may all lack a masked field."""
    masks = tuple(
        mask.trusted() if mask.field in before.masks_met and not mask.declared else mask
        for mask in table.step.masks
    )
    state = replace(table.state, masks_met=before.masks_met)
    return replace(table, step=varied(table.step, masks=masks), state=state)


def having_met(state: TableState, reading: Reading) -> TableState:
    return replace(state, masks_met=tuple(sorted({*state.masks_met, *reading.masks_met})))


def masks_on_cursor(table: Input) -> list[Mask]:
    cursor = table.state.cursor or ""
    if table.state.method != "watermark":
        return [mask for mask in table.step.masks if cursor and mask.touches(cursor)]
    # A JSONPath, in which these could lead anywhere.
    is_open = re.search(r"\*|\.\.|\\|\?", cursor)
    keys = ".".join(re.findall(r"[^$.\[\]'\"]+", cursor))
    return [mask for mask in table.step.masks if is_open or mask.touches(keys)]


def cover_of(table: Input) -> Cover | None:
    if not table.step.masks:
        return None
    assert table.step.mask_key is not None
    return Cover(table.step.mask_key, hides_cursor=bool(masks_on_cursor(table)))


class MaskLedger:
    """The masks that each table last landed with. Folders keep them, so they outlive a reset."""

    def __init__(self, folders: Mapping[str, TableFolder]) -> None:
        self._last = {name: folder.masks for name, folder in folders.items() if folder.masks}
        # By the outputs of this sync: each input, and the masks that it is held to.
        self._met: dict[str, list[tuple[Input, dict[str, str]]]] = {}
        self.hazards: list[Hazard] = []

    def meet(self, output: str, inputs: Sequence[Input], new_queries: Collection[str]) -> None:
        names = {each.state.table for each in inputs}
        # A table that takes over a folder takes over its masks.
        replaced = [it for name, it in self._last.get(output, {}).items() if name not in names]
        for table in inputs:
            name = table.state.table
            earlier = [*replaced, *(each[name] for each in self._last.values() if name in each)]
            held_to = {field: rule for rules in earlier for field, rule in rules.items()}
            self._met.setdefault(output, []).append((table, held_to))
            if name in new_queries:  # only the source knows which tables it reads
                earlier = [rules for each in self._last.values() for rules in each.values()]
            for rules in earlier:
                self._compare(table, rules)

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
        """Once this sync has landed. A field that it leaves out keeps the mask that it last had."""
        readers = defaultdict(list)
        for table, _ in chain.from_iterable(self._met.values()):
            readers[table.state.table].append(table)

        def rules(table: Input, held_to: Mapping[str, str]) -> dict[str, str]:
            alike = readers[table.state.table]
            left_out = (f for f in held_to if not any(_lands(each, f) for each in alike))
            return table.state.masks | {field: held_to[field] for field in left_out}

        def of(output: str) -> _Record:
            if output in self._met:
                return {each[0].state.table: rules(*each) for each in self._met[output]}
            return {t: it for t, it in self._last.get(output, {}).items() if t not in readers}

        return {
            output: replace(folder, masks={name: it for name, it in of(output).items() if it})
            for output, folder in folders.items()
        }


def _lands(table: Input, field: str) -> bool:
    fields = table.step.fields or (None if table.sampled else table.columns)
    return fields is None or any(map(Mask(field=field, rule="drop").touches, fields))


def _hides(now: Mask, was: Mask) -> bool:
    """Whether it shows no more. A token shows which values are equal, and `keepLast` their ends."""
    if isinstance(now.rule, KeepLast) and isinstance(was.rule, KeepLast):
        return now.rule.keep_last <= was.rule.keep_last
    return now.erases or now.rule == was.rule
