"""One resource's rows: fetched for each set of params or each parent, and enriched."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing
from typing import Any

import anyio

from offtake.connectors.rest.children import Children
from offtake.connectors.rest.connection import RestConnection
from offtake.connectors.rest.enrich import Enricher
from offtake.connectors.rest.evidence import Evidence
from offtake.connectors.rest.fetches import Fetches, pages_by_params
from offtake.connectors.rest.keys import follows_parent
from offtake.connectors.rest.pager import Give, Pager
from offtake.connectors.rest.request import NullInPath
from offtake.connectors.rest.resource import Resource
from offtake.connectors.rest.rules import Skip
from offtake.connectors.rest.session import RestSession
from offtake.connectors.rest.template import names_in
from offtake.connectors.rest.values import Scope
from offtake.engine.connections import leaves
from offtake.engine.tasks import task_group
from offtake.extras import needs_extra
from offtake.model.errors import ReadFailed

# Enriched records are passed on in batches, so that a page's replies are never all held at once.
ENRICH_BATCH = 64
# How many records a sample enriches, or tries as parents.
SAMPLED = 5


class Reader:
    """For one task. With `sample`, it reads first pages only and judges nothing."""

    def __init__(
        self,
        session: RestSession,
        connection: RestConnection,
        resource: Resource,
        watermark: object = None,
        *,
        batch: int = ENRICH_BATCH,
        sample: bool = False,
    ) -> None:
        self.pager = Pager(session, connection.defaults, resource.fetch)
        self._connection = connection
        self._resource = resource
        self._lineage = connection.lineage(resource)
        self._enricher = Enricher(session, connection.defaults, resource.enrich)
        self._watermark = resource.initial_watermark if watermark is None else watermark
        self._since = watermark if follows_parent(self._lineage) else None
        self._batch = batch
        self._sample = sample
        self._skipped = 0
        self._parent = None
        if parent := connection.resource(resource.parent or ""):
            parent = _as_needed_by(resource, parent)
            self._parent = Reader(
                session, connection, parent, self._since, batch=batch, sample=sample
            )

    @property
    def skipped(self) -> int:
        """How many fetches an `on` rule skipped, here or among the parents."""
        above = self._parent.skipped if self._parent else 0
        return self._skipped + self._enricher.skipped + above

    def warnings(self) -> Iterator[str]:
        for pager in (self.pager, *self._enricher.pagers.values()):
            yield from pager.warnings
        yield from self._parent.warnings() if self._parent else ()

    async def read(self, give: Give) -> None:
        if self._parent is None:
            await self._read_fetches(give)
            return
        async with task_group() as group:
            children = Children(self._lineage, self._since, self._read_child, give, group)
            visit = children.visit
            await self._parent.read((lambda all_: visit(all_[:SAMPLED])) if self._sample else visit)

    @asynccontextmanager
    async def scopes(self) -> AsyncIterator[AsyncIterator[Scope]]:
        """The values for each fetch's templates."""
        model = self._resource.params_from
        if model is None:
            async with aclosing(_once(self._scope({}))) as only:
                yield only
            return
        with needs_extra("models"):
            from offtake.sql_models.calculated import calculate
        async with (
            calculate(model, self._watermark) as rows,
            aclosing(self._scope(row) async for row in rows) as each,
        ):
            yield each

    def _scope(self, params: Mapping[str, Any]) -> Scope:
        return {"params": {**self._connection.params, **params}, "watermark": self._watermark}

    async def _read_child(self, parent: dict[str, Any], give: Give) -> None:
        try:
            await self._fetch({**self._scope({}), "parent": parent}, give)
        except NullInPath:
            await anyio.lowlevel.checkpoint()  # the parent refers to nothing

    async def _read_fetches(self, give: Give) -> None:
        resource = self._resource
        with closing(Fetches(resource)) as fetches:
            async with self.scopes() as scopes:
                async for scope in scopes:
                    evidence = await self._fetch(scope, give, fetches)
                    if self._sample or (evidence and fetches.have_ended(evidence)):
                        return
            if resource.until_empty and fetches.ran_out():
                self.pager.warn(
                    "ran out of paramsFrom before a fetch was empty, so there may be more."
                )

    async def _fetch(
        self, scope: Scope, give: Give, fetches: Fetches | None = None
    ) -> Evidence | None:
        """Every page for one set of values. None if it was skipped."""
        resource, begun = self._resource, False

        async def take(records: list[bytes]) -> None:
            nonlocal begun
            begun = True
            records = fetches.unseen(records) if fetches else records
            if not resource.enrich:
                await give(records)
                return
            for start in range(0, len(records), self._batch):
                await give(await self._enricher.enrich(records[start : start + self._batch], scope))

        try:
            if self._sample:
                records = (await self.pager.first_page(scope)).records
                await take(records[:SAMPLED] if resource.enrich else records)
                return None
            return await self.pager.read(scope, take, judge=not pages_by_params(resource))
        except Skip:
            # A parent can vanish midway. A list cannot, and a sync would move past the rest of it.
            if begun and not resource.parent:
                raise ReadFailed(
                    f"A later page of {self.pager.label} met a rule to skip, which would lose the"
                    " rest of the list.",
                    fix="Retry such replies, or narrow the rule.",
                ) from None
            self._skipped += 1
            return None


def _as_needed_by(child: Resource, parent: Resource) -> Resource:
    """The parent, without its `enrich` unless the child has a use for it."""
    documents = [call.templated() for call in (child.fetch, *child.enrich)]
    texts = [text for _, text in leaves(documents) if isinstance(text, str)]
    used = [name[1:2] for text in texts for name in names_in(text) if name[0] == "parent"]
    extract = parent.fetch.extract
    keyed = f"{extract.id_path} {extract.updated_at_path}"
    needed = any(() in used or (call.into,) in used or call.into in keyed for call in parent.enrich)
    return parent if needed else parent.model_copy(update={"enrich": ()})


async def _once(scope: Scope) -> AsyncGenerator[Scope]:
    yield scope
