"""Reading a REST connection."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec

from offtake.connectors.access import Access
from offtake.connectors.records import RecordWriter, infer_fields
from offtake.connectors.rest.connection import RestConnection
from offtake.connectors.rest.jsonpath import compile_path
from offtake.connectors.rest.keys import copied_fields, key_paths
from offtake.connectors.rest.reader import ENRICH_BATCH, Reader
from offtake.connectors.rest.reply import refusal
from offtake.connectors.rest.resource import Call, Resource
from offtake.connectors.rest.rules import Skip, obey
from offtake.connectors.rest.session import RestSession
from offtake.connectors.rest.strategies import first_position
from offtake.connectors.rest.values import BadTemplate
from offtake.connectors.rest.wire import Reply
from offtake.engine.ports import Outlet
from offtake.model.errors import ReadFailed
from offtake.model.manifest import Reading
from offtake.model.names import join_name, path_of
from offtake.model.plan import Step
from offtake.model.schema import Coverage, Field, Schema, Table

SAMPLE_RECORDS = 1000
_RUN_BYTES = 65_536


class RestConnector:
    def __init__(self, connection: RestConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    async def ping(self) -> None:
        """Ask once for a first page, of a resource that is read by GET if there is one."""
        roots = [each for each in self._connection.resources if each.parent is None]
        resource = min(roots, key=lambda each: each.fetch.method != "GET")
        async with self._open(resource, retry=False) as session:
            reader = Reader(session, self._connection, resource)
            async with reader.scopes() as scopes:
                scope = await anext(scopes, None)
            if scope is None:
                raise ReadFailed(f"paramsFrom of {resource.name} gives no row to try it with.")
            outgoing = reader.pager.request(scope, first_position(resource.fetch.paging))
            await session.send(outgoing, partial(_check_status, resource.fetch, outgoing.label))

    async def discover(self, *, sample: bool) -> Schema:
        tables = [
            self._table(resource, await self._sample(resource) if sample else ())
            for resource in self._connection.resources
        ]
        lineages = map(self._connection.lineage, self._connection.resources)
        copies = {lineage[0].name: copied_fields(lineage) for lineage in lineages if lineage[1:]}
        return Schema(tables=tuple(tables), coverage=Coverage(copies=copies))

    async def read(self, step: Step, out: Outlet) -> Reading:
        resource = self._connection.resource(step.relation)
        if resource is None:
            raise ReadFailed(f"{step.label} no longer exists.", fix="Check the resources' names.")
        if not _needs_enriching(step, resource):
            resource = resource.model_copy(update={"enrich": ()})
        writer = RecordWriter(step, self._table(resource), out)
        batch = min(step.limit or ENRICH_BATCH, ENRICH_BATCH)
        async with self._open(resource) as session:
            reader = Reader(session, self._connection, resource, step.watermark, batch=batch)
            await reader.read(lambda records: writer.write(_in_runs(records)))
        warnings = list(dict.fromkeys(reader.warnings()))
        if skipped := reader.skipped:
            fetches = "1 fetch" if skipped == 1 else f"{skipped:,} fetches"
            warnings.append(f"Rules in `on` skipped {fetches} for {step.label}.")
        return (await writer.finish(warnings)).model_copy(update={"skipped": skipped or None})

    async def _sample(self, resource: Resource) -> tuple[Field, ...]:
        found: list[bytes] = []

        async def keep(records: list[bytes]) -> None:
            found.extend(records[: SAMPLE_RECORDS - len(found)])

        async with self._open(resource) as session:
            await Reader(session, self._connection, resource, sample=True).read(keep)
            return infer_fields(found)

    @asynccontextmanager
    async def _open(self, resource: Resource, *, retry: bool = True) -> AsyncIterator[RestSession]:
        name = f"{self._connection.config_name}.{resource.name}"
        try:
            async with RestSession(self._connection, self._access, retry=retry) as session:
                yield session
        except BadTemplate as error:
            raise ReadFailed(f"A request for {name} could not be made: {error}") from None
        except (msgspec.DecodeError, ArithmeticError, RecursionError):
            raise ReadFailed(
                f"A record of {name} is nested too deeply, or holds a number too long, to read."
            ) from None

    def _table(self, resource: Resource, fields: tuple[Field, ...] = ()) -> Table:
        paths = [compile_path(text) for text in key_paths(self._connection.lineage(resource)).ids]
        plain = all(path.keys for path in paths)
        return Table(
            name=resource.name,
            relation=resource.name,
            kind="resource",
            fields=fields,
            primary_key=tuple(join_name(*path.keys) for path in paths if plain),
            sampled=True,
            sortable=False,
        )


def _in_runs(records: list[bytes]) -> Iterator[bytes]:
    """The writer takes as long over a run of lines as over one."""
    count = 1 + _RUN_BYTES * len(records) // (1 + sum(map(len, records)))
    return (b"\n".join(records[start : start + count]) for start in range(0, len(records), count))


def _check_status(call: Call, label: str, reply: Reply) -> None:
    with suppress(Skip):
        obey(call, reply, label)
        if not 200 <= reply.status < 300:
            raise refusal(reply, label)


def _needs_enriching(step: Step, resource: Resource) -> bool:
    if step.fields is None:
        return True
    names = (*step.fields, *(condition.field for condition in step.conditions))
    return not {path_of(name)[0] for name in names}.isdisjoint(c.into for c in resource.enrich)
