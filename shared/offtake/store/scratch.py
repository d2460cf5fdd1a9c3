"""A temporary file for what may hold values that are to be masked."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from offtake.model.limits import KIB

_BLOCK = 16


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Write each byte once. They are encrypted, under a key that only this process has."""
    with (
        tempfile.TemporaryFile(buffering=0) as file,
        io.BufferedRandom(_Encrypted(file), 64 * KIB) as plain,
    ):
        yield plain


class _Encrypted(io.RawIOBase):
    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._key = algorithms.AES(os.urandom(32))

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()
        data = self._turned(start, self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        return self._file.write(self._turned(self._file.tell(), data))

    def _turned(self, start: int, data: bytes) -> bytes:
        """In counter mode, encrypting and decrypting are the same, and can start anywhere."""
        block, skipped = divmod(start, _BLOCK)
        stream = Cipher(self._key, modes.CTR(block.to_bytes(_BLOCK))).encryptor()
        stream.update(bytes(skipped))
        return stream.update(data)
