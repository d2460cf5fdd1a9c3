"""Finding the server to read from, among the seeds and the members that they name."""

import math
import ssl
from collections.abc import Callable, Iterable

import anyio

from offtake.connectors.access import Access
from offtake.connectors.mongodb.connection import DEFAULT_PORT, MongoConnection, MongoOptions
from offtake.connectors.mongodb.driver import Document, MongoLink
from offtake.connectors.network.dial import dial
from offtake.connectors.network.tls import may_use_plaintext, secured, tls_context
from offtake.model.errors import (
    AccessRefused,
    DatabaseNotFound,
    InvalidInput,
    LoginRefused,
    OfftakeError,
    SourceUnreachable,
    TlsFailed,
    Transient,
)

Address = tuple[str, int]

# What one server gets while others wait their turn.
_TURN_SECONDS = 4
_MAX_SERVERS = 100

# Whether a member will do, by its answer to `hello`.
Wish = Callable[[Document], bool]


async def find_server(connection: MongoConnection, access: Access) -> MongoLink:
    """A logged-in link to a server that suits the read preference."""
    connection = _with_files(connection, access)
    others = ((seed.host, seed.port) for seed in connection.options.seeds)
    seeds = [(connection.host, connection.port), *others]
    if connection.options.srv:
        from offtake.connectors.mongodb.srv import expand

        connection, seeds = await expand(connection)
    search = _Search(connection, access, seeds)
    for wish in _wishes(connection.options):
        if link := await search.find(wish):
            return link
    if search.errors:
        raise search.errors[0]
    raise SourceUnreachable(
        f"No server of {connection.config_name} suits the read preference"
        f" {connection.options.read_preference}.",
        fix="Check the replica set's state, or options.readPreference and its tags.",
    )


def _wishes(options: MongoOptions) -> list[Wish]:
    """The best first. Tags apply to a primary only under `nearest`."""

    def wish(roles: set[str], tags: dict[str, str]) -> Wish:
        return lambda hello: (
            _role(hello) in roles
            and tags.items() <= hello.get("tags", {}).items()
            and _seconds_behind(hello) <= (options.max_staleness_seconds or math.inf)
        )

    def tagged(*roles: str) -> list[Wish]:
        return [wish(set(roles), tags) for tags in options.read_preference_tags or [{}]]

    primary = [wish({"primary"}, {})]
    return {
        "primary": primary,
        "primaryPreferred": primary + tagged("secondary"),
        "secondary": tagged("secondary"),
        "secondaryPreferred": tagged("secondary") + primary,
        "nearest": tagged("primary", "secondary"),
    }[options.read_preference]


def _with_files(connection: MongoConnection, access: Access) -> MongoConnection:
    def read(option: str, path: str) -> str:
        if not access.ambient_credentials:
            raise AccessRefused(
                f"A stored connection may not read the file that {option} names.",
                fix="Give the PEM text itself as ssl.ca, ssl.cert or ssl.key.",
            )
        try:
            return access.path(path).read_text("ascii", "ignore")
        except OSError as error:
            raise InvalidInput(
                f"The file {path!r} could not be read: {error.strerror}.", fix=f"Check {option}."
            ) from None

    options, pem = connection.options, dict[str, str]()
    if options.tls_ca_file and not connection.ssl.ca:
        pem["ca"] = read("tlsCAFile", options.tls_ca_file)
    if options.tls_certificate_key_file and not connection.ssl.cert:
        pem["cert"] = read("tlsCertificateKeyFile", options.tls_certificate_key_file)
    return connection.model_copy(update={"ssl": connection.ssl.model_copy(update=pem)})


