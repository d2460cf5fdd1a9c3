"""`/readyz` says whether this process can work."""

import shutil
from contextlib import ExitStack

import httpx

from offtake.bus.kafka import open_kafka_bus
from offtake.bus.kafka_admin import apply_topics
from offtake.testing.proxy import Proxy
from offtake.web.probes import probes_app
from tests.bus.helpers import numbered, settings_for
from tests.intake.harness import open_api


async def test_a_full_disk_is_not_ready(tmp_path, monkeypatch):
    usage = shutil.disk_usage
    async with open_api(tmp_path) as api:
        await api.http.call(200, "GET", "/readyz")
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(path)._replace(free=4096))

        assert (await api.http.call(503, "GET", "/readyz"))["detail"] == "Not ready: disk."


async def test_a_silent_broker_among_three_is_passed_over(kafka):
    host, _, port = kafka.bootstrap.rpartition(":")
    settings = settings_for(kafka)
    await apply_topics(settings)
    with ExitStack() as stack:
        brokers = [stack.enter_context(Proxy(int(port), host)) for _ in range(3)]
        silent = brokers[0]
        silent.stall()
        servers = ",".join(f"{each.host}:{each.port}" for each in brokers)
        async with open_kafka_bus(settings.model_copy(update={"servers": servers})) as bus:
            transport = httpx.ASGITransport(probes_app({"bus": bus.check}))
            async with httpx.AsyncClient(transport=transport, base_url="http://probes") as client:
                while silent.connections < 3:  # the brokers are tried in a random order
                    assert (await client.get("/readyz")).status_code == 200
            await bus.publish(numbered(1))
