"""`python -m tests.pipeline.crash_loop FOLDER STAGE JOB...`: the services, started again whenever
they die, until the jobs have ended. The connection `bad` kills them at that stage.

Prints how often they died.
"""

import os
import signal
import sys
from pathlib import Path

import anyio

from offtake.pipeline.kinds.extraction import ExtractionKind
from tests.pipeline.harness import open_pipeline

MOST_STARTS = 12


def poison(stage):
    """Every other job is still in that stage, or reading, when the process dies."""

    def slowed(name):
        real = getattr(ExtractionKind, name)

        async def method(kind, *arguments):
            if "bad" not in kind._job.revisions:
                await anyio.sleep(0.5)
            elif name == stage:
                await anyio.sleep(0.2)
                os.kill(os.getpid(), signal.SIGKILL)
            return await real(kind, *arguments)

        setattr(ExtractionKind, name, method)

    for name in {stage, "read"}:
        slowed(name)


async def serve(folder, job_ids):
    async with open_pipeline(folder) as pipeline, pipeline.roles():
        for job_id in job_ids:
            await pipeline.outcome(job_id)


def main(folder, stage, *job_ids):
    poison(stage)
    for deaths in range(MOST_STARTS):
        if (child := os.fork()) == 0:
            anyio.run(serve, Path(folder), job_ids)
            os._exit(0)
        if os.waitpid(child, 0)[1] == 0:
            sys.exit(print(deaths))
    sys.exit("Every start died.")


if __name__ == "__main__":
    main(*sys.argv[1:])
