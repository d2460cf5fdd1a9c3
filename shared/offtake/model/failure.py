"""One reason why a job cannot run."""

from typing import Literal

from offtake.model.record import Record

FailureType = Literal[
    "datasource_not_found",
    "datasource_down",
    "table_not_found",
    "field_not_found",
    "invalid_filter",
    "invalid_query",
    "invalid_mask",
    "limit_exceeded",
    "consistency_unavailable",
]


class Failure(Record):
    type: FailureType
    config_name: str | None = None
    table: str | None = None
    field: str | None = None
    detail: str

    @property
    def sort_key(self) -> tuple[str, ...]:
        return (self.config_name or "", self.table or "", self.field or "", self.type, self.detail)

    def __str__(self) -> str:
        where = ".".join(part for part in (self.config_name, self.table, self.field) if part)
        return f"{where}: {self.detail}" if where else self.detail
