"""The checks on a job that need no schema: limits, operators, and settings with no table."""

from collections.abc import Collection, Iterator
from functools import partial

from offtake.model.failure import Failure
from offtake.model.filter import Condition, InvalidFilter, check_shape
from offtake.model.job import DataRequest, JobRequest, json_size
from offtake.model.limits import Limits, setting_of
from offtake.model.names import schema_asked, suggest


def over_limit(
    limits: Limits,
    limit: str,
    count: int,
    what: str,
    name: str | None = None,
    table: str | None = None,
) -> Iterator[Failure]:
    most = getattr(limits, limit)
    if most is not None and count > most:
        detail = f"{count:,} {what}; the limit is {most:,} ({setting_of(limit)})."
        yield Failure(type="limit_exceeded", config_name=name, table=table, detail=detail)


def limit_failures(request: JobRequest, limits: Limits) -> Iterator[Failure]:
    over = partial(over_limit, limits)
    size = json_size(request.model_dump(include=set(JobRequest.model_fields), exclude_unset=True))
    yield from over("max_request_bytes", size, "bytes in the request")
    if isinstance(request.parts, int):
        yield from over("max_parts", request.parts, "parts")
    data = request.data_request
    yield from over("max_connections", len(data.config_names), "connections")
    for name in data.config_names:
        tables = data.tables_of(name)
        yield from over("max_tables", len(tables), "tables", name)
        for table, fields in tables.items():
            yield from over("max_fields", len(set(fields)), "named fields", name, table)


def shape_failures(request: DataRequest) -> Iterator[Failure]:
    for name, tables in request.filters.items():
        mapped = request.tables_of(name)
        for table in tables:
            for field, detail in _filter_problems(request, name, table, mapped):
                yield Failure(
                    type="invalid_filter", config_name=name, table=table, field=field, detail=detail
                )
    for name, typed in request.types.items():
        mapped = request.tables_of(name)
        for table in typed:
            if not _may_be_read(table, mapped):
                detail = "This table is in types but not in mappedFields." + suggest(table, mapped)
                yield Failure(type="table_not_found", config_name=name, table=table, detail=detail)
    for name, masked in request.masks.items():
        mapped = request.tables_of(name)
        for table in masked:
            if not (_may_be_read(table, mapped) or (mapped and schema_asked(table))):
                hint = suggest(table, mapped) if mapped else suggest(name, request.config_names)
                detail = f"This table is in masks but not in mappedFields.{hint}"
                yield Failure(type="table_not_found", config_name=name, table=table, detail=detail)
    for name, patterns in request.exclude.items():
        if patterns and not request.chooses_tables(name):
            detail = 'exclude goes with "*" in this connection\'s mappedFields.'
            if name not in request.config_names:
                detail += suggest(name, request.config_names)
            yield Failure(type="table_not_found", config_name=name, detail=detail)


def _may_be_read(table: str, mapped: Collection[str]) -> bool:
    """Which tables a `*` stands for is known only with the schema."""
    return table in mapped or (not schema_asked(table) and any(map(schema_asked, mapped)))


def conditions_of(request: DataRequest, name: str, table: str) -> list[Condition]:
    return [
        Condition(field=field, operator=operator, values=values)
        for field, operators in request.filters.get(name, {}).get(table, {}).items()
        for operator, values in operators.items()
    ]


def _filter_problems(
    request: DataRequest, name: str, table: str, mapped: Collection[str]
) -> Iterator[tuple[str | None, str]]:
    if not mapped:
        hint = suggest(name, request.config_names)
        yield None, f"This connection is filtered but not in mappedFields.{hint}"
    elif not _may_be_read(table, mapped):
        yield None, "This table is filtered but not in mappedFields." + suggest(table, mapped)
    for field, operators in request.filters[name][table].items():
        if not operators:
            yield field, "The filter has no operator. Write one, such as {eq: [1]}."
    for condition in conditions_of(request, name, table):
        try:
            check_shape(condition)
        except InvalidFilter as error:
            yield condition.field, error.message
