"""A job as its user writes it."""

import json
import math
from datetime import date, time
from decimal import Decimal
from operator import not_
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)

from offtake.model.base import Model
from offtake.model.callback import CallbackUrl
from offtake.model.consistency import Consistency
from offtake.model.encoding import Compression, Encoding, Format
from offtake.model.errors import InvalidInput
from offtake.model.limits import MAX_METADATA_BYTES, Overrides
from offtake.model.masks import FieldRules
from offtake.model.names import schema_asked
from offtake.model.parts import Parts
from offtake.model.schema import Kind
from offtake.model.type_words import declared_field

ALL_FIELDS = "*"

Scalar = str | int | Decimal | bool | None


def _scalar(value: object) -> Scalar:
    if isinstance(value, float):
        value = Decimal(repr(value))
    match value:
        case Decimal() if not value.is_finite():
            return str(value)
        case date() | time():
            return value.isoformat()
        case UUID():
            return str(value)
        case str():
            _encoded(value)
            return value
        case None | int() | Decimal():
            return value
    raise ValueError("Expected text, a number, true, false or null.")


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ValueError("This text is not valid Unicode.") from None


def json_size(document: object) -> int:
    """The size of a document as compact JSON, counting a decimal as its digits in quotes."""

    def digits(value: object) -> str:
        if isinstance(value, Decimal) and not math.isnan(value) and not value.is_infinite():
            return str(value)
        raise ValueError("Only JSON values are allowed.")

    compact = (",", ":")
    text = json.dumps(
        document, default=digits, separators=compact, ensure_ascii=False, allow_nan=False
    )
    return len(_encoded(text))


def _small(metadata: dict[str, Any]) -> dict[str, Any]:
    if json_size(metadata) > MAX_METADATA_BYTES:
        raise ValueError(f"The limit is {MAX_METADATA_BYTES:,} bytes of JSON.")
    return metadata


def _statement(sql: str) -> str:
    if not sql.strip():
        raise ValueError("This cannot be empty.")
    return sql


def _query_name(name: str) -> str:
    if schema_asked(name):
        raise ValueError("This name stands for every table. Give the query another.")
    return name


def _type_word(word: str) -> str:
    field = declared_field("", word)
    return "TEXT" if field.kind is Kind.TEXT else field.type


FilterValue = Annotated[
    Scalar,
    PlainValidator(_scalar),
    PlainSerializer(lambda value: value, return_type=Any),
    WithJsonSchema({"type": ["string", "number", "boolean", "null"]}),
]
Name = Annotated[str, StringConstraints(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
Fields = Annotated[tuple[Name, ...], Field(min_length=1)]
Tables = Annotated[dict[Name, Fields], Field(min_length=1)]
# Operators are plain names here, so that the report can list a wrong one beside other problems.
TableFilters = dict[Name, dict[Name, tuple[FilterValue, ...]]]
RequestId = Annotated[Name, StringConstraints(max_length=200)]
Metadata = Annotated[dict[str, Any], AfterValidator(_small)]
TypeWord = Annotated[str, AfterValidator(_type_word)]
Sql = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$"), AfterValidator(_statement)]
QueryName = Annotated[Name, AfterValidator(_query_name)]
Mode = Literal["store", "direct"]


class DataRequest(Model):
    model_config = ConfigDict(
        json_schema_extra={"anyOf": [{"required": ["mappedFields"]}, {"required": ["queries"]}]}
    )

    mapped_fields: dict[Name, Tables] = Field(
        default={},
        description='connection -> table -> fields; ["*"] is every field, "*" every table, and'
        ' "sales.*" every table of a schema',
    )
    exclude: dict[Name, tuple[Name, ...]] = Field(
        default={}, description='connection -> tables that "*" leaves out; * in one is any text'
    )
    queries: dict[Name, Annotated[dict[QueryName, Sql], Field(min_length=1)]] = Field(
        default={}, description="connection -> name -> one SELECT, run on the source", repr=False
    )
    filters: dict[Name, dict[Name, TableFilters]] = Field(
        default={}, description="connection -> table -> field -> operator -> values"
    )
    types: dict[Name, dict[Name, dict[Name, TypeWord]]] = Field(
        default={},
        description="connection -> table -> field -> type, such as TEXT or DECIMAL(12,2)",
    )
    masks: dict[Name, dict[Name, FieldRules]] = Field(
        default={},
        description="connection -> table -> field -> drop, redact, hash or {keepLast: 4}",
        exclude_if=not_,
    )

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not self.config_names:
            raise ValueError("Say what to read, in mappedFields or queries.")
        return self

    @property
    def config_names(self) -> list[str]:
        return [*(self.mapped_fields | self.queries)]

    def chooses_tables(self, name: str) -> bool:
        """Whether it asks for all of a connection's tables, or of one of its schemas."""
        return any(map(schema_asked, self.mapped_fields.get(name, ())))

    def tables_of(self, name: str) -> dict[str, Fields]:
        """A connection's tables and queries, as the job names them, with their fields."""
        queries = dict.fromkeys(self.queries.get(name, ()), (ALL_FIELDS,))
        return queries | self.mapped_fields.get(name, {})


class JobRequest(Model):
    """A job as it arrives over HTTP or on the jobs topic."""

    data_request: DataRequest
    mode: Mode = "store"
    format: Format = "ndjson"
    compression: Compression | None = Field(
        None, description="By default none for NDJSON, and zstd for Parquet."
    )
    ordered: StrictBool = Field(False, description="Sort each table by its primary key.")
    consistency: Consistency | None = Field(
        None,
        description="job: all tables of a connection are from one moment, which is the default on"
        " PostgreSQL. table: each is from its own. part: each part is from its own.",
    )
    parts: Parts | None = Field(
        None, description="Split each table into this many files, read side by side, or `auto`."
    )
    request_id: RequestId | None = Field(None, description="The caller's idempotency key.")
    metadata: Metadata = Field(default={}, description="Up to 8 KiB, echoed in every event.")
    fresh: StrictBool = Field(
        False,
        description="On a service: a new job, even within five minutes of the same request.",
        exclude_if=not_,
    )
    callback_url: CallbackUrl | None = Field(
        None, description="On a service: gets the job's final event by POST.", exclude_if=not_
    )

    @property
    def encoding(self) -> Encoding:
        return Encoding.of(self.format, self.compression)

    def check_direct(self) -> None:
        """For a host that is to give this job's result as one document."""
        if self.encoding != Encoding():
            raise InvalidInput(
                "A direct result is one JSON document, so it has no format or compression.",
                fix="Remove them, or store the result instead.",
            )


class ExtractionRequest(JobRequest):
    """A job from a program that embeds the engine."""

    overrides: Overrides | None = None
