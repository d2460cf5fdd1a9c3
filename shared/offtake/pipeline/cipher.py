"""Chunks: zstd, then AES-GCM under a key for one attempt, with the sequence number as nonce."""

from collections.abc import Iterator

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from offtake.keys import Keyring
from offtake.model.errors import StreamLost

# Even bytes that will not compress stay under the bus's limit.
CHUNK_BYTES = 960_000
# An extractor stays within this many chunks of the sink, which reports four times as often.
WINDOW_CHUNKS = 128
REPORT_CHUNKS = WINDOW_CHUNKS // 4


def pieces(data: bytes) -> Iterator[memoryview]:
    """Cut into chunks of about equal size. A row may span several."""
    count = -(-len(data) // CHUNK_BYTES)
    view = memoryview(data)
    for index in range(count):
        yield view[len(data) * index // count : len(data) * (index + 1) // count]


class ChunkCipher:
    def __init__(self, keys: Keyring, key_version: int, tenant: str, stream: str) -> None:
        # A stream's id is random, so no key and nonce come together twice.
        self._cipher = AESGCM(keys.derive(key_version, "chunks", tenant, stream))
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def seal(self, seq: int, data: memoryview) -> bytes:
        return self._cipher.encrypt(seq.to_bytes(12), self._compressor.compress(data), None)

    def open(self, seq: int, sealed: bytes) -> bytes:
        try:
            compressed = self._cipher.decrypt(seq.to_bytes(12), sealed, None)
        except InvalidTag:
            raise StreamLost(f"Chunk {seq} was altered on the bus.") from None
        return self._decompressor.decompress(compressed)
