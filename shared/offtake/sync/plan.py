"""The first phase: from a source and its last manifest to one piece of work for each output."""

from collections.abc import Sequence

from offtake.destinations.bronze import Lake, Landing, Overtaken
from offtake.engine.core import Core
from offtake.model.drift import Drift
from offtake.model.errors import InvalidInput
from offtake.model.lake import MethodName, TableFolder, TableState
from offtake.model.manifest import Column
from offtake.model.masks import masked_table
from offtake.model.plan import Step
from offtake.model.schema import Field, Table
from offtake.sources.model import DeclaredSource
from offtake.sql_models.model import Sql
from offtake.sync.arrivals import Arrivals
from offtake.sync.capture.inputs import CapturePlan
from offtake.sync.drift import Drifted
from offtake.sync.drift import compare as drift_between
from offtake.sync.folders import folder_for
from offtake.sync.hazards import (
    Unaccepted,
    exposed,
    exposed_by_query,
    listed,
    modelled_tables,
    on_other_server,
)
from offtake.sync.inventory import Inventory, SelectedTable, some
from offtake.sync.masks import MaskLedger, with_masks, with_masks_met
from offtake.sync.methods import method_of
from offtake.sync.mirror.plan import for_mirror, in_one_snapshot, notes, plan_mirror
from offtake.sync.outputs import OutputTable, outputs
from offtake.sync.records import Input, Prepared, Work
from offtake.sync.scope import address_scope, scope_of, settings_scope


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
    known = {state.id: state for state in await landing.log.moved_on(last.tables if last else ())}
    # To find the fields of files is to open old ones again, so only a source that names any does.
    inventory = await Inventory.of(
        core, tenant, source, fields=bool(source.settings or source.models)
    )
    connection, wanted = inventory.connection, outputs(inventory, tables)
    inventory.check_readable(spelling for output in wanted for spelling in output.tables)
    inventory.check_cursor()
    work, warnings, drift, hazards = [], [*inventory.warnings], list[Drift](), []
    folders = dict(last.folders or {}) if last else {}
    arrivals, copied_whole = Arrivals(inventory, landing, known.values()), []
    new_queries, ledger = [], MaskLedger(folders)
    capture = await CapturePlan.of(inventory, landing)
    for output in wanted:
        inputs, unknown_queries = [], []
        fresh_ones = await fresh_inputs(inventory, output, target.number, capture)
        earlier = folders.get(output.name, TableFolder())
        is_new = not any(fresh.state.id in known for fresh in fresh_ones)
        folder = await folder_for(landing, target, output.name, earlier, afresh=full or is_new)
        folders[output.name], anew = folder, full or folder.ending != earlier.ending
        if anew and not (full or is_new):
            warnings.append(f"{output.name} has another format, so all of it landed again.")
        mirror = None
        if source.land.is_mirror:
            first, table_now = fresh_ones[0], await inventory.table(next(iter(output.tables)))
            mirror = await plan_mirror(
                inventory,
                landing,
                target,
                first,
                () if output.model else _columns(table_now.table, first, output),
                known.get(first.state.id),
                folder.mirror,
                full=full,
                compare=compare,
            )
            anew = anew or bool(mirror.whole)
            warnings += notes(mirror, first)
        for spelling, fresh in zip(output.tables, fresh_ones, strict=True):
            before = known.pop(fresh.state.id, None)
            await arrivals.meet(spelling, fresh.state, before)
            same_scope = before and before.scope == fresh.state.scope
            landed_raw = before and same_scope and not before.model
            if fresh.step.query and not (output.model or landed_raw):
                new_queries.append(fresh.state.table)
            if fresh.step.query and not same_scope:
                unknown_queries.append(fresh.state.table)
            if source.cursor_of(spelling) and fresh.cursor_field is None:
                copied_whole.append(fresh.state.table)
            if before:
                table, note, other_server = method_of(fresh).resume(before, full=anew)
                if other_server and before.scope[0] != address_scope(
                    connection, table.step.relation
                ):
                    hazards.append(on_other_server(table.state.table))
            else:
                table, note = fresh, await _begun(landing, fresh.state)
                note = arrivals.moved(fresh.state) or note
            if before and table.state.since < target.number:
                table = with_masks_met(table, before)
            inputs.append(table)
            if note and not (full or mirror):  # a mirror's manifest gives its own reason
                warnings.append(note)
            if not fresh.sampled:
                now = _columns((await inventory.table(spelling)).table, fresh, output)
                drift += drift_between(fresh.state.table, table.state.fields, now)
        ledger.meet(output.name, inputs, unknown_queries)
        model = output.model and Sql(file=output.model.file, sql=output.model.sql)
        work.append(
            Work(
                target=target,
                output=output.name,
                inputs=tuple(inputs),
                model=model,
                earlier_types=folder.types,
                mirror=mirror,
            )
        )
    unread = known.values() if tables else arrivals.mark_dropped(known.values())
    if copied_whole and source.incremental:
        warnings.append(
            f"With no field {source.incremental.cursor!r}, each sync lands a full copy of"
            f" {some([*dict.fromkeys(copied_whole)])}. A table's entry in read.tables can give it"
            " its own `cursor`, or `cursor: null`."
        )
    warnings += capture.warnings() if capture else ()
    if not work:
        warnings.append(f"{source.name} has no table yet: no file's ending names a format.")
    if source.incremental and source.incremental.lookback_seconds == "all":
        warnings.append(f"The lookback of {source.name} cannot be read, so every row was read.")
    on_drift = "evolve" if accept_drift else source.drift
    was_modelled, raw = await modelled_tables(landing, last), _tables_of(work, modelled=False)
    for name in sorted(was_modelled & raw):
        hazards.append(exposed(name))
        warnings.append(f"{name} last landed through a model, and now lands raw.")
    if new_queries and was_modelled - raw:
        for name in sorted(was_modelled - raw - await _read_by_models(inventory)):
            hazards += (exposed_by_query(query, name) for query in new_queries)
    drift = [*dict.fromkeys(arrivals.drift + drift)]  # two models may read one table
    hazards += [*arrivals.hazards, *ledger.hazards]
    if not accept_drift and {each.drift for each in hazards}.difference(accept_changes):
        raise Unaccepted(source.name, [*dict.fromkeys(hazards)], drift)
    met = [*dict.fromkeys(each.drift for each in hazards), *drift]
    if on_drift == "fail" and {*met}.difference(accept_changes):
        raise Drifted(source.name, met)
    # Once a folder gets another table's rows, the first one's state no longer describes it.
    refilled = {each.output for each in work}
    carried = tuple(state for state in unread if state.output not in refilled)
    return Prepared(
        target=target,
        work=tuple(in_one_snapshot(inventory, work) if source.land.is_mirror else work),
        on_drift=on_drift,
        accepted=tuple(accept_changes),
        carried=carried,
        table_drift=tuple(dict.fromkeys(arrivals.drift)),
        modelled=listed((was_modelled - raw) | _tables_of(work, modelled=True), carried),
        folders=ledger.recorded(folders),
        warnings=tuple(dict.fromkeys(warnings)),
    )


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


