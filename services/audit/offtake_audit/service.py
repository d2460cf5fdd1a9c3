"""The Faust app, as one more service of a process."""

import asyncio
import hashlib
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio
import faust
import structlog
from aiokafka import TopicPartition
from faust.app.base import BootStrategy

from offtake.bus.kafka.cluster import FAULTS, Cluster
from offtake.bus.kafka.internals import briefly, cancel
from offtake.bus.kafka.records import open_consumer
from offtake.bus.kafka_settings import KafkaSettings
from offtake.bus.port import Topic
from offtake.keys import Keyring
from offtake.model.errors import Unavailable
from offtake.pipeline.runtime import explain
from offtake_audit.tables import BELIEVED, Tables, open_tables
from offtake_audit.transport import Transport

GROUP = "offtake-audit"

log = structlog.get_logger()


class _ReadOnly(BootStrategy):
    enable_kafka_producer = False


class _Reader(faust.App):
    BootStrategy = _ReadOnly


class AuditService:
    def __init__(self, kafka: KafkaSettings, keys: Keyring, folder: Path) -> None:
        self._folder = folder
        self._cluster = Cluster(kafka)
        self._keys = keys
        self._tables: Tables | None = None

    def tables(self) -> Tables:
        """Raises Unavailable rather than give tables that hold only part of the history."""
        if self._tables is None or not self._tables.caught_up:
            raise Unavailable("The audit service is still reading the outcomes topic.")
        return self._tables

    async def check(self) -> None:
        await self._cluster.check()
        self.tables()

    async def run(self, stop: anyio.Event) -> None:
        await self._cluster.check()  # says why, where Faust would hang
        with open_tables(self._folder, self._keys) as tables:
            tables.resume(same_topic=await self._still_holds(tables.last_folded()))
            log.info("folding", offsets=tables.offsets)
            self._tables = tables
            async with self._folding(tables) as app:
                while not stop.is_set():
                    with anyio.move_on_after(0.2):
                        await stop.wait()
                    if isinstance(error := app.crash_reason, sqlite3.Error):
                        raise error
                    if error is not None:
                        known = isinstance(error, FAULTS)
                        raise self._cluster.explain(error) if known else explain(error)
                    tables.save()

    async def _still_holds(self, folded: list[tuple[int, int, bytes]]) -> bool:
        """Offsets mean nothing on a topic that was made again, or on another cluster's."""
        cluster, settings = self._cluster, self._cluster.settings
        partitions = (await cluster.check())[Topic.OUTCOMES]
        with cluster.translated(), anyio.fail_after(settings.timeout_seconds):
            async with open_consumer(cluster) as consumer:
                for partition, offset, sha256 in folded:
                    place = TopicPartition(settings.topic_name(Topic.OUTCOMES), partition)
                    if (
                        partition >= partitions
                        or offset >= (await consumer.end_offsets([place]))[place]
                    ):
                        return False
                    if offset >= (await consumer.beginning_offsets([place]))[place]:
                        consumer.assign([place])
                        consumer.seek(place, offset)
                        try:
                            value = (await consumer.getone()).value or b""
                        except UnicodeDecodeError:  # a header that was never folded
                            return False
                        if hashlib.sha256(value).digest() != sha256:
                            return False
        return True

    @asynccontextmanager
    async def _folding(self, tables: Tables) -> AsyncIterator[Any]:
        with TemporaryDirectory(prefix=f"{GROUP}-") as scratch:
            app = self._app(scratch, tables)

            async def start() -> None:
                try:
                    await app.start()
                except Exception as error:
                    await app.crash(error)

            starting = asyncio.create_task(start())
            try:
                yield app
            finally:
                with anyio.CancelScope(shield=True):
                    await briefly(app.stop())
                    await cancel([starting])

    def _app(self, scratch: str, tables: Tables) -> Any:
        settings = self._cluster.settings
        app = _Reader(
            # A group of its own gives this process every partition. It commits nothing.
            f"{settings.prefix}{GROUP}-{secrets.token_hex(8)}",
            broker=[f"kafka://{address}" for address in settings.addresses],
            store="memory://",
            datadir=scratch,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            stream_buffer_maxsize=256,
            loop=asyncio.get_running_loop(),
        )
        app.transport = Transport(app, self._cluster, tables)
        outcomes = app.topic(
            settings.topic_name(Topic.OUTCOMES),
            key_serializer="raw",
            value_serializer="raw",
            allow_empty=True,
            acks=False,
        )

        async def fold(stream: Any) -> None:
            try:
                async for event in stream.events():
                    _fold(tables, event.message)
            except Exception as error:
                await app.crash(error)  # Faust would go on without the event

        app.agent(outcomes, name="fold")(fold)
        return app


def _fold(tables: Tables, message: Any) -> None:
    verdict = tables.fold(message.partition, message.offset, message.value or b"")
    if verdict not in BELIEVED:
        log.warning("ignored", verdict=verdict, partition=message.partition, offset=message.offset)
