"""Who is signed in. It is in a sealed cookie, so any intake can answer any request."""

import base64
import hashlib
import secrets
import time
from contextlib import suppress

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from offtake.keys import Keyring, Sealed
from offtake.model.errors import Corrupt, InvalidInput, UnknownKey

LIFETIME_SECONDS = 12 * 3600

# No tenant's id starts with a dash, so no tenant shares this key.
_SCOPE = "-console"
_FORMAT = "session/1"
# Browsers silently drop a cookie of more than 4,096 bytes.
_MAX_COOKIE_BYTES = 4000


class ConsoleSession(msgspec.Struct, frozen=True, array_like=True):
    token: str = ""  # the caller's, checked again on every request; empty before signing in
    form_key: str = msgspec.field(default_factory=lambda: secrets.token_urlsafe(24))
    started_at: int = msgspec.field(default_factory=lambda: int(time.time()))

    @property
    def id(self) -> str:
        return hashlib.sha256(self.form_key.encode()).hexdigest()


class SessionCookie:
    """Sealed, since a browser also sends it to every other port of the host."""

    def __init__(self, keys: Keyring, name: str) -> None:
        self._keys = keys
        self._name = name

    def read(self, request: Request) -> ConsoleSession | None:
        version, _, data = request.cookies.get(self._name_for(request), "").partition(".")
        with suppress(ValueError, Corrupt, UnknownKey):
            sealed = Sealed(int(version), base64.urlsafe_b64decode(data + "=="))
            session = msgspec.json.decode(
                self._keys.unseal(_SCOPE, _FORMAT, sealed), type=ConsoleSession
            )
            if time.time() - session.started_at < LIFETIME_SECONDS:
                return session
        return None

    def came_with(self, request: Request) -> bool:
        return self._name_for(request) in request.cookies

    def write(self, request: Request, response: Response, session: ConsoleSession) -> None:
        sealed = self._keys.seal(_SCOPE, _FORMAT, msgspec.json.encode(session))
        value = f"{sealed.key_version}.{base64.urlsafe_b64encode(sealed.data).decode().rstrip('=')}"
        if len(value) > _MAX_COOKIE_BYTES:
            raise InvalidInput(
                "The token is too long to keep in a cookie.", fix="Use one with fewer claims."
            )
        # Behind a TLS proxy, only the browser's Origin may say https.
        secure = request.headers.get("origin", request.url.scheme).startswith("https")
        response.set_cookie(
            self._name_for(request), value, secure=secure, httponly=True, samesite="strict"
        )

    def clear(self, request: Request, response: Response) -> None:
        response.delete_cookie(self._name_for(request), httponly=True, samesite="strict")

    def _name_for(self, request: Request) -> str:
        """With the port, so that two consoles on one host do not sign each other out."""
        port = request.headers.get("host", "").rpartition(":")[2]
        return f"{self._name}-{port}" if port.isascii() and port.isdigit() else self._name
