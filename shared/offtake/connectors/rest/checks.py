"""Value types and validators that the REST models share."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from offtake.documents.json import MAX_DEPTH
from offtake.model.base import Model
from offtake.model.connection import MASK, Text
from offtake.model.errors import InvalidInput, Problem
from offtake.model.names import suggest

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
BAD_HEADER_NAME = "A header's name is letters, digits and hyphens."
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# Headers and query parameters whose name shows that they hold a secret.
SECRET_PARAMETER = re.compile(
    r"(proxy-)?authorization|cookie|(x-)?(api|auth|access|private)[-_]?(key|token)", re.IGNORECASE
)
# The same, for a key at any depth of a body.
_SECRET_KEY = re.compile(r"(password|passwd|secret|token|(api|access)[-_]?key)$", re.IGNORECASE)


def refuse(problems: Iterable[Problem]) -> None:
    """From a validator, report mistakes at keys below the one being validated."""
    errors = [
        InitErrorDetails(
            type=PydanticCustomError("mistake", "{detail}", {"detail": problem.detail}),
            loc=problem.path,
            input=None,
        )
        for problem in problems
    ]
    if errors:
        raise ValidationError.from_exception_data("REST connection", errors, hide_input=True)


def chosen_by(key: str, *variants: type[Model]) -> BeforeValidator:
    """Pick a variant by one key. A tagged union would put its tag into each problem's path."""
    by_name = {model.model_fields[key].default: model for model in variants}

    def choose(document: object) -> object:
        if isinstance(document, variants):
            return document
        choices = f" Use one of {', '.join(by_name)}."
        if not isinstance(document, Mapping):
            raise ValueError(f"Expected keys and values, with {key}.{choices}")
        name = document.get(key)
        if not isinstance(name, str) or name not in by_name:
            detail = "This key is required." if name is None else f"Unknown {key}."
            refuse([Problem((key,), detail + (suggest(str(name), by_name) or choices))])
        model = by_name[name]
        keys = [field.alias or "" for field in model.model_fields.values()]
        listed = f" It takes {', '.join(keys)}."
        problems = [
            Problem((other,), f"Unknown key for {key} {name}.{suggest(str(other), keys) or listed}")
            for other in document
            if other not in keys
        ]
        try:
            chosen = model.parse({k: v for k, v in document.items() if k in keys}, key)
        except InvalidInput as error:
            problems += error.problems
        refuse(problems)
        return chosen

    return BeforeValidator(choose)


def _json(value: object, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"This is nested more than {MAX_DEPTH} levels deep.")
    match value:
        case Mapping() if all(isinstance(key, str) for key in value):
            return {key: _json(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [_json(item, depth + 1) for item in value]
        case float():
            return _json(Decimal(repr(value)))
        case Decimal() if value.is_finite():
            return value
        case date():
            return value.isoformat()
        case None | str() | int():
            return value
    raise ValueError("Only JSON values are allowed.")


def _masked(value: object) -> object:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return None if value is None else MASK


def _dump_hidden(value: dict[str, Any], info: SerializationInfo) -> Any:
    return value if info.context == "reveal" else _masked(value)


def _dump_body(value: Any, info: SerializationInfo) -> Any:
    """A body is mostly a query, which is shown. A value under a secret's name is not."""
    if info.context == "reveal":
        return value
    if isinstance(value, list):
        return [_dump_body(item, info) for item in value]
    if isinstance(value, dict):
        return {
            key: MASK if _is_secret(key, item) else _dump_body(item, info)
            for key, item in value.items()
        }
    return value


def _is_secret(key: str, value: object) -> bool:
    return type(value) in (str, int) and "{{" not in str(value) and bool(_SECRET_KEY.search(key))


def _dump_url(url: str, info: SerializationInfo) -> str:
    """A query is where keys go, wherever it is written."""
    return url if info.context == "reveal" or "?" not in url else MASK


def _headers(headers: dict[str, Any]) -> dict[str, Any]:
    def mistake(name: str, value: object) -> str | None:
        if not HEADER_NAME.fullmatch(name):
            return BAD_HEADER_NAME
        if name.lower() in ("content-length", "transfer-encoding"):
            return "This header is set from the body. Remove it."
        if isinstance(value, dict | list):
            return "Expected text. Put the value in quotes."
        if CONTROL.search(str(value).strip()):
            return "A header's value is one line, with no control characters."
        return None

    refuse(Problem((k,), detail) for k, v in headers.items() if (detail := mistake(k, v)))
    return headers


def _url(text: str) -> str:
    import httpx

    try:
        url = httpx.URL(text)
        valid = url.scheme in ("http", "https") and 0 < (url.port or 1) < 65536 and url.host
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid or re.search(r"[\s#{]", text):
        raise ValueError("Write a URL such as https://api.example.com/v1, with no template or #.")
    if url.userinfo:
        raise ValueError("Take the user and password out of the URL, and use auth of type basic.")
    return text


def _origin(text: str) -> str:
    if not re.fullmatch(r"[^/]+//[^/?*]+/?", _url(text)):
        raise ValueError("Give only a scheme, a host and a port, such as https://eu.example.com.")
    return text


def _or_empty(value: object) -> object:
    """In YAML, a key with nothing after it is null."""
    return {} if value is None else value


Json = Annotated[Any, AfterValidator(lambda value: _json(value))]
Body = Annotated[Json, PlainSerializer(_dump_body)]
# Keys and values of any JSON type, whose values are secrets.
Hidden = Annotated[dict[str, Json], BeforeValidator(_or_empty), PlainSerializer(_dump_hidden)]
Headers = Annotated[Hidden, AfterValidator(_headers)]
UrlPath = Annotated[str, PlainSerializer(_dump_url)]
Url = Annotated[Text, AfterValidator(_url), PlainSerializer(_dump_url)]
Origin = Annotated[Text, AfterValidator(_origin)]
Count = Annotated[int, Field(ge=1)]
Milliseconds = Annotated[int, Field(ge=1, le=86_400_000)]


def hidden() -> Any:
    return Field(default_factory=dict, repr=False)
