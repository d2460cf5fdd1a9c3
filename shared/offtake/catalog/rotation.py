"""Sealing every stored secret again, under the key that writes."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Column, select, update

from offtake.catalog import tables
from offtake.catalog.callbacks import callback_owner
from offtake.catalog.catalog import Catalog
from offtake.catalog.connections import connection_owner
from offtake.catalog.database import Database
from offtake.catalog.requests import request_owner
from offtake.catalog.sources import source_owner
from offtake.catalog.tenants import URL_OWNER, Tenants, tenants
from offtake.catalog.vault import vault_owner
from offtake.keys import Keyring, Sealed

_BATCH = 100


@dataclass(frozen=True)
class SealedTable:
    """A table with the columns `key_version` and `sealed`."""

    key: Column[str]  # names one row
    owner: Callable[[str], str]  # from that name, what the row was sealed for


# Every sealed table of a catalog. One that is left out would stop opening when a key is retired.
SEALED = (
    SealedTable(tables.connections.c.name, connection_owner),
    SealedTable(tables.instructions.c.id, str),
    SealedTable(tables.sources.c.name, source_owner),
    SealedTable(tables.vault.c.name, vault_owner),
    SealedTable(tables.requests.c.job_id, request_owner),
    SealedTable(tables.callbacks.c.id, callback_owner),
    SealedTable(tables.callback_secret.c.name, str),
)
TENANT_URLS = SealedTable(tenants.c.id, lambda tenant: URL_OWNER)


async def reseal_catalog(catalog: Catalog, keys: Keyring) -> int:
    """Safe while the services run. Returns how many rows it changed."""
    count = 0
    for table in SEALED:
        count += await _reseal(catalog.database, table, keys, lambda name: catalog.tenant)
    return count


async def reseal_tenants(listed: Tenants, keys: Keyring) -> int:
    return await _reseal(listed.database, TENANT_URLS, keys, str)


async def _reseal(
    database: Database, sealed: SealedTable, keys: Keyring, tenant_of: Callable[[str], str]
) -> int:
    table, count, after = sealed.key.table, 0, ""
    query = select(sealed.key, table.c.key_version, table.c.sealed)
    query = query.where(table.c.key_version != keys.current).order_by(sealed.key).limit(_BATCH)
    while True:
        async with database.read() as sql:
            rows = await sql.execute(query.where(sealed.key > after))
        if not (rows or after):
            return count
        # Every job has a row, so go on from the last. One more pass finds any that were missed.
        after = rows[-1][0] if rows else ""
        for name, version, data in rows:
            binding = tenant_of(name), sealed.owner(name)
            new = keys.seal(*binding, keys.unseal(*binding, Sealed(version, data)))
            # Only if nobody has changed the row meanwhile; and one row at a time cannot deadlock.
            change = update(table).where(sealed.key == name, table.c.sealed == data)
            async with database.write() as sql:
                values = {"key_version": new.key_version, "sealed": new.data}
                count += (await sql.execute(change, values)).rowcount
