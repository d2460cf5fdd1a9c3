"""A result that already exists, into a sink."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import anyio

from offtake.engine.ports import Sink
from offtake.model.manifest import Blob, Manifest


async def copy_result(
    manifest: Manifest,
    read: Callable[[Blob], AsyncGenerator[bytes]],
    sink: Sink,
    signature: bytes | None,
) -> None:
    """All of its tables, or none."""
    try:
        for entry in manifest.objects:
            async with sink.open(entry.path) as out, aclosing(read(entry)) as pieces:
                async for piece in pieces:
                    await out.write(piece)
        await commit_copy(manifest, sink, signature)
    except BaseException:
        with anyio.CancelScope(shield=True):
            await sink.abort()
        raise


async def commit_copy(manifest: Manifest, sink: Sink, signature: bytes | None) -> None:
    """A sink that can sign, and has no key, gets the `signature`."""
    if signature and hasattr(sink, "sign") and sink.sign is None:
        sink.sign = lambda data: signature
        try:
            await sink.commit(manifest)
        finally:
            sink.sign = None  # it is of this manifest alone
    else:
        await sink.commit(manifest)
