"""Ed25519 keys. Unlike an HMAC's, the key that checks cannot sign, so an outsider can hold it."""

import base64
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from offtake.model.errors import InvalidInput

_MAX_FILE_BYTES = 1 << 20
# openssl passes over text outside a block, so the line above one can say what it is for.
_BLOCK = re.compile(
    r"(?:, key version ([0-9]{1,9})\s+)?(-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----)"
)
_PAIR = "`offtake keys pair NAME` makes NAME.pem, which signs, and NAME.pub.pem, which checks."


class SigningKey:
    """Called with bytes, it gives their signature."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key

    @classmethod
    def generate(cls) -> Self:
        return cls(Ed25519PrivateKey.generate())

    @classmethod
    def from_seed(cls, seed: bytes) -> Self:
        return cls(Ed25519PrivateKey.from_private_bytes(seed))

    @classmethod
    def load(cls, given: str | os.PathLike[str]) -> Self:
        """From a PEM file's path, or its text."""
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            key = pem.load_pem_private_key(_text(given, "signing key").encode(), None)
            if isinstance(key, Ed25519PrivateKey):
                return cls(key)
        raise InvalidInput(
            "The signing key is not an Ed25519 private key in PEM, with no passphrase.", fix=_PAIR
        )

    def __call__(self, data: bytes) -> bytes:
        return self._key.sign(data)

    def private_pem(self) -> str:
        form = pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
        return self._key.private_bytes(*form).decode()

    def public(self, version: int | None = None, use: str | None = None) -> "PublicKey":
        return PublicKey(self._key.public_key(), version, use)


@dataclass(frozen=True)
class PublicKey:
    key: Ed25519PublicKey
    # Of a service's key: the master key that it comes from, and what it checks.
    version: int | None = None
    use: str | None = None

    def pem(self) -> str:
        label = f"Checks {self.use}, key version {self.version}\n" if self.use else ""
        form = pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo
        return label + self.key.public_bytes(*form).decode()

    def verifies(self, data: bytes, signature: bytes) -> bool:
        try:
            self.key.verify(signature, data)
        except InvalidSignature:
            return False
        return True


class PublicKeys:
    """A signature by any one of them will do, so that a signer can change its key."""

    def __init__(self, keys: Iterable[PublicKey]) -> None:
        self._keys = tuple(keys)

    @classmethod
    def load(cls, *given: str | os.PathLike[str]) -> Self:
        """From PEM files' paths, or their text. Each may hold several keys."""
        return cls(key for each in given for key in _public_keys(_text(each, "public key")))

    def pem(self) -> str:
        return "".join(key.pem() for key in self._keys)

    def has(self, version: int) -> bool:
        return any(key.version in (None, version) for key in self._keys)

    def verifies(self, data: bytes, signature: bytes, version: int | None = None) -> bool:
        keys = (key for key in self._keys if version is None or key.version in (None, version))
        return any(key.verifies(data, signature) for key in keys)


def to_text(signature: bytes) -> str:
    return base64.b64encode(signature).decode()


def from_text(text: str) -> bytes:
    """Text that is not base64 gives a signature that nothing verifies."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""


def _public_keys(text: str) -> list[PublicKey]:
    found, blocks = [], _BLOCK.findall(text)
    for version, block in blocks:
        with suppress(ValueError, UnsupportedAlgorithm):
            if isinstance(key := pem.load_pem_public_key(block.encode()), Ed25519PublicKey):
                found.append(PublicKey(key, int(version) if version else None))
    if not found or len(found) < len(blocks):
        raise InvalidInput(
            "The key to check with is not an Ed25519 public key in PEM.",
            fix=f"{_PAIR} `offtake keys public` prints a service's.",
        )
    return found


def _text(given: str | os.PathLike[str], what: str) -> str:
    if isinstance(given, str) and "-----BEGIN" in given:
        return given
    try:
        with Path(os.path.expanduser(given)).open("rb") as file:  # noqa: PTH111 - `~name` is a name
            return file.read(_MAX_FILE_BYTES).decode(errors="replace")
    except OSError as error:
        # Not named: what was given for a path may be the key itself, in another form.
        raise InvalidInput(
            f"The file of the {what} cannot be read: {error.strerror}.",
            fix="Give the path of a PEM file.",
        ) from None
