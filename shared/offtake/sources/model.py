"""A source, whichever way its file spelled it."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    SerializationInfo,
    StrictBool,
    field_serializer,
    model_validator,
)

from offtake.connectors.registry import parse_keys
from offtake.documents.yaml import KeyPath
from offtake.model.base import Model
from offtake.model.callback import CallbackUrl
from offtake.model.connection import MASK, ConfigName, Connection, Secret
from offtake.model.encoding import Compression, Encoding, Format
from offtake.model.job import Name, TableFilters, TypeWord
from offtake.model.job import Sql as QueryText
from offtake.model.masks import FieldRules
from offtake.model.names import path_of
from offtake.model.paths import safe_names
from offtake.sources.durations import seconds_in
from offtake.sources.rest_catalog import CatalogKeys
from offtake.sql_models.model import Sql

MAX_TABLES = 10_000
# The folder beside the tables that holds manifests and cursor state.
BOOKKEEPING = "_syncs"

SourceKind = Literal["jdbc", "rest", "s3", "azure_blob", "files", "connection"]
OnDrift = Literal["evolve", "fail"]
# Seconds. None is the default window, and "all" stands for a lookback that could not be read.
Lookback = int | Literal["all"] | None
# From a secret's name to its value.
Secrets = Callable[[str], str]


def _schema(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}(\.[A-Za-z0-9][\w-]{0,99}){0,7}", name, re.ASCII):
        raise ValueError("Write names of A-Z a-z 0-9 _ - with dots between, such as bronze.shop.")
    return name


def _duration(text: str) -> str:
    if seconds_in(text) is None:
        raise ValueError("Write a number and a unit from seconds to weeks, such as 12h or 7d.")
    return text


class Land(Model):
    schema_name: Annotated[str, AfterValidator(_schema)] = Field(
        alias="schema", description="bronze.shop lands in the folder bronze/shop."
    )
    encrypt: StrictBool = Field(False, description="Seal the rows like a job's result.")
    # Left out of every dump when unset, since services compare a target's JSON with a stored one.
    format: Literal[Format, "iceberg"] | None = Field(
        None,
        description="With iceberg, each table is a mirror of the source's. By default, ndjson.",
        exclude_if=not_,
    )
    compression: Compression | None = Field(
        None, description="By default, none for ndjson and zstd for the others.", exclude_if=not_
    )
    keep: Annotated[str, AfterValidator(_duration)] | None = Field(
        None, description="How long a mirror keeps old snapshots. By default, 7d.", exclude_if=not_
    )
    delete_files: StrictBool = Field(
        True,
        description="With false, a mirror rewrites files in place of listing their deleted rows.",
        exclude_if=bool,
    )
    catalog: CatalogKeys | None = Field(
        None, description="An Iceberg REST catalog that a mirror commits to too.", exclude_if=not_
    )

    @model_validator(mode="after")
    def _suits_its_format(self) -> Self:
        if self.is_mirror and self.encrypt:
            raise ValueError(
                "No other program could read an encrypted mirror. Remove `encrypt`, and have the"
                " disk or the bucket encrypt it."
            )
        if not self.is_mirror and (self.keep or self.catalog or not self.delete_files):
            raise ValueError("`keep`, `deleteFiles` and `catalog` are only for `format: iceberg`.")
        return self

    @property
    def is_mirror(self) -> bool:
        return self.format == "iceberg"

    @property
    def keep_seconds(self) -> int:
        return seconds_in(self.keep or "7d") or 0

    @property
    def encoding(self) -> Encoding:
        format_ = "parquet" if self.format == "iceberg" else self.format
        return Encoding.of(format_ or "ndjson", self.compression)

    @property
    def folder(self) -> str:
        return self.schema_name.replace(".", "/")


class TableKeys(Model):
    """What an entry of `read.tables` may say beside the table's name."""

    lands_as: Name | None = Field(None, alias="as", description="The name of its folder.")
    query: QueryText | None = Field(
        None, description="One SELECT, run on the source, in place of a name.", repr=False
    )
    cursor: Name | None = Field(
        None, description="In place of the source's. With null, each sync lands a full copy."
    )
    key: tuple[Name, ...] = Field((), description="In place of its primary key.")
    fields: tuple[Name, ...] = Field((), description="Left out, every field.")
    filters: TableFilters = Field({}, description="field -> operator -> values", repr=False)
    types: dict[Name, TypeWord] = Field(
        {}, description="Another type for a field, such as TEXT, which holds any value."
    )
    masks: FieldRules = Field(
        {}, description="field -> drop, redact, hash or {keepLast: 4}", exclude_if=not_
    )


class TableSettings(TableKeys):
    # The file said `cursor: null`, which a dump could not tell from no cursor of its own.
    full_copy: StrictBool = False


_NO_SETTINGS = TableSettings()


