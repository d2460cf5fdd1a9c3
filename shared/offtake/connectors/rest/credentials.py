"""The `auth` block of a REST connection."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator
from pydantic.alias_generators import to_camel

from offtake.connectors.rest.checks import (
    BAD_HEADER_NAME,
    CONTROL,
    HEADER_NAME,
    Hidden,
    Url,
    chosen_by,
    hidden,
    refuse,
)
from offtake.model.base import Model
from offtake.model.connection import Secret, Text
from offtake.model.errors import Problem

_GRANT_NEEDS = {
    "client_credentials": ("client_id", "client_secret"),
    "password": ("username", "password"),
    "refresh_token": ("refresh_token",),
}


def _one_line(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not text or CONTROL.search(text):
        raise ValueError("This must be one line of text, and not empty.")
    return secret


Token = Annotated[Secret, AfterValidator(_one_line)]


class NoAuth(Model):
    type: Literal["none"] = "none"


class Bearer(Model):
    type: Literal["bearer"] = "bearer"
    token: Token


class ApiKey(Model):
    type: Literal["apiKey"] = "apiKey"
    name: Text
    value: Token
    place: Literal["header", "query"] = Field("header", alias="in")

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.place == "header" and not HEADER_NAME.fullmatch(self.name):
            refuse([Problem(("name",), BAD_HEADER_NAME)])
        return self


class Basic(Model):
    type: Literal["basic"] = "basic"
    # Many APIs take their key as the user name.
    username: Secret
    password: Secret = SecretStr("")


class Digest(Model):
    type: Literal["digest"] = "digest"
    username: Text
    password: Secret


class OAuth2(Model):
    type: Literal["oauth2"] = "oauth2"
    grant: Literal["client_credentials", "password", "refresh_token"] = "client_credentials"
    token_url: Url = Field(repr=False)
    client_id: Text | None = None
    client_secret: Secret | None = None
    client_auth: Literal["body", "basic"] = Field(
        "body", description="Where the client's id and secret go in a token request."
    )
    username: Text | None = None
    password: Secret | None = None
    refresh_token: Secret | None = None
    scope: Text | None = Field(None, description="Scopes, separated by spaces.")
    params: Hidden = hidden()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        refuse(
            Problem((to_camel(name),), f"This key is required by the {self.grant} grant.")
            for name in _GRANT_NEEDS[self.grant]
            if getattr(self, name) is None
        )
        return self


Auth = Annotated[
    NoAuth | Bearer | ApiKey | Basic | Digest | OAuth2,
    chosen_by("type", NoAuth, Bearer, ApiKey, Basic, Digest, OAuth2),
]
