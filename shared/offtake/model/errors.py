"""Every error Offtake raises, sorted by what happens next.

    OfftakeError
    ├── Refused                 the input is wrong and nothing was done (exit 2)
    │   ├── InvalidInput        ├── NotFound       ├── TenantRefused
    │   ├── InvalidJob          ├── Conflict       ├── AccessRefused
    │   ├── LimitExceeded       └── MissingExtra
    │   └── InvalidQuery        (a ResultGone is a NotFound)
    └── Failed                  the work failed (exit 1)
        ├── Transient           another attempt may succeed
        │   ├── HostNotFound    ├── SourceUnreachable   ├── ReadInterrupted
        │   ├── StreamLost      ├── WorkerLost          ├── SourceFull
        │   └── Unavailable     (the store, the bus or the catalog)
        ├── TlsFailed           ├── LoginRefused        ├── DatabaseNotFound
        ├── ReadFailed          ├── InexactValue        ├── DeadlineExceeded
        ├── WriteFailed         ├── TooLarge            ├── Corrupt
        ├── UnknownKey          ├── Stalled             └── InternalError

Messages reach replies, events and logs, so they never hold a secret, a row, a filter's value or
a query's text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from offtake.model.failure import Failure

Cause = Literal["name", "network", "tls", "login", "database"]


class OfftakeError(Exception):
    code: ClassVar[str] = "error"
    # What a connection test reports, for errors that can end one.
    cause: ClassVar[Cause | None] = None
    # The source's own words, without our secrets. They may hold data, so they go to no log.
    quote: str | None = None

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message} {self.fix}" if self.fix else self.message

    def __reduce__(self) -> tuple[object, ...]:
        # By default unpickling calls `__init__` with the message, which subclasses do not take.
        return type(self).__new__, (type(self), *self.args), vars(self)


class Refused(OfftakeError):
    code = "refused"


@dataclass(frozen=True)
class Problem:
    """One mistake in a document, at a path of keys and list positions."""

    path: tuple[str | int, ...]
    detail: str

    def __str__(self) -> str:
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return f"{where.removeprefix('.')}: {self.detail}" if where else self.detail


class InvalidInput(Refused):
    code = "invalid_input"

    def __init__(
        self, message: str, *, fix: str | None = None, problems: Sequence[Problem] = ()
    ) -> None:
        super().__init__(message, fix=fix)
        self.problems = tuple(problems)

    def __str__(self) -> str:
        return "\n  ".join([super().__str__(), *map(str, self.problems)])


class InvalidJob(Refused):
    code = "invalid_job"

    def __init__(self, failures: Sequence[Failure]) -> None:
        count = len(failures)
        super().__init__(f"The job has {count} problem{'' if count == 1 else 's'}.")
        self.failures = tuple(sorted(failures, key=lambda failure: failure.sort_key))

    def __str__(self) -> str:
        return "\n  ".join([self.message, *map(str, self.failures)])


class InvalidQuery(Refused):
    code = "invalid_query"

    def __init__(self, message: str, *, quote: str | None = None, unknown: str | None = None):
        super().__init__(message)
        self.quote = quote
        self.unknown = unknown  # the table or column that the server could not find


class LimitExceeded(Refused):
    code = "limit_exceeded"


class NotFound(Refused):
    code = "not_found"


class ResultGone(NotFound):
    """It has expired, as it was meant to."""


class Conflict(Refused):
    code = "conflict"


class TenantRefused(Refused):
    code = "tenant_refused"


class AccessRefused(Refused):
    """The host does not let this connection reach that address or file."""

    code = "access_refused"
    cause = "network"


class MissingExtra(Refused):
    code = "missing_extra"


class Failed(OfftakeError):
    code = "failed"


class Transient(Failed):
    code = "transient"


class HostNotFound(Transient):
    code = "host_not_found"
    cause = "name"


class SourceUnreachable(Transient):
    code = "source_unreachable"
    cause = "network"


class SourceFull(SourceUnreachable):
    """The login was turned away for want of a free connection, so it may wait for one of ours."""

    def __init__(self, config_name: str, server: str) -> None:
        super().__init__(
            f"{server} has too many connections, in all or for this login.",
            fix="Close other sessions, or raise the server's or the login's connection limit.",
        )
        self.config_name = config_name


class ReadInterrupted(Transient):
    code = "read_interrupted"
    cause = "network"


class Unavailable(Transient):
    code = "unavailable"


class StreamLost(Transient):
    code = "stream_lost"


class WorkerLost(Transient):
    code = "worker_lost"


class TlsFailed(Failed):
    code = "tls_failed"
    cause = "tls"


class LoginRefused(Failed):
    code = "login_refused"
    cause = "login"


class DatabaseNotFound(Failed):
    code = "database_not_found"
    cause = "database"


class ReadFailed(Failed):
    code = "read_failed"


class InexactValue(Failed):
    code = "inexact_value"


class DeadlineExceeded(Failed):
    code = "deadline_exceeded"


class WriteFailed(Failed):
    code = "write_failed"


class TooLarge(Failed):
    """A row or a direct result outgrew its limit while it was being read."""

    code = "limit_exceeded"


class Corrupt(Failed):
    """Stored or sealed bytes are not the ones that were written."""

    code = "corrupt"


class UnknownKey(Failed):
    code = "unknown_key"


class Stalled(Failed):
    code = "stalled"


class InternalError(Failed):
    """A bug. It gives only the exception's type, because the text could hold anything."""

    code = "internal_error"

    def __init__(self, error: BaseException) -> None:
        super().__init__(
            f"Offtake met an unexpected {type(error).__name__}.",
            fix="Report it, with the place that the service's log gives.",
        )
