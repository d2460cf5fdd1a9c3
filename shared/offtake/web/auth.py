"""From a bearer token to a tenant."""

import hmac
from collections.abc import Awaitable, Callable

from offtake.model.errors import Refused
from offtake.model.ids import DEFAULT_TENANT
from offtake.pipeline.caller import CALLER

# Gives the token's tenant and sets CALLER, or raises Unauthenticated.
Authenticate = Callable[[str], Awaitable[str]]


class Unauthenticated(Refused):
    code = "unauthenticated"


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated(
            "The request has no token.", fix="Send the header `Authorization: Bearer TOKEN`."
        )
    return token.strip()


def by_token(expected: str) -> Authenticate:
    """For a service with one tenant."""

    async def authenticate(token: str) -> str:
        if not hmac.compare_digest(token.encode(), expected.encode()):
            raise Unauthenticated(
                "The token is wrong.",
                fix="Use the service's OFFTAKE_API_TOKEN, or else the file `token` in its home.",
            )
        CALLER.set("api-token")
        return DEFAULT_TENANT

    return authenticate
