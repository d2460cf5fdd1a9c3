"""The keys of `land.catalog`."""

import re
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from offtake.model.base import Model
from offtake.model.connection import Text
from offtake.sources.secrets import SECRET_NAME

_PORTS = {"http": 80, "https": 443}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Errors and manifests quote it, so it has no part that could hold a secret.
_URL = re.compile(r"https?://([\w.-]{1,253}|\[[\da-fA-F:]+\])(:\d+)?(/[\w.~%:/-]{0,500})?", re.A)


def _url(url: str) -> str:
    with suppress(ValueError):
        if _URL.fullmatch(url) and urlsplit(url).port != 0:
            return url
    raise ValueError("Give an http:// or https:// URL, with no user, password or query.")


def _secret_name(name: str) -> str:
    if not SECRET_NAME.fullmatch(name):
        raise ValueError("Give a secret's name, in A-Z a-z 0-9 . _ -, and not its value.")
    return name


class CatalogKeys(Model):
    uri: Annotated[str, AfterValidator(_url)] = Field(
        description="Of an Iceberg REST catalog, without /v1."
    )
    warehouse: Text | None = Field(None, description="As the catalog names it, if it has several.")
    secret_ref: Annotated[str, AfterValidator(_secret_name)] | None = Field(
        None, description="The secret that holds a bearer token, or the client's secret."
    )
    client_id: Text | None = Field(None, description="Log in with OAuth client credentials.")
    token_url: Annotated[str, AfterValidator(_url)] | None = Field(
        None, description="By default, <uri>/v1/oauth/tokens."
    )
    scope: Text | None = Field(None, description="By default, catalog.")

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if (self.token_url or self.scope) and not self.client_id:
            raise ValueError("`tokenUrl` and `scope` need a `clientId`.")
        if self.client_id and not self.secret_ref:
            raise ValueError("A `clientId` needs a `secretRef`.")
        for url in map(urlsplit, self._urls if self.secret_ref else ()):
            if url.scheme != "https" and url.hostname not in _LOOPBACK:
                raise ValueError("Use https://, or anyone on the way could read the secret.")
        return self

    @property
    def root(self) -> str:
        return f"{self.uri.rstrip('/')}/v1"

    @property
    def address(self) -> str:
        """What tells one catalog from another."""
        return self.uri.rstrip("/") + (f" ({self.warehouse})" if self.warehouse else "")

    def secret_hosts(self) -> list[str]:
        urls = map(urlsplit, self._urls)
        return [f"{url.scheme}://{url.hostname}:{url.port or _PORTS[url.scheme]}" for url in urls]

    @property
    def _urls(self) -> list[str]:
        return [self.uri, *filter(None, [self.token_url])]
