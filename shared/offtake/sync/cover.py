"""The state of a table with masks. It is taken from the raw rows, and must say nothing of them."""

import base64
import os
import struct
from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2s

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from offtake.model.errors import Corrupt
from offtake.model.lake import CursorMark
from offtake.model.masks import MaskKey

_NONCE_BYTES = 12
# Shorter values are filled to this, since a number's length says how large it is.
_MARK_BYTES = 48
# One block of AES: a row's position, and enough of its key that no two rows' blocks are alike.
_POSITION = struct.Struct("<d8s")


class Cover:
    def __init__(self, key: MaskKey, *, hides_cursor: bool) -> None:
        self.hides_cursor = hides_cursor
        self._digests = blake2s(key=key.derived("fingerprints"), digest_size=16)
        self._marks = AESGCM(key.derived("marks"))
        self._files = algorithms.AES(key.derived("windows"))
        self._positions = Cipher(algorithms.AES(os.urandom(32)), modes.ECB())

    def digest(self, plain: bytes) -> bytes:
        """With a plain digest of a row, anyone could try guesses at its one masked field."""
        keyed = self._digests.copy()
        keyed.update(plain)
        return keyed.digest()

    def stream(self, nonce: bytes) -> CipherContext:
        """Hides a state file, or shows it again. The manifest's digest vouches for its bytes."""
        return Cipher(self._files, modes.CTR(nonce)).encryptor()

    def hidden(self, positions: Iterable[tuple[float, bytes]]) -> list[bytes]:
        """From each position and its row's key, for a temporary file that only this can read."""
        data = self._positions.encryptor().update(b"".join(_POSITION.pack(*it) for it in positions))
        return [data[at : at + _POSITION.size] for at in range(0, len(data), _POSITION.size)]

    def shown(self, hidden: Iterable[bytes]) -> list[float]:
        data = self._positions.decryptor().update(b"".join(hidden))
        return [position for position, _ in _POSITION.iter_unpack(data)]

    def sealed(self, mark: CursorMark) -> CursorMark:
        if not self.hides_cursor:
            return mark
        value, anchor = self._seal(mark.value), self._seal(mark.anchor)
        floor = mark.floor and self._seal(mark.floor)
        return replace(mark, value=value, anchor=anchor, floor=floor, sealed=True)

    def opened(self, mark: CursorMark) -> CursorMark:
        if not mark.sealed:
            return mark
        value, anchor = self._open(mark.value), self._open(mark.anchor)
        floor = mark.floor and self._open(mark.floor)
        return replace(mark, value=value, anchor=anchor, floor=floor, sealed=False)

    def _seal(self, text: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._marks.encrypt(nonce, text.encode().ljust(_MARK_BYTES, b"\0"), None)
        return base64.b64encode(nonce + sealed).decode()

    def _open(self, text: str) -> str:
        try:
            data = base64.b64decode(text)
            plain = self._marks.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise Corrupt(
                "A masked cursor in the last manifest was altered.",
                fix="Restore the manifest, or start afresh with --full.",
            ) from None
        return plain.rstrip(b"\0").decode()
