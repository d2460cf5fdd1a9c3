"""The encryption of one object, as a stream."""

import hmac
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA512
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from offtake.engine.ports import Writer
from offtake.keys import Keyring

# Cobblestone-256 (c2sp.org/chunked-encryption) is a salt, a commitment to the key, and chunks.
_LABEL = b"c2sp.org/chunked-encryption@v1+AEAD_AES_256_GCM\0"
_SALT, _HEADER, _CHUNK, _SEALED_CHUNK = 24, 56, 16_384, 16_400


@dataclass(frozen=True)
class _Encrypting:
    encryptor: Cobblestone256Encryptor
    inner: Writer

    async def write(self, data: bytes) -> None:
        await self.inner.write(self.encryptor.update(data))


class Seal:
    """It opens only for the same tenant, job and path, so no object can stand in for another."""

    def __init__(self, keys: Keyring, version: int, tenant: str, job_id: str, path: str) -> None:
        self._key = keys.derive(version, "results", tenant)
        self._context = f"{tenant}/{job_id}/{path}".encode()

    @asynccontextmanager
    async def sealing(self, target: Writer) -> AsyncIterator[Writer]:
        encryptor = Cobblestone256Encryptor(self._key, self._context)
        yield _Encrypting(encryptor, target)
        await target.write(encryptor.finalize())

    async def opened(
        self, pieces: AsyncIterator[bytes], broken: Exception
    ) -> AsyncGenerator[bytes]:
        """Raises `broken` for bytes that were altered, cut short or sealed for another."""
        decryptor = Cobblestone256Decryptor(self._key, self._context)
        try:
            async for piece in pieces:
                yield decryptor.update(piece)
            yield decryptor.finalize()
        except InvalidTag:
            raise broken from None

    async def opened_span(
        self, read: Callable[[range], AsyncGenerator[bytes]], span: range, broken: Exception
    ) -> AsyncGenerator[bytes]:
        """A span of the plain bytes, from only the chunks that hold it.

        The format allows this, but the library's decryptor can start only at the first chunk.
        """
        header = b"".join([piece async for piece in read(range(_HEADER))])
        keys = HKDFExpand(SHA512(), 76, _LABEL + header[:_SALT] + self._context).derive(self._key)
        cipher, base_nonce, commitment = AESGCM(keys[:32]), int.from_bytes(keys[32:44]), keys[44:]
        if not hmac.compare_digest(commitment, header[_SALT:]):
            raise broken
        number, end = span.start // _CHUNK, (span.stop - 1) // _CHUNK + 1

        def opened(chunks: bytes) -> bytes:
            nonlocal number
            at, plain = number * _CHUNK, []
            for start in range(0, len(chunks), _SEALED_CHUNK):
                nonce = (base_nonce ^ number).to_bytes(12)
                plain.append(cipher.decrypt(nonce, chunks[start : start + _SEALED_CHUNK], None))
                number += 1
            return b"".join(plain)[max(span.start - at, 0) : max(span.stop - at, 0)]

        held = b""
        stored = range(_HEADER + number * _SEALED_CHUNK, _HEADER + end * _SEALED_CHUNK)
        try:
            async with aclosing(read(stored)) as pieces:
                async for piece in pieces:
                    held += piece
                    whole = len(held) - len(held) % _SEALED_CHUNK
                    yield opened(held[:whole])
                    held = held[whole:]
            yield opened(held)  # the object's last chunk is shorter
        except InvalidTag:
            raise broken from None
