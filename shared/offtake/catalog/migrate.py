"""Bringing a catalog up to this version's tables."""

from pathlib import Path

import anyio
from anyio.lowlevel import RunVar
from sqlalchemy import Connection, inspect, text

from offtake.catalog.database import Database
from offtake.model.errors import Conflict

MIGRATIONS = Path(__file__).with_name("migrations")
# By the first digits of a version.
_KINDS = {"00": "one tenant's catalog", "10": "the list of tenants"}

_turn = RunVar[anyio.Lock]("migration")


async def migrate(database: Database, scripts: Path = MIGRATIONS) -> None:
    """Safe for several processes that start together."""
    async with database.schema() as connection:
        if await connection.run_sync(_is_current, scripts):
            return
    # Alembic keeps its connection in a global, so two tenants' migrations would mix.
    if _turn.get(None) is None:
        _turn.set(anyio.Lock())
    async with _turn.get(), database.schema(slow=True) as connection:
        if not await connection.run_sync(_is_current, scripts):
            await connection.run_sync(_upgrade, scripts)


def _is_current(connection: Connection, scripts: Path) -> bool:
    # A script's name starts with its revision, so the usual case needs no slow import of Alembic.
    known = sorted(path.name.partition("_")[0] for path in scripts.glob("versions/[0-9]*.py"))
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if current == known[-1]:
            return True
        held, wanted = _KINDS.get(str(current)[:2]), _KINDS[known[0][:2]]
        if held and held != wanted:
            raise Conflict(
                f"The database holds {held}, not {wanted}.",
                fix="OFFTAKE_CATALOG names the list if OFFTAKE_MULTI_TENANT is true, and else the"
                " catalog. The list and each tenant's catalog need a database each.",
            )
        if current not in known:
            raise Conflict(
                f"The catalog is at version {current}, which this Offtake does not know.",
                fix="Upgrade Offtake, or give it a database of its own.",
            )
    return False


def _upgrade(connection: Connection, scripts: Path) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(config, "head")
