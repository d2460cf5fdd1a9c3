"""A FastAPI app with Offtake's auth, errors and probes, and what its routes share."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from offtake.documents import json
from offtake.model.base import MAX_PROBLEMS
from offtake.model.errors import InvalidInput, LimitExceeded, Problem
from offtake.model.limits import setting_of
from offtake.model.names import suggest
from offtake.web.auth import Authenticate
from offtake.web.documents import ProblemDocument
from offtake.web.gate import PROTECTED, TENANT, Gate
from offtake.web.probes import Checks, Gauges, probe_routes
from offtake.web.replies import PROBLEM_TYPE, problem, routing_problem

REFERENCE = "#/components/schemas/{model}"


async def _tenant(request: Request) -> str:
    return str(request.scope[TENANT])


# For a route under /v1: the caller, whom the gate has already checked.
Tenant = Annotated[str, Depends(_tenant)]


def api_app(
    title: str,
    authenticate: Authenticate,
    checks: Checks,
    schemas: Callable[[], Mapping[str, Any]] = dict,
    gauges: Gauges | None = None,
) -> FastAPI:
    """`schemas` gives the JSON Schemas that routes name with `takes` and `gives`."""
    errors = {"description": "A problem, whose `code` says which.", "model": ProblemDocument}
    app = FastAPI(
        title=title,
        version=version("offtake"),
        # Those pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        routes=[*probe_routes(checks, gauges)],
        responses={"4XX": errors, "5XX": errors},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: routing_problem, RequestValidationError: _bad_parameter},
    )
    app.add_middleware(Gate, authenticate=authenticate)
    generate = app.openapi
    app.openapi = lambda: _completed(generate(), schemas)  # type: ignore[method-assign]
    return app


def gives(model: str, media_type: str = "application/json") -> dict[str, Any]:
    """For `responses`: a document of that schema."""
    return {"content": {media_type: {"schema": {"$ref": REFERENCE.format(model=model)}}}}


def takes(model: str) -> dict[str, Any]:
    """For `openapi_extra`: a body of that schema, which the route reads with `read_json`."""
    return {"requestBody": {"required": True, **gives(model)}}


async def read_json(request: Request, what: str, max_bytes: int, *, empty: bytes = b"") -> Any:
    """The body, with every digit kept. FastAPI's own parsing rounds numbers and echoes input."""
    too_large = LimitExceeded(
        f"The request is larger than the limit of {max_bytes:,} bytes.",
        fix=f"Send less, or raise {setting_of('max_request_bytes')}.",
    )
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > max_bytes:
                raise too_large
    except ClientDisconnect:
        raise InvalidInput("The request ended before its body did.") from None
    return json.parse_document(bytes(body) or empty, what)


async def _bad_parameter(request: Request, error: RequestValidationError) -> Response:
    problems = [Problem(tuple(each["loc"]), f"{each['msg']}.") for each in error.errors()]
    return problem(InvalidInput("A parameter is not valid.", problems=problems))


def _completed(
    document: dict[str, Any], schemas: Callable[[], Mapping[str, Any]]
) -> dict[str, Any]:
    components = document.setdefault("components", {})
    if "securitySchemes" in components:  # FastAPI keeps the document, so this was done before
        return document
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    components["schemas"] = {**schemas(), **components.get("schemas", {})}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if path.startswith(PROTECTED):
                operation["security"] = [{"bearer": []}]
            for status in ("4XX", "5XX"):
                operation["responses"][status] |= gives(ProblemDocument.__name__, PROBLEM_TYPE)
    return document


async def known_parameters(request: Request) -> None:
    """For `Depends`. Passing over a misspelt filter would list, or reset, everything."""
    known = [each.alias for each in request.scope["route"].dependant.query_params]
    problems = [
        Problem(("query", name[:100]), f"Unknown parameter.{suggest(name[:100], known)}")
        for name in request.query_params
        if name not in known
    ]
    if problems:
        raise InvalidInput("A parameter is not valid.", problems=problems[:MAX_PROBLEMS])
