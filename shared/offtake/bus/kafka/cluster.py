"""Reaching the cluster, and saying why that failed."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio
from aiokafka import errors as kafka
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from offtake.bus.kafka.logs import quieten
from offtake.bus.kafka_settings import KafkaSettings
from offtake.bus.port import Topic
from offtake.engine.tasks import task_group
from offtake.model.errors import (
    InvalidInput,
    LoginRefused,
    NotFound,
    OfftakeError,
    TlsFailed,
    TooLarge,
    Unavailable,
)

quieten()

FAULTS = (kafka.KafkaError, OSError)
_HEAD_START_SECONDS = 0.25

_DENIED = (
    kafka.TopicAuthorizationFailedError,
    kafka.GroupAuthorizationFailedError,
    kafka.ClusterAuthorizationFailedError,
)
_BAD_LOGIN = (
    kafka.SaslAuthenticationFailed,
    kafka.UnsupportedSaslMechanismError,
    kafka.IllegalSaslStateError,
)


class Cluster:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._addresses = settings.addresses
        self._answering: str | None = None
        password = settings.sasl_password
        transport = "SSL" if settings.uses_tls else "PLAINTEXT"
        self._connection = {
            "client_id": "offtake",
            # Joining a group is one request, which may last as long as a session.
            "request_timeout_ms": ms(settings.session_timeout_seconds + 5),
            "security_protocol": f"SASL_{transport}" if password else transport,
            "ssl_context": _tls_context(settings) if settings.uses_tls else None,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": password.get_secret_value() if password else None,
        }

    @property
    def options(self) -> dict[str, Any]:
        """What every aiokafka client is made with."""
        return self._connection | {
            # aiokafka tries them one by one, and would wait out a silent one.
            "bootstrap_servers": self._answering or self._addresses,
            "metadata_max_age_ms": 30_000,
        }

    async def partitions(self) -> dict[Topic, int]:
        """The number of partitions of each topic that exists.

        aiokafka's clients hide why they could not connect, and make a broker create any topic that
        they name, with its own defaults. So this is asked first, on a bare connection.
        """
        names = {self.settings.topic_name(topic): topic for topic in Topic}
        counts = {}
        with self.translated():
            for code, name, _, partitions, *_ in (await self._metadata(list(names))).topics:
                error = kafka.for_code(code)
                if error is kafka.NoError:
                    counts[names[name]] = len(partitions)
                # A role's ACLs may hide the topics that it does not use.
                elif error is kafka.TopicAuthorizationFailedError:
                    counts[names[name]] = 0
                elif error is not kafka.UnknownTopicOrPartitionError:
                    raise error(name)
        return counts

    async def check(self) -> dict[Topic, int]:
        counts = await self.partitions()
        if missing := [self.settings.topic_name(topic) for topic in Topic if topic not in counts]:
            raise NotFound(
                f"Kafka lacks these topics: {', '.join(missing)}.",
                fix="Create them with `offtake topics apply`.",
            )
        return counts

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            raise self.explain(error) from None

    def explain(self, error: BaseException) -> OfftakeError:
        where, name = f"Kafka at {self.settings.servers}", type(error).__name__
        if isinstance(error, _BAD_LOGIN):
            return LoginRefused(
                f"{where} refused the login ({name}).",
                fix="Check OFFTAKE_KAFKA_SASL_USERNAME, _SASL_PASSWORD and _SASL_MECHANISM.",
            )
        if isinstance(error, _DENIED):
            return LoginRefused(f"{where} denied access ({name}).", fix="Check this login's ACLs.")
        if isinstance(error, ssl.SSLCertVerificationError):
            return TlsFailed(
                f"The certificate of {where} was not accepted: {error.verify_message}.",
                fix="Give its authority in OFFTAKE_KAFKA_TLS_CA_FILE, and use a name it holds.",
            )
        if isinstance(error, kafka.InvalidSessionTimeoutError):
            return InvalidInput(
                f"{where} does not allow this session time-out.",
                fix="Change OFFTAKE_KAFKA_SESSION_TIMEOUT_SECONDS.",
            )
        if isinstance(error, kafka.MessageSizeTooLargeError):
            return TooLarge(
                f"{where} refused a message as too large.",
                fix="Raise the topic's limit with `offtake topics apply`.",
            )
        return Unavailable(
            f"{where} is not available ({name}).",
            fix="Check that it is running, and that the address, TLS and SASL match its listener.",
        )

    async def _metadata(self, names: list[str]) -> Any:
        """From whichever broker answers first. The next is asked as soon as one is slow."""
        replies, errors = [], []

        async def ask(host: str, port: int, failed: anyio.Event) -> None:
            try:
                replies.append(await self._ask(host, port, names))
            except FAULTS as error:
                errors.append(error)
                failed.set()
            else:
                self._answering = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                group.cancel_scope.cancel()

        async with task_group() as group:
            for host, port, _ in collect_hosts(self._addresses):
                failed = anyio.Event()
                group.start_soon(ask, host, port, failed)
                with anyio.move_on_after(_HEAD_START_SECONDS):
                    await failed.wait()
        if replies:
            return replies[0]
        raise errors[0]

    async def _ask(self, host: str, port: int, names: list[str]) -> Any:
        with anyio.fail_after(self.settings.timeout_seconds):
            connection = await create_conn(host, port, **self._connection)
            try:
                return await connection.send(
                    MetadataRequest(names, allow_auto_topic_creation=False)
                )
            finally:
                await connection.close()


def ms(seconds: float) -> int:
    return round(seconds * 1000)


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca_file)
        if settings.tls_cert_file:
            context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password="")
    except OSError:
        raise InvalidInput(
            "OFFTAKE_KAFKA_TLS_CA_FILE, _CERT_FILE or _KEY_FILE could not be read.",
            fix="Give the paths of PEM files, and a key with no passphrase.",
        ) from None
    return context
