"""One tenant's catalog, and finding the catalog of a tenant."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from sqlalchemy import select

from offtake.catalog.callbacks import Callbacks
from offtake.catalog.database import IDLE_CONNECTIONS, Database, insert_new
from offtake.catalog.events import Events
from offtake.catalog.freshness import Freshness
from offtake.catalog.jobs import JobRecords
from offtake.catalog.mailbox import Mailbox, Receipts
from offtake.catalog.migrate import migrate
from offtake.catalog.requests import KeptRequests
from offtake.catalog.retention import Retention
from offtake.catalog.sign_outs import SignOuts
from offtake.catalog.sources import SourceRecords
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import owner
from offtake.catalog.tasks import Tasks
from offtake.catalog.uploads import Uploads
from offtake.model.errors import Conflict, TenantRefused


class CatalogSession:
    def __init__(self, sql: CatalogSql) -> None:
        self.sql = sql
        self.jobs = JobRecords(sql)
        self.events = Events(sql)
        self.tasks = Tasks(sql)
        self.uploads = Uploads(sql)
        self.retention = Retention(sql)
        self.mailbox = Mailbox(sql)
        self.sources = SourceRecords(sql)
        self.requests = KeptRequests(sql)
        self.callbacks = Callbacks(sql)
        self.freshness = Freshness(sql)
        self.sign_outs = SignOuts(sql)


class Catalog:
    """Raises Unavailable when its database cannot be used."""

    def __init__(self, tenant: str, database: Database) -> None:
        self.tenant = tenant
        self.database = database
        self.receipts = Receipts(database)

    @asynccontextmanager
    async def read(self) -> AsyncIterator[CatalogSession]:
        async with self.database.read() as sql:
            yield CatalogSession(sql)

    @asynccontextmanager
    async def write(self) -> AsyncIterator[CatalogSession]:
        """One transaction. Do nothing slow inside it: it cannot be cancelled."""
        async with self.database.write() as sql:
            yield CatalogSession(sql)


@asynccontextmanager
async def open_catalog(
    url: str, tenant: str, *, idle_connections: int = IDLE_CONNECTIONS
) -> AsyncIterator[Catalog]:
    """Open `sqlite:///PATH` or `postgresql://…`, creating or migrating its tables."""
    database = Database(url, idle_connections)
    try:
        await migrate(database)
        async with database.write() as sql:
            await insert_new(sql, owner, id=1, tenant=tenant)
            if await sql.scalar(select(owner.c.tenant)) != tenant:
                raise Conflict(
                    "This database is the catalog of another tenant.",
                    fix="Give each tenant a database of its own.",
                )
        catalog = Catalog(tenant, database)
        try:
            yield catalog
        finally:
            await catalog.receipts.close()
    finally:
        await database.close()


class Catalogs(Protocol):
    async def of(self, tenant: str) -> Catalog:
        """Raises TenantRefused if the tenant has none. Nothing falls back to a shared one."""

    async def tenants(self) -> list[str]: ...

    async def check(self) -> None:
        """Raise unless tenants can be found."""

    @property
    def sole_tenant(self) -> str | None:
        """The tenant of a request that names none; None when there may be several."""


class SingleTenant:
    def __init__(self, catalog: Catalog) -> None:
        self.sole_tenant = catalog.tenant
        self._catalog = catalog

    async def of(self, tenant: str) -> Catalog:
        if tenant != self.sole_tenant:
            raise TenantRefused(f"This service has one tenant, {self.sole_tenant!r}.")
        return self._catalog

    async def tenants(self) -> list[str]:
        return [self.sole_tenant]

    async def check(self) -> None:
        async with self._catalog.read() as session:
            await session.sql.scalar(select(owner.c.id))
