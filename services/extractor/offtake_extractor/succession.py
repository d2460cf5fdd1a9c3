"""Going from one small job to the next that waits for the same connection, on one login.

The slot passes straight on, in the change that ends each read. So a kept login always has a slot,
and serves one tenant and one revision of its connection. It serves only jobs that were admitted
before it was made, so a job sees any password, right or address that was changed before it.
"""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from offtake.engine.lanes import Lanes
from offtake.engine.ports import ResettableLane
from offtake.model.errors import OfftakeError
from offtake.pipeline.runtime import persist
from offtake_extractor.attempt import Attempt

# Reads the attempt's task. True if the attempt has turned to another.
ReadOne = Callable[[], Awaitable[bool]]


async def job_after_job(attempt: Attempt, read_one: ReadOne) -> None:
    # A lone job logs in as its connector likes, and pays nothing for a lane.
    if not await read_one():
        return
    lanes = await persist(
        partial(attempt.platform.engine.lanes, attempt.tenant, attempt.config_name)
    )
    if lanes and getattr(lanes.connector, "lanes_reset", False):
        on_one_login = partial(_on_one_login, attempt, lanes, read_one)
        read_one = partial(attempt.take, attempt.tenant, on_one_login)
    while await read_one():
        pass


async def _on_one_login(attempt: Attempt, lanes: Lanes, read_one: ReadOne) -> bool:
    made_at = time.time()
    async with lanes.open() as lane:
        while await read_one():
            if attempt.job.created_at >= made_at:
                return True
            try:
                await cast(ResettableLane, lane).reset()
            except OfftakeError:
                return True  # the next job gets a new login, and does not fail for this one
    return False
