"""Running a command's coroutine, so that Ctrl-C and SIGTERM let it clean up."""

import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from offtake_cli.failure import Interrupted

P = ParamSpec("P")
T = TypeVar("T")

_STOPS = (signal.SIGINT, signal.SIGTERM)


def run_async(work: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """The first signal cancels the work and raises Interrupted; a second one kills the process."""
    import asyncio

    import anyio

    async def cancellable() -> T:
        loop = asyncio.get_running_loop()
        with (
            anyio.CancelScope() as scope,
            _on_stop(lambda: loop.call_soon_threadsafe(scope.cancel)) as received,
        ):
            return await work(*args, **kwargs)
        raise Interrupted(received[0])

    return anyio.run(cancellable)


@contextmanager
def _on_stop(react: Callable[[], object]) -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        for each in _STOPS:
            signal.signal(each, signal.SIG_DFL)
        react()

    # Only the main thread can be given signals.
    stops = _STOPS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in stops}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
