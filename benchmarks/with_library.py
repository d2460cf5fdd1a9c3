"""Run `job.json` through the library: into the folder `out`, or with `arrow` as batches.

A number after `arrow` is its `connections`.
"""

import asyncio
import json
import sys
from pathlib import Path

import offtake


async def main(how: str, connections: str = "1") -> None:
    job = json.loads(Path("job.json").read_text())
    [connection] = job.pop("connections")
    async with offtake.Engine(limits=offtake.Limits().for_large_work()) as engine:
        await engine.connections.create("default", connection)
        if how == "folder":
            await engine.extract("default", job, sink=offtake.FolderSink("out"))
            return
        import pyarrow as pa  # here, so that a folder's time has only the imports that it needs

        with pa.ipc.new_stream("ids.arrows", pa.schema({"id": pa.int64()})) as ids:
            async for batch in engine.arrow("default", job, connections=int(connections)):
                ids.write(pa.record_batch({"id": batch["id"]}))


asyncio.run(main(*sys.argv[1:]))
