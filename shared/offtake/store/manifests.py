"""The one way to load a manifest, and to sign one and prove it unchanged."""

import hashlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from offtake.documents import json
from offtake.model.errors import Corrupt, NotFound
from offtake.model.limits import MIB
from offtake.model.manifest import Manifest

if TYPE_CHECKING:
    from offtake.keys import Keyring

M = TypeVar("M", bound=Manifest)
# Yields one object in pieces. Raises NotFound.
ReadKey = Callable[[str], AsyncGenerator[bytes]]

MAX_MANIFEST_BYTES = 256 * MIB
FORMAT_VERSIONS = (1, 2)

_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


class UnknownFormat(Corrupt):
    def __init__(self, name: str, version: int) -> None:
        super().__init__(
            f"{name} has formatVersion {version}, which this Offtake does not know.",
            fix="Upgrade Offtake.",
        )


@dataclass(frozen=True)
class ManifestFile(Generic[M]):
    name: str
    manifest: M
    # The HMAC covers every key as it was written, known to `manifest` or not.
    document: dict[str, Any]
    sha256: str

    def hmac(self, keys: "Keyring", version: int, tenant: str) -> str:
        return keys.sign(version, tenant, _signed(self.document))

    def prove(self, keys: "Keyring", tenant: str, announced: str | None = None) -> int:
        """The key version under which its own HMAC matches, or else the `announced` one.

        A manifest that was signed only in an announcement does not name its key.
        """
        own = self.manifest.key_version
        signature = self.manifest.hmac if announced is None else announced
        versions = [own] if own is not None else keys.versions if announced else []
        for version in versions:
            if keys.verifies(version, tenant, _signed(self.document), signature or ""):
                return version
        raise Corrupt(f"{self.name} was altered: its HMAC does not match.")


def parse_manifest(
    data: bytes, name: str, kind: type[M], *, in_part: bool = False
) -> ManifestFile[M]:
    """Raises Corrupt. With `in_part`, keys that `kind` lacks are passed over."""
    try:
        document = json.loads(data)
        version = document.get("formatVersion") if isinstance(document, dict) else None
        if type(version) is int:
            if version not in FORMAT_VERSIONS:
                raise UnknownFormat(name, version)
            manifest = kind.model_validate(document, extra="ignore" if in_part else None)
            return ManifestFile(name, manifest, document, hashlib.sha256(data).hexdigest())
    except _UNREADABLE:
        pass
    raise Corrupt(f"{name} is damaged, or is not a manifest of Offtake's.")


async def load_manifest(
    read: ReadKey, key: str, kind: type[M], *, in_part: bool = False
) -> ManifestFile[M]:
    """Raises NotFound and Corrupt."""
    return parse_manifest(await _read_bounded(read, key), key, kind, in_part=in_part)


def sign_manifest(manifest: M, keys: "Keyring", version: int, *, encrypted: bool) -> M:
    manifest = manifest.model_copy(update={"key_version": version, "encrypted": encrypted})
    hmac = keys.sign(version, manifest.tenant_id, _signed(manifest.document()))
    return manifest.model_copy(update={"hmac": hmac})


async def read_record(read: ReadKey, key: str) -> bytes | None:
    """A manifest or another small file, or None if there is none."""
    try:
        return await _read_bounded(read, key)
    except NotFound:
        return None


async def _read_bounded(read: ReadKey, key: str) -> bytes:
    """One too large to be a manifest is cut short, and so will not parse."""
    data = bytearray()
    async with aclosing(read(key)) as pieces:
        async for piece in pieces:
            data += piece
            if len(data) > MAX_MANIFEST_BYTES:
                break
    return bytes(data)


def _signed(document: dict[str, Any]) -> bytes:
    return json.canonical({name: value for name, value in document.items() if name != "hmac"})
