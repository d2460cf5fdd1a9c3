"""Requests to an Iceberg REST catalog.

Only the hosts in the source's file are dialled. A catalog may answer with a redirect, another URI,
a token endpoint or storage credentials. All are ignored: it chooses only how paths are spelled.
"""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import anyio
import httpx

from offtake.connectors.access import Access
from offtake.connectors.rest.wire import HttpWire, Reply
from offtake.destinations.iceberg.catalog import CatalogRefused
from offtake.model.errors import ReadFailed, TlsFailed, TooLarge, Transient, Unavailable
from offtake.sources.model import Secrets
from offtake.sources.rest_catalog import CatalogKeys

# Before each attempt.
PAUSES = (0.0, 0.5, 2.0)
# Between the levels of a namespace, unless the catalog asks for another.
SEPARATOR = "%1F"
_SECONDS = 60
_EXPIRED = (401, 419)
_PREFIX = re.compile(r"[\w.~%:@|+=,/-]{0,500}", re.ASCII)
_SEPARATORS = re.compile(r"(%[0-9A-Fa-f]{2}|[.|:~]){1,4}")
_TOKEN = re.compile(r"[!-~]+")
_ERROR_TYPE = re.compile(r"([A-Z][a-z]+){1,6}Exception")


class CatalogClient:
    def __init__(self, keys: CatalogKeys, secrets: Secrets, access: Access) -> None:
        self._keys = keys
        self._secrets = secrets
        self._access = access
        self._name = f"The Iceberg catalog at {keys.address}"
        self._token: str | None = None
        self._root: str | None = None
        self._separator = SEPARATOR

    async def call(
        self, purpose: str, path: str, body: object = None, *, unless: int = 0
    ) -> dict[str, Any] | None:
        """GET, or POST with a body. None if the status is `unless`.

        It is sent again if its reply is lost, so a POST must be safe to repeat.
        """
        if self._root is None:
            try:
                self._root, self._separator = await self._configured()
            except httpx.InvalidURL:
                raise CatalogRefused(
                    f"A URL of the catalog {self._keys.address} has no valid host.",
                    fix="Check land.catalog's uri and tokenUrl.",
                ) from None
        path = path.replace(SEPARATOR, self._separator)
        reply = await self._send("GET" if body is None else "POST", f"{self._root}/{path}", body)
        return None if reply.status == unless else self._answer(reply, purpose)

    def unreadable(self) -> CatalogRefused:
        return CatalogRefused(
            f"{self._name} gave an answer that the REST specification does not allow.",
            fix="Check land.catalog.uri.",
        )

    async def _configured(self) -> tuple[str, str]:
        keys = self._keys
        url = httpx.URL(f"{keys.root}/config")
        url = url.copy_add_param("warehouse", keys.warehouse) if keys.warehouse else url
        fix = "Check land.catalog's uri, which has no /v1, and its warehouse."
        config = self._answer(await self._send("GET", str(url)), "give its settings", fix)
        with suppress(TypeError, KeyError):
            given = {**config["defaults"], **config["overrides"]}
            prefix, separator = given.get("prefix", ""), given.get("namespace-separator", SEPARATOR)
            climbs = ".." in unquote(prefix)
            if _PREFIX.fullmatch(prefix) and not climbs and _SEPARATORS.fullmatch(separator):
                return f"{keys.root}/{prefix.strip('/')}".rstrip("/"), separator
        raise self.unreadable()

    async def _send(self, method: str, url: str, body: object = None) -> Reply:
        for _ in range(2):
            is_old = self._token is not None
            self._token = self._token or await self._log_in()
            headers = {"authorization": f"Bearer {self._token}"} if self._token else {}
            reply = await self._persist(httpx.Request(method, url, headers=headers, json=body))
            if not (is_old and reply.status in _EXPIRED):
                break
            self._token = None
        return reply

    async def _log_in(self) -> str | None:
        keys = self._keys
        if keys.secret_ref is None:
            return None
        token: object = self._secrets(keys.secret_ref)
        if keys.client_id:
            form = {
                "grant_type": "client_credentials",
                "client_id": keys.client_id,
                "client_secret": token,
                "scope": keys.scope or "catalog",
            }
            url = keys.token_url or f"{keys.root}/oauth/tokens"
            reply = await self._persist(httpx.Request("POST", url, data=form))
            fix = "Check land.catalog's clientId, secretRef, scope and tokenUrl."
            token = self._answer(reply, "give a token", fix).get("access_token")
        if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
            raise CatalogRefused(
                f"The token for {keys.address} is not ASCII text without spaces.",
                fix=f"Check the secret {keys.secret_ref!r}.",
            )
        return token

    async def _persist(self, request: httpx.Request) -> Reply:
        for pause in PAUSES:
            await anyio.sleep(pause)
            wire = HttpWire(self._access, None)
            try:
                reply = await wire.send(request, _SECONDS, "a request")
            except Transient as error:
                cause = error.message
            except TlsFailed as error:
                error.fix = "Check land.catalog.uri. For a private authority, set SSL_CERT_FILE."
                raise
            except (ReadFailed, TooLarge) as error:
                raise CatalogRefused(f"{self._name} cannot be used. {error.message}") from None
            else:
                if reply.status < 500 and reply.status not in (408, 429):
                    return reply
                cause = f"Its status was {reply.status}."
            finally:
                await wire.close()
        raise Unavailable(
            f"{self._name} is not available. {cause}", fix="Check it, and sync again."
        )

    def _answer(self, reply: Reply, purpose: str, fix: str | None = None) -> dict[str, Any]:
        """The catalog's own words could repeat a secret, so an error gives only their type."""
        answer, named = None, ""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            answer = json.loads(reply.body)
            if _ERROR_TYPE.fullmatch(type_ := answer["error"]["type"]):
                named = f", {type_}"
        if reply.status == 200:
            if isinstance(answer, dict):
                return answer
            raise self.unreadable()
        if reply.status in _EXPIRED:
            fix = "Check land.catalog's secretRef, and that its secret has not expired."
        elif reply.status < 400:
            fix = "No redirect is followed. Give the catalog's own URL in land.catalog.uri."
        raise CatalogRefused(
            f"{self._name} would not {purpose} (status {reply.status}{named}).",
            fix=fix
            or "Its log says why. The login must be able to create and change tables, whose"
            " location is in the lake.",
        )
