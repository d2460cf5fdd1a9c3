"""Each role as its own process, on real Kafka, PostgreSQL and a store. For benchmarks too."""

import asyncio
import json
import secrets
import subprocess
from contextlib import ExitStack, asynccontextmanager, closing

from aiokafka.admin import AIOKafkaAdminClient

from offtake.keys import generate_key
from tests.cluster.api import Api
from tests.cluster.process import OFFTAKE, PATIENCE, Process, environment
from tests.servers.ports import free_port
from tests.servers.programs import run, system_program
from tests.servers.server import unique_name
from tests.waiting import eventually

WORKERS = ("planner", "extractor", "sink")
ENDINGS = ("job.completed", "job.failed", "job.cancelled", "job.rejected")
QUICK = {
    "OFFTAKE_SWEEP_SECONDS": 0.25,
    "OFFTAKE_BACKOFF_SECONDS": 0.5,
    "OFFTAKE_KAFKA_SESSION_TIMEOUT_SECONDS": 4,
}


def kind(event):
    return event["type"].removeprefix("offtake.")


class Cluster:
    """`with Cluster(...) as cluster:` makes topics of its own. No role runs until it is started.

    kcat publishes the requests and follows the outcomes, as another system would.
    """

    def __init__(self, folder, kafka, catalog_url, settings, program=OFFTAKE):
        self.folder = folder
        self.program = program
        self.kafka = kafka
        self.prefix = f"{unique_name('-')}."
        self.settings = {
            "OFFTAKE_KAFKA": kafka.bootstrap,
            "OFFTAKE_KAFKA_PREFIX": self.prefix,
            "OFFTAKE_CATALOG": catalog_url,
            "OFFTAKE_STORE": folder / "store",
            "OFFTAKE_KEYS": generate_key(),
            "OFFTAKE_API_TOKEN": secrets.token_hex(16),
            **settings,
        }
        self.processes = []  # (role, process), for every one that was ever started
        self._port = free_port()
        self._kcat = [system_program("kcat"), "-b", kafka.bootstrap, "-q", "-E"]
        self._events = []

    def __enter__(self):
        with ExitStack() as stack:
            run([*self.program, "topics", "apply"], env=environment(self.settings))
            token = self.settings["OFFTAKE_API_TOKEN"]
            self.api = stack.enter_context(closing(Api(self._port, token)))
            self._follow_outcomes(stack)
            stack.callback(self._kill_all)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def spawn(self, role, port=None, **settings):
        port = self._port if role == "intake" else port
        flags = ["--port", str(port)] if port else []
        log = self.folder / f"{role}-{len(self.processes)}.log"
        process = Process([*self.program, "serve", role, *flags], self.settings | settings, log)
        self.processes.append((role, process))
        return process

    async def start(self, *roles, **settings):
        """Return the new processes once their groups have shared out the partitions."""
        processes = [self.spawn(role, **settings) for role in roles]
        for process in processes:
            await process.started()
        await self.balanced()
        return processes

    async def stop(self, *processes):
        for process in processes:
            process.terminate()
        for process in processes:
            assert await process.ended() == 0, process.log.read_text()

    def running(self, role):
        return [process for its, process in self.processes if its == role and process.alive]

    async def balanced(self):
        async def settled(role):
            [reply] = await admin.describe_consumer_groups([self.group(role)])
            [(_, _, state, _, _, members, *_)] = reply.groups
            return state == "Stable" and len(members) == len(self.running(role))

        async with self.admin() as admin:
            for role in filter(self.running, WORKERS):
                await eventually(lambda role=role: settled(role), PATIENCE)

    @asynccontextmanager
    async def admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.kafka.bootstrap)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()

    def topic(self, name):
        return f"{self.prefix}offtake.{name}"

    def group(self, role):
        return f"{self.prefix}offtake-{role}"

    async def publish(self, *messages, topic="jobs", partition=-1):
        """Each is a document, or text that goes as it is. Waits for a broker that is down."""
        lines = [text if isinstance(text, str) else json.dumps(text) for text in messages]
        once = ["-X", "enable.idempotence=true"]
        command = [*self._kcat, *once, "-P", "-t", self.topic(topic), "-p", str(partition)]
        await asyncio.to_thread(run, command, "\n".join(lines) + "\n", timeout=PATIENCE)

    def dead_letters(self):
        command = [*self._kcat, "-C", "-e", "-t", self.topic("dead-letters")]
        return [json.loads(line) for line in run(command, timeout=PATIENCE).splitlines()]

    def events(self, request_id=...):
        """Every event so far, or those with this requestId, as often as each was sent."""
        *lines, self._unfinished = (self._unfinished + self._outcomes.read()).split(b"\n")
        self._events += map(json.loads, lines)
        if request_id is ...:
            return list(self._events)
        return [event for event in self._events if event["data"]["requestId"] == request_id]

    def story(self, request_id):
        """The types of a request's distinct events, in sequence."""
        ordered = sorted(self.events(request_id), key=lambda event: event["data"]["seq"])
        return list({event["id"]: kind(event) for event in ordered}.values())

    async def event(self, request_id, *kinds, timeout=PATIENCE):
        """Wait for an event of one of these types, or else for an ending."""

        def find():
            wanted = kinds or ENDINGS
            return next((e for e in self.events(request_id) if kind(e) in wanted), None)

        return await eventually(find, timeout)

    async def completed(self, request_id, timeout=PATIENCE):
        """Wait for the job to complete and for all its events, and return its id."""
        event = await self.event(request_id, timeout=timeout)
        assert kind(event) == "job.completed", event
        await eventually(lambda: len(self.story(request_id)) >= event["data"]["seq"], PATIENCE)
        return event["subject"]

    def _follow_outcomes(self, stack):
        path = self.folder / "outcomes.ndjson"
        prompt = ["-X", "fetch.wait.max.ms=100", "-X", "reconnect.backoff.max.ms=500"]
        command = [*self._kcat, *prompt, "-C", "-u", "-t", self.topic("outcomes")]
        with path.open("wb") as out:
            follower = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
        stack.callback(follower.wait)
        stack.callback(follower.kill)
        self._outcomes, self._unfinished = stack.enter_context(path.open("rb")), b""

    def _kill_all(self):
        for _, process in self.processes:
            process.kill()
