"""What a mirror can go on from, and when its table must be read whole."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from importlib import import_module

from offtake.destinations.bronze import Landing, SyncTarget
from offtake.destinations.iceberg.catalog import ForeignSnapshot
from offtake.documents import json
from offtake.engine.lanes import settle
from offtake.extras import needs_extra
from offtake.model.failure import Failure
from offtake.model.lake import TableState
from offtake.model.manifest import Column
from offtake.model.masks import rules_of
from offtake.model.mirror import MirrorTable
from offtake.model.mirror_columns import MirrorColumns
from offtake.model.names import join_name
from offtake.sync import drift
from offtake.sync.inventory import Inventory
from offtake.sync.mirror.catalog import standing_of
from offtake.sync.records import Input, MirrorWork, Work
from offtake.sync.steps import varied


def for_mirror(inventory: Inventory, table: Input) -> Input:
    """A table's changes can be applied only where something says which row each one replaces."""
    state, step = table.state, table.step
    if not _key(inventory, table):
        state = replace(state, key=())
    if state.model or not (state.key or state.method == "files"):
        state, step = replace(state, method="full", cursor=None), varied(step, capture=None)
    return replace(table, state=state, step=step, mirrored=True)


async def plan_mirror(
    inventory: Inventory,
    landing: Landing,
    target: SyncTarget,
    table: Input,
    fields: Sequence[Column],
    before: TableState | None,
    base: MirrorTable | None,
    *,
    full: bool,
    compare: bool,
) -> MirrorWork:
    """`table` is the first input, with no state yet. It has `fields` now, and had `before`."""
    with needs_extra("iceberg"):  # the commit would say so too, but after every row
        import_module("pyiceberg")
    incremental = inventory.source.incremental
    folder = f"{target.land.folder}/{table.state.output}"
    async with landing.racing(target):
        found = await landing.catalog.find(folder)
        standing = await standing_of(landing, folder, base)
        is_foreign = bool(standing and standing.is_foreign)
        is_ours = bool(found and base and found.head == base.head) and not is_foreign
        if (found or is_foreign) and not (is_ours or full):
            await landing.owners.check(table.state.output)
            raise ForeignSnapshot(folder)
    step = table.step
    shaping = [step.types, [*rules_of(step.masks).items()], step.mask_key_id]
    settings = sha256(json.canonical(shaping)).hexdigest()[:16]
    continues = bool(is_ours and base and base.head.location == landing.store.url(folder))
    if full:
        whole = "the sync asked for that"
    elif table.state.model:
        whole = "a model makes it"
    elif table.state.method == "full":
        whole = "it is not incremental" if _key(inventory, table) else "it has no key"
    elif not (base and before):
        whole = "this is its first copy"
    elif not continues:
        whole = "its mirror had been moved or removed"
    elif not table.sampled and drift.compare("", before.fields, fields):
        # Rows that do not change get a new column's default, or values of a new type.
        whole = "its fields changed"
    elif base.settings != settings or _identity(before) != _identity(table.state):
        whole = "its settings or its server changed"
    else:
        whole = None
    # With no look at all keys, a row that stopped passing the filters would stay.
    ignores = incremental and incremental.deletes == "ignore" and not step.conditions
    return MirrorWork(
        folder=folder,
        base=base,
        found=found,
        continues=continues,
        columns=base.columns
        if base and continues
        else MirrorColumns(
            last_id=max(each.column_id if each else 0 for each in (found, standing))
        ),
        settings=settings,
        key=() if table.state.model else _key(inventory, table),
        whole=whole,
        # A sync every second would otherwise keep a week of copies of a table that never changes.
        drops_same=inventory.source.captures and continues and not (full or compare),
        reads_keys=table.state.method == "cursor" and not ignores,
        compare=compare,
        standing=standing,
    )


def notes(mirror: MirrorWork, table: Input) -> list[str]:
    """What the user should know of how the table is replaced."""
    found, base, name = mirror.found, mirror.base, table.state.output
    standing, left = mirror.standing, base.catalog if base else None
    if (found and not (base and found.head == base.head)) or (standing and standing.is_foreign):
        return [f"Another program had written to {name}. Its snapshots were dropped."]
    if base and table.step.masks and base.settings != mirror.settings:
        return [f"Earlier snapshots of {name} stay as they were landed, until land.keep is over."]
    if left and not (standing and standing.entry.address == left.address):
        return [f"The catalog at {left.address} gets no more of {name}'s changes. Drop it there."]
    return []


def in_one_snapshot(inventory: Inventory, work: Sequence[Work]) -> Sequence[Work]:
    """As a job's tables are. Change capture has its own, and a model's step names no table."""
    steps = [each.inputs[0].step for each in work]
    if not steps or any(each.model for each in work) or any(step.capture for step in steps):
        return work
    connector = inventory.core.connectors.open(inventory.tenant, inventory.connection)
    settled = settle(None, connector, inventory.connection, steps)
    if isinstance(settled, Failure):
        return work
    return [each.with_input(step=step) for each, step in zip(work, settled, strict=True)]


def _key(inventory: Inventory, table: Input) -> tuple[str, ...]:
    """As fields of the rows. A mask that could make two keys alike leaves none."""
    key = table.state.key
    watermark = inventory.connection.sync_traits(table.step.relation).watermark
    if watermark and key == watermark.key:
        key = tuple(join_name(*path) for path in watermark.key_fields)
    masked = ((mask, name) for mask in table.step.masks for name in key if mask.touches(name))
    return key if all(mask.rule == "hash" and mask.names(name) for mask, name in masked) else ()


def _identity(state: TableState) -> object:
    return state.origin, state.method, state.key, state.cursor, state.scope, state.model
