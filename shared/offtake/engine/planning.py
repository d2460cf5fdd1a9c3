"""From a request to its canonical plan, or to every reason why it has none."""

from dataclasses import dataclass, field

from offtake.engine.connections import Connections
from offtake.engine.discovery import Discovery
from offtake.engine.discretion import discreetly
from offtake.engine.masks import all_masks, needs_sample
from offtake.engine.resolve import Resolution
from offtake.engine.shape import limit_failures, shape_failures
from offtake.engine.tasks import task_group
from offtake.model.connection import Connection
from offtake.model.errors import InvalidJob, InvalidQuery, NotFound, OfftakeError, Unavailable
from offtake.model.failure import Failure
from offtake.model.job import JobRequest
from offtake.model.limits import Limits
from offtake.model.names import suggest
from offtake.model.plan import Plan, Step
from offtake.model.report import Report
from offtake.model.schema import Schema


@dataclass
class Verdict:
    steps: list[Step] = field(default_factory=list)
    failures: set[Failure] = field(default_factory=set)
    connections: dict[str, Connection] = field(default_factory=dict)
    # Why each `datasource_down` source is down.
    outages: list[OfftakeError] = field(default_factory=list)
    # What a server said of a query that it refused.
    quote: str | None = None

    def report(self) -> Report:
        failures = sorted(self.failures, key=lambda failure: failure.sort_key)
        return Report(valid=not failures, failures=tuple(failures))

    def plan(self) -> Plan:
        """Raises a source's own error when that is all that is wrong, else InvalidJob."""
        if self.outages and len(self.outages) == len(self.failures):
            raise self.outages[0]
        if self.failures:
            error = InvalidJob(list(self.failures))
            error.quote = self.quote
            raise error
        return Plan(steps=tuple(sorted(self.steps, key=lambda s: (s.config_name, s.table))))


def nearest_name(refusal: InvalidQuery, schema: Schema) -> str:
    """A hint from the schema's names, which unlike the query's own may be shown anywhere."""
    if not refusal.unknown:
        return ""
    fields = {field.name for table in schema.tables for field in table.fields}
    names = fields | {table.name for table in schema.tables}
    return suggest(refusal.unknown, names - {refusal.unknown})


async def examine(
    tenant: str, request: JobRequest, limits: Limits, connections: Connections, schemas: Discovery
) -> Verdict:
    verdict = Verdict(failures=set(limit_failures(request, limits)))
    if verdict.failures:
        # A request past a limit is not worth a visit to any source.
        return verdict
    data = request.data_request
    verdict.failures.update(shape_failures(data))

    async def resolve(name: str) -> Resolution:
        stored = await connections.stored(tenant, name)
        verdict.connections[name] = stored.connection
        queries, refused = {}, {}
        for key, sql in sorted(data.queries.get(name, {}).items()):
            try:
                queries[key] = await schemas.describe(tenant, stored.connection, key, sql)
            except InvalidQuery as error:
                refused[key] = error
        # Where only queries are asked for, the connection's masks have refused them all.
        bound = stored.connection.masks if name in data.mapped_fields else None
        masks = data.masks.get(name, {})
        if name not in data.mapped_fields and not any(each.unknown for each in refused.values()):
            schema: Schema = Schema(tables=())
        else:
            # A cached schema would leave a new table out of `*`, or unmasked, in silence.
            may_be_old = not (data.chooses_tables(name) or bound or masks)
            cached = await schemas.cached(tenant, stored) if may_be_old else None
            if cached and not refused:
                resolution = Resolution(request, name, cached, queries, limits)
                if not resolution.failures:
                    return resolution
            with discreetly(all_masks(masks)):
                schema = await schemas.fresh(tenant, stored, sample=needs_sample(bound, masks))
        for key, refusal in refused.items():
            detail = refusal.message + nearest_name(refusal, schema)
            verdict.failures.add(
                Failure(type="invalid_query", config_name=name, table=key, detail=detail)
            )
            verdict.quote = verdict.quote or (None if masks else refusal.quote)
        return Resolution(request, name, schema, queries, limits, bound)

    async def visit(name: str) -> None:
        try:
            resolution = await resolve(name)
        except NotFound as error:
            failure = Failure(type="datasource_not_found", config_name=name, detail=str(error))
            verdict.failures.add(failure)
        except Unavailable:
            raise  # our own catalog, which says nothing about the job
        except OfftakeError as error:
            failure = Failure(type="datasource_down", config_name=name, detail=str(error))
            verdict.failures.add(failure)
            verdict.outages.append(error)
        else:
            verdict.steps += resolution.steps
            verdict.failures.update(resolution.failures)

    async with task_group() as group:
        for name in data.config_names:
            group.start_soon(visit, name)
    return verdict
