"""Jobs, syncs and callbacks under seeded faults, on three brokers.

OFFTAKE_TEST_FAULTS=JOBS,FAULTS,SEED makes the run longer. `pytest -s` shows its summary.
"""

import asyncio
import json
import os
import random
import shutil
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import filterfalse
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable
from standardwebhooks import Webhook

from offtake.store.keys import UPLOADS
from offtake.testing.proxy import Proxy
from tests.callbacks.receiver import receiving
from tests.cluster import workload
from tests.cluster.bucket import Bucket
from tests.cluster.chaos import PROCESSES, Chaos
from tests.cluster.harness import ENDINGS, QUICK, Cluster, kind
from tests.cluster.process import PATIENCE, environment
from tests.servers.kafka import Brokers
from tests.servers.postgres import Postgres
from tests.servers.programs import or_skip, run, system_program
from tests.waiting import eventually

JOBS, FAULTS, SEED = map(int, os.environ.get("OFFTAKE_TEST_FAULTS", "30,13,1").split(","))

TIMINGS = QUICK | {"OFFTAKE_LEASE_SECONDS": 4, "OFFTAKE_KAFKA_TIMEOUT_SECONDS": 5}
# Each killed process is started again, and must not compile Offtake anew.
KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
BROKER = {
    # A broker that crashed may not register again until its old session has run out.
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 500,
    # So that one which has come back has partitions to lose again.
    "leader.imbalance.check.interval.seconds": 5,
}
# Unless some jobs get through between faults, all of them meet the same few.
MOST_UNDER_WAY = 40
# What a task's fifth unlucky attempt can end in.
PASSING = {
    "worker_lost",
    "stream_lost",
    "unavailable",
    "source_unreachable",
    "read_interrupted",
}


@pytest.mark.timeout(900 + 2 * JOBS + 10 * FAULTS)
async def test_every_job_ends_once_and_whole_under_faults(tmp_path, postgres_db, minio):
    with ExitStack() as stack:
        trial = Trial(stack, tmp_path, postgres_db, minio)
        await trial.start()
        await trial.run()
        trial.report()
        trial.check_endings()
        trial.check_results()
        trial.check_callbacks()
        trial.check_mirrors()
        trial.check_processes()
        trial.check_audit()


