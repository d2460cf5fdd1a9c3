"""What every page and form passes through: the session, the guards, and errors as pages."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode, urlsplit

import structlog
from fastapi import APIRouter
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Message, Receive, Scope, Send

from offtake.documents import json
from offtake.model.connection import MASK
from offtake.model.errors import NotFound, OfftakeError
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import explain
from offtake.web.auth import Authenticate, Unauthenticated
from offtake.web.gate import PROTECTED
from offtake.web.replies import problem, routing_problem, status_of
from offtake_intake.console.forms import check_key, check_origin, read_form
from offtake_intake.console.markup import render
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
        """A parameter of the route's path."""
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
    given = urlencode({key: value for key, value in query.items() if value})
    return RedirectResponse(f"{path}?{given}" if given else path, 303)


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
        return lambda handler: self._add("GET", path, handler, public, keyed=False)

    def form(
        self, path: str, *, public: bool = False, keyed: bool = True
    ) -> Callable[[Handler], None]:
        """One that is not `keyed` also works from a page of an earlier session."""
        return lambda handler: self._add("POST", path, handler, public, keyed)

    async def sign_out(self, visit: Visit, response: Response) -> None:
        """In the catalog too, since a copy of the cookie may be anywhere."""
        assert visit.session
        async with (await self._platform.catalogs.of(visit.tenant)).write() as catalog:
            await catalog.sign_outs.add(visit.session.id, time.time() + LIFETIME_SECONDS)
        self.signed_in.clear(visit.request, response)
        response.headers["Clear-Site-Data"] = '"cache"'  # it holds the answers to forms

    async def no_route(self, request: Request, error: Exception) -> Response:
        """A page for a browser, and the API's problem for any other caller."""
        wants_page = "text/html" in request.headers.get("accept", "")
        if request.url.path.startswith(PROTECTED) or not wants_page:
            return await routing_problem(request, error)
        visit = self._visit(request)
        with suppress(OfftakeError):
            await self._identify(visit)
        return _failure(visit, NotFound("There is no page at this address."))

    def _add(self, method: str, path: str, handler: Handler, public: bool, keyed: bool) -> None:
        async def answer(request: Request) -> Response:
            visit = self._visit(request)
            try:
                await self._admit(visit, public, keyed)
                response = await handler(visit)
            except Unauthenticated:
                response = self._to_sign_in(request, keyed)
            except Exception as error:
                response = _failure(visit, explain(error))
            response.headers.update(_HEADERS)
            if method == "POST":
                # A browser cannot ask for this page again, so Back finds it only in the cache.
                response.headers["Cache-Control"] = "private, no-cache"
                tenant = visit.tenant or None
                log.info("form", route=path, status=response.status_code, tenant=tenant)
            return _OrFailure(response, visit)

        self.routes.add_api_route(path, answer, methods=[method])

    def _visit(self, request: Request) -> Visit:
        return Visit(request, multi_tenant=self._platform.catalogs.sole_tenant is None)

    async def _admit(self, visit: Visit, public: bool, keyed: bool) -> None:
        request, is_form = visit.request, visit.request.method == "POST"
        if is_form:
            check_origin(request)
        if public:
            visit.session = self.signing_in.read(request)
        else:
            await self._identify(visit)
        if is_form:
            visit.form = await read_form(request, self._platform.engine.limits.max_request_bytes)
        if keyed:
            check_key(visit.form, visit.session)

    async def _identify(self, visit: Visit) -> None:
        session = self.signed_in.read(visit.request)
        if not (session and session.token):
            raise Unauthenticated("Nobody is signed in.")
        tenant = await self.authenticate(session.token)
        async with (await self._platform.catalogs.of(tenant)).read() as catalog:
            if await catalog.sign_outs.has(session.id):
                raise Unauthenticated("This session was signed out.")
        visit.session, visit.tenant = session, tenant

    def _to_sign_in(self, request: Request, unsent: bool) -> Response:
        """With the reason, and the page to come back to."""
        if unsent:
            path, query = urlsplit(request.headers.get("referer", ""))[2:4]
        elif request.method == "GET":
            path, query = quote(request.scope["path"]), request.url.query
        else:
            path = query = ""
        back = f"{path}?{query}".removesuffix("?")
        why = "unsent" if unsent else "ended" if self.signed_in.came_with(request) else ""
        return go("/sign-in", next="" if back == "/" else back, why=why)


class _OrFailure(Response):
    """A download reads its first bytes only as it is sent, and their failure needs a page too."""

    def __init__(self, response: Response, visit: Visit) -> None:
        super().__init__()
        self._response = response
        self._visit = visit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False

        async def noting(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        try:
            await self._response(scope, receive, noting)
        except OfftakeError as error:
            if begun:
                raise
            await _failure(self._visit, error)(scope, receive, send)


def _failure(visit: Visit, error: OfftakeError) -> Response:
    """In the API's words, which keep the operator's hosts from the caller."""
    told = json.loads(bytes(problem(error).body))
    return HTMLResponse(render("failure.html", visit=visit, told=told), told["status"], _HEADERS)
