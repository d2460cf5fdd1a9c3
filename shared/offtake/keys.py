"""Master keys, and the keys derived from them for each purpose and tenant."""

import base64
import hmac
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from offtake.model.errors import Corrupt, InvalidInput, UnknownKey
from offtake.signatures import PublicKeys, SigningKey

Purpose = Literal["secrets", "requests", "chunks", "results", "verification", "manifests", "events"]

KEY_BYTES = 32
_NONCE_BYTES = 12
_ENTRY = re.compile(r"([1-9][0-9]{0,8}):([A-Za-z0-9+/]{43}=)")


def generate_key(version: int = 1) -> str:
    """One entry for OFFTAKE_KEYS."""
    return f"{version}:{base64.b64encode(os.urandom(KEY_BYTES)).decode()}"


@dataclass(frozen=True)
class Sealed:
    key_version: int
    data: bytes


class Keyring:
    """The first key writes; all of them read."""

    def __init__(self, masters: Mapping[int, bytes]) -> None:
        self._masters = dict(masters)
        self.versions = tuple(masters)
        self.current = self.versions[0]
        self._signing: dict[tuple[int, str | None], SigningKey] = {}

    @classmethod
    def parse(cls, text: str) -> Self:
        entries = [_ENTRY.fullmatch(entry.strip()) for entry in text.split(",")]
        masters = {int(entry[1]): base64.b64decode(entry[2]) for entry in entries if entry}
        if len(masters) != len(entries):
            raise InvalidInput(
                "OFFTAKE_KEYS must be a list like 2:<base64>,1:<base64>, of 32-byte keys with"
                " different versions.",
                fix="Make a key with `offtake keys generate`.",
            )
        return cls(masters)

    def derive(self, version: int, purpose: Purpose, tenant: str, *scope: str) -> bytes:
        if version not in self._masters:
            raise UnknownKey(
                f"Key version {version} is needed, and this process does not have it.",
                fix="Add it to OFFTAKE_KEYS.",
            )
        info = "/".join(["offtake", "v1", purpose, tenant, *scope]).encode()
        return HKDF(SHA256(), KEY_BYTES, salt=None, info=info).derive(self._masters[version])

    def seal(self, tenant: str, owner: str, plaintext: bytes) -> Sealed:
        """Encrypt a secret so that it opens only for this tenant and owner."""
        nonce = os.urandom(_NONCE_BYTES)
        cipher = AESGCM(self.derive(self.current, "secrets", tenant))
        return Sealed(self.current, nonce + cipher.encrypt(nonce, plaintext, owner.encode()))

    def unseal(self, tenant: str, owner: str, sealed: Sealed) -> bytes:
        cipher = AESGCM(self.derive(sealed.key_version, "secrets", tenant))
        nonce, ciphertext = sealed.data[:_NONCE_BYTES], sealed.data[_NONCE_BYTES:]
        try:
            return cipher.decrypt(nonce, ciphertext, owner.encode())
        except (InvalidTag, ValueError):
            raise Corrupt(
                f"The sealed {owner} does not open with key version {sealed.key_version}.",
                fix="Check that OFFTAKE_KEYS holds the key that sealed it.",
            ) from None

    def signing_key(self, version: int, tenant: str | None) -> SigningKey:
        """Of a tenant's manifests; or with no tenant, of everyone's events.

        Each tenant has its own, so that none can pass a result of its own off as another's. One
        key checks every event, so that an auditor needs no new key for a new tenant.
        """
        if (version, tenant) not in self._signing:
            purpose: Purpose = "events" if tenant is None else "manifests"
            seed = self.derive(version, purpose, tenant or "")
            self._signing[version, tenant] = SigningKey.from_seed(seed)
        return self._signing[version, tenant]

    def public(self, tenant: str | None) -> PublicKeys:
        """The tenant's newest key comes first, since openssl reads only one."""
        uses = {tenant: f"the manifests of tenant {tenant}", None: "events"}
        return PublicKeys(
            self.signing_key(version, whose).public(version, use)
            for whose, use in uses.items()
            for version in self.versions
        )

    def signer(self, version: int, tenant: str) -> hmac.HMAC:
        return hmac.new(self.derive(version, "verification", tenant), digestmod="sha256")

    def sign(self, version: int, tenant: str, data: bytes) -> str:
        signer = self.signer(version, tenant)
        signer.update(data)
        return signer.hexdigest()

    def verifies(self, version: int, tenant: str, data: bytes, signature: str) -> bool:
        expected = self.sign(version, tenant, data).encode()
        return hmac.compare_digest(expected, signature.encode(errors="replace"))