@dataclass(frozen=True)
class SourceLines:
    """Where a file has the keys of its `spec`. Sources that differ only in this are equal."""

    file: str = field(default="", compare=False)
    lines: Mapping[KeyPath, int] = field(default_factory=dict, compare=False)


class Incremental(Model):
    cursor: Name | None = None  # None where it only gives tables' own cursors their lookback
    lookback_seconds: Lookback = None
    deletes: Literal["ignore"] | None = Field(None, exclude_if=not_)
    method: Literal["cdc"] | None = Field(None, exclude_if=not_)


class Schedule(Model):
    cron: str | None = None
    time_zone: str = "UTC"
    every: str | None = Field(None, exclude_if=not_)  # in place of `cron`, as it was written


class SecretSlot(Model):
    """A place in the connection that is filled at connect time."""

    path: tuple[str | int, ...]
    ref: str | None = None
    # Given inline or as ${NAME}. Masked in every dump but `DeclaredSource.reveal`.
    value: Secret | None = None


class IngestModel(Sql):
    """Lands under its name, in place of the tables that it reads."""

    name: Name

    @property
    def output(self) -> str:
        return landing_name(self.name, qualified=False)


class DeclaredSource(Model):
    format_version: Literal[1] = 1
    name: ConfigName
    type: SourceKind
    # The connection to use: its own, named after it, or for `type: connection` a stored one.
    config_name: ConfigName
    # Its own connection's document, with null in each of `secrets`.
    connection: dict[str, Any] | None = Field(None, repr=False)
    secrets: tuple[SecretSlot, ...] = ()
    # Queries are here by their `as`. With no `schemas`, None is all that the connection has.
    tables: tuple[Name, ...] | None = None
    schemas: tuple[Name, ...] = Field((), exclude_if=not_)
    exclude: tuple[Name, ...] = Field((), exclude_if=not_)
    # Of those of `tables` that have any.
    settings: dict[Name, TableSettings] = Field({}, exclude_if=not_)
    # The schema in which a short-form postgres source's models find their tables.
    namespace: str | None = None
    models: tuple[IngestModel, ...] = ()
    land: Land
    incremental: Incremental | None = None
    schedule: Schedule | None = None
    drift: OnDrift = "evolve"
    callback_url: CallbackUrl | None = Field(None, exclude_if=not_)
    # In no dump, or a new comment in the file would be a change to apply.
    _lines: SourceLines = PrivateAttr(SourceLines())

    @field_serializer("connection")
    def _masked(self, connection: dict[str, Any] | None, info: SerializationInfo) -> Any:
        """Any header or query value may be a secret, which the connection's own model knows."""
        if connection is None or info.context == "reveal":
            return connection
        return self.connect(lambda name: MASK).model_dump(exclude_unset=True)

    def settings_of(self, table: str) -> TableSettings:
        return self.settings.get(table, _NO_SETTINGS)

    def cursor_of(self, table: str) -> str | None:
        own = self.settings_of(table)
        if own.full_copy:
            return None
        return own.cursor or (self.incremental.cursor if self.incremental else None)

    @property
    def captures(self) -> bool:
        return bool(self.incremental and self.incremental.method == "cdc")

    @property
    def queries(self) -> set[str]:
        return {name for name, each in self.settings.items() if each.query}

    def written_at(self, lines: SourceLines) -> "DeclaredSource":
        source = self.model_copy()
        source._lines = lines
        return source

    def place(self, *path: str | int) -> str:
        """The start of a message about a key of `spec`: its file and line, if it came from one."""
        lines = self._lines.lines
        holders = (path[:end] for end in range(len(path), -1, -1))
        line = next((lines[each] for each in holders if each in lines), None)
        return f"{self._lines.file}:{line}: " if line else ""

    def reveal(self) -> dict[str, Any]:
        """The whole document, for `documents.json` and then sealing. `parse` reads it."""
        return self.model_dump(exclude_none=True, context="reveal")

    def connect(self, secrets: Secrets) -> Connection:
        """Its own connection, with the secrets read now. Not for `type: connection`."""

        def value_of(slot: SecretSlot) -> str:
            given = slot.value.get_secret_value() if slot.value else ""
            return secrets(slot.ref) if slot.ref else given

        return filled(self.connection, self.secrets, value_of)


def filled(
    document: dict[str, Any] | None,
    slots: Iterable[SecretSlot],
    value_of: Callable[[SecretSlot], str],
) -> Connection:
    """The connection that the document describes, with a value in each slot."""
    document = copy.deepcopy(document)
    for slot in slots:
        holder: Any = document
        for key in slot.path[:-1]:
            holder = holder[key]
        holder[slot.path[-1]] = value_of(slot)
    return parse_keys(document)


def landing_name(table: str, *, qualified: bool = True) -> str:
    """The folder of a table. A file's or a resource's name has no parts, whatever dots it has."""
    name = (path_of(table)[-1] if qualified else table).lower()
    # Hive and Spark skip names that start with _, but the user's table must still land.
    return safe_names([name], taken=[BOOKKEEPING])[name]
