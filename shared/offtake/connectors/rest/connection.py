"""A REST connection, and the checks that need the whole of it."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    TypeAdapter,
    model_validator,
)

from offtake.connectors.rest.checks import (
    Count,
    Headers,
    Hidden,
    Milliseconds,
    Origin,
    Url,
    hidden,
    refuse,
)
from offtake.connectors.rest.credentials import Auth
from offtake.connectors.rest.resource import ByCursor, ByOffset, ByPage, Call, Lineage, Resource
from offtake.connectors.rest.template import names_in
from offtake.connectors.rest.traits import request_of, watermark_of
from offtake.connectors.rest.values import BadTemplate, Name, dotted_name
from offtake.engine.connections import leaves
from offtake.model.base import MAX_PROBLEMS, Model
from offtake.model.connection import Connection, Tls, origin_of
from offtake.model.errors import Problem
from offtake.model.names import suggest
from offtake.model.traits import Traits

KeyPath = tuple[str | int, ...]
PAGE_NAMES = ("offset", "size", "number", "cursor")
# Every resource is checked against all of these, in the process that serves every tenant.
MAX_SHARED_VALUES = 200
MAX_ANCESTORS = 8
_ONLY_IN = {
    "record": "record is known only in enrich.",
    "parent": "parent is known only in a resource that has `parent: NAME`.",
}


class Defaults(Model):
    base_url: Url = Field(repr=False)
    headers: Headers = hidden()
    query: Hidden = hidden()
    timeout_ms: Milliseconds = 30_000


class RateLimit(Model):
    per_second: float = Field(ge=0.0001, allow_inf_nan=False)


class Retry(Model):
    max_attempts: Count = Field(5, le=100)
    backoff_ms: Milliseconds = Field(500, description="The first wait. Each later one doubles.")


class Https(Tls):
    """The URL says whether to use TLS, so the modes that allow plaintext have no meaning."""

    mode: Literal["require", "verify-ca", "verify-full"] = "verify-full"


class OtherOrigin(Model):
    origin: Origin
    credentials: StrictBool = Field(False, description="Whether it gets auth, headers and query.")


def _allowed(value: object) -> str | OtherOrigin:
    """A union would report each mistake once for each of its forms."""
    if isinstance(value, str):
        return TypeAdapter[str](Origin).validate_python(value)
    return OtherOrigin.model_validate(value)


Allowed = Annotated[str | OtherOrigin, BeforeValidator(_allowed)]


class RestConnection(Connection):
    type: Literal["REST"] = "REST"
    defaults: Defaults
    auth: Auth | None = None
    params: Hidden = hidden()
    rate_limit: RateLimit | None = None
    retry: Retry = Field(default_factory=Retry)
    allowed_origins: tuple[Allowed, ...] = ()
    ssl: Https | None = None
    resources: tuple[Resource, ...]

    def resource(self, name: str) -> Resource | None:
        return next((resource for resource in self.resources if resource.name == name), None)

    def sync_traits(self, relation: str) -> Traits:
        (resource,) = (each for each in self.resources if each.name == relation)
        lineage = self.lineage(resource)
        request = request_of(lineage, self.params, self.defaults.query)
        return Traits(self.defaults.base_url, request=request, watermark=watermark_of(lineage))

    def lineage(self, resource: Resource) -> Lineage:
        line = [resource]
        while len(line) <= MAX_ANCESTORS and (name := line[-1].parent):
            if (parent := self.resource(name)) is None:
                break
            line.append(parent)
        return line

    def other_origins(self) -> dict[str, bool]:
        """Each allowed origin, and whether it gets the credentials."""
        return dict(
            (each, True) if isinstance(each, str) else (each.origin, each.credentials)
            for each in self.allowed_origins
        )

    def redirects_secrets(self, updated: Self) -> bool:
        weaker = (updated.ssl or Https()).weaker_than(self.ssl or Https())
        return weaker or self._destinations() != updated._destinations()

    def secret_hosts(self) -> list[str]:
        trusted = [url for url, gets in self.other_origins().items() if gets]
        urls = [self.defaults.base_url, *trusted]
        urls.append(getattr(self.auth, "token_url", urls[0]))
        return [*map(origin_of, urls), *(f"Host: {name}" for name in self.host_headers())]

    def first_host(self) -> str | None:
        return urlsplit(self.defaults.base_url).hostname

    def host_headers(self) -> set[str]:
        """A shared front end routes by these, so they are part of where a secret goes."""
        calls = [call for each in self.resources for call in (each.fetch, *each.enrich)]
        return {
            str(value)
            for headers in (self.defaults.headers, *(call.headers for call in calls))
            for name, value in headers.items()
            if name.lower() == "host"
        }

    def _destinations(self) -> tuple[object, ...]:
        sending = ("type", "name", "place", "token_url", "grant", "client_auth")
        auth = [getattr(self.auth, key, None) for key in sending]
        hosts = self.host_headers()
        filling = self.params if any("{" in host for host in hosts) else None
        return self.defaults.base_url, self.other_origins(), auth, hosts, filling

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse(dict.fromkeys(islice(self._problems(), MAX_PROBLEMS)))
        return self

    def _problems(self) -> Iterator[Problem]:
        if not self.resources:
            yield Problem(("resources",), "This cannot be empty.")
        defaults = {"headers": self.defaults.headers, "query": self.defaults.query}
        for key, shared in (("defaults", list(leaves(defaults))), ("params", self.params)):
            if len(shared) > MAX_SHARED_VALUES:
                yield Problem((key,), f"Give at most {MAX_SHARED_VALUES} values.")
                return
        used_by_defaults: dict[object, set[Name]] = {}  # by the columns that paramsFrom adds
        names = set()
        for index, resource in enumerate(self.resources):
            at: KeyPath = ("resources", index)
            if resource.name in names:
                yield Problem((*at, "name"), "Another resource has this name. Rename one.")
            names.add(resource.name)
            known: dict[str, Any] = {"page": dict.fromkeys(PAGE_NAMES), "watermark": None}
            known["params"] = self._params_of(resource)
            columns = resource.params_from and repr(resource.params_from.query().outputs)
            if columns not in used_by_defaults:
                found = used_by_defaults[columns] = set()
                yield from _check_templates(defaults, ("defaults",), known, found)
            used = set(used_by_defaults[columns])
            if resource.parent:
                known["parent"] = ...
            yield from _check_templates(resource.fetch.templated(), (*at, "fetch"), known, used)
            yield from _check_paging(resource.fetch, (*at, "fetch", "pagination"), used)
            yield from _check_calculated(resource, at, used)
            yield from self._check_parent(resource, at, used)
            for place, call in enumerate(resource.enrich):
                here, used = (*at, "enrich", place), set()
                yield from _check_templates(call.templated(), here, known | {"record": ...}, used)
                if call.pagination:
                    yield from _check_paging(call, (*here, "pagination"), used)
                if call.into in (other.into for other in resource.enrich[:place]):
                    yield Problem((*here, "into"), "Another request fills this field. Rename one.")

    def _check_parent(self, resource: Resource, at: KeyPath, used: set[Name]) -> Iterator[Problem]:
        here = (*at, "parent")
        if resource.parent is None:
            if resource.all_parents:
                yield Problem((*at, "allParents"), "This goes with parent.")
        elif self.resource(resource.parent) is None:
            hint = suggest(resource.parent, (each.name for each in self.resources))
            yield Problem(here, f"No resource has this name.{hint}")
        elif len(self.lineage(resource)) > MAX_ANCESTORS:
            yield Problem(here, f"Parents form a circle, or a chain of over {MAX_ANCESTORS}.")
        elif resource.params_from:
            yield Problem(here, "Give parent or paramsFrom. The parent may have paramsFrom.")
        elif not any(name[0] == "parent" for name in used):
            detail = "No template names the parent, so every fetch would be the same."
            yield Problem(here, f"{detail} Use {{{{ parent.id }}}}.")

    def _params_of(self, resource: Resource) -> object:
        if resource.params_from is None:
            return self.params
        columns = resource.params_from.query().outputs
        return ... if columns is None else self.params | dict.fromkeys(columns, ...)


def _check_calculated(resource: Resource, at: KeyPath, used: set[Name]) -> Iterator[Problem]:
    if resource.params_from is None:
        if resource.until_empty:
            yield Problem((*at, "untilEmpty"), "This goes with paramsFrom.")
        return
    columns = resource.params_from.query().outputs
    sent = [name[1:2] for name in used if name[0] == "params"]
    if not any(columns is None or not name or name[0] in columns for name in sent):
        example = f"{{{{ params.{columns[0] if columns else 'NAME'} }}}}"
        detail = f"No template sends its columns, so every fetch would be the same. Use {example}."
        yield Problem((*at, "paramsFrom"), detail)


def _check_templates(
    node: object, at: KeyPath, known: dict[str, Any], used: set[Name]
) -> Iterator[Problem]:
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(key, str) and key.startswith("{"):
                yield Problem((*at, key), "Templates fill values, not keys.")
            yield from _check_templates(child, (*at, key), known, used)
    elif isinstance(node, str):
        try:
            names = names_in(node)
        except BadTemplate as error:
            yield Problem(at, str(error))
            return
        used.update(names)
        yield from (Problem(at, detail) for name in names if (detail := _unknown(name, known)))


def _unknown(name: Name, known: dict[str, Any]) -> str | None:
    """`...` stands for a value whose keys are not known until the read."""
    node: Any = known
    for depth, key in enumerate(name):
        if node is ... or isinstance(node, list) or name[:depth] == ("page", "cursor"):
            break
        keys = list(node) if isinstance(node, dict) else []
        if key not in keys:
            spelled = dotted_name(name[: depth + 1])
            if spelled in _ONLY_IN:
                return _ONLY_IN[spelled]
            choices = f" Use one of {', '.join(keys)}." if keys else ""
            define = " Add it to params." if name[0] == "params" else choices
            return f"Unknown name {spelled!r} in a template.{suggest(str(key), keys) or define}"
        node = node[key]
    return None


def _check_paging(call: Call, at: KeyPath, used: set[Name]) -> Iterator[Problem]:
    """A request that never says which page it wants would get the first one for ever."""
    paging = call.paging
    sent = {name[1] for name in used if name[0] == "page" and len(name) > 1}

    def needs(key: str, name: str) -> Problem:
        return Problem((*at, key), f"This key is required, unless a template sends page.{name}.")

    if isinstance(paging, ByPage) and not (paging.page_param or sent & {"number", "offset"}):
        yield needs("pageParam", "number")
    if isinstance(paging, ByOffset) and not (paging.offset_param or "offset" in sent):
        yield needs("offsetParam", "offset")
    if isinstance(paging, ByCursor):
        if not (paging.cursor_param or paging.cursor_is_url or "cursor" in sent):
            yield needs("cursorParam", "cursor")
    elif "cursor" in sent:
        yield Problem((*at, "strategy"), "A template sends page.cursor, so this must be cursor.")
    if "size" in sent and not getattr(paging, "page_size", None):
        yield Problem((*at, "pageSize"), "A template sends page.size, so this key is required.")
