"""/v1/keys"""

from typing import Any

from fastapi import APIRouter, Response

from offtake.keys import Keyring
from offtake.web.api import Tenant

_PEM = "application/x-pem-file"


def router(keys: Keyring) -> APIRouter:
    routes = APIRouter(tags=["keys"])
    content: dict[str, Any] = {_PEM: {}}

    @routes.get("/v1/keys", response_class=Response, responses={200: {"content": content}})
    async def get_keys(tenant: Tenant) -> Response:
        """The public keys that check the tenant's manifests, and events, for `--key`."""
        return Response(keys.public(tenant).pem(), media_type=_PEM)

    return routes
