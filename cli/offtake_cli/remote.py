"""Finding the service that the client commands talk to."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.client import Client

T = TypeVar("T")


def call(work: "Callable[[Client], Awaitable[T]]") -> T:
    from offtake.client import DEFAULT_URL, Client

    url = os.environ.get("OFFTAKE_URL", "").strip() or DEFAULT_URL
    token = os.environ.get("OFFTAKE_API_TOKEN", "").strip() or _local_token(url)

    async def connected() -> T:
        async with Client(url, token=token) as client:
            return await work(client)

    return run_async(connected)


def _local_token(url: str) -> str:
    from offtake.web.auth import Unauthenticated
    from offtake.web.urls import is_loopback
    from offtake_cli.home import DEFAULT_HOME, TOKEN, Home

    if not is_loopback(url):
        raise Unauthenticated(
            "OFFTAKE_URL is not an http:// or https:// URL on this machine, so it needs a token.",
            fix="Set OFFTAKE_API_TOKEN.",
        )
    path = Home(Path(os.environ.get("OFFTAKE_HOME") or DEFAULT_HOME)).root / TOKEN
    with suppress(FileNotFoundError):
        return path.read_text().strip()
    raise Unauthenticated(
        f"There is no token at {path}.",
        fix="Start `offtake serve` in this folder, or set OFFTAKE_HOME or OFFTAKE_API_TOKEN.",
    )
