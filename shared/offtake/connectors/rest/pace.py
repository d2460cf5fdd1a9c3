"""When a request may be sent: our rate limit, the server's, backoff and `Retry-After`."""

import math
import random
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import anyio
import httpx

from offtake.engine.waits import awaiting, excused
from offtake.model.errors import DeadlineExceeded, ReadFailed

MAX_BACKOFF_SECONDS = 60
# Where a job has no deadline. Hourly quotas are common, and daily ones are not worth waiting for.
MAX_WAIT_SECONDS = 3600

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]+)?"
_QUOTAS = ("x-ratelimit", "x-rate-limit", "ratelimit")
# No wait is this long, so a larger number counts from 1970: in seconds, or else in milliseconds.
_SINCE_1970 = 10**9


class Pace:
    def __init__(self, per_second: float | None) -> None:
        self._interval = 1 / per_second if per_second else 0
        self._next = -math.inf
        self._queue = anyio.Lock(fast_acquire=True)

    async def turn(self) -> None:
        with excused(), awaiting():
            await self._turn()

    async def _turn(self) -> None:
        async with self._queue:
            while anyio.current_time() < self._next:  # noqa: ASYNC110 - `heed` may move it
                await anyio.sleep_until(self._next)
            self._next = anyio.current_time() + self._interval

    def heed(self, headers: httpx.Headers) -> None:
        """Hold every request back while the quota is spent, as some APIs ban those who go on."""
        if (seconds := quota_reset(headers)) and seconds <= min(MAX_WAIT_SECONDS, _time_left()):
            self._next = max(self._next, anyio.current_time() + seconds)


def backoff(first_seconds: float, attempt: int) -> float:
    return min(first_seconds * 2.0 ** (attempt - 1), MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)


def asked_wait(headers: httpx.Headers) -> float | None:
    """The seconds that the server asks for, or None if it does not say that we are too fast."""
    if "retry-after" in headers:
        return _seconds_until(headers["retry-after"], headers)
    return quota_reset(headers)


def quota_reset(headers: httpx.Headers) -> float | None:
    """The seconds until a spent quota is renewed, or None if none is spent."""
    resets = [
        headers.get(f"{name}-reset", "")
        for name in _QUOTAS
        if re.fullmatch(r"0(\.0+)?", headers.get(f"{name}-remaining", ""))
    ]
    # The IETF's drafts write `"name";r=0;t=30` for each policy, or `remaining=0, reset=30`.
    for policy in re.split(r',\s*(?="|[\w-]+;)', headers.get("ratelimit", "")):
        fields = dict(re.findall(rf"(\w+)=({_NUMBER})", policy))
        if fields.get("r", fields.get("remaining")) == "0":
            resets.append(fields.get("t", fields.get("reset", "")))
    return max((_seconds_until(text, headers) for text in resets), default=None)


def _seconds_until(text: str, headers: httpx.Headers) -> float:
    """From a count of seconds, or a time in any usual form. 0 if it is neither."""
    if re.fullmatch(_NUMBER, text := text.strip()):
        if (until := float(text)) < _SINCE_1970:
            return until
        until = until / 1000 if until >= 1000 * _SINCE_1970 else until
    else:
        until = _timestamp(text)
    # The server's own clock is the one that it will judge by.
    return max(0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(text: str) -> float:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return 0


def _time_left() -> float:
    return anyio.current_effective_deadline() - anyio.current_time()


def check_wait(seconds: float, answered: str) -> None:
    """Fail now if the wait could only end in failure."""
    asked = f"{answered} and asked for a wait of {seconds:,.0f} seconds"
    fix = "Try again then. To stay within the API's quota, set rateLimit.perSecond."
    left = _time_left()
    if seconds > max(left, 0):
        raise DeadlineExceeded(f"{asked}, which is past the deadline.", fix=fix)
    if math.isinf(left) and seconds > MAX_WAIT_SECONDS:
        raise ReadFailed(f"{asked}, which is more than {MAX_WAIT_SECONDS:,}.", fix=fix)
