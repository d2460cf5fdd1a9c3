"""Each role as its own process, on real Kafka, PostgreSQL and MinIO."""

import hashlib
import json
import time
from contextlib import asynccontextmanager

import httpx
from aiokafka import AIOKafkaConsumer, TopicPartition
from pyarrow.parquet import ParquetFile

from offtake.bus.port import Topic
from offtake.bus.topics import topics
from offtake.testing.proxy import Proxy
from tests.callbacks.receiver import receiving
from tests.cluster.harness import WORKERS, kind
from tests.cluster.process import PATIENCE
from tests.cluster.source import HELD_ROWS
from tests.docs.manual import DOCS, blocks, shell
from tests.masks.tokens import token
from tests.pipeline.harness import job
from tests.servers.ports import HOST, free_port
from tests.servers.prometheus import promtool
from tests.service_sync.harness import application
from tests.waiting import eventually

READ_ONCE = ["job.accepted", "job.planned", "task.started", "task.completed", "job.completed"]
TOPICS = {"planner": "jobs", "extractor": "tasks", "sink": "chunks"}


async def run(cluster, tables, request_id):
    await cluster.publish(job(tables, requestId=request_id))
    return await cluster.completed(request_id)


async def test_a_job_from_kcat_ends_as_objects_that_match_their_digests(cluster, bucket):
    job_id = await run(cluster, ["held", "tiny"], "kcat")

    assert len(bucket.checked_keys(await cluster.event("kcat"))) == 3
    assert cluster.api.ids(job_id) == {"held": HELD_ROWS, "tiny": [1, 2, 3]}
    told = {e["data"]["sha256"] for e in cluster.events("kcat") if kind(e) == "task.completed"}
    objects = cluster.api.job(job_id)["manifest"]["objects"]
    assert told == {
        hashlib.sha256(cluster.api.read(job_id, entry["path"])).hexdigest() for entry in objects
    }


async def test_masks_hold_across_processes(cluster, catalog, postgres_db):
    postgres_db.sql(
        "CREATE TABLE t (id text PRIMARY KEY, doc jsonb);"
        "INSERT INTO t SELECT 'hush' || n, '{\"pin\": \"hush\"}' FROM generate_series(1, 50) n;"
        "ANALYZE t"
    )
    masks = {"t": {"id": "hash", "doc.pin": "drop"}}
    cluster.api.connect(postgres_db.connection("masked") | {"masks": masks})
    spec = {"type": "connection", "connection": "masked", "read": {"tables": ["t"]}}
    cluster.api.call("POST", "/v1/sources", application("masked", spec))
    await cluster.publish(
        job(["t"], "masked", requestId="masked-job", parts=2),
        {"sync": {"source": "masked"}, "requestId": "masked-sync"},
    )
    for request_id, parts in (("masked-job", 2), ("masked-sync", 1)):
        job_id = await cluster.completed(request_id)
        objects = cluster.api.job(job_id)["manifest"]["objects"]
        lines = b"".join(cluster.api.read(job_id, it["path"]) for it in objects).splitlines()
        rows = {row["id"]: row["doc"] for row in map(json.loads, lines)}
        assert (len(objects), rows) == (parts, {token(f"hush{n}"): {} for n in range(1, 51)})
    logs = [process.log.read_text() for _, process in cluster.processes]
    tasks = catalog.sql("SELECT tasks::text FROM tasks")
    assert "masked" in tasks
    assert "hush" not in repr([cluster.events(), logs, tasks])


async def test_whole_schemas_queries_and_syncs_by_event_are_called_back(cluster, postgres_db):
    postgres_db.sql("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id")
    cluster.api.connect(postgres_db.connection("whole") | {"allowQueries": True})
    both = "SELECT id FROM a UNION SELECT id FROM b"
    request = {"mappedFields": {"whole": {"*": ["*"]}}, "queries": {"whole": {"both": both}}}
    read = {"schemas": ["public"], "tables": [{"query": both, "as": "both"}]}
    land = {"schema": "lake", "format": "parquet"}
    spec = {"type": "connection", "connection": "whole", "read": read, "land": land}
    cluster.api.call("POST", "/v1/sources", application("shop", spec))
    page, rows = DOCS / "how-to/publish-jobs.md", {"a": [1], "b": [2], "both": [1, 2]}

    with receiving() as receiver:
        await cluster.publish({"dataRequest": request, "requestId": "whole"})
        order = json.loads(blocks(page, "json")[0]) | {"callbackUrl": receiver.url}
        (cluster.folder / "request.json").write_text(json.dumps(order))
        shell(blocks(page, "sh")[0], cluster.folder, **cluster.settings)
        told = await receiver.called()

    assert told.event == await cluster.event(order["requestId"], "job.completed")
    assert cluster.api.ids(await cluster.completed("whole")) == rows
    files = (cluster.folder / "lake/lake").glob("*/sync_id=*/rows.parquet")
    assert {
        it.parents[1].name: sorted(ParquetFile(it).read()["id"].to_pylist()) for it in files
    } == rows


