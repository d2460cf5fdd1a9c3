"""The writing half: bytes into an object, measured on their way."""

from offtake.engine.background import StreamDigest
from offtake.engine.ports import Writer
from offtake.model.manifest import Reading, TableObject
from offtake.model.plan import Step


class DigestWriter(StreamDigest):
    def __init__(self, inner: Writer) -> None:
        super().__init__()
        self._inner = inner

    async def write(self, data: bytes) -> None:
        await self.update(data)
        await self._inner.write(data)

    def describe(self, step: Step, reading: Reading, rows: int) -> TableObject:
        return TableObject(
            config_name=step.config_name,
            table=step.table,
            part=step.part,
            path=step.path,
            fields=reading.fields,
            row_count=rows,
            skipped=reading.skipped,
            format=step.encoding.format,
            compression=step.encoding.compression,
            types=reading.types,
            consistency=step.consistency,
            masks=reading.masks,
            size_bytes=self.size_bytes,
            sha256=self.sha256,
        )
