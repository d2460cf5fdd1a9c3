"""What each job was asked, sealed, and kept for as long as the job so that it can be retried."""

from sqlalchemy import insert, select

from offtake.catalog.sql import CatalogSql
from offtake.catalog.tables import requests
from offtake.keys import Sealed

_ADD = insert(requests)


def request_owner(job_id: str) -> str:
    return f"request of job {job_id}"


class KeptRequests:
    def __init__(self, sql: CatalogSql) -> None:
        self._sql = sql

    def add(self, job_id: str, sealed: Sealed) -> None:
        row = {"job_id": job_id, "key_version": sealed.key_version, "sealed": sealed.data}
        self._sql.later(_ADD, row)

    async def get(self, job_id: str) -> Sealed | None:
        row = (await self._sql.execute(select(requests).where(requests.c.job_id == job_id))).first()
        return Sealed(row.key_version, row.sealed) if row else None
