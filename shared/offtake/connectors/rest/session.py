"""A conversation with one API: credentials, redirects, the origin rule and retries."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Self, TypeVar

import anyio
import httpx
from anyio.lowlevel import RunVar

from offtake.connectors.access import Access
from offtake.connectors.rest.auth import Tokens, signer_for
from offtake.connectors.rest.connection import RestConnection
from offtake.connectors.rest.pace import Pace, asked_wait, backoff, check_wait
from offtake.connectors.rest.quotes import masked
from offtake.connectors.rest.reply import quoting
from offtake.connectors.rest.request import OutgoingRequest, key_of, query_pairs
from offtake.connectors.rest.rules import Busy, check_busy
from offtake.connectors.rest.wire import HttpWire, Reply, origin_of, resolve_link
from offtake.documents import json
from offtake.engine.waits import awaiting, excused
from offtake.model.connection import MASK
from offtake.model.errors import (
    OfftakeError,
    ReadFailed,
    ReadInterrupted,
    SourceUnreachable,
    Transient,
)

T = TypeVar("T")

MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"user-agent": b"offtake", "accept-encoding": b"gzip"}
_MAX_SHARED = 256

log = logging.getLogger("offtake.preview")
_shared: RunVar[dict[tuple[bytes, Access], tuple[Pace, Tokens]]] = RunVar("offtake.rest")


def _shared_by_tasks(connection: RestConnection, access: Access) -> tuple[Pace, Tokens]:
    """A connection's tasks run side by side, under one rate limit and with one token."""
    recent = _shared.get({})
    _shared.set(recent)
    # `access` names the tenant, so two tenants share nothing even if their connections are equal.
    key = hashlib.sha256(json.canonical(connection.reveal())).digest(), access
    limit = connection.rate_limit
    fresh = Pace(limit.per_second if limit else None), Tokens()
    recent[key] = recent.pop(key, fresh)
    if len(recent) > _MAX_SHARED:
        del recent[next(iter(recent))]
    return recent[key]


class RestSession:
    def __init__(self, connection: RestConnection, access: Access, *, retry: bool = True) -> None:
        defaults = connection.defaults
        self._connection = connection
        self._wire = HttpWire(access, connection.ssl)
        self._attempts = connection.retry.max_attempts if retry else 1
        self._backoff = connection.retry.backoff_ms / 1000
        # Each origin that may be asked, and whether it gets the credentials.
        self._origins = {
            origin_of(httpx.URL(url)): trusted
            for url, trusted in (*connection.other_origins().items(), (defaults.base_url, True))
        }
        self._pace, tokens = _shared_by_tasks(connection, access)
        self._signer = signer_for(
            connection.auth, tokens, access, self._ask_for_token, defaults.timeout_ms / 1000
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, OfftakeError) and error.quote:
            error.quote = masked(error.quote, self._connection, self._signer.secrets())
        await self._wire.close()

    async def send(self, outgoing: OutgoingRequest, read: Callable[[Reply], T]) -> T:
        """What `read` makes of the final reply. It raises Busy to have the request sent again."""
        count, resent = 0, False
        while True:
            count += 1
            wait = backoff(self._backoff, count)
            try:
                reply = await self._follow(outgoing)
                return read(replace(reply, resent=True) if resent else reply)
            except Transient as error:
                if count == self._attempts:
                    raise
                resent = resent or isinstance(error, ReadInterrupted)
            except Busy as busy:
                if count == self._attempts:
                    fix = (
                        "Set or lower rateLimit.perSecond."
                        if busy.throttled
                        else "Try again later."
                    )
                    message = f"{busy.answered} on attempt {count} of {self._attempts}."
                    raise quoting(SourceUnreachable(message, fix=fix), busy.reply) from None
                resent = resent or busy.reply.status >= 500
                check_wait(asked := asked_wait(busy.reply.headers) or 0, busy.answered)
                wait = max(wait, asked)
            with excused(), awaiting():
                await anyio.sleep(wait)

    async def _follow(self, outgoing: OutgoingRequest) -> Reply:
        trusted = True
        for _ in range(MAX_REDIRECTS + 1):
            # An origin without our credentials must not get to choose a request that has them.
            if trusted := self._trusts(outgoing) and trusted:
                reply = await self._signed(outgoing.with_standing())
            else:
                reply = await self._unsigned(outgoing)
            if reply.status not in _REDIRECTS or "location" not in reply.headers:
                return reply
            url = resolve_link(reply, reply.headers["location"], outgoing.label)
            outgoing = replace(outgoing, url=url)
            # Only a 303 asks for it. After any other, a GET would lose the query in the body.
            if reply.status == 303 and outgoing.method != "HEAD":
                outgoing = replace(outgoing, method="GET", body=None)
        raise ReadFailed(
            f"{outgoing.label} was redirected more than {MAX_REDIRECTS} times.",
            fix="Check the URL and the credentials.",
        )

    def _trusts(self, outgoing: OutgoingRequest) -> bool:
        if (origin := origin_of(outgoing.url)) not in self._origins:
            raise ReadFailed(
                f"{outgoing.label} leads to another origin, {origin[:200]}.",
                fix="List it in allowedOrigins: as {origin: URL} if it needs none of this"
                " connection's credentials, as a signed URL does not, or else as the bare URL.",
            )
        return self._origins[origin]

    async def _signed(self, outgoing: OutgoingRequest) -> Reply:
        await self._pace.turn()
        request = _request(outgoing)
        await self._signer.sign(request)
        reply = await self._exchange(request, outgoing)
        if reply.status == 401 and await self._signer.sign_again(request, reply):
            await self._pace.turn()
            reply = await self._exchange(request, outgoing)
        self._pace.heed(reply.headers)
        return reply

    async def _unsigned(self, outgoing: OutgoingRequest) -> Reply:
        """Any header, default query value or body may hold a secret, so none is sent."""
        method = "HEAD" if outgoing.method == "HEAD" else "GET"
        bare = replace(outgoing, method=method, headers={}, body=None)
        return await self._exchange(_request(bare), bare)

    async def _ask_for_token(self, outgoing: OutgoingRequest) -> Reply:
        """One attempt. The request that needs the token is what is retried."""
        reply = await self._exchange(_request(outgoing), outgoing)
        check_busy(reply, outgoing.label)
        return reply

    async def _exchange(self, request: httpx.Request, outgoing: OutgoingRequest) -> Reply:
        try:
            reply = await self._wire.send(request, outgoing.seconds, outgoing.label)
        except OfftakeError as error:
            _log(request, outgoing, error.code)
            raise
        _log(request, outgoing, f"{reply.status}, {len(reply.body):,} bytes")
        return reply


def _request(outgoing: OutgoingRequest) -> httpx.Request:
    headers = {name.encode(): value for name, value in (_HEADERS | outgoing.headers).items()}
    request = httpx.Request(outgoing.method, outgoing.url, headers=headers, content=outgoing.body)
    request.headers.encoding = "utf-8"
    return request


def _log(request: httpx.Request, outgoing: OutgoingRequest, outcome: str) -> None:
    if log.isEnabledFor(logging.INFO):
        query = "&".join(_shown(pair, outgoing.plain) for pair in query_pairs(request.url))
        log.info("%s%s -> %s", outgoing.label, query and f"?{query}", outcome)


def _shown(pair: str, plain: frozenset[str]) -> str:
    key, equals, _ = pair.partition("=")
    if key_of(pair) in plain:
        return pair
    return f"{key}={MASK}" if equals else MASK
