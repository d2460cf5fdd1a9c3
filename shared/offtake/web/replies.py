"""JSON replies whose numbers keep every digit, and errors as RFC 9457 problems."""

from collections.abc import Mapping
from http import HTTPMethod, HTTPStatus
from typing import Any

import structlog
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match

from offtake.documents import json
from offtake.model import errors
from offtake.web.auth import Unauthenticated
from offtake.web.documents import ProblemDocument

PROBLEM_TYPE = "application/problem+json"


class PastTheEnd(errors.Refused):
    code = "range_not_satisfiable"


# An error takes the status of its nearest class here.
_STATUS: dict[type, int] = {
    errors.InvalidInput: 400,
    Unauthenticated: 401,
    errors.TenantRefused: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.LimitExceeded: 413,
    PastTheEnd: 416,
    errors.Refused: 422,
    errors.Corrupt: 500,
    errors.UnknownKey: 500,
    errors.InternalError: 500,
    errors.OfftakeError: 502,  # a source failed
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
_ROUTING_CODES = {404: "no_such_route", 405: "method_not_allowed"}

log = structlog.get_logger()


def reply(
    document: object,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    media_type: str = "application/json",
) -> Response:
    if isinstance(document, BaseModel):
        document = document.model_dump(exclude_none=True)
    return Response(json.dumps(document) + b"\n", status, headers, media_type)


def status_of(error: errors.OfftakeError) -> int:
    return next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)


def problem(error: errors.OfftakeError) -> Response:
    status = status_of(error)
    if status in (500, 503):
        log.error("request failed", code=error.code, error=str(error))
    more: dict[str, Any] = {"code": error.code, "detail": error.message, "fix": error.fix}
    if isinstance(error, errors.Unavailable):
        # The cause names the operator's hosts and logins, which are no business of a caller.
        more["detail"] = "The service cannot reach something that it depends on."
        more["fix"] = "Try again shortly. The service's log gives the cause."
    elif isinstance(error, errors.InvalidJob):
        more |= {"valid": False, "failures": error.failures}
    elif isinstance(error, errors.InvalidInput) and error.problems:
        more["problems"] = [{"path": each.path, "detail": each.detail} for each in error.problems]
    return _problem(status, _HEADERS.get(status), **more)


async def routing_problem(request: Request, error: Exception) -> Response:
    """The handler of Starlette's own errors."""
    assert isinstance(error, HTTPException)
    code = _ROUTING_CODES.get(error.status_code, errors.InvalidInput.code)
    detail = f"{HTTPStatus(error.status_code).description}."
    allowed = {"Allow": _methods(request)} if error.status_code == 405 else None
    return _problem(error.status_code, allowed, code=code, detail=detail)


def _methods(request: Request) -> str:
    """Of every route at this path, where Starlette gives only the first route's."""
    return ", ".join(
        method
        for method in HTTPMethod
        if any(
            route.matches({**request.scope, "method": method})[0] is Match.FULL
            for route in request.app.routes
        )
    )


def _problem(status: int, headers: Mapping[str, str] | None, **members: Any) -> Response:
    document = ProblemDocument(title=HTTPStatus(status).phrase, status=status, **members)
    return reply(document, status, headers, PROBLEM_TYPE)
