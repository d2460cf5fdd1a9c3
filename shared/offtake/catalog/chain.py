"""The chain of a tenant's events, which shows when all the events of a job have been removed.

`seq` shows a gap within a job. The chain runs across jobs: each link names the one before it.
Its head is one row, which outlives the jobs, so pruning them breaks nothing.
"""

from typing import Any

from sqlalchemy import bindparam, update

from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import chain

# RETURNING gives only new values, so the old head is kept in a column of its own.
_EXTEND = update(chain).values(before=chain.c.head, head=bindparam("new")).returning(chain.c.before)


async def extend_chain(sql: CatalogSql, head: dict[str, Any]) -> dict[str, Any]:
    """Returns the head that it replaces. This locks the row, so it comes last in a transaction."""
    before: dict[str, Any] = await sql.scalar(_EXTEND, {"new": head})
    return before
