"""How much one job may ask for."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt

from offtake.model.base import Model
from offtake.model.errors import LimitExceeded

KIB = 1024
MIB = 1024 * KIB
MAX_FILTER_VALUES = 10_000
MAX_METADATA_BYTES = 8 * KIB
# The columns of a file, and of a table of files. It is a spreadsheet's own limit.
MAX_COLUMNS = 16_384
# The values in one row, nested ones included. Each may take a hundred bytes while it is parsed.
MAX_ROW_VALUES = 5_000_000

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Overrides(Model):
    """Lower limits for one request, from a program that embeds the engine."""

    max_connections: PositiveInt | None = None
    max_tables: PositiveInt | None = None
    max_fields: PositiveInt | None = None
    max_parts: PositiveInt | None = None
    deadline_seconds: Seconds | None = None
    max_result_bytes: PositiveInt | None = None
    max_row_bytes: PositiveInt | None = None
    max_request_bytes: PositiveInt | None = None


class Limits(Model):
    """The host's limits. None means no limit."""

    max_connections: PositiveInt = Field(10, description="Connections in a job.")
    max_tables: PositiveInt = Field(20, description="Tables of one connection in a job.")
    max_fields: PositiveInt | None = Field(50, description="Named fields of one table.")
    max_parts: PositiveInt = Field(1000, description="Parts of all the split tables of a job.")
    deadline_seconds: Seconds | None = Field(
        300, description="Time a job may spend planning and reading."
    )
    max_result_bytes: PositiveInt = Field(256 * MIB, description="Size of a direct result.")
    max_row_bytes: PositiveInt = Field(256 * MIB, description="Size of one row as JSON.")
    max_request_bytes: PositiveInt = Field(512 * KIB, description="Size of one request.")

    def for_large_work(self) -> Self:
        """The limits of `offtake run` and of syncs, keeping any that were set explicitly."""
        large = {"max_tables": 10_000, "max_fields": None, "deadline_seconds": None}
        large["max_parts"] = 100_000
        update = {name: value for name, value in large.items() if name not in self.model_fields_set}
        return self.model_copy(update=update)

    def lowered(self, overrides: Overrides | None) -> Self:
        wanted = overrides.model_dump(by_alias=False, exclude_none=True) if overrides else {}
        for name, value in wanted.items():
            limit = getattr(self, name)
            if limit is not None and value > limit:
                raise LimitExceeded(
                    f"An override may only lower a limit: {name} is {limit:,}, not {value:,}.",
                    fix=f"Raise the host's limit ({setting_of(name)}).",
                )
        return self.model_copy(update=wanted)


def setting_of(limit: str) -> str:
    """The environment variable that sets a limit."""
    return f"ENGINE_{limit.upper()}"
