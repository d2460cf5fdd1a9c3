"""One job through intake, planner, extractor and sink, told as it happens."""

from collections.abc import Callable
from pathlib import Path

from offtake.bus.kafka_settings import KafkaSettings
from offtake.bus.port import Message, Subscription, Topic
from offtake.destinations.folder import FolderSink
from offtake.destinations.verify import verify
from offtake.model.errors import Failed
from offtake.model.event import Event, JobCompleted, JobFailed
from offtake.model.ids import DEFAULT_TENANT
from offtake.model.limits import Limits
from offtake.model.manifest import Manifest
from offtake.pipeline.events import parse_event
from offtake.pipeline.runtime import running
from offtake.store.disk import local_path
from offtake_cli.demo import shop
from offtake_cli.settings import Settings
from offtake_cli.wiring import Wiring
from offtake_cli.workers import workers
from offtake_intake.jobs import JobDesk

PUBLIC_KEY = "demo.pub.pem"


async def tour(scratch: Path, out: Path, on_event: Callable[[Event], None]) -> Manifest:
    out = local_path(str(out))
    database = scratch / "shop.db"
    shop.make_database(database)
    # Built without the environment, so that the demo never touches a real deployment.
    settings = Settings.model_construct(home=scratch / "home", file_roots=(scratch,))
    wiring = Wiring(settings, KafkaSettings.model_construct(), Limits())
    async with (
        wiring.open_platform() as platform,
        platform.bus.subscribe(Topic.OUTCOMES, "demo") as outcomes,
        running(await workers(wiring, platform)),
    ):
        connection = {"configName": "shop", "type": "SQLITE", "path": str(database)}
        await platform.engine.connections.create(DEFAULT_TENANT, connection)
        jobs = JobDesk(platform)
        job, _ = await jobs.submit(DEFAULT_TENANT, shop.JOB)
        await _follow(outcomes, on_event)
        result, manifest = await jobs.result(DEFAULT_TENANT, job.job_id)
        await result.copy_to(FolderSink(out), manifest)
        (out / PUBLIC_KEY).write_text(platform.keys.public(DEFAULT_TENANT).pem())
    return await verify(out, key=out / PUBLIC_KEY)


async def _follow(outcomes: Subscription, on_event: Callable[[Event], None]) -> None:
    while True:
        message = await outcomes.receive()
        if isinstance(message, Message):
            event = parse_event(message.value)
            on_event(event)
            if event.type == JobFailed.type:
                raise Failed(f"The demo's job failed: {event.data['error']['message']}")
            if event.type == JobCompleted.type:
                return
