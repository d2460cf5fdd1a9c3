"""One request and its reply: only to addresses that the host allows, and bounded in size.

This uses httpx's transport without its client, which would log whole URLs, follow redirects with
our keys, read .netrc and inflate a reply without limit.
"""

import io
import logging
import os
import ssl
import urllib.request
import zlib
from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from urllib.parse import urljoin

import anyio
import httpcore
import httpx
from anyio import to_thread

from offtake.connectors.access import Access
from offtake.connectors.network.tls import tls_context
from offtake.connectors.records.size import ValueCount
from offtake.engine.ports import CONNECT_SECONDS
from offtake.engine.waits import heard
from offtake.model.connection import Tls
from offtake.model.errors import (
    ReadFailed,
    ReadInterrupted,
    SourceUnreachable,
    TlsFailed,
    TooLarge,
)
from offtake.model.limits import MIB

MAX_REPLY_BYTES = 256 * MIB
# In all of a reply's arrays together. Splitting one takes 64 bytes for each.
MAX_REPLY_ELEMENTS = 5_000_000
_IN_PAGES = "Read the resource in pages, or in smaller ones."
_PORTS = {"http": 80, "https": 443}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

# As much as asyncio reads at once. Each smaller piece would cost a turn of the event loop.
httpcore.AsyncHTTP11Connection.READ_NUM_BYTES = MIB // 4

# At DEBUG, httpcore logs a reply's headers, whose links and cookies can hold keys.
_ours = ContextVar("ours", default=False)
for _name in ("connection", "http11", "proxy"):
    logging.getLogger(f"httpcore.{_name}").addFilter(lambda record: not _ours.get())


def origin_of(url: httpx.URL) -> str:
    port = "" if url.port in (None, _PORTS.get(url.scheme)) else f":{url.port}"
    host = url.raw_host.decode()
    return f"{url.scheme}://{f'[{host}]' if ':' in host else host}{port}"


@dataclass(frozen=True, repr=False)
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes
    url: httpx.URL
    # Whether the server may have acted on an earlier attempt whose reply never came.
    resent: bool = False


def resolve_link(reply: Reply, link: str, label: str) -> httpx.URL:
    try:
        url = httpx.URL(urljoin(str(reply.url), link))
        return url.copy_with(userinfo=b"", fragment=None) if {"@", "#"} & set(str(url)) else url
    except (httpx.InvalidURL, ValueError):
        raise ReadFailed(f"{label} answered with a link that is not a URL.") from None


