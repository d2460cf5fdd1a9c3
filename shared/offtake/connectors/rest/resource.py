"""One resource of a REST connection: its request, its paging and where its records are."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    StrictBool,
    model_validator,
)

from offtake.connectors.rest.checks import (
    BAD_HEADER_NAME,
    CONTROL,
    HEADER_NAME,
    Body,
    Count,
    Headers,
    Hidden,
    Json,
    Milliseconds,
    UrlPath,
    chosen_by,
    hidden,
    refuse,
)
from offtake.connectors.rest.jsonpath import compile_path
from offtake.model.base import Model
from offtake.model.connection import Text
from offtake.model.errors import Problem
from offtake.sql_models.model import BadModel, Sql


def _json_path(text: str) -> str:
    compile_path(text)
    return text


def _path(text: str) -> str:
    if re.match(r"\w+://", text):
        raise ValueError("Give only the part after defaults.baseUrl, such as /items.")
    if "#" in text or CONTROL.search(text):
        raise ValueError("A path is one line with no # in it. Write %23 to send one.")
    return text


def _header(name: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise ValueError(BAD_HEADER_NAME)
    return name


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _watermark(value: object) -> object:
    if isinstance(value, bool | dict | list):
        raise ValueError("Expected text or a number.")
    return value


def _not_a_path(value: object) -> object:
    if isinstance(value, str):
        raise ValueError(
            "Give the query itself, as {sql: SELECT ...}. Only a file that the command line reads"
            " may give the path of a .sql file."
        )
    return value


def _calculated(model: Sql) -> Sql:
    try:
        query = model.query()
    except BadModel as error:
        raise ValueError(str(error)) from None
    for table in query.tables:
        fix = "Make its rows with range(), generate_series() or VALUES."
        raise ValueError(f"{model.place(table.position)}: A calculated model reads no table. {fix}")
    for name, position in query.parameters.items():
        if name != "watermark":
            raise ValueError(f"{model.place(position)}: The only parameter is $watermark.")
    return model


Calculated = Annotated[
    Sql,
    AfterValidator(_calculated),
    BeforeValidator(_not_a_path, json_schema_input_type=Sql | str),
]
JsonPathText = Annotated[Text, AfterValidator(_json_path)]
Status = Annotated[int, Field(ge=200, le=599)]


class StopWhen(Model):
    path: JsonPathText
    equals: Json = None
    is_empty: bool = False

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if self.is_empty == ("equals" in self.model_fields_set) and not (
            self.is_empty and self.equals is None
        ):
            raise ValueError("Give either equals: VALUE or isEmpty: true.")
        return self


class Rule(Model):
    """What to do about a reply that has this status, this value, or both."""

    status: Annotated[
        tuple[Status, ...], BeforeValidator(_listed, json_schema_input_type=Status | list[Status])
    ] = ()
    path: JsonPathText | None = None
    equals: Json = None
    do: Literal["retry", "skip", "fail", "accept"]

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not (self.status or self.path):
            raise ValueError("Give status, or path and equals, or all three.")
        if bool(self.path) != ("equals" in self.model_fields_set):
            raise ValueError("path and equals go together.")
        if self.do == "accept" and not all(200 <= each < 300 for each in self.status):
            raise ValueError("Only a reply with a status of 2xx can be accepted. Use skip.")
        return self


class Paging(Model):
    max_pages: Count = 10_000
    total_path: JsonPathText | None = Field(
        None, description="Left out, the usual names are tried. Null: the total is an estimate."
    )


class OneRequest(Paging):
    strategy: Literal["none"] = "none"


class ByPage(Paging):
    strategy: Literal["page"] = "page"
    page_size: Count
    page_param: Text | None = Field(None, description="Required unless a template sends the page.")
    size_param: Text | None = None
    start_page: NonNegativeInt = 1
    stop_when: StopWhen | None = None


class ByOffset(Paging):
    strategy: Literal["offset"] = "offset"
    page_size: Count
    offset_param: Text | None = Field(None, description="Required unless a template sends it.")
    limit_param: Text | None = None
    start_offset: NonNegativeInt = 0
    stop_when: StopWhen | None = None


class ByCursor(Paging):
    strategy: Literal["cursor"] = "cursor"
    cursor_path: JsonPathText | None = Field(None, description="Or give cursorHeader.")
    cursor_header: Annotated[Text, AfterValidator(_header)] | None = None
    cursor_param: Text | None = Field(None, description="Required unless a template sends it.")
    cursor_is_url: bool = Field(False, description="The cursor is the next page's URL.")
    page_size: Count | None = None
    size_param: Text | None = None
    stop_when: StopWhen | None = None


class ByLink(Paging):
    strategy: Literal["link_header"] = "link_header"
    rel: Text = "next"
    page_size: Count | None = None
    size_param: Text | None = None


Pagination = Annotated[
    ByPage | ByOffset | ByCursor | ByLink | OneRequest,
    chosen_by("strategy", ByPage, ByOffset, ByCursor, ByLink, OneRequest),
]


class Extract(Model):
    records_path: JsonPathText | None = Field(
        None, description="Left out, the reply is an array, holds one array, or is one record."
    )
    id_path: JsonPathText | None = Field(
        None, description="Left out, `id` or the like. Null: records can be identical."
    )
    updated_at_path: JsonPathText | None = None

    @model_validator(mode="before")
    @classmethod
    def _no_total(cls, document: Any) -> Any:
        if isinstance(document, dict) and "totalPath" in document:
            refuse([Problem(("totalPath",), "This key goes in pagination.")])
        return document


class Call(Model):
    """The keys that describe a request."""

    id: Text | None = None
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"] = "GET"
    path: Annotated[UrlPath, AfterValidator(_path)] = Field(repr=False)
    query: Hidden = hidden()
    headers: Headers = hidden()
    body: Body = Field(None, repr=False)
    timeout_ms: Milliseconds | None = None
    pagination: Pagination | None = Field(
        None, description="Left out, there is one request, and it fails if the reply has more."
    )
    on: tuple[Rule, ...] = Field((), description="The first rule that a reply meets applies.")

    @property
    def paging(self) -> Pagination:
        return self.pagination or OneRequest()

    def templated(self) -> dict[str, Any]:
        return {"path": self.path, "query": self.query, "headers": self.headers, "body": self.body}

    def _paging_problems(self, records: str | None, at: tuple[str, ...]) -> Iterator[Problem]:
        paging = self.pagination
        if isinstance(paging, ByCursor | ByLink) and paging.size_param and not paging.page_size:
            yield Problem(("pagination", "pageSize"), "sizeParam needs this key.")
        if isinstance(paging, ByCursor):
            if bool(paging.cursor_path) == bool(paging.cursor_header):
                yield Problem(("pagination", "cursorPath"), "Give this key, or else cursorHeader.")
            if paging.cursor_is_url and paging.cursor_param:
                yield Problem(("pagination", "cursorParam"), "Remove this key, or cursorIsUrl.")
        if isinstance(paging, ByPage | ByOffset) and records and compile_path(records).thins:
            yield Problem(at, "Paging counts records, so take them all, and use the job's filters.")


class Fetch(Call):
    extract: Extract = Field(default_factory=Extract)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(self._paging_problems(self.extract.records_path, ("extract", "recordsPath")))
        return self


class Enrich(Call):
    into: Text
    records_path: JsonPathText | None = None

    @property
    def gives_list(self) -> bool:
        """Whether the field gets the records of every page, and not one whole reply."""
        return bool(self.records_path) or not isinstance(self.paging, OneRequest)

    def as_fetch(self) -> Fetch:
        keys = {name: getattr(self, name) for name in Call.model_fields}
        extract = (
            Extract(records_path=self.records_path) if self.gives_list else Extract(id_path=None)
        )
        return Fetch.model_construct(**keys, extract=extract)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(self._paging_problems(self.records_path, ("recordsPath",)))
        return self


class Resource(Model):
    name: Text
    parent: Text | None = Field(None, description="A resource. This is fetched for each record.")
    all_parents: StrictBool = Field(False, description="A sync visits unchanged parents too.")
    fetch: Fetch
    enrich: tuple[Enrich, ...] = ()
    initial_watermark: Annotated[Json, AfterValidator(_watermark)] = None
    params_from: Calculated | None = Field(
        None, description="A query, or in a file its path. Each row is the params of one fetch."
    )
    until_empty: StrictBool = Field(False, description="Stop at the first fetch with no records.")


# A resource, its parent, and so on up.
Lineage = list[Resource]
