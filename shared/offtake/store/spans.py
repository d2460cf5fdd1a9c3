"""Reading a span of an object, whose digest is of the whole and so cannot prove it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from offtake.model.errors import NotFound
from offtake.model.limits import MIB
from offtake.model.manifest import Blob
from offtake.store.objects import Altered, Missing
from offtake.store.port import Store
from offtake.store.seal import Seal

_PIECE_BYTES = 4 * MIB


async def read_span(
    store: Store, blob: Blob, seal: Seal | None, span: range
) -> AsyncGenerator[bytes]:
    """Yield exactly those bytes, or raise Corrupt. Only a seal shows that they are unaltered."""
    read, size = partial(_pieces, store, blob.key or blob.path), 0
    broken = Altered(blob, "It does not decrypt.")
    try:
        async with aclosing(seal.opened_span(read, span, broken) if seal else read(span)) as pieces:
            async for piece in pieces:
                if piece:
                    size += len(piece)
                    yield piece
    except NotFound:
        raise Missing(blob) from None
    if size != len(span):
        raise Altered(blob, f"It has fewer than {blob.size_bytes:,} bytes.")


async def _pieces(store: Store, key: str, span: range) -> AsyncGenerator[bytes]:
    for start in span[::_PIECE_BYTES]:
        yield await store.fetch(key, start, min(_PIECE_BYTES, span.stop - start))
