"""The five TLS modes, and the rule when none is given. They mean the same for every database.

With no mode, how far away the address is decides:

    address    plaintext   the password itself, or anything that it can be recovered from
    loopback   allowed     allowed
    private    allowed     only to a verified server
    public     never       only to a verified server
"""

import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from offtake.connectors import addresses
from offtake.model.connection import DatabaseConnection, Tls, TlsMode
from offtake.model.errors import TlsFailed

C = TypeVar("C", bound=DatabaseConnection)
T = TypeVar("T")


class PasswordWanted(Exception):
    """A login cannot go on without giving away the password, and the server is not trusted."""


async def secured(connection: C, address: str, log_in: Callable[[C, bool], Awaitable[T]]) -> T:
    """Call `log_in` with a connection that has a mode, and whether it may give away the password.

    If it may not and must, it raises PasswordWanted, and is called again with `verify-full`.
    """
    if connection.ssl.mode is not None:
        return await log_in(connection, True)
    if verifies_chain(connection.ssl):
        return await log_in(in_mode(connection, "verify-ca"), True)
    plain = allows_plaintext(connection.ssl, address)
    try:
        return await log_in(
            in_mode(connection, "prefer" if plain else "require"),
            addresses.reach(address) == "loopback",
        )
    except TlsFailed as error:
        if plain:
            raise
        raise TlsFailed(
            f"{error.message} With no ssl.mode, a public address gets no plaintext.", fix=error.fix
        ) from None
    except PasswordWanted:
        pass
    try:
        return await log_in(in_mode(connection, "verify-full"), True)
    except TlsFailed as error:
        raise TlsFailed(
            f"{error.message} Its login needs the password itself, which with no ssl.mode goes only"
            " to a verified server.",
            fix="Give the server's authority as ssl.ca. Or, on a network that you trust, set"
            " ssl.mode (?sslmode= in a URL) to require, or to disable if the server has no TLS.",
        ) from None


def in_mode(connection: C, mode: TlsMode) -> C:
    return connection.model_copy(update={"ssl": connection.ssl.model_copy(update={"mode": mode})})


def allows_plaintext(tls: Tls, address: str) -> bool:
    """As `may_use_plaintext`, for settings that `secured` has not given a mode."""
    if tls.mode is None:
        return tls.ca is None and addresses.reach(address) != "public"
    return may_use_plaintext(tls)


def verifies_chain(tls: Tls) -> bool:
    return tls.mode in ("verify-ca", "verify-full") or tls.ca is not None


def may_use_plaintext(tls: Tls) -> bool:
    """A given `ca` is always checked, so it rules plaintext out even under `prefer`."""
    return tls.mode == "disable" or (tls.mode == "prefer" and tls.ca is None)


def tls_context(tls: Tls) -> ssl.SSLContext | None:
    if tls.mode == "disable":
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = tls.mode == "verify-full"
    try:
        if not verifies_chain(tls):
            context.verify_mode = ssl.CERT_NONE
        elif tls.ca:
            context.load_verify_locations(cadata=tls.ca)
        else:
            context.load_default_certs()
        if tls.cert:
            # The ssl module reads a client's key only from a file.
            with TemporaryDirectory() as folder:
                chain = Path(folder, "client.pem")
                chain.write_text(client_pem(tls))
                context.load_cert_chain(chain, password="")
    except (ssl.SSLError, ValueError, TypeError):
        raise TlsFailed(
            "The connection's ssl.ca, ssl.cert or ssl.key could not be read.",
            fix="Give the PEM text itself, not a path, and a key with no passphrase.",
        ) from None
    return context


def certificate_refused(error: ssl.SSLCertVerificationError, server: str) -> TlsFailed:
    return TlsFailed(
        f"The certificate of {server} was not accepted: {error.verify_message.rstrip('.')}.",
        fix="Give its authority as ssl.ca, and use a host name that the certificate lists.",
    )


def client_pem(tls: Tls) -> str:
    return f"{tls.cert}\n{tls.key.get_secret_value() if tls.key else ''}\n"
