"""Signing a manifest and checking its signature, for results and lakes alike."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

# Most runs sign nothing, and cryptography is slow to import.
if TYPE_CHECKING:
    from offtake.signatures import PublicKeys

# From a manifest's exact bytes to their raw Ed25519 signature.
Sign = Callable[[bytes], bytes]
# The path of a PEM file, or its text.
Pem = str | os.PathLike[str]


def signer(key: Pem | Sign | None) -> Sign | None:
    if key is None or callable(key):
        return key
    from offtake.signatures import SigningKey

    return SigningKey.load(key)


def users_signer(key: Pem | Sign | None) -> Sign | None:
    """For the commands and the blocking calls, which follow the environment."""
    return signer((os.environ.get("OFFTAKE_SIGNING_KEY") or None) if key is None else key)


def public_keys(key: Pem | Sequence[Pem] | None) -> "PublicKeys | None":
    if key is None:
        return None
    from offtake.signatures import PublicKeys

    return PublicKeys.load(*([key] if isinstance(key, str | os.PathLike) else key))


def signature_fault(keys: "PublicKeys", manifest: bytes, signature: bytes | None) -> str | None:
    if signature is None:
        return "It is missing."
    if keys.verifies(manifest, signature):
        return None
    return "It is not this key's signature of the manifest."