async def test_promtool_accepts_the_metrics_of_every_role(cluster):
    ports = {role: free_port() for role in (*WORKERS, "audit")}
    processes = [cluster.spawn(role, port=port) for role, port in ports.items()]
    for process in processes:
        await process.started()
    await run(cluster, ["tiny"], "measured")

    promtool("check", "metrics", text=cluster.api.call("GET", "/metrics").text)
    for port in ports.values():
        reply = httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False, timeout=PATIENCE)
        assert "# TYPE offtake_" in reply.text
        promtool("check", "metrics", text=reply.text)
    await cluster.stop(*processes)
    await cluster.balanced()


async def test_garbage_becomes_a_dead_letter_and_blocks_no_partition(cluster):
    garbage = "{hunter2"
    for topic in TOPICS.values():
        await cluster.publish(garbage, topic=topic, partition=0)

    await caught_up(cluster)

    letters = cluster.dead_letters()
    assert sorted(letter["topic"] for letter in letters) == sorted(
        f"offtake.{topic}" for topic in TOPICS.values()
    )
    assert {letter["sha256"] for letter in letters} == {
        hashlib.sha256(garbage.encode()).hexdigest()
    }
    assert "hunter2" not in json.dumps(letters)


async def test_invalid_jobs_and_duplicates_get_their_answers(cluster):
    good = job(["tiny"], requestId="twice")
    await cluster.publish(
        {"requestId": "shapeless", "dataRequest": {}},
        job(["tiny"], "nowhere", requestId="unconnected"),
        job(["tinny"], requestId="misspelt"),
        good,
        good,
        partition=0,
    )

    assert kind(await cluster.event("shapeless")) == "job.rejected"
    assert kind(await cluster.event("unconnected")) == "job.rejected"
    failed = await cluster.event("misspelt")
    assert kind(failed) == "job.failed"
    assert "tiny" in json.dumps(failed["data"]["failures"])
    duplicate = await cluster.event("twice", "job.duplicate")
    assert duplicate["subject"] == await cluster.completed("twice")
    assert cluster.story("twice").count("task.started") == 1


async def test_a_50_mb_row_that_will_not_compress_passes_default_limits(cluster, source):
    source.sql("""
        CREATE TABLE wide (id int, noise text);
        ALTER TABLE wide ALTER noise SET STORAGE EXTERNAL;
        INSERT INTO wide
        SELECT 1, string_agg(encode(substr(sha512(int4send(n)), 1, 57), 'base64'), '')
        FROM generate_series(1, 660000) n;
    """)

    job_id = await run(cluster, ["wide"], "wide")

    [entry] = cluster.api.job(job_id)["manifest"]["objects"]
    noise = json.loads(cluster.api.read(job_id, entry["path"]))["noise"]
    assert len(noise) > 50_000_000
    assert (
        hashlib.md5(noise.encode()).hexdigest() == source.sql("SELECT md5(noise) FROM wide").strip()
    )


async def test_a_long_task_is_read_once_while_extractors_and_sinks_come_and_go(cluster, gate):
    await cluster.publish(job(["held"], requestId="long"))
    poll_seconds = cluster.settings["OFFTAKE_KAFKA_MAX_POLL_INTERVAL_SECONDS"]
    reader, since = await gate.holds(), time.monotonic()

    extractor, sink = await cluster.start("extractor", "sink")
    await cluster.stop(sink)
    extractor.kill()
    await cluster.balanced()
    await eventually(lambda: time.monotonic() - since > 2 * poll_seconds)

    assert await gate.holds() == reader
    gate.open()
    assert cluster.api.ids(await cluster.completed("long")) == {"held": HELD_ROWS}
    assert cluster.story("long")[: len(READ_ONCE)] == READ_ONCE  # a download follows


