import asyncio
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import for_code

from tests.servers import certificates
from tests.servers.ports import free_port
from tests.servers.programs import cached, run, system_program
from tests.servers.server import Server, unique_name

SECURITY = "org.apache.kafka.common.security"


class Kafka(Server):
    """One KRaft node. `settings` add to its server.properties, or override them."""

    user = "offtake"
    password = "test-only-s3cret"
    mechanisms = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")

    def __init__(
        self, address: str | None = None, settings: dict[str, object] | None = None
    ) -> None:
        super().__init__(address)
        self.settings = settings or {}
        self.cluster_id = secrets.token_urlsafe(16)
        self.controller = f"{self.host}:{free_port()}"
        self._sasl_port = free_port()

    @property
    def bootstrap(self) -> str:
        """The PLAINTEXT listener."""
        return f"{self.host}:{self.port}"

    @property
    def sasl_bootstrap(self) -> str:
        """The SASL_SSL listener: log in as `user` by one of `mechanisms`, trusting `ca`."""
        self._require_own()
        return f"{self.host}:{self._sasl_port}"

    def create_topic(self, name: str | None = None, partitions: int = 1) -> str:
        topic = NewTopic(name or unique_name("-"), partitions, replication_factor=1)
        # In a thread, so that a test with a running event loop can call this too.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, self._create(topic)).result()
        return topic.name

    async def _create(self, topic: NewTopic) -> None:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.bootstrap)
        try:
            await admin.start()
            _, code, message = (await admin.create_topics([topic])).topic_errors[0]
            if code:
                raise for_code(code)(message)
            # The controller answers before the broker has heard of the topic.
            async with asyncio.timeout(30):
                while topic.name not in await admin.list_topics():
                    await asyncio.sleep(0.02)
        finally:
            await admin.close()

    def _attach(self, address: str) -> None:
        self.host, _, port = address.rpartition(":")
        if not (self.host and port.isdigit()):
            raise ValueError("Expected HOST:PORT")
        self.port = int(port)

    def _prepare(self) -> None:
        tls = certificates.issue(self.directory)
        self.ca = tls.ca
        (self.directory / "keystore.pem").write_text(
            tls.key.read_text() + tls.certificate.read_text()
        )
        lines = [f"{name}={value}\n" for name, value in self._properties().items()]
        (self.directory / "server.properties").write_text("".join(lines))

        logins = [
            f"--add-scram={mechanism}=[name={self.user},password={self.password}]"
            for mechanism in self.mechanisms[1:]
        ]
        storage = [*self._java(), "kafka.tools.StorageTool", "format", "--config=server.properties"]
        run([*storage, f"--cluster-id={self.cluster_id}", *logins], cwd=self.directory)

    def _properties(self) -> dict[str, object]:
        listeners = f"PLAINTEXT://{self.bootstrap},SASL_SSL://{self.sasl_bootstrap}"
        plain = f'{SECURITY}.plain.PlainLoginModule required user_{self.user}="{self.password}";'
        scram = f"{SECURITY}.scram.ScramLoginModule required;"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.directory / "data",
            "controller.quorum.voters": f"1@{self.controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{self.controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.directory / "keystore.pem",
            "sasl.enabled.mechanisms": ",".join(self.mechanisms),
            "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            # As on most managed clusters, so that a topic nobody created is noticed.
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            # Lets a test of a lost worker finish in seconds.
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "num.network.threads": 2,
            "num.io.threads": 4,
        } | self.settings

    def _command(self) -> list[str]:
        return [*self._java(), "kafka.Kafka", "server.properties"]

    def _java(self) -> list[str]:
        quick = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
        return [system_program("java"), *quick, "-cp", f"{cached('kafka')}/libs/*"]

    def _ready(self) -> bool:
        return "Kafka Server started" in self.log()


class Brokers:
    """`with Brokers() as brokers:` runs three nodes as one cluster, each also a controller."""

    def __init__(self, settings: dict[str, object] | None = None) -> None:
        self.nodes = [Kafka() for _ in range(3)]
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes)
        voters = ",".join(f"{n}@{node.controller}" for n, node in enumerate(self.nodes, start=1))
        shared = {"controller.quorum.voters": voters, "offsets.topic.replication.factor": 3}
        for number, node in enumerate(self.nodes, start=1):
            node.cluster_id = self.nodes[0].cluster_id
            node.settings = shared | {"node.id": number} | (settings or {})

    def __enter__(self) -> Self:
        try:
            # None is ready until two are running.
            with ThreadPoolExecutor(len(self.nodes)) as threads:
                list(threads.map(Kafka.__enter__, self.nodes))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.close()

    def replicas_in_sync(self) -> int:
        """The fewest that any partition has, as the broker that knows of fewest sees it."""
        kcat, counts = [system_program("kcat"), "-L", "-J", "-m", "60"], []
        for node in self.nodes:
            for topic in json.loads(run([*kcat, "-b", node.bootstrap]))["topics"]:
                counts += (len(partition["isrs"]) for partition in topic["partitions"])
        return min(counts, default=0)
