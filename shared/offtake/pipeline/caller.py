"""Who asked for the work in hand."""

from contextvars import ContextVar

# Set by whatever checks a request's token, and so unset in work that no caller is waiting for.
CALLER: ContextVar[str | None] = ContextVar("caller", default=None)
