"""The first phase: from a source and its last manifest to one piece of work for each output."""

from collections.abc import Iterator, Sequence

from offtake.destinations.bronze import Lake, Landing, Overtaken, SyncTarget
from offtake.engine.core import Core
from offtake.model.drift import Drift
from offtake.model.errors import InvalidInput
from offtake.model.lake import SyncManifest, TableFolder, TableState
from offtake.model.manifest import Column
from offtake.model.schema import Table
from offtake.sources.model import DeclaredSource, OnDrift
from offtake.sql_models.model import Sql
from offtake.sync.arrivals import Arrivals
from offtake.sync.capture.inputs import CapturePlan
from offtake.sync.drift import Drifted
from offtake.sync.drift import compare as drift_between
from offtake.sync.folders import folder_for
from offtake.sync.hazards import (
    Hazard,
    Unaccepted,
    exposed,
    exposed_by_query,
    listed,
    modelled_tables,
    on_other_server,
)
from offtake.sync.inputs import fresh_inputs
from offtake.sync.inventory import Inventory, some
from offtake.sync.masks import MaskLedger, with_masks_met
from offtake.sync.methods import method_of
from offtake.sync.mirror.plan import in_one_snapshot, notes, plan_mirror
from offtake.sync.outputs import OutputTable, outputs
from offtake.sync.records import Input, Prepared, Work
from offtake.sync.scope import address_scope


async def prepare(
    core: Core,
    lake: Lake,
    tenant: str,
    source: DeclaredSource,
    *,
    sync_id: str | None = None,
    full: bool = False,
    accept_drift: bool = False,
    accept_changes: Sequence[Drift] = (),
    compare: bool = False,
    tables: Sequence[str] = (),
) -> Prepared:
    """`core` has the connection `source.config_name`. Reads no rows, and is safe to repeat.

    With `tables`, the others are not looked at, and keep their state.
    """
    await core.check_tenant(tenant)
    if compare and not source.land.is_mirror:
        raise InvalidInput(
            f"{source.name} is no mirror, so there is nothing to compare with its source.",
            fix="Set `land.format: iceberg`, or leave out --compare.",
        )
    landing = Landing(lake, tenant, source.name, source.land)
    last = await landing.settled()
    if sync_id and last and sync_id < last.sync_id:
        # It waited while a later one ran. Readers take the largest id for a key's latest row.
        raise Overtaken(source.name)
    target = landing.target(last, sync_id)
    states = await landing.log.moved_on(last.tables if last else ())
    # To find the fields of files is to open old ones again, so only a source that names any does.
    inventory = await Inventory.of(
        core, tenant, source, fields=bool(source.settings or source.models)
    )
    wanted = outputs(inventory, tables)
    inventory.check_readable(spelling for output in wanted for spelling in output.tables)
    inventory.check_cursor()
    capture = await CapturePlan.of(inventory, landing)
    draft = _Draft(inventory, landing, target, last, states, capture, full=full, compare=compare)
    for output in wanted:
        await draft.add(output)
    on_drift = "evolve" if accept_drift else source.drift
    prepared = await draft.finish(on_drift, accept_changes, is_of_all_tables=not tables)

    hazards, drift = draft.hazards, draft.drift
    if not accept_drift and {each.drift for each in hazards}.difference(accept_changes):
        raise Unaccepted(source.name, hazards, drift)
    met = [*dict.fromkeys(each.drift for each in hazards), *drift]
    if on_drift == "fail" and {*met}.difference(accept_changes):
        raise Drifted(source.name, met)
    return prepared


