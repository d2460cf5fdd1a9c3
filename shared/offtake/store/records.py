"""Small records in a store, which only the holder of a key can read or change."""

import os
from typing import TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from offtake.model.base import Model
from offtake.store.manifests import read_record
from offtake.store.port import Store, write_all

M = TypeVar("M", bound=Model)

_NONCE_BYTES = 12


class SealedRecords:
    def __init__(self, store: Store, secret: bytes) -> None:
        self._store = store
        self._cipher = AESGCM(secret)

    async def write(self, key: str, record: Model) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, record.model_dump_json().encode(), key.encode())
        await write_all(self._store, key, nonce + sealed)

    async def read(self, key: str, model: type[M]) -> M | None:
        """None if it is missing, was altered, or is sealed under another secret."""
        data = await read_record(self._store.read, key) or b""
        try:
            nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return model.model_validate_json(self._cipher.decrypt(nonce, sealed, key.encode()))
        except (InvalidTag, ValueError):
            return None
