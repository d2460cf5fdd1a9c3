"""Debezium's embedded engine, with no Kafka, tuned for the least CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from benchmarks.results import Sample
from benchmarks.ways import timed
from tests.servers.database import Database
from tests.servers.programs import cached, run, system_program

_SETTINGS = {
    "name": "peer",
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
    "offset.storage.file.filename": "offsets",
    "topic.prefix": "shop",
    "plugin.name": "pgoutput",
    "slot.name": "peer",
    "publication.name": "offtake_shop",
    "publication.autocreate.mode": "disabled",
    "snapshot.mode": "no_data",
    "tombstones.on.delete": "false",
    "openlineage.integration.enabled": "false",
    "converter.schemas.enable": "false",
    "max.batch.size": 8192,
    "max.queue.size": 32768,
    "poll.interval.ms": 10,
    "record.processing.threads": 1,
}


class _Row(msgspec.Struct):
    id: int


class _Change(msgspec.Struct):
    before: _Row | None
    after: _Row | None


class Debezium:
    def __init__(self, database: Database, classes: Path) -> None:
        run([str(Path(__file__).parents[2] / ".ci/install-servers"), "debezium"])
        self._database = database
        self._path = f"{cached('debezium')}/libs/*:{classes}"
        source = str(Path(__file__).with_name("WithDebezium.java"))
        run([system_program("javac"), "-proc:none", "-cp", self._path, "-d", str(classes), source])

    @contextmanager
    def slot(self) -> Iterator[None]:
        self._database.sql("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
        yield
        self._database.sql("""
            DO $$ BEGIN
                WHILE (SELECT active FROM pg_replication_slots WHERE slot_name = 'peer')
                LOOP PERFORM pg_sleep(0.05); END LOOP;
            END $$;
            SELECT pg_drop_replication_slot('peer')""")

    def drain(self, folder: Path, count: int) -> tuple[Sample, list[int], list[int]]:
        """With the ids of the rows that it wrote, and of those that it said were deleted."""
        server = self._database.server
        login = {"hostname": server.host, "port": server.port, "dbname": self._database.name}
        login |= {"user": server.user, "password": server.password}
        settings = _SETTINGS | {f"database.{key}": value for key, value in login.items()}
        lines = (f"{key}={value}\n" for key, value in settings.items())
        (folder / "debezium.properties").write_text("".join(lines))
        java = [system_program("java"), "-XX:+UseSerialGC", "-Xmx512m", "-cp", self._path]
        sample = timed([*java, "WithDebezium", count], folder, server.pid)
        changes = msgspec.json.Decoder(_Change).decode_lines(
            (folder / "changes.jsonl").read_bytes()
        )
        gone = [each.before.id for each in changes if each.before and not each.after]
        return sample, [each.after.id for each in changes if each.after], gone
