"""Sending callbacks. Any number of planners may run it.

Each receiver has a few lanes of its own, so a slow one delays only its own callbacks.
"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
import httpx
import structlog

from offtake.catalog.callbacks import Callback, callback_owner
from offtake.connectors.access import Access
from offtake.connectors.rest.wire import HttpWire
from offtake.engine.tasks import Subtasks, task_group
from offtake.keys import Sealed
from offtake.model import errors
from offtake.pipeline import metrics
from offtake.pipeline.callbacks import signing_secret
from offtake.pipeline.events import parse_event
from offtake.pipeline.platform import Platform
from offtake.pipeline.runtime import contained, explain, for_each_tenant, until

REPLY_SECONDS = 15
RETRY_SECONDS = 86_400
_LONGEST_WAIT_SECONDS = 3600
# How long a job's page can still say what became of its callback.
_KEPT_SECONDS = 7 * 86_400
_RECEIVER_LANES = 8
_TENANT_LANES = 128
_GONE = 410

# The errors' own words name the host, which is part of a secret.
_CAUSES: dict[type, str] = {
    errors.AccessRefused: "Its address is off limits. An operator can list it in"
    " OFFTAKE_ALLOWED_NETWORKS.",
    errors.HostNotFound: "Its host name was not found.",
    errors.TlsFailed: "TLS failed, or its certificate was not accepted.",
    errors.SourceUnreachable: "It did not accept a connection.",
    errors.ReadInterrupted: f"It hung up, or did not answer within {REPLY_SECONDS} seconds.",
    httpx.InvalidURL: "Its URL is not valid.",
}

log = structlog.get_logger()


class Courier:
    def __init__(
        self,
        platform: Platform,
        access: Callable[[str], Access],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._platform = platform
        self._access = access
        self._clock = clock
        self._lanes = defaultdict[str, Counter[str]](Counter)  # by tenant, then by receiver

    async def run(self, stop: anyio.Event) -> None:
        async with until(stop.wait), task_group() as group:
            await for_each_tenant(self._platform, "callbacks", partial(self._open_lanes, group))

    async def _open_lanes(self, group: Subtasks, tenant: str) -> None:
        async with (await self._platform.catalogs.of(tenant)).read() as session:
            waiting = await session.callbacks.waiting(self._clock())
        lanes = self._lanes[tenant]
        # Every receiver gets its first lane before any gets a second.
        for turn in range(_RECEIVER_LANES):
            for receiver, count in waiting.items():
                if count and lanes[receiver] <= turn and lanes.total() < _TENANT_LANES:
                    lanes[receiver] += 1
                    waiting[receiver] -= 1
                    group.start_soon(self._lane, tenant, receiver)

    async def _lane(self, tenant: str, receiver: str) -> None:
        """It ends at a failure, so that failing receivers cannot keep all of a tenant's lanes."""
        with contained("callback", tenant=tenant):
            wire = HttpWire(self._access(tenant), None)
            try:
                while await self._attempt(wire, tenant, receiver):
                    pass
            finally:
                await wire.close()
        self._lanes[tenant] -= Counter([receiver])

    async def _attempt(self, wire: HttpWire, tenant: str, receiver: str) -> bool:
        """Whether one was due, and arrived."""
        catalog, now = await self._platform.catalogs.of(tenant), self._clock()
        lease = now + REPLY_SECONDS + self._platform.timings.lease_seconds
        async with catalog.write() as session:
            callback = await session.callbacks.claim(receiver, now, lease)
        if callback is None:
            return False
        callback.due_at = now  # if this process stops, another need not wait for the lease
        try:
            self._judge(callback, await self._send(wire, tenant, callback))
        finally:
            with anyio.CancelScope(shield=True), suppress(errors.Unavailable):
                async with catalog.write() as session:
                    await session.callbacks.settle(callback)
                    await session.callbacks.forget(now - _KEPT_SECONDS)
        return callback.state == "delivered"

    async def _send(self, wire: HttpWire, tenant: str, callback: Callback) -> int | str:
        """The reply's status, or why there is none."""
        platform, body = self._platform, callback.event or b""
        try:
            sealed = Sealed(callback.key_version, callback.sealed)
            url = platform.keys.unseal(tenant, callback_owner(callback.id), sealed).decode()
            # In what is signed, a dot ends the id.
            message_id = parse_event(body).id.replace(".", "_")
            headers = (await signing_secret(platform, tenant)).headers(message_id, body)
            headers |= {"Content-Type": "application/json", "User-Agent": "offtake"}
            request = httpx.Request("POST", url, headers=headers, content=body)
            reply = await wire.send(request, REPLY_SECONDS, "a callback", read_body=False)
        except Exception as error:
            causes = (cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
            return next(causes, None) or f"It could not be sent ({explain(error).code})."
        return reply.status

    def _judge(self, callback: Callback, reply: int | str) -> None:
        now = self._clock()
        if isinstance(reply, int) and 200 <= reply < 300:
            callback.state, callback.error = "delivered", None
        else:
            callback.error = reply if isinstance(reply, str) else f"It answered {reply}."
            callback.first_failed_at = callback.first_failed_at or now
            if reply == _GONE or now - callback.first_failed_at >= RETRY_SECONDS:
                callback.state = "failed"
        if callback.state == "pending":
            wait = self._platform.timings.backoff(min(callback.attempts, 30))
            callback.due_at = now + min(wait, _LONGEST_WAIT_SECONDS) * random.uniform(0.8, 1)
        else:
            callback.due_at, callback.ended_at = None, now
        outcome = "retried" if callback.state == "pending" else callback.state
        metrics.CALLBACKS.labels(outcome).inc()
        if outcome != "retried" or callback.attempts == 1:
            log.info(f"callback {outcome}", job_id=callback.job_id, error=callback.error)
