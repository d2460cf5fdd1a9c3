"""Reading back what has landed, by its manifests."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from offtake.destinations.bronze import Landing
from offtake.formats.compression import Decompressor
from offtake.model.errors import Corrupt
from offtake.model.manifest import TableObject
from offtake.store.objects import Altered


async def landed_blocks(
    landing: Landing, output: str, numbers: Iterable[int]
) -> AsyncGenerator[bytes]:
    """One table as whole lines, oldest first. Raises Corrupt for a missing or altered file."""
    for number in numbers:
        manifest = await landing.chain.stored(number)
        if manifest is None:
            raise Corrupt(f"The manifest of sync number {number:,} is missing from the store.")
        for entry in manifest.objects:
            if entry.table != output:
                continue
            published = entry.model_copy(update={"key": entry.path})
            pieces = landing.read(published, manifest.sync_id, manifest.key_version)
            lines_of = _from_ndjson
            if entry.encoding.is_typed:  # only then is pyarrow worth loading
                from offtake.sync.parquet_lines import parquet_lines

                lines_of = parquet_lines
            async with aclosing(pieces), aclosing(lines_of(published, pieces)) as blocks:
                async for block in blocks:
                    yield block


async def _from_ndjson(entry: TableObject, pieces: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    compression, rest = entry.encoding.compression, list[bytes]()
    stream = None if compression == "none" else Decompressor(compression)
    async for stored in pieces:
        try:
            for piece in stream.pieces(stored) if stream else [stored]:
                lines, newline, tail = piece.rpartition(b"\n")
                if newline:
                    yield b"".join([*rest, lines, newline])
                    rest.clear()
                rest.append(tail)
        except ValueError:
            raise Altered(entry, "It does not decompress.") from None
