"""What every page and form passes through: the session, the guards, and errors as pages."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

import structlog
from fastapi import APIRouter
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from offtake.documents import json
from offtake.model.connection import MASK
from offtake.model.errors import OfftakeError
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import explain
from offtake.web.auth import Authenticate, Unauthenticated
from offtake.web.replies import problem, status_of
from offtake_intake.console.forms import check_origin, read_form
from offtake_intake.console.rendering import render
from offtake_intake.console.session import LIFETIME_SECONDS, ConsoleSession, SessionCookie

PAGE_SIZE = 50

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a browser would send our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
}

log = structlog.get_logger()


@dataclass(repr=False)
class Visit:
    request: Request
    multi_tenant: bool
    session: ConsoleSession | None = None
    tenant: str = ""  # empty until the session's token has been checked
    form: FormData = field(default_factory=FormData)

    def part(self, name: str) -> str:
        """Of the path."""
        return str(self.request.path_params[name])

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def typed(self, name: str) -> str:
        """A field of the form, without the spaces that pasting brings."""
        return str(self.form.get(name, "")).strip()

    def host(self) -> str:
        """That field, fit to show again: a whole URL pasted there may hold a password."""
        return MASK if "@" in self.typed("host") else self.typed("host")

    def show(self, template: str, error: OfftakeError | None = None, **values: object) -> Response:
        """`error` is what the page has to say about a form that it shows again."""
        page = render(template, visit=self, error=error, **values)
        return HTMLResponse(page, status_of(error) if error else 200)


Handler = Callable[[Visit], Awaitable[Response]]


def go(path: str, **query: str) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


class Site:
    def __init__(self, platform: Platform, authenticate: Authenticate) -> None:
        self.routes = APIRouter(include_in_schema=False)
        self.authenticate = authenticate
        self.signed_in = SessionCookie(platform.keys, "offtake")
        # A link from another site arrives without cookies. With one cookie for both purposes,
        # showing it the sign-in form would end the session.
        self.signing_in = SessionCookie(platform.keys, "offtake-sign-in")
        self._platform = platform

    def page(self, path: str, *, public: bool = False) -> Callable[[Handler], None]:
        """It must change nothing, as any site can make a browser ask for it."""
        return lambda handler: self._add("GET", path, handler, public)

    def form(self, path: str, *, public: bool = False) -> Callable[[Handler], None]:
        return lambda handler: self._add("POST", path, handler, public)

    async def sign_out(self, visit: Visit, response: Response) -> None:
        """In the catalog too, since a copy of the cookie may be anywhere."""
        assert visit.session
        async with (await self._platform.catalogs.of(visit.tenant)).write() as catalog:
            await catalog.sign_outs.add(visit.session.id, time.time() + LIFETIME_SECONDS)
        self.signed_in.clear(visit.request, response)

    def _add(self, method: str, path: str, handler: Handler, public: bool) -> None:
        async def answer(request: Request) -> Response:
            visit = Visit(request, multi_tenant=self._platform.catalogs.sole_tenant is None)
            try:
                await self._admit(visit, public)
                response = await handler(visit)
            except Unauthenticated:
                here = f"{quote(request.scope['path'])}?{request.url.query}".removesuffix("?")
                back = {"next": here} if method == "GET" and here != "/" else {}
                response = go("/sign-in", **back)
            except Exception as error:
                response = _failure(visit, explain(error))
            response.headers.update(_HEADERS)
            if method == "POST":
                tenant = visit.tenant or None
                log.info("form", route=path, status=response.status_code, tenant=tenant)
            return response

        self.routes.add_api_route(path, answer, methods=[method])

    async def _admit(self, visit: Visit, public: bool) -> None:
        request, is_form = visit.request, visit.request.method == "POST"
        if is_form:
            check_origin(request)
        visit.session = (self.signing_in if public else self.signed_in).read(request)
        if not public:
            if not (visit.session and visit.session.token):
                raise Unauthenticated("Nobody is signed in.")
            visit.tenant = await self.authenticate(visit.session.token)
            async with (await self._platform.catalogs.of(visit.tenant)).read() as catalog:
                if await catalog.sign_outs.has(visit.session.id):
                    raise Unauthenticated("This session was signed out.")
        if is_form:
            max_bytes = self._platform.engine.limits.max_request_bytes
            visit.form = await read_form(request, visit.session, max_bytes)


def _failure(visit: Visit, error: OfftakeError) -> Response:
    """In the API's words, which keep the operator's hosts from the caller."""
    told = json.loads(bytes(problem(error).body))
    return HTMLResponse(render("failure.html", visit=visit, told=told), told["status"])