class HttpWire:
    def __init__(self, access: Access, tls: Tls | None) -> None:
        self._access = access
        self._tls = tls
        # One pool an origin, so that a connection checked for one name never serves another.
        self._routes: dict[str, tuple[httpx.AsyncHTTPTransport, bool]] = {}
        self._addresses: dict[str, list[str]] = {}

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            for transport, _ in self._routes.values():
                await transport.aclose()

    async def send(
        self, request: httpx.Request, seconds: float, label: str, *, read_body: bool = True
    ) -> Reply:
        origin = origin_of(request.url)
        token = _ours.set(True)
        try:
            with anyio.fail_after(seconds):
                response = await self._open(request, origin)
                try:
                    body = await _read(response, label) if read_body else b""
                finally:
                    with anyio.CancelScope(shield=True):
                        await response.aclose()
            return Reply(response.status_code, response.headers, body, request.url)
        except TimeoutError:
            raise ReadInterrupted(
                f"{label} did not finish within {seconds:g} seconds.",
                fix="Raise timeoutMs, or ask for smaller pages.",
            ) from None
        except (httpx.TransportError, OSError) as error:
            self._addresses.pop(origin, None)
            raise _translate(error, origin, label) from None
        finally:
            _ours.reset(token)

    async def _open(self, request: httpx.Request, origin: str) -> httpx.Response:
        url, host = request.url, request.url.raw_host.decode()
        if origin not in self._routes:
            self._routes[origin] = self._route(url)
        transport, proxied = self._routes[origin]
        unguarded = self._access.private and self._access.link_local
        # Behind a proxy, names may not resolve here at all.
        if origin not in self._addresses and not (proxied and unguarded):
            port = url.port or _PORTS[url.scheme]
            self._addresses[origin] = await self._access.resolve(host, port)
        if proxied:
            return await transport.handle_async_request(request)

        async def dial(address: str) -> httpx.Response:
            pinned = httpx.Request(
                request.method,
                url if address == host else url.copy_with(host=address),
                headers=request.headers,
                stream=request.stream,
                extensions={"sni_hostname": host, "timeout": {"connect": CONNECT_SECONDS}},
            )
            return await transport.handle_async_request(pinned)

        *earlier, last = addresses = self._addresses[origin]
        for count, address in enumerate(earlier, 1):
            try:
                return await dial(address)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                if _tls_error(error):
                    raise
                self._addresses[origin] = addresses[count:]
        return await dial(last)

    def _route(self, url: httpx.URL) -> tuple[httpx.AsyncHTTPTransport, bool]:
        proxy = None
        if self._access.ambient_credentials and url.host not in _LOOPBACK:
            proxies = urllib.request.getproxies()
            if not urllib.request.proxy_bypass(url.netloc.decode()):
                proxy = proxies.get(url.scheme) or proxies.get("all")
        # Loading the trusted authorities takes longer than most requests.
        context = (
            self._context if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        try:
            proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")
            return httpx.AsyncHTTPTransport(verify=context, proxy=proxy), proxy is not None
        except (ValueError, ImportError, httpx.InvalidURL):
            raise ReadFailed(
                "The proxy that the environment names cannot be used.",
                fix="Give an http:// URL in HTTPS_PROXY, or list the host in NO_PROXY.",
            ) from None

    @cached_property
    def _context(self) -> ssl.SSLContext:
        named = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
        return (self._tls and tls_context(self._tls)) or _default_context(named)


@lru_cache(maxsize=1)
def _default_context(named: tuple[str | None, str | None]) -> ssl.SSLContext:
    """Kept for as long as the environment names the same authorities. Loading them blocks the
    event loop, and a failing callback gets a new wire for each attempt."""
    return httpx.create_ssl_context()


async def _read(response: httpx.Response, label: str) -> bytes:
    chunks = response.aiter_raw()
    if response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate"):
        chunks = _inflate(chunks, label)
    body = io.BytesIO()
    async for chunk in chunks:
        heard()
        body.write(chunk)
        if body.tell() > MAX_REPLY_BYTES:
            raise TooLarge(
                f"The reply to {label} is larger than {MAX_REPLY_BYTES // MIB} MiB.",
                fix=_IN_PAGES,
            )
    data, count = body.getvalue(), ValueCount()
    if len(data) > MAX_REPLY_ELEMENTS:
        await to_thread.run_sync(count.add, data)
    if count.elements > MAX_REPLY_ELEMENTS:
        raise TooLarge(
            f"The arrays of the reply to {label} have more than {MAX_REPLY_ELEMENTS:,} elements.",
            fix=_IN_PAGES,
        )
    return data


async def _inflate(chunks: AsyncIterator[bytes], label: str) -> AsyncIterator[bytes]:
    """A piece at a time, since one small chunk can hold a great deal."""
    inflater = None
    try:
        async for data in chunks:
            while data:
                if inflater is None or inflater.eof:
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib
                yield inflater.decompress(data, MIB)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    except zlib.error:
        raise ReadFailed(f"The reply to {label} could not be decompressed.") from None
    if inflater and not inflater.eof:
        raise ReadInterrupted(f"The reply to {label} was cut short.")


def _tls_error(error: BaseException | None) -> ssl.SSLError | None:
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    # These mean only that the connection dropped or stalled.
    dropped = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLWantReadError, ssl.SSLZeroReturnError)
    return error if isinstance(error, ssl.SSLError) and not isinstance(error, dropped) else None


def _translate(error: Exception, origin: str, label: str) -> Exception:
    if tls := _tls_error(error):
        reason = getattr(tls, "verify_message", None) or tls.reason or "no reason given"
        return TlsFailed(
            f"TLS with {origin} failed: {reason.rstrip('.')}.",
            fix="Check the URL's scheme. For a private authority, give its certificate in ssl.ca.",
        )
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return SourceUnreachable(
            f"Could not connect to {origin}.",
            fix="Check the host, the port and any firewall or proxy between.",
        )
    return ReadInterrupted(f"The connection was lost during {label}.", fix="Try again.")