async def fresh_inputs(
    inventory: Inventory, output: OutputTable, number: int, capture: CapturePlan | None = None
) -> list[Input]:
    """The inputs of an output that was never synced."""
    inputs = []
    for spelling, names in output.tables.items():
        selected = await inventory.table(spelling)
        fresh = new_input(inventory, selected, inventory.cursor(selected), output.name, number)
        if capture:
            fresh = capture.input(selected, fresh, modelled=bool(output.model))
        if output.model:
            from offtake.sync.model_output import for_model

            fresh = for_model(fresh, selected.table, output.model, names)
        if inventory.source.land.is_mirror:
            fresh = for_mirror(inventory, fresh)
        inputs.append(with_masks(inventory.core, inventory.tenant, fresh))
    return inputs


def new_input(
    inventory: Inventory, selected: SelectedTable, field: Field | None, output: str, number: int
) -> Input:
    """The input of a table that was never synced. `field` is its cursor."""
    source, connection = inventory.source, inventory.connection
    table, settings = selected.table, selected.settings
    traits = connection.sync_traits(table.relation)
    of_files = traits.file_options is not None
    method: MethodName = "files" if of_files and not settings.full_copy else "full"
    key, cursor = selected.key, None
    if field:
        method, cursor = "cursor", field.name
    elif traits.watermark and not settings.full_copy:
        method, cursor, key = "watermark", traits.watermark.cursor, traits.watermark.key
        if settings.key or selected.fields:
            raise InvalidInput(
                f"{source.name}.{table.name} has its own cursor and key, which need whole records.",
                fix="Remove its `key` and `fields`. A model can choose fields.",
            )
    # A query stands where a table of its name would, so that either can go on from the other.
    home = inventory.schema.default_namespace
    path = (home, table.name) if settings.query else (table.namespace, table.relation)
    origin = (traits.database, *path)
    scope = scope_of(source, connection, table.relation) if cursor else ()
    types, encoding = selected.types, source.land.encoding
    decoded = masked_table(table, selected.masks).binary_fields if encoding.is_typed else ()
    return Input(
        step=Step(
            config_name=source.config_name,
            table=table.name,
            namespace=table.namespace,
            relation=table.relation,
            query=settings.query,
            path=f"{output}/{table.name}",
            fields=selected.fields,
            conditions=selected.conditions,
            estimated_rows=None if selected.conditions else table.estimated_rows,
            binary=tuple(name for name in decoded if name not in types),
            types=types,
            masks=selected.masks,
            idle_masks=inventory.policy.idle(table),
            discreet=not inventory.policy.is_empty,
            encoding=encoding,
        ),
        state=TableState(
            output=output,
            table=table.name,
            origin=tuple(filter(None, origin)),
            method=method,
            key=key,
            cursor=cursor,
            scope=(*scope, *settings_scope(selected)),
            options=dict(traits.file_options or {}),
            since=number,
            retyped=bool(types),
        ),
        columns=selected.fields or tuple(each.name for each in table.fields),
        cursor_field=field,
        lookback_seconds=source.incremental.lookback_seconds if source.incremental else None,
        sampled=table.sampled or of_files,
        of_files=of_files,
        snapshot=traits.snapshot,
        filterable=field is not None and field.kind in traits.cursors,
        lands_as_is=not (types or encoding.is_typed),
    )


def _columns(table: Table, fresh: Input, output: OutputTable) -> Sequence[Column]:
    columns = [Column(name=field.name, type=field.type) for field in table.fields]
    if output.model is None:
        return columns
    from offtake.sync.model_output import watched

    return watched(output.model, fresh, columns)
