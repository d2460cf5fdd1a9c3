"""Tenants from JWTs. The key decides the algorithm; a token never does."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import anyio
import httpx
import jwt
import structlog
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from offtake.model.errors import InvalidInput, Unavailable
from offtake.model.ids import check_tenant_id
from offtake.pipeline.caller import CALLER
from offtake.web.auth import Authenticate, Unauthenticated

LEEWAY_SECONDS = 30
# How long a key set is used, and the least time between fetches, which any caller can cause.
KEEP_SECONDS = 300
RETRY_SECONDS = 10
# While the provider is down its keys stay good for this long, since it may have withdrawn one.
STALE_SECONDS = 3600

_MIN_SECRET_BYTES = 32
_MAX_CALLER = 255  # OpenID Connect's limit on `sub`
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}

log = structlog.get_logger()


@dataclass(frozen=True)
class TokenClaims:
    """What a token must say, and where. Identity providers differ in where."""

    issuer: str
    audience: str
    audience_claim: str = "aud"  # or "none", where tokens have no audience
    tenant_claim: str = "tenantId"

    def of(self, tenant: str) -> dict[str, Any]:
        claim = "aud" if self.audience_claim == "none" else self.audience_claim
        return {self.tenant_claim: tenant, "iss": self.issuer, claim: self.audience}

    def are_for_us(self, claims: dict[str, Any]) -> bool:
        if self.audience_claim == "none":
            # A token that does name an audience is still meant for that one alone.
            named = claims.get("aud", self.audience)
        else:
            named = _claim(claims, self.audience_claim)
        return self.audience in (named if isinstance(named, list) else [named])


def _claim(claims: Any, name: str) -> Any:
    """By its whole name, which may be a URL, or else by dots through nested objects."""
    for key in [name] if name in claims else name.split("."):
        claims = claims.get(key) if isinstance(claims, dict) else None
    return claims


@dataclass(frozen=True)
class Key:
    algorithm: str
    verifying: Any = field(repr=False)
    signing: Any = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """A public or a private key in PEM, or a shared secret."""
        data = text.strip().encode()
        with suppress(ValueError, TypeError, UnsupportedAlgorithm, jwt.InvalidKeyError):
            if b"PRIVATE KEY-----" in data:
                private = serialization.load_pem_private_key(data, None)
                return cls(_algorithm(private.public_key()), private.public_key(), private)
            if b"-----BEGIN" in data:
                public = serialization.load_pem_public_key(data)
                return cls(_algorithm(public), public)
            if len(data) >= _MIN_SECRET_BYTES and not data.startswith((b"{", b"MI")):
                # PyJWT refuses the other forms of a public key, which anyone could sign with.
                jwt.get_algorithm_by_name("HS256").prepare_key(data)
                return cls("HS256", data, data)
        raise InvalidInput(
            "OFFTAKE_JWT_KEY is not a key that can check tokens.",
            fix="Give an RSA (2,048 bits or more), EC or Ed25519 key in PEM, or a random secret"
            f" of {_MIN_SECRET_BYTES} characters or more, such as `openssl rand -hex 32` prints.",
        )

    async def find(self, key_id: object) -> "Key":
        return self

    def issue(self, tenant: str, claims: TokenClaims, seconds: float, sub: str = "") -> str:
        own = {"exp": int(time.time() + seconds)} | ({"sub": sub} if sub else {})
        return jwt.encode(claims.of(tenant) | own, self.signing, self.algorithm)


def _algorithm(key: object) -> str:
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
        return "RS256"
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return _CURVES[key.curve.name]
    if isinstance(key, ed25519.Ed25519PublicKey):
        return "EdDSA"
    raise ValueError


class KeySet:
    """An identity provider's JWKS, fetched when first needed and when it is old or lacks a key."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[tuple[object, Key]] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = anyio.Lock()

    async def find(self, key_id: object) -> Key | None:
        due = self._age > KEEP_SECONDS and not self._fetching.locked()
        if due or self._age > STALE_SECONDS or self._key(key_id) is None:
            async with self._fetching:
                if time.monotonic() - self._tried_at > RETRY_SECONDS:
                    await self._fetch()
                    self._tried_at = time.monotonic()
        if self._age > STALE_SECONDS:
            raise Unavailable("The keys at OFFTAKE_JWT_JWKS_URL cannot be fetched.")
        return self._key(key_id)

    @property
    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _key(self, key_id: object) -> Key | None:
        found = [key for name, key in self._keys if key_id in (None, name)]
        return found[0] if len(found) == 1 else None

    async def _fetch(self) -> None:
        try:
            with anyio.fail_after(5):
                async with httpx.AsyncClient() as http:
                    listed = (await http.get(self._url)).raise_for_status().json()["keys"]
            # A published secret would let anyone sign, so only public keys count.
            usable = [k for k in listed if k["kty"] != "oct" and k.get("use", "sig") == "sig"]
            self._keys = [
                (key.key_id, Key(key.algorithm_name, key.key)) for key in jwt.PyJWKSet(usable).keys
            ]
            self._fetched_at = time.monotonic()
        except (httpx.HTTPError, jwt.PyJWTError, OSError, ValueError, KeyError, TypeError) as error:
            log.warning("the JWKS cannot be fetched", error=type(error).__name__)


def by_jwt(
    find_key: Callable[[object], Awaitable[Key | None]], wanted: TokenClaims
) -> Authenticate:
    async def authenticate(token: str) -> str:
        try:
            key = await find_key(jwt.get_unverified_header(token).get("kid"))
            if key is None:
                raise jwt.InvalidKeyError
            claims = jwt.decode(
                token,
                key.verifying,
                [key.algorithm],
                {"require": ["exp"], "verify_aud": False},
                issuer=wanted.issuer,
                leeway=LEEWAY_SECONDS,
            )
            if not wanted.are_for_us(claims):
                raise jwt.InvalidAudienceError
        except jwt.ExpiredSignatureError:
            raise Unauthenticated("The token has expired.", fix="Get a new one.") from None
        except (jwt.PyJWTError, RecursionError):
            raise Unauthenticated(
                "The token is not valid.",
                fix="Send a JWT with an expiry, and the key, issuer and audience of this service.",
            ) from None
        tenant = _claim(claims, wanted.tenant_claim)
        check_tenant_id(tenant)
        # JSON can spell half of a surrogate pair, which no event could hold.
        CALLER.set(claims.get("sub", "")[:_MAX_CALLER].encode(errors="replace").decode() or None)
        return str(tenant)

    return authenticate