async def test_a_small_job_passes_a_huge_one_on_the_same_connection(cluster, source, gate):
    # The server's estimate is what marks a table as huge, and a policy holds its read.
    huge = [f"huge{number}" for number in range(6)]
    reader = f"{source.name}_reader"
    source.sql(f"CREATE ROLE {reader} LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data")
    for table in huge:
        source.sql(f"""
            CREATE TABLE {table} AS SELECT 1 AS id;
            ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
            CREATE POLICY held ON {table} USING (pass_gate());
            UPDATE pg_class SET reltuples = 1e8, relpages = 1 WHERE relname = '{table}';
        """)
    login = {"userName": reader, "password": "reader", "options": {"rowSecurity": True}}
    cluster.api.connect(source.connection("shared") | login)
    await cluster.publish(job(huge, "shared", requestId="huge"))
    await gate.holds(3)

    await cluster.publish(job(["tiny"], "shared", requestId="small"))
    await cluster.completed("small")

    assert "task.completed" not in cluster.story("huge")
    gate.open()
    assert cluster.api.ids(await cluster.completed("huge")) == {table: [1] for table in huge}


async def test_a_small_job_passes_a_dead_database(cluster, source):
    with Proxy(source.server.port, source.server.host) as proxy:
        cluster.api.connect(source.connection("dead") | {"host": proxy.host, "port": proxy.port})
        cluster.api.call("GET", "/v1/connections/dead/schema")
        proxy.stall()
        stuck = [job(["tiny"], "dead", requestId=f"stuck{number}") for number in range(10)]
        await cluster.publish(*stuck, partition=0)
        await eventually(lambda: proxy.connections > 4, PATIENCE)

        await cluster.publish(job(["tiny"], requestId="beside"), partition=0)
        await cluster.completed("beside")

        told = {what for request in stuck for what in cluster.story(request["requestId"])}
        assert not told & {"task.completed", "job.failed"}
        proxy.restore()
        for request in stuck:
            await cluster.completed(request["requestId"])


async def test_sigterm_lets_a_read_finish_or_hands_it_on_at_once(cluster, catalog, gate):
    await cluster.publish(job(["held"], requestId="drained"))
    first = await gate.holds()
    await cluster.stop(*cluster.running("extractor"))
    retried = await cluster.event("drained", "task.retried")
    assert "shut down" in retried["data"]["error"]["message"]
    assert catalog.sql(f"SELECT failures FROM tasks WHERE job_id = '{retried['subject']}'") == "0\n"

    [patient] = await cluster.start("extractor", OFFTAKE_DRAIN_SECONDS=PATIENCE)
    assert await gate.holds() != first
    patient.terminate()
    await eventually(lambda: patient.logged("draining"), PATIENCE)
    gate.open()

    assert await patient.ended() == 0
    assert cluster.api.ids(await cluster.completed("drained")) == {"held": HELD_ROWS}
    assert cluster.story("drained").count("task.started") == 2
    await cluster.start("extractor")


async def test_rewinding_every_group_extracts_nothing_again(cluster, catalog, bucket):
    # With no requestId, and older than the window for duplicates, only the inbox knows it.
    await cluster.publish(job(["held"], metadata={"test": "rewind"}))
    await cluster.completed(None)
    catalog.sql("UPDATE jobs SET created_at = created_at - 3600")
    await cluster.stop(*(process for role in WORKERS for process in cluster.running(role)))
    history = "SELECT id, seq, status FROM jobs ORDER BY id"
    jobs, keys = catalog.sql(history), bucket.keys()
    events = {event["id"] for event in cluster.events()}

    for role in WORKERS:
        async with offsets_of(cluster, role) as (consumer, partitions):
            await consumer.commit(dict.fromkeys(partitions, 0))
    await cluster.start(*WORKERS)
    await caught_up(cluster)

    assert catalog.sql(history) == jobs
    assert {event["id"] for event in cluster.events()} == events
    assert bucket.keys() <= keys
    await run(cluster, ["tiny"], "after-rewind")


@asynccontextmanager
async def offsets_of(cluster, role):
    """A client of the role's group that does not join it."""
    name = cluster.topic(TOPICS[role])
    partitions = [TopicPartition(name, n) for n in range(topics()[Topic(TOPICS[role])].partitions)]
    async with AIOKafkaConsumer(
        bootstrap_servers=cluster.kafka.bootstrap,
        group_id=cluster.group(role),
        enable_auto_commit=False,
    ) as consumer:
        consumer.assign(partitions)
        consumer.pause(*partitions)
        yield consumer, partitions


async def caught_up(cluster):
    """Wait until every group has acknowledged all that its topic holds."""
    for role in WORKERS:
        async with offsets_of(cluster, role) as (consumer, partitions), cluster.admin() as admin:
            ends = await consumer.end_offsets(partitions)

            async def there(role=role, ends=ends):
                done = await admin.list_consumer_group_offsets(cluster.group(role))
                return all(
                    place in done and done[place].offset >= end
                    for place, end in ends.items()
                    if end
                )

            await eventually(there, PATIENCE)
