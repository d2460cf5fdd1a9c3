"""The keys of a Source file. Rules that need more than a key's shape are in `declared`."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from offtake.model.base import Model
from offtake.model.callback import CallbackUrl
from offtake.model.connection import ConfigName, Text
from offtake.model.job import Name
from offtake.sources.durations import seconds_in
from offtake.sources.model import MAX_TABLES, Land, OnDrift, TableKeys, TableSettings

API_VERSIONS = ("offtake/v1", "runninglake.io/v1alpha1")


def _cron(expression: str) -> str:
    try:
        if len(expression.split()) != 5:
            raise CronSimError("Wrong number of fields")
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "It never comes"
        raise ValueError(f'{cause}. Write five fields, such as "0 * * * *".') from None
    return expression


def _interval(text: str) -> str:
    if not 1 <= (seconds_in(text) or 0) <= 366 * 86_400:
        raise ValueError("Write a number and a unit, from a second to a year, such as 5s or 10m.")
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("Unknown time zone. Give a name such as Europe/Oslo.") from None
    return name


class Metadata(Model):
    name: ConfigName
    description: str | None = None
    labels: dict[str, Any] = Field({}, description="For your own tools. Offtake ignores them.")
    annotations: dict[str, Any] = Field({}, description="As labels.")


class Envelope(Model):
    api_version: Literal["offtake/v1", "runninglake.io/v1alpha1"]
    kind: Literal["Source"]
    metadata: Metadata
    spec: dict[str, Any]


class TableEntry(TableKeys):
    name: Name | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if bool(self.name) == bool(self.query):
            raise ValueError("Give either a table's `name`, or a `query` with `as`.")
        if self.query and not self.lands_as:
            raise ValueError("A query needs `as`, the name that it lands under.")
        if "fields" in self.model_fields_set and not self.fields:
            raise ValueError("List one field or more, or leave `fields` out for all of them.")
        return self

    @property
    def spelling(self) -> str:
        return self.name or self.lands_as or ""

    @property
    def settings(self) -> TableSettings:
        keys = {key: getattr(self, key) for key in TableKeys.model_fields}
        full_copy = self.cursor is None and "cursor" in self.model_fields_set
        return TableSettings.model_construct(**keys, full_copy=full_copy)


def _entry(written: object) -> object:
    return written if isinstance(written, dict) else {"name": written}


class Read(Model):
    tables: tuple[
        Annotated[TableEntry, BeforeValidator(_entry, json_schema_input_type=Name | TableEntry)],
        ...,
    ] = Field((), min_length=1, max_length=MAX_TABLES)
    schemas: tuple[Name, ...] = Field(
        (), min_length=1, description='Every table and view of these, or of all with ["*"].'
    )
    exclude: tuple[Name, ...] = Field(
        (), description="Tables that `schemas` leaves out. In one, * is any text."
    )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.spelling for entry in self.tables)

    @property
    def settings(self) -> dict[str, TableSettings]:
        found = {entry.spelling: entry.settings for entry in self.tables}
        return {name: each for name, each in found.items() if each != TableSettings()}


class IncrementalKeys(Model):
    method: Literal["cursor", "cdc"] = Field(
        "cursor", description="With cdc, the database's log says which rows changed or went."
    )
    cursor: Name | None = Field(None, description="The field that grows whenever a row changes.")
    lookback: Any = Field(None, description="How far back to read again: 90s, 1h30m, 2 days.")
    deletes: Literal["detect", "ignore"] = Field(
        "detect", description="A mirror finds deleted rows by reading all keys. ignore saves that."
    )


class ScheduleKeys(Model):
    cron: Annotated[str, AfterValidator(_cron)] | None = None
    every: Annotated[str, AfterValidator(_interval)] | None = Field(
        None, description="In place of cron: the time from one sync to the next, such as 5s."
    )
    time_zone: Annotated[str, AfterValidator(_zone)] = "UTC"
    overlap: Literal["skip"] = "skip"
    max_concurrent_runs: Literal[1] = 1

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if bool(self.cron) == bool(self.every):
            raise ValueError("Give either `cron` or `every`.")
        return self


class Common(Model):
    """The keys of `spec` that are not the connection's."""

    read: Read | None = None
    land: Land | None = Field(None, description="Left out, the schema is bronze.<name>.")
    mode: Literal["batch"] = "batch"
    incremental: IncrementalKeys | None = None
    schedule: ScheduleKeys | None = None
    drift: OnDrift = "evolve"
    callback_url: CallbackUrl | None = Field(
        None, description="On a service: gets each sync's final event by POST."
    )


class Credentials(Model):
    user: Text | None = Field(None, description="Required, unless a `url` gives it.")
    secret_ref: Text | None = Field(
        None,
        description="The name of the secret that holds the password. PostgreSQL can do without,"
        " and takes it from PGPASSWORD or ~/.pgpass.",
    )


class Stored(Model):
    connection: ConfigName = Field(description="The configName of a stored connection.")
