"""Signing in and out."""

import re

from starlette.responses import Response

from offtake.model.errors import Refused
from offtake.web.replies import reply
from offtake_intake.console.session import ConsoleSession
from offtake_intake.console.site import Site, Visit, go

# Only a path of our own: browsers read //host and /\host as another site.
_OWN_PATH = re.compile(r"/[a-z][!-~]*")


def add(site: Site) -> None:
    @site.page("/sign-in", public=True)
    async def ask(visit: Visit) -> Response:
        visit.session = (
            ConsoleSession(form_key=visit.session.form_key) if visit.session else ConsoleSession()
        )
        response = visit.show("sign_in.html", onward=_onward(visit.query("next")))
        site.signing_in.write(visit.request, response, visit.session)
        return response

    @site.form("/sign-in", public=True)
    async def sign_in(visit: Visit) -> Response:
        token, onward = visit.typed("token"), _onward(visit.typed("next"))
        response = go(onward)
        try:
            await site.authenticate(token)
            site.signed_in.write(visit.request, response, ConsoleSession(token))
        except Refused as error:
            return visit.show("sign_in.html", error, onward=onward)
        return response

    @site.page("/session")
    async def session(visit: Visit) -> Response:
        """Asked by a page before it sends a form, which would be lost if the session had ended."""
        assert visit.session
        return reply({"tenant": visit.tenant, "formKey": visit.session.form_key})

    @site.form("/sign-out", keyed=False)
    async def sign_out(visit: Visit) -> Response:
        response = go("/sign-in")
        await site.sign_out(visit, response)
        return response


def _onward(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"
