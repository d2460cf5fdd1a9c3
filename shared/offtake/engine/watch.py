"""How a caller follows a job whose size is known only once it is planned."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from offtake.engine.runner import OnProgress

# Entered with the number of a job's outputs, for as long as they are read and committed.
Watch = Callable[[int], AbstractContextManager[OnProgress | None]]
# Given a sentence for the user, as before a wait that may take a minute.
OnWait = Callable[[str], None]


def watching(on_progress: OnProgress | None) -> Watch:
    return lambda outputs: nullcontext(on_progress)


unwatched = watching(None)
