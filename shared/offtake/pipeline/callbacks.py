"""A job's callbacks: what is kept for them, and their signature, as Standard Webhooks has it.

A callback is written with its job, and given the final event in the transaction that ends the job.
So a crash can repeat it but never lose it. The planner's courier sends it.
"""

import base64
import hmac
import os
import time
from urllib.parse import urlsplit

import msgspec
from pydantic import SecretStr

from offtake.catalog.callbacks import SECRET_OWNER, Callback, callback_owner
from offtake.keys import Sealed
from offtake.pipeline.change import Change
from offtake.pipeline.platform import Platform

# For this long after a new secret is made, the old one signs too.
OVERLAP_SECONDS = 86_400


async def expect_callbacks(change: Change, job_id: str, *given: SecretStr | None) -> bool:
    """Whether there are any."""
    keys, tenant = change.platform.keys, change.tenant
    urls = dict.fromkeys(url.get_secret_value() for url in given if url)
    for position, url in enumerate(urls):
        callback_id = f"{job_id}.{position}"
        sealed = keys.seal(tenant, callback_owner(callback_id), url.encode())
        receiver = keys.derive(keys.current, "requests", tenant, "receiver", urlsplit(url).netloc)
        callback = Callback(
            id=callback_id,
            job_id=job_id,
            key_version=sealed.key_version,
            sealed=sealed.data,
            receiver=receiver[:8].hex(),
        )
        await change.session.callbacks.add(callback)
    return bool(urls)


class SigningSecret(msgspec.Struct, frozen=True):
    """Random and sealed, not derived, so that rotating the master keys leaves it as it is."""

    current: bytes = msgspec.field(default_factory=lambda: os.urandom(32))
    previous: bytes = b""
    previous_until: float = 0

    @property
    def text(self) -> str:
        return f"whsec_{base64.b64encode(self.current).decode()}"

    def headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now = int(time.time())
        keys = [self.current, self.previous] if now < self.previous_until else [self.current]
        signed = f"{message_id}.{now}.".encode() + body
        signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
        return {
            "webhook-id": message_id,
            "webhook-timestamp": str(now),
            "webhook-signature": " ".join(f"v1,{each}" for each in signatures),
        }


async def signing_secret(platform: Platform, tenant: str) -> SigningSecret:
    catalog = await platform.catalogs.of(tenant)
    while True:
        async with catalog.read() as session:
            if sealed := await session.callbacks.secret():
                return _opened(platform, tenant, sealed)
        async with catalog.write() as session:
            await session.callbacks.add_secret(_sealed(platform, tenant, SigningSecret()))


async def replace_signing_secret(platform: Platform, tenant: str) -> SigningSecret:
    old = await signing_secret(platform, tenant)
    new = SigningSecret(previous=old.current, previous_until=time.time() + OVERLAP_SECONDS)
    async with (await platform.catalogs.of(tenant)).write() as session:
        await session.callbacks.replace_secret(_sealed(platform, tenant, new))
    return new


def _sealed(platform: Platform, tenant: str, secret: SigningSecret) -> Sealed:
    return platform.keys.seal(tenant, SECRET_OWNER, msgspec.json.encode(secret))


def _opened(platform: Platform, tenant: str, sealed: Sealed) -> SigningSecret:
    document = platform.keys.unseal(tenant, SECRET_OWNER, sealed)
    return msgspec.json.decode(document, type=SigningSecret)