class Trial:
    def __init__(self, stack, folder, database, minio):
        enter = stack.enter_context
        self.database, self.minio, self.rng = database, minio, random.Random(SEED)
        with or_skip():
            self.brokers = enter(Brokers(BROKER))
        self.catalog, self.receiver = enter(Postgres()), enter(receiving())
        client = enter(minio.client())
        self.results, self.lake = Bucket(minio, client), Bucket(minio, client)
        self.proxies = {
            "source": enter(Proxy(database.server.port, database.server.host)),
            "store": enter(Proxy(minio.port, minio.host)),
            "receiver": enter(Proxy(self.receiver.server_port)),
        }
        places = {"AWS_ENDPOINT_URL": self._url("store"), "OFFTAKE_LAND": f"s3://{self.lake.name}"}
        settings = TIMINGS | KEEP_BYTECODE | self.results.settings | places
        self.cluster = enter(Cluster(folder, self.brokers, self.catalog.url("postgres"), settings))
        enter(self._keeping_logs())
        self.chaos = Chaos(self.cluster, self.rng, catalog=self.catalog, proxies=self.proxies)
        hook = self._url("receiver")
        self.requests = workload.requests(self.rng, JOBS, hook)
        self.sources = workload.sources(hook)
        self.jobs = defaultdict(dict)  # each one's events, by seq
        self.endings = {}  # by job
        self.answered = set()  # request ids
        self.messages = 0
        self.under_way = []  # as each fault began

    async def start(self):
        self.database.sql(workload.SCRIPT)
        await self.cluster.start(*Counter(PROCESSES).elements())
        assert await eventually(lambda: self.brokers.replicas_in_sync() == 3, PATIENCE, pause=0.5)
        api, proxy = self.cluster.api, self.proxies["source"]
        for name in workload.CONNECTIONS:
            api.connect(self.database.connection(name) | {"host": proxy.host, "port": proxy.port})
        api.call("POST", "/v1/sources", {"sources": [{"source": s} for s in self.sources.values()]})

    async def run(self):
        began, stop = time.monotonic(), asyncio.Event()
        async with asyncio.TaskGroup() as group:
            supervising = group.create_task(self.chaos.supervise())
            writing = group.create_task(
                workload.keep_writing(self.database, random.Random(SEED), stop)
            )
            await self._publish_under_faults()
            stop.set()
            self.transactions = await writing
            await self._until(lambda: len(self.answered) == len(self.requests))
            await self._until(self._intake_is_up)
            await self._until(self._is_quiet)
            # With the faults over, these must not fail. The schedule may get in first.
            for name in self.sources:
                assert (await self._sync(name))["status"] == "completed"
            await self._until(self._is_quiet)
            await self._until(self._has_every_event)
            supervising.cancel()
        self.seconds = time.monotonic() - began

    async def _publish_under_faults(self):
        published = 0
        async with asyncio.TaskGroup() as group:
            for number, (name, severity) in enumerate(self.chaos.plan(FAULTS), start=1):
                await self.chaos.turn_of(name)
                await self._until(lambda n=published: n - len(self.answered) < MOST_UNDER_WAY)
                if batch := self.requests[published : len(self.requests) * number // FAULTS]:
                    group.create_task(self.cluster.publish(*batch))
                    published += len(batch)
                await asyncio.sleep(0.2 + severity)  # so that the fault finds them under way
                self._read_events()
                self.under_way.append(published - len(self.answered))
                group.create_task(self.chaos.inflict(name, severity))

    async def _sync(self, source):
        def started():
            reply = self.cluster.api.request("POST", f"/v1/sources/{source}/sync")
            assert reply.status_code in (202, 409), reply.text
            return reply.json().get("jobId")

        return await self.cluster.api.outcome(await self._until(started))

    async def _until(self, condition):
        def look():
            self._read_events()
            return condition()

        return await eventually(look, PATIENCE, pause=0.25)

    def _read_events(self):
        for event in self.cluster.events()[self.messages :]:
            self.messages += 1
            first = self.jobs[event["subject"]].setdefault(event["data"]["seq"], event)
            assert first == event, "An event that is sent again is the same event"
            if kind(event) in ENDINGS:
                assert self.endings.setdefault(event["subject"], event) == event, "It ended twice"
                self.answered |= {event["data"]["requestId"]} - {None}

    def _intake_is_up(self):
        return any(process.logged("started") for process in self.cluster.running("intake"))

    def _is_quiet(self):
        """No job is under way, no event or callback is unsent, and no upload awaits removal."""
        busy = ["jobs WHERE finished_at IS NULL", "callbacks WHERE ended_at IS NULL"]
        selects = (f"SELECT 1 FROM {each}" for each in [*busy, "outbox", "uploads"])
        return not self.catalog.sql("postgres", " UNION ".join(selects))

    def _has_every_event(self):
        rows = (
            line.split("|")
            for line in self.catalog.sql("postgres", "SELECT id, seq FROM jobs").split()
        )
        return all(self.jobs[job].keys() == {*range(1, int(seq) + 1)} for job, seq in rows)

    def check_endings(self):
        asked = Counter(request["requestId"] for request in self.requests)
        answered = Counter(each["data"]["requestId"] for each in self.endings.values())
        assert answered - Counter({None: answered[None]}) == asked
        for job, events in self.jobs.items():
            if kind(events[1]) == "job.accepted":
                assert self.endings[job]["data"]["seq"] == max(events)
        extractions = [each for each in self.endings.values() if not self._is_sync(each)]
        for ending in self.endings.values():
            # A request for a sync is refused while the last one runs.
            refused = {"conflict"} if self._is_sync(ending) else set()
            assert outcome(ending) in {"completed", *PASSING, *refused}, ending
        assert Counter(map(outcome, extractions))["completed"] >= 0.9 * len(extractions)
        assert self.cluster.dead_letters() == []

    def check_results(self):
        endings = (each for each in self.endings.values() if outcome(each) == "completed")
        with ThreadPoolExecutor(4) as threads:
            checked = threads.map(self._checked_keys, filterfalse(self._is_sync, endings))
            kept = set().union(*checked)
        stored = self.results.keys()
        # A sink that is killed while it tries out the store's conditional writes leaves one.
        probes = {key for key in stored if key.startswith(f"{UPLOADS}/")}
        assert not any(map(self.results.read, probes))
        assert stored - probes == kept
        assert self.results.open_uploads() == self.lake.open_uploads() == []

    def _checked_keys(self, ending):
        api, job, request = self.cluster.api, ending["subject"], self._request(ending)
        objects, rows = api.job(job)["manifest"]["objects"], defaultdict(list)
        for entry in objects:
            assert entry["format"] == request.get("format", "ndjson")
            rows[entry["table"]] += workload.rows_of(entry, api.read(job, entry["path"]))
        [tables] = request["dataRequest"]["mappedFields"].values()
        assert rows.keys() == tables.keys()
        for table in tables:
            workload.check_rows(table, rows[table])
        if "ledger" in tables:
            assert sum(entry["table"] == "ledger" for entry in objects) > 1
        return self.results.checked_keys(ending)

    def check_callbacks(self):
        secret = self._offtake("jobs", "callback-secret", OFFTAKE_URL=self.cluster.api.url)
        checker, told = Webhook(secret.strip()), set()
        for call in self.receiver.calls:
            # The library refuses a signature that is five minutes old, so it makes one to compare.
            sent_at = datetime.fromtimestamp(int(call.headers["webhook-timestamp"]), UTC)
            signature = checker.sign(call.headers["webhook-id"], sent_at, call.body.decode())
            assert call.headers["webhook-signature"] == signature
            assert call.event == self.endings[call.event["subject"]]
            told.add(call.event["subject"])
        untold = [self.endings[job]["data"] for job in self.endings.keys() - told]
        assert [(it["requestId"], it["metadata"]["source"]) for it in untold] == [
            (None, "cursored")  # the last sync, which asked for no callback
        ]

    def check_mirrors(self):
        lines = self.database.sql("SELECT to_json(ledger) FROM ledger").splitlines()
        source = workload.by_id(map(json.loads, lines))
        for name in self.sources:
            assert workload.by_id(self._mirror(name).scan().to_arrow().to_pylist()) == source
        captured = self._mirror("captured")
        snapshots = captured.snapshots()
        for snapshot in snapshots[:: len(snapshots) // 20 + 1]:
            scan = captured.scan(snapshot_id=snapshot.snapshot_id)
            workload.check_rows("ledger", scan.to_arrow().to_pylist())

    def check_audit(self):
        key = self.cluster.folder / "service.pub.pem"
        key.write_text(self._offtake("keys", "public"))
        report = json.loads(self._offtake("audit", "--key", str(key), "--json", OFFTAKE_KEYS=""))
        completed = Counter(map(outcome, self.endings.values()))["completed"]
        assert (report["findings"], report["results"], report["unfinished"]) == ([], completed, 0)
        self._offtake("verify", f"s3://{self.lake.name}", "--key", str(key), OFFTAKE_KEYS="")
        print(f"All checks passed. The audit read {report['objects']} objects.")

    def check_processes(self):
        assert self.chaos.crashes() == []
        for _, process in self.cluster.processes:
            assert process.logged("unexpected error") == []
            assert process.log.read_text().count("Unable connect to node") <= 10 + FAULTS

    def report(self):
        events = [event for events in self.jobs.values() for event in events.values()]
        retries = [event["data"] for event in events if kind(event) == "task.retried"]
        outcomes = defaultdict(Counter)
        for ending in self.endings.values():
            request = self._request(ending)
            labels = {
                "syncs by capture": ending["data"]["metadata"].get("source") == "captured",
                "syncs by request": "sync" in request,
                "extractions": "dataRequest" in request,
                "  in parts": "parts" in request,
                "  as Parquet": "format" in request,
            }
            for label, holds in labels.items():
                outcomes[label][outcome(ending)] += holds
        called = {call.event["subject"] for call in self.receiver.calls}
        print(f"\nSeed {SEED}: {JOBS} extractions and {FAULTS} faults in {self.seconds:.0f} s")
        print(f"faults: {dict(sorted(self.chaos.done.items()))}")
        print(
            f"requests under way at a fault: at least {min(self.under_way)},"
            f" median {statistics.median_low(self.under_way)}"
        )
        for label, counts in outcomes.items():
            print(f"{label}: {dict(+counts)}")
        print(f"retries: {dict(Counter(each['error']['code'] for each in retries))}")
        print(f"retries of parts: {sum(each.get('part') is not None for each in retries)}")
        print(f"events: {len(events)}, and {self.messages - len(events)} sent again")
        print(f"callbacks: {len(called)}, and {len(self.receiver.calls) - len(called)} sent again")
        print(f"transactions in the source meanwhile: {self.transactions}")

    def _request(self, ending):
        request_id = ending["data"]["requestId"]
        return self.requests[int(request_id[1:])] if request_id else {}

    def _is_sync(self, ending):
        return "dataRequest" not in self._request(ending)

    def _mirror(self, source):
        minio = self.minio
        login = {"s3.access-key-id": minio.access_key, "s3.secret-access-key": minio.secret_key}
        place = {"s3.endpoint": minio.endpoint, "s3.region": minio.region}
        return StaticTable.from_metadata(f"s3://{self.lake.name}/{source}/ledger", login | place)

    def _offtake(self, *arguments, **settings):
        given = {name: value for name, value in (self.cluster.settings | settings).items() if value}
        return run([*self.cluster.program, *arguments], env=environment(given))

    def _url(self, proxy):
        return f"http://{self.proxies[proxy].host}:{self.proxies[proxy].port}"

    @contextmanager
    def _keeping_logs(self):
        """Not in pytest's own folder, which later runs remove."""
        try:
            yield
        except BaseException:
            kept = Path(tempfile.mkdtemp(prefix="offtake-faults-"))
            shutil.copytree(self.cluster.folder, kept, dirs_exist_ok=True)
            for number, broker in enumerate(self.brokers.nodes, start=1):
                (kept / f"broker-{number}.log").write_text(broker.log())
            print(f"The logs, events and faults are in {kept}")
            self.catalog.start()
            dump = run([system_program("pg_dump"), "--data-only", self.catalog.url("postgres")])
            (kept / "catalog.sql").write_text(dump)
            raise


def outcome(ending):
    return ending["data"].get("error", {}).get("code", "completed")
