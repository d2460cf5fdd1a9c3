"""Reading a form, once it is known to come from one of the console's own pages."""

import hmac
from urllib.parse import parse_qsl

from starlette.datastructures import FormData
from starlette.requests import ClientDisconnect, Request

from offtake.model.errors import InvalidInput, LimitExceeded, TenantRefused
from offtake.model.limits import setting_of
from offtake_intake.console.session import ConsoleSession


class ForeignForm(TenantRefused):
    code = "foreign_form"


def check_origin(request: Request) -> None:
    """SameSite is not enough: to a cookie, every port of a host is the same site."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    else:  # browsers send that header only over HTTPS and to loopback
        ours = headers.get("origin", "").partition("://")[2] == headers.get("host")
    if not ours:
        raise ForeignForm(
            "This form came from another site, so nothing was done.",
            fix="Use the console's own page. A proxy in front of it must pass on the Host header.",
        )


async def read_form(request: Request, max_bytes: int) -> FormData:
    # Browsers always give a form's length, and the server holds them to it.
    if "transfer-encoding" in request.headers:
        raise InvalidInput("A form must be sent with its Content-Length.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise LimitExceeded(
            f"The form is larger than the limit of {max_bytes:,} bytes.",
            fix=f"Send less, or raise {setting_of('max_request_bytes')}.",
        )
    try:
        pairs = parse_qsl((await request.body()).decode(), errors="strict")
    except (UnicodeError, ClientDisconnect):
        raise InvalidInput("The form was cut short, or is not UTF-8 text.") from None
    return FormData(list(pairs))


def check_key(form: FormData, session: ConsoleSession | None) -> None:
    given = str(form.get("form_key", ""))
    if session is None or not hmac.compare_digest(given.encode(), session.form_key.encode()):
        raise ForeignForm(
            "This form is from an earlier session, so nothing was done.",
            fix="Reload its page and try again. The console needs cookies.",
        )
