"""The console's sessions that were ended before their cookies ran out."""

import time

from sqlalchemy import delete, select

from offtake.catalog.database import insert_new
from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import sign_outs


class SignOuts:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    async def add(self, session_id: str, keep_until: float) -> None:
        await self._sql.execute(delete(sign_outs).where(sign_outs.c.keep_until < time.time()))
        await insert_new(self._sql, sign_outs, id=session_id, keep_until=keep_until)

    async def has(self, session_id: str) -> bool:
        query = select(sign_outs.c.id).where(sign_outs.c.id == session_id)
        return await self._sql.scalar(query) is not None
