"""Requests to the service, with its problems raised as the errors that they stand for."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from offtake.documents import json
from offtake.model import errors
from offtake.web.auth import Unauthenticated
from offtake.web.documents import ConnectionPage, JobPage, ProblemDocument
from offtake.web.source_documents import SourcePage
from offtake.web.urls import is_loopback

M = TypeVar("M", bound=BaseModel)
P = TypeVar("P", ConnectionPage, JobPage, SourcePage)
Parameter = str | float | tuple[str, ...] | None

DEFAULT_URL = "http://127.0.0.1:8420"
# Longer than a long poll, and than the service gives a source to list its tables.
_TIMEOUT = httpx.Timeout(150, connect=10)

# By code, the errors that are made from a message and a fix.
_PLAIN_ERRORS: dict[str, type[errors.OfftakeError]] = {
    kind.code: kind
    for kind in (*vars(errors).values(), Unauthenticated)
    if isinstance(kind, type) and issubclass(kind, errors.OfftakeError)
    if kind not in (errors.InvalidJob, errors.InternalError, errors.TooLarge, errors.SourceFull)
}


class ApiWire:
    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise errors.InvalidInput("The token is empty, or holds a space or a strange letter.")
        self._url = _checked(url)
        try:
            self._http = httpx.AsyncClient(
                base_url=self._url,
                headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
                timeout=_TIMEOUT,
                # Otherwise HTTP_PROXY would be sent a token that is meant for this machine.
                trust_env=not is_loopback(url),
            )
        except (ImportError, ValueError, OSError, httpx.InvalidURL):
            raise errors.InvalidInput(
                "A proxy or a certificate file that the environment names cannot be used.",
                fix="HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take an http:// or https:// URL, and"
                " SSL_CERT_FILE a PEM file.",
            ) from None

    async def close(self) -> None:
        await self._http.aclose()

    def open(
        self, method: str, path: str, body: object = None, **query: Parameter
    ) -> AbstractAsyncContextManager[httpx.Response]:
        content = None if body is None else json.dumps(body)
        params = {name: value for name, value in query.items() if value is not None}
        return self._send(method, path, content=content, params=params)

    def open_from(self, path: str, start: int) -> AbstractAsyncContextManager[httpx.Response]:
        """The reply is a 206 if it starts at that byte, and otherwise has them all."""
        ranged = {"Range": f"bytes={start}-"} if start else {}
        return self._send("GET", path, headers=ranged)

    @asynccontextmanager
    async def _send(self, method: str, path: str, **parts: Any) -> AsyncIterator[httpx.Response]:
        try:
            async with self._http.stream(method, path, **parts) as response:
                if not response.is_success:
                    raise self._error(response.status_code, await response.aread())
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise errors.Unavailable(
                f"No service answers at {self._url}: {str(error) or 'timed out'}.",
                fix="Start one with `offtake serve`, or set OFFTAKE_URL.",
            ) from None
        except httpx.HTTPError as error:
            raise errors.Unavailable(
                f"The reply from {self._url} broke off ({type(error).__name__}).",
                fix="Try again. If it keeps happening, the service's log says why.",
            ) from None

    async def fetch(
        self,
        kind: type[M],
        method: str,
        path: str,
        body: object = None,
        **query: Parameter,
    ) -> M:
        async with self.open(method, path, body, **query) as response:
            return await self.read(kind, response)

    async def pages(self, kind: type[P], path: str, **query: Parameter) -> AsyncIterator[P]:
        """Each is fetched only when it is needed."""
        yield (page := await self.fetch(kind, "GET", path, **query))
        while cursor := page.next_cursor:
            yield (page := await self.fetch(kind, "GET", path, cursor=cursor, **query))

    async def read(self, kind: type[M], response: httpx.Response) -> M:
        try:
            return kind.model_validate(json.loads(await response.aread()))
        except ValueError:
            raise self._foreign(response.status_code) from None

    def _error(self, status: int, body: bytes) -> errors.OfftakeError:
        try:
            problem = ProblemDocument.model_validate(json.loads(body))
        except ValueError:
            return self._foreign(status)
        if problem.code == "no_such_route":
            return self._foreign(status)
        if problem.failures:
            return errors.InvalidJob(problem.failures)
        if problem.code == errors.InvalidInput.code:
            mistakes = [errors.Problem(each.path, each.detail) for each in problem.problems or ()]
            return errors.InvalidInput(problem.detail, fix=problem.fix, problems=mistakes)
        kind = _PLAIN_ERRORS.get(problem.code, errors.Refused if status < 500 else errors.Failed)
        return kind(problem.detail, fix=problem.fix)

    def _foreign(self, status: int) -> errors.OfftakeError:
        # A gateway answers with these while the service behind it is away.
        kind = errors.Unavailable if status in (502, 503, 504) else errors.Failed
        return kind(
            f"The reply from {self._url} (HTTP {status}) is not one that this Offtake can read.",
            fix="Check that OFFTAKE_URL is the intake's, with no /v1, and that the client and the"
            " service are of one version.",
        )


def segment(name: str, noun: str) -> str:
    """A name or an id for a URL's path, where any other text could lead to another route."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
        raise errors.NotFound(f"There is no {noun} {name[:100]!r}.", fix="List them to find it.")
    return name


def _checked(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(url)
        plain = not (parsed.userinfo or parsed.query) and (parsed.port or 0) < 2**16
        if parsed.scheme in ("http", "https") and parsed.host and plain:
            return parsed
    raise errors.InvalidInput(
        "The service's URL is not valid.", fix=f"Write it like {DEFAULT_URL}, with no password."
    )
