"""What a sync would read from each table, if it had never been synced."""

from offtake.model.errors import InvalidInput
from offtake.model.lake import MethodName, TableState
from offtake.model.masks import masked_table
from offtake.model.plan import Step
from offtake.model.schema import Field
from offtake.sync.capture.inputs import CapturePlan
from offtake.sync.inventory import Inventory, SelectedTable
from offtake.sync.masks import with_masks
from offtake.sync.mirror.plan import for_mirror
from offtake.sync.outputs import OutputTable
from offtake.sync.records import Input
from offtake.sync.scope import scope_of, settings_scope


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
