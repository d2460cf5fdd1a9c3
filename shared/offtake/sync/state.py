"""Showing and changing a source's cursors. A change is a manifest of its own, with no rows."""

from collections.abc import Sequence
from decimal import Decimal

from offtake.destinations.bronze import Landing
from offtake.model.errors import InvalidInput, NotFound
from offtake.model.lake import CursorMark, SyncManifest, TableState
from offtake.model.names import suggest
from offtake.sync.commit import land
from offtake.sync.hazards import listed, modelled_tables
from offtake.sync.methods import method_of
from offtake.sync.methods.cursor import CursorMethod
from offtake.sync.records import Prepared


def describe(manifest: SyncManifest | None) -> list[dict[str, object]]:
    return [
        {
            "table": state.output,
            "from": state.table,
            "method": state.method,
            "field": state.cursor,
            "cursor": state.mark and _shown(state.mark),
        }
        for state in (manifest.tables if manifest else ())
    ]


def _shown(mark: CursorMark) -> object:
    if mark.sealed:
        return "(masked)"
    return mark.value if mark.quoted else Decimal(mark.value)


async def reset(landing: Landing, tables: Sequence[str] = ()) -> SyncManifest | None:
    """Forget the tables, or all of them, so that the next sync lands every row.

    Their folders are then free for any source.
    """
    last = await landing.settled()
    known = last.tables if last else ()
    chosen = _chosen(known, tables)
    if not (last and chosen):
        return last
    kept = [state for state in known if state.id not in chosen]
    modelled = listed(await modelled_tables(landing, last), kept)
    await landing.owners.release({each.output for each in known} - {each.output for each in kept})
    return await land(landing, landing.target(last), kept, modelled=modelled, folders=last.folders)


async def set_cursor(
    landing: Landing, prepared: Prepared, value: str, tables: Sequence[str] = ()
) -> SyncManifest:
    """The next sync lands every row from `value`, less the window, whether or not it has landed."""
    inputs = [table for work in prepared.work for table in work.inputs]
    chosen = _chosen([table.state for table in inputs], tables)
    last = await landing.chain.get(prepared.target.number - 1)
    states = {state.id: state for state in last.tables} if last else {}
    methods = (method_of(table) for table in inputs if table.state.id in chosen)
    movable = [each for each in methods if isinstance(each, CursorMethod)]
    if not movable or (tables and len(movable) < len(chosen)):
        raise InvalidInput(
            "Only a table with `incremental` or `updatedAtPath` has a cursor to set.",
            fix="`offtake source state reset` makes the next sync read any table again.",
        )
    outputs = {method.table.state.output for method in movable}
    for work in prepared.work:
        # The new state would vouch for a mirror that was made under other fields or settings.
        if work.output in outputs and work.mirror and work.mirror.whole:
            raise InvalidInput(
                f"The next sync copies {work.output} whole, as {work.mirror.whole}.",
                fix="Sync first, and then set its cursor.",
            )
    for method in movable:
        states[method.table.state.id] = method.set_cursor(value, prepared.target.number)
    modelled = listed(await modelled_tables(landing, last), states.values())
    folders = last.folders if last else prepared.folders
    return await land(
        landing, prepared.target, [*states.values()], modelled=modelled, folders=folders
    )


def _chosen(states: Sequence[TableState], names: Sequence[str]) -> set[tuple[str, str]]:
    def spellings(state: TableState) -> set[str]:
        return {state.output, state.table, ".".join(state.origin[-2:])}

    for name in names:
        if not any(name in spellings(state) for state in states):
            hint = suggest(name, (state.output for state in states)).strip()
            raise NotFound(f"The source has no table {name!r} with state.", fix=hint or None)
    return {state.id for state in states if not names or spellings(state) & set(names)}
