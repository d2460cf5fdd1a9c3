"""/v1/callback-secret"""

from fastapi import APIRouter, Response

from offtake.pipeline.callbacks import replace_signing_secret, signing_secret
from offtake.pipeline.platform import Platform
from offtake.web.api import Tenant
from offtake.web.documents import CallbackSecret
from offtake.web.replies import reply


def router(platform: Platform) -> APIRouter:
    routes = APIRouter(tags=["callbacks"])

    @routes.get("/v1/callback-secret", response_model=CallbackSecret)
    async def get_callback_secret(tenant: Tenant) -> Response:
        """The secret that signs this tenant's callbacks."""
        return reply(CallbackSecret(secret=(await signing_secret(platform, tenant)).text))

    @routes.post("/v1/callback-secret", response_model=CallbackSecret)
    async def rotate_callback_secret(tenant: Tenant) -> Response:
        """Make a new one. For a day, the old one signs too."""
        return reply(CallbackSecret(secret=(await replace_signing_secret(platform, tenant)).text))

    return routes
