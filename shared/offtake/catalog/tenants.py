"""The list of tenants, and a catalog for each. Nothing ever falls back to a shared one."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from sqlalchemy import Column, Integer, LargeBinary, MetaData, Table, Text, inspect, select, update

from offtake.catalog.catalog import Catalog, open_catalog
from offtake.catalog.database import Database, insert_new
from offtake.catalog.migrate import migrate
from offtake.catalog.tables import key_checks, owner, required
from offtake.engine.waits import awaiting
from offtake.keys import Keyring, Sealed
from offtake.model.errors import Conflict, OfftakeError, TenantRefused, Unavailable
from offtake.model.ids import check_tenant_id

MIGRATIONS = Path(__file__).with_name("tenant_migrations")
URL_OWNER = "catalog URL"
# Every process opens every tenant's database, so a quiet tenant keeps few connections.
_IDLE_CONNECTIONS = 2

metadata = MetaData()

tenants = Table(
    "tenants",
    metadata,
    # In lower case: an id names folders, and some file systems ignore case.
    Column("folded", Text, primary_key=True),
    required("id", Text),
    required("key_version", Integer),
    required("sealed", LargeBinary),
)
key_checks.to_metadata(metadata)


class Tenants:
    """The `Catalogs` of a multi-tenant service. Each is opened when it is first needed."""

    sole_tenant = None

    def __init__(self, database: Database, keys: Keyring, closing: AsyncExitStack) -> None:
        self.database = database
        self._keys = keys
        self._closing = closing
        self._open: dict[str, Catalog] = {}
        self._opening: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._failed: dict[str, tuple[float, str]] = {}

    async def add(self, tenant: str, url: str) -> None:
        """Make the tenant's tables in that database, and then list it.

        A listed tenant whose database was lost starts afresh when it is added with the same URL.
        """
        check_tenant_id(tenant)
        with suppress(TenantRefused):
            if await self._url(tenant) == url and not await _holds_catalog(url):
                async with open_catalog(url, tenant):
                    return
        await self._refuse_taken(tenant)
        async with open_catalog(url, tenant):
            sealed = self._keys.seal(tenant, URL_OWNER, url.encode())
        row = {"id": tenant, "key_version": sealed.key_version, "sealed": sealed.data}
        async with self.database.write() as sql:
            added = await insert_new(sql, tenants, folded=tenant.lower(), **row)
        if not added:
            await self._refuse_taken(tenant)

    async def move(self, tenant: str, url: str) -> None:
        """List another URL for a tenant's catalog, as after a new password or a restore."""
        await self._url(tenant)
        if not await _holds_catalog(url):
            raise Conflict(
                "That database holds no catalog.", fix=f"Restore {tenant}'s catalog into it first."
            )
        async with open_catalog(url, tenant):
            sealed = self._keys.seal(tenant, URL_OWNER, url.encode())
        change = update(tenants).where(tenants.c.id == tenant)
        async with self.database.write() as sql:
            await sql.execute(change.values(key_version=sealed.key_version, sealed=sealed.data))

    async def of(self, tenant: str) -> Catalog:
        if tenant not in self._open:
            asked_at = time.monotonic()
            url = await self._url(tenant)
            with awaiting():
                async with self._opening[tenant]:
                    if tenant not in self._open:
                        await self._connect(tenant, url, asked_at)
        return self._open[tenant]

    async def tenants(self) -> list[str]:
        async with self.database.read() as sql:
            return sorted(await sql.scalars(select(tenants.c.id)))

    async def check(self) -> None:
        """Only the list: one tenant's dead database must not take the service out of use."""
        await self.tenants()

    async def _connect(self, tenant: str, url: str, asked_at: float) -> None:
        # Those who queued behind a failed attempt share its answer, and do not each wait again.
        failed_at, cause = self._failed.get(tenant, (0, ""))
        if failed_at > asked_at:
            raise Unavailable(cause)
        try:
            # Opening would make empty tables, and the tenant's requestIds would all run again.
            if not await _holds_catalog(url):
                raise Unavailable(
                    "Its database holds no catalog. Restore it, or start afresh with"
                    " `offtake tenants add` and the same URL."
                )
            opening = open_catalog(url, tenant, idle_connections=_IDLE_CONNECTIONS)
            self._open[tenant] = await self._closing.enter_async_context(opening)
        except OfftakeError as error:
            cause = f"Tenant {tenant}: {error.message}"
            self._failed[tenant] = (time.monotonic(), cause)
            raise Unavailable(cause) from error

    async def _url(self, tenant: str) -> str:
        check_tenant_id(tenant)
        query = select(tenants).where(tenants.c.folded == tenant.lower(), tenants.c.id == tenant)
        async with self.database.read() as sql:
            row = (await sql.execute(query)).first()
        if row is None:
            raise unknown_tenant(tenant)
        return self._keys.unseal(tenant, URL_OWNER, Sealed(row.key_version, row.sealed)).decode()

    async def _refuse_taken(self, tenant: str) -> None:
        async with self.database.read() as sql:
            taken = await sql.scalar(select(tenants.c.id).where(tenants.c.folded == tenant.lower()))
        if taken is not None:
            raise Conflict(
                f"The tenant {taken!r} already exists.",
                fix="Choose an id that differs by more than its case.",
            )


async def _holds_catalog(url: str) -> bool:
    database = Database(url)
    try:
        async with database.schema() as sql:
            return await sql.run_sync(lambda opened: inspect(opened).has_table(owner.name))
    finally:
        await database.close()


def unknown_tenant(tenant: str) -> TenantRefused:
    return TenantRefused(
        f"There is no tenant {tenant!r}.", fix="An operator can add it with `offtake tenants add`."
    )


@asynccontextmanager
async def open_tenants(url: str, keys: Keyring) -> AsyncIterator[Tenants]:
    async with AsyncExitStack() as stack:
        database = Database(url)
        stack.push_async_callback(database.close)
        await migrate(database, MIGRATIONS)
        yield Tenants(database, keys, stack)