class _Draft:
    """`add` each output, then `finish`. It notes what has changed, and refuses none of it."""

    def __init__(
        self,
        inventory: Inventory,
        landing: Landing,
        target: SyncTarget,
        last: SyncManifest | None,
        states: Sequence[TableState],
        capture: CapturePlan | None,
        *,
        full: bool,
        compare: bool,
    ) -> None:
        self._inventory = inventory
        self._source = inventory.source
        self._landing = landing
        self._target = target
        self._last = last
        self._capture = capture
        self._full = full
        self._compare = compare
        # Each leaves when an output takes it, so those that remain are not read by this sync.
        self._states = {state.id: state for state in states}
        self._folders = dict(last.folders or {}) if last else {}
        self._arrivals = Arrivals(inventory, landing, self._states.values())
        self._ledger = MaskLedger(self._folders)
        self._work: list[Work] = []
        self._warnings = [*inventory.warnings]
        self._drift: list[Drift] = []
        self._hazards: list[Hazard] = []
        self._without_cursor: list[str] = []
        self._new_queries: list[str] = []

    @property
    def drift(self) -> list[Drift]:
        return [*dict.fromkeys(self._arrivals.drift + self._drift)]  # two models may read one table

    @property
    def hazards(self) -> list[Hazard]:
        return [*dict.fromkeys([*self._hazards, *self._arrivals.hazards, *self._ledger.hazards])]

    async def add(self, output: OutputTable) -> None:
        target, full = self._target, self._full
        fresh_ones = await fresh_inputs(self._inventory, output, target.number, self._capture)
        earlier = self._folders.get(output.name, TableFolder())
        afresh = full or not any(fresh.state.id in self._states for fresh in fresh_ones)
        folder = await folder_for(self._landing, target, output.name, earlier, afresh=afresh)
        self._folders[output.name], anew = folder, full or folder.ending != earlier.ending
        if anew and not afresh:
            self._warnings.append(f"{output.name} has another format, so all of it landed again.")
        mirror = None
        if self._source.land.is_mirror:
            first = fresh_ones[0]
            table_now = await self._inventory.table(next(iter(output.tables)))
            mirror = await plan_mirror(
                self._inventory,
                self._landing,
                target,
                first,
                () if output.model else _columns(table_now.table, first, output),
                self._states.get(first.state.id),
                folder.mirror,
                full=full,
                compare=self._compare,
            )
            anew = anew or bool(mirror.whole)
            self._warnings += notes(mirror, first)
        inputs, unknown_queries = [], []
        for spelling, fresh in zip(output.tables, fresh_ones, strict=True):
            before = self._states.pop(fresh.state.id, None)
            await self._arrivals.meet(spelling, fresh.state, before)
            same_scope = before and before.scope == fresh.state.scope
            landed_raw = before and same_scope and not before.model
            if fresh.step.query and not (output.model or landed_raw):
                self._new_queries.append(fresh.state.table)
            if fresh.step.query and not same_scope:
                unknown_queries.append(fresh.state.table)
            if self._source.cursor_of(spelling) and fresh.cursor_field is None:
                self._without_cursor.append(fresh.state.table)
            table, note = await self._continued(fresh, before, anew=anew)
            inputs.append(table)
            if note and not (full or mirror):  # a mirror's manifest gives its own reason
                self._warnings.append(note)
            if not fresh.sampled:
                now = _columns((await self._inventory.table(spelling)).table, fresh, output)
                self._drift += drift_between(fresh.state.table, table.state.fields, now)
        self._ledger.meet(output.name, inputs, unknown_queries)
        self._work.append(
            Work(
                target=target,
                output=output.name,
                inputs=tuple(inputs),
                model=output.model and Sql(file=output.model.file, sql=output.model.sql),
                earlier_types=folder.types,
                mirror=mirror,
            )
        )

    async def finish(
        self, on_drift: OnDrift, accepted: Sequence[Drift], *, is_of_all_tables: bool
    ) -> Prepared:
        work, left = self._work, self._states.values()
        unread = self._arrivals.mark_dropped(left) if is_of_all_tables else left
        self._warnings += self._about_the_source()
        modelled = await self._modelled()
        # Once a folder gets another table's rows, the first one's state no longer describes it.
        refilled = {each.output for each in work}
        carried = tuple(state for state in unread if state.output not in refilled)
        is_mirror = self._source.land.is_mirror
        return Prepared(
            target=self._target,
            work=tuple(in_one_snapshot(self._inventory, work) if is_mirror else work),
            on_drift=on_drift,
            accepted=tuple(accepted),
            carried=carried,
            table_drift=tuple(dict.fromkeys(self._arrivals.drift)),
            modelled=listed(modelled, carried),
            folders=self._ledger.recorded(self._folders),
            warnings=tuple(dict.fromkeys(self._warnings)),
        )

    async def _continued(
        self, fresh: Input, before: TableState | None, *, anew: bool
    ) -> tuple[Input, str | None]:
        """The input as it goes on from its last state, and a note if it cannot."""
        if before is None:
            note = await _begun(self._landing, fresh.state)
            return fresh, self._arrivals.moved(fresh.state) or note
        table, note, other_server = method_of(fresh).resume(before, full=anew)
        connection = self._inventory.connection
        if other_server and before.scope[0] != address_scope(connection, table.step.relation):
            self._hazards.append(on_other_server(table.state.table))
        if table.state.since < self._target.number:
            table = with_masks_met(table, before)
        return table, note

    def _about_the_source(self) -> Iterator[str]:
        name, incremental = self._source.name, self._source.incremental
        if self._without_cursor and incremental:
            yield (
                f"With no field {incremental.cursor!r}, each sync lands a full copy of"
                f" {some([*dict.fromkeys(self._without_cursor)])}. A table's entry in read.tables"
                " can give it its own `cursor`, or `cursor: null`."
            )
        if self._capture:
            yield from self._capture.warnings()
        if not self._work:
            yield f"{name} has no table yet: no file's ending names a format."
        if incremental and incremental.lookback_seconds == "all":
            yield f"The lookback of {name} cannot be read, so every row was read."

    async def _modelled(self) -> set[str]:
        """The tables that will last have landed through a model. Notes those that now would not."""
        earlier = await modelled_tables(self._landing, self._last)
        raw = _tables_of(self._work, modelled=False)
        for name in sorted(earlier & raw):
            self._hazards.append(exposed(name))
            self._warnings.append(f"{name} last landed through a model, and now lands raw.")
        if self._new_queries and earlier - raw:
            for name in sorted(earlier - raw - await _read_by_models(self._inventory)):
                self._hazards += (exposed_by_query(query, name) for query in self._new_queries)
        return (earlier - raw) | _tables_of(self._work, modelled=True)


async def _read_by_models(inventory: Inventory) -> set[str]:
    """By any of the source's, whichever tables this sync is for."""
    spellings = (
        each for output in outputs(inventory, ()) if output.model for each in output.tables
    )
    return {(await inventory.table(spelling)).table.name for spelling in spellings}


def _tables_of(work: Sequence[Work], *, modelled: bool) -> set[str]:
    chosen = (each for each in work if bool(each.model) == modelled)
    return {table.state.table for each in chosen for table in each.inputs}


async def _begun(landing: Landing, state: TableState) -> str | None:
    """For a table with no state. The commit checks its owner again, but only after the read."""
    await landing.owners.check(state.output)
    if state.method != "full" and await landing.has_rows(state.output):
        return f"{state.output} had rows but no state for {state.table}, so all of it landed again."
    return None


def _columns(table: Table, fresh: Input, output: OutputTable) -> Sequence[Column]:
    columns = [Column(name=field.name, type=field.type) for field in table.fields]
    if output.model is None:
        return columns
    from offtake.sync.model_output import watched

    return watched(output.model, fresh, columns)
