"""The library as a connector's tests call it, with a sink that keeps the exact bytes."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from offtake.connectors.access import Access
from offtake.connectors.registry import Registry
from offtake.destinations.bronze import Lake
from offtake.engine.ports import Writer
from offtake.library import Engine
from offtake.model.connection import Connection, ConnectionTest
from offtake.model.manifest import Manifest
from offtake.model.schema import Table
from offtake.sources.model import DeclaredSource
from offtake.store.location import open_store
from offtake.sync.job import SyncRequest
from offtake.sync.local import sync_one

TENANT = "acme"

Row = dict[str, Any]
Where = Mapping[str, Any] | None


class MemorySink:
    """`on_write` is awaited with each block, before it is kept."""

    def __init__(
        self, on_write: Callable[[bytes], Awaitable[object]] | None = None, keep: bool = True
    ) -> None:
        self.blocks: dict[str, list[bytes]] = {}
        self.manifest: Manifest | None = None
        self.aborts = 0
        self._on_write = on_write
        self._keep = keep

    @asynccontextmanager
    async def open(self, path: str) -> AsyncIterator[Writer]:
        blocks = self.blocks[path] = []

        async def write(data: bytes) -> None:
            if self._on_write:
                await self._on_write(data)
            if self._keep:
                blocks.append(data)

        yield SimpleNamespace(write=write)

    async def commit(self, manifest: Manifest) -> None:
        self.manifest = manifest

    async def abort(self) -> None:
        self.aborts += 1

    @property
    def data(self) -> bytes:
        return b"".join(block for blocks in self.blocks.values() for block in blocks)

    @property
    def rows(self) -> list[Row]:
        return [parse(line) for line in self.data.split(b"\n")[:-1]]


def parse(line: bytes) -> Any:
    """Strict JSON, with fractions as Decimal."""

    def refuse(word: str) -> NoReturn:
        raise AssertionError(f"{word} is not JSON")

    return json.loads(line.decode(), parse_float=Decimal, parse_constant=refuse)


def job(
    table: str, fields: Iterable[str] = ("*",), where: Where = None, **more: Any
) -> dict[str, Any]:
    request: dict[str, Any] = {"mappedFields": {"db": {table: list(fields)}}}
    if where:
        request["filters"] = {"db": {table: where}}
    return {"dataRequest": request, **more}


class SourceClient:
    """One engine with one connection, named `db`."""

    def __init__(
        self,
        connection: Connection | Mapping[str, Any],
        access: Access | None = None,
        **options: Any,
    ) -> None:
        registry = Registry(lambda tenant: access or Access())
        self.engine = Engine(connectors=registry, **options)
        self._pending: Connection | Mapping[str, Any] | None = connection

    async def ready(self) -> Engine:
        if self._pending:
            connection, self._pending = self._pending, None
            await self.engine.connections.create(TENANT, connection)
        return self.engine

    async def test(self) -> ConnectionTest:
        return await (await self.ready()).connections.test(TENANT, "db")

    async def tables(self) -> dict[str, Table]:
        schema = await (await self.ready()).discover(TENANT, "db", refresh=True)
        return {table.name: table for table in schema.tables}

    async def extract(
        self,
        table: str,
        fields: Iterable[str] = ("*",),
        where: Where = None,
        sink: MemorySink | None = None,
        **more: Any,
    ) -> MemorySink:
        sink = sink or MemorySink()
        await (await self.ready()).extract(TENANT, job(table, fields, where, **more), sink=sink)
        return sink

    async def rows(
        self, table: str, fields: Iterable[str] = ("*",), where: Where = None, **more: Any
    ) -> list[Row]:
        return (await self.extract(table, fields, where, **more)).rows

    async def ids(self, table: str, where: Where = None) -> list[int]:
        return sorted(row["id"] for row in await self.rows(table, ["id"], where))

    async def preview(self, table: str, limit: int, **more: Any) -> list[Row]:
        engine, sink = await self.ready(), MemorySink()
        plan = await engine.plan(TENANT, job(table, **more))
        steps = tuple(step.model_copy(update={"limit": limit}) for step in plan.steps)
        await engine.run(TENANT, plan.model_copy(update={"steps": steps}), sink)
        return sink.rows

    async def sync(self, table: str, cursor: str, lake: Path) -> list[Row]:
        """Sync the table into the folder, and return the rows that this sync landed."""
        source = {"name": "shop", "type": "connection", "configName": "db", "tables": [table]}
        how = {"land": {"schema": "bronze.shop"}, "incremental": {"cursor": cursor}}
        request = SyncRequest(source=DeclaredSource.parse({**source, **how}, "source"))
        before = set(lake.rglob("*.ndjson"))
        async with open_store(str(lake)) as store:
            await sync_one(await self.ready(), Lake(store), TENANT, request)
        landed = sorted(set(lake.rglob("*.ndjson")) - before)
        return [parse(line) for path in landed for line in path.read_bytes().split(b"\n")[:-1]]
