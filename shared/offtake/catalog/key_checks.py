"""Holding every process of a deployment to one set of keys.

The catalog keeps a fingerprint of each key that a process has started with, and marks those that
have written. With many tenants it is the list of tenants that keeps them.
"""

from collections.abc import Iterable

from sqlalchemy import select, update

from offtake.catalog.catalog import Catalogs
from offtake.catalog.database import Database, insert_new, lock
from offtake.catalog.rotation import SEALED, TENANT_URLS, SealedTable
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import key_checks
from offtake.catalog.tenants import Tenants
from offtake.keys import Keyring, Sealed
from offtake.model.errors import Conflict, Corrupt

_SAME_KEYS = "Give it the OFFTAKE_KEYS, or the home's `keys` file, that the deployment runs with."


async def agree_on_keys(catalogs: Catalogs, keys: Keyring, *, alone: bool) -> None:
    """Raises Conflict if this process could not read what others write, or they what it does.

    A process that runs `alone` may write with a key that no other has seen.
    """
    database, tables = await _keeper(catalogs)
    async with database.write() as sql:
        await lock(sql, "keys")
        known = {row.version: row for row in await sql.execute(select(key_checks))}
        needed = {version for version, row in known.items() if row.needed}
        for table in tables:
            needed |= await _open_samples(sql, table, keys, catalogs.sole_tenant, known.keys())
        for version in known.keys() & set(keys.versions):
            if known[version].fingerprint != _fingerprint(keys, version):
                raise _other_key(version)
        if missing := needed - set(keys.versions):
            raise Conflict(
                f"This process lacks key {min(missing)}, which the deployment uses.",
                fix=f"{_SAME_KEYS} To retire a key, run `offtake keys rotate` first.",
            )
        if known and keys.current not in known and not alone:
            raise Conflict(
                f"This process would write with key {keys.current}, which no other has.",
                fix="Put a new key at the end of OFFTAKE_KEYS and restart every process. Only"
                " then move it to the front.",
            )
        for version in keys.versions:
            row = {"version": version, "fingerprint": _fingerprint(keys, version), "needed": False}
            await insert_new(sql, key_checks, **row)
        in_use = key_checks.c.version.in_([keys.current, *needed])
        await sql.execute(update(key_checks).where(in_use).values(needed=True))


async def release_old_keys(catalogs: Catalogs, keys: Keyring) -> None:
    """Once every secret is sealed under the first key, a process may start without the others."""
    database, _ = await _keeper(catalogs)
    async with database.write() as sql:
        old = key_checks.c.version != keys.current
        await sql.execute(update(key_checks).where(old).values(needed=False))


async def _keeper(catalogs: Catalogs) -> tuple[Database, Iterable[SealedTable]]:
    if isinstance(catalogs, Tenants):
        return catalogs.database, [TENANT_URLS]
    [tenant] = await catalogs.tenants()
    return (await catalogs.of(tenant)).database, SEALED


async def _open_samples(
    sql: CatalogSql,
    sealed: SealedTable,
    keys: Keyring,
    tenant: str | None,
    known: Iterable[int],
) -> set[int]:
    """The versions that seal this table's rows and have no fingerprint, as after an upgrade.

    One row of each is opened, or the first process to start could make its wrong key the standard.
    """
    table = sealed.key.table
    unknown = select(table.c.key_version).where(table.c.key_version.not_in(list(known)))
    versions = set(await sql.scalars(unknown.distinct()))
    for version in versions & set(keys.versions):
        sample = select(sealed.key, table.c.sealed).where(table.c.key_version == version).limit(1)
        for name, data in await sql.execute(sample):
            try:
                keys.unseal(tenant or name, sealed.owner(name), Sealed(version, data))
            except Corrupt:
                raise _other_key(version) from None
    return versions


def _fingerprint(keys: Keyring, version: int) -> str:
    # No tenant has an empty id, so nothing is sealed or signed with this.
    return keys.derive(version, "verification", "", "fingerprint").hex()


def _other_key(version: int) -> Conflict:
    return Conflict(
        f"This process's key {version} is not the deployment's key {version}.",
        fix=f"{_SAME_KEYS} A new key needs a version that was never used.",
    )