class _Search:
    def __init__(self, connection: MongoConnection, access: Access, seeds: list[Address]) -> None:
        self.errors: list[OfftakeError] = []
        self._connection = connection
        self._access = access
        self._context = tls_context(connection.ssl)
        self._plain = False  # whether a member had no TLS, so that the others need not be tried
        self._known = list(dict.fromkeys(seeds))
        self._hellos: dict[Address, Document] = {}  # empty for one that did not answer

    async def find(self, wish: Wish) -> MongoLink | None:
        for address in self._known:  # which grows as members name one another
            if address in self._hellos and not (
                self._hellos[address] and wish(self._hellos[address])
            ):
                continue
            self._hellos[address] = {}
            turn = None if address == self._known[-1] else _TURN_SECONDS
            try:
                with anyio.move_on_after(turn) as scope:
                    if link := await self._visit(address, wish):
                        return link
                if scope.cancelled_caught:
                    raise SourceUnreachable(
                        f"{address[0]}:{address[1]} did not answer in time.",
                        fix="Check that the server is running, and any firewall between.",
                    )
            except (Transient, AccessRefused, TlsFailed) as error:
                self.errors.append(error)
        return None

    async def _visit(self, address: Address, wish: Wish) -> MongoLink | None:
        member = self._connection.model_copy(update={"host": address[0], "port": address[1]})

        async def connect(ip: str) -> MongoLink | None:
            for source in member.auth_sources:
                link = await self._greet(member, ip, source)
                try:
                    suits = self._learn(address, link) == "any" or wish(link.hello)
                    if suits and await link.log_in():
                        return link
                except BaseException:
                    await link.close()
                    raise
                await link.close()
                if not suits:
                    return None
            raise LoginRefused(
                f"{link.name} refused the login.",
                fix="Check userName, password and options.authSource.",
            )

        return await dial(member, self._access, connect)

    async def _greet(self, member: MongoConnection, ip: str, source: str) -> MongoLink:
        # No mechanism that Offtake uses gives away the password.
        return await secured(
            member, ip, lambda settled, _: self._greet_in_mode(settled, ip, source)
        )

    async def _greet_in_mode(self, member: MongoConnection, ip: str, source: str) -> MongoLink:
        optional = may_use_plaintext(member.ssl)
        if not (optional and self._plain):
            try:
                return await _greeted(member, ip, self._context, source)
            except TlsFailed:
                if not optional:
                    raise
        link = await _greeted(member, ip, None, source)
        self._plain = True
        return link

    def _learn(self, address: Address, link: MongoLink) -> str:
        """Note the server's role, and the members that it names."""
        options, hello = self._connection.options, link.hello
        if options.replica_set not in (None, hello.get("setName")):
            raise DatabaseNotFound(
                f"{link.name} is not in the replica set {options.replica_set!r}.",
                fix="Check options.replicaSet.",
            )
        self._hellos[address] = hello
        role = "any" if options.direct_connection else _role(hello)
        for member in _members(hello):
            if role != "any" and member not in self._known and len(self._known) < _MAX_SERVERS:
                self._known.append(member)
        return role


async def _greeted(
    member: MongoConnection, ip: str, context: ssl.SSLContext | None, source: str
) -> MongoLink:
    link = MongoLink(member, ip, context, source)
    try:
        await link.greet()
    except BaseException:
        await link.close()
        raise
    return link


def _role(hello: Document) -> str:
    if "setName" not in hello:
        return "other" if hello.get("isreplicaset") else "any"  # a lone server, or a router
    if hello.get("isWritablePrimary") or hello.get("ismaster"):
        return "primary"
    return "secondary" if hello.get("secondary") else "other"


def _seconds_behind(hello: Document) -> float:
    """By the member's own clock. An idle primary still writes every ten seconds."""
    if _role(hello) == "primary" or "lastWrite" not in hello:
        return 0
    behind: float = (hello["localTime"] - hello["lastWrite"]["lastWriteDate"]).total_seconds()
    return behind


def _members(hello: Document) -> Iterable[Address]:
    for name in (hello.get("primary"), *hello.get("hosts", ()), *hello.get("passives", ())):
        if name and name != hello.get("me"):
            host, _, port = str(name).rpartition(":")
            yield (host.strip("[]"), int(port)) if port.isdecimal() else (name, DEFAULT_PORT)
