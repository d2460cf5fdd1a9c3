import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any


async def eventually(condition: Callable[[], Any], timeout: float = 10, pause: float = 0.02) -> Any:
    """Call `condition`, plain or async, until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {result!r} after {timeout} s")
        await asyncio.sleep(pause)
