"""Keeping an aiohttp client to the addresses that `Access` allows."""

import socket
from typing import Any

from aiohttp.abc import AbstractResolver, ResolveResult

from offtake.connectors.access import Access
from offtake.model.errors import AccessRefused


class _Resolver(AbstractResolver):
    def __init__(self, access: Access) -> None:
        self._access = access

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address in await self._access.resolve(host, port)
        ]

    async def close(self) -> None:
        pass


def connector_args(access: Access) -> dict[str, Any]:
    """Arguments for aiohttp's TCPConnector."""

    # A resolver never hears of an IP literal, in an endpoint or in a redirect. This does.
    def checked_socket(target: Any) -> socket.socket:
        family, kind, protocol, _, (address, *_) = target
        if not access.allows(address):
            raise AccessRefused(
                f"{address} is a loopback, private or link-local address that is off limits here.",
                fix="An operator can list it in OFFTAKE_ALLOWED_NETWORKS.",
            )
        return socket.socket(family, kind, protocol)

    return {"resolver": _Resolver(access), "socket_factory": checked_socket}
