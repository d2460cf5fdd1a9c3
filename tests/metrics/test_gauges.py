import re
import time

import anyio
import yaml
from prometheus_client.parser import text_string_to_metric_families

from offtake.catalog.freshness import Freshness
from offtake_intake import gauges
from offtake_intake.scheduler import Scheduler
from tests.capture.test_service import shop
from tests.docs.manual import ROOT
from tests.intake.harness import Caller
from tests.pipeline.harness import TENANT
from tests.servers.prometheus import promtool
from tests.service_sync.conftest import catalog_url, idle, logs, service
from tests.service_sync.harness import open_service

__all__ = ["catalog_url", "idle", "logs", "service", "shop"]

RULES = ROOT / "examples/prometheus"
AT, ROWS = "offtake_table_last_success_timestamp_seconds", "offtake_table_last_success_rows"
DUE = "offtake_source_due_timestamp_seconds"


async def gauge(http, name, path="/v1/metrics"):
    families = text_string_to_metric_families((await http.get(path)).text)
    samples = (each for family in families if family.name == name for each in family.samples)
    return {each.labels.get("table", each.labels["source"]): each.value for each in samples}


async def test_gauges_follow_each_tables_last_success(tmp_path, catalog_url):
    async with open_service(tmp_path, catalog=catalog_url) as service, service.pipeline.roles():
        http, started = service.http, time.time()
        await service.apply(schedule={"cron": "0 0 1 1 *"})
        assert await gauge(http, AT) == {}
        assert (await gauge(http, DUE))["shop"] > started

        await service.sync()
        first = await gauge(http, AT)
        assert started < first["t"] == first["empty"] < time.time()
        assert await gauge(http, ROWS) == {"t": 2, "empty": 0}
        await service.sync(tables=["t"])
        second = await gauge(http, AT)
        assert (second["t"] > first["t"], second["empty"]) == (True, first["empty"])

        service.sql("DROP TABLE empty")
        assert (await service.sync())["status"] == "failed"
        async with Caller(service.url, None) as anyone:
            assert await gauge(anyone, AT, "/metrics") == second
            await anyone.call(401, "GET", "/v1/metrics")

        await service.apply(read={"tables": ["t"]})
        await service.sync()
        assert (await gauge(http, ROWS), await gauge(http, DUE)) == ({"t": 0}, {})
        await http.call(204, "DELETE", "/v1/sources/shop")
        assert await gauge(http, AT) == {}


async def test_metrics_answer_while_the_catalog_does_not(idle, monkeypatch):
    back = anyio.Event()

    async def silent(self):
        await back.wait()
        return []

    monkeypatch.setattr(gauges, "_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(Freshness, "all", silent)
    assert "offtake_http_requests" in (await idle.http.get("/metrics")).text
    back.set()
    monkeypatch.undo()
    assert DUE in (await idle.http.get("/metrics")).text


async def test_promtool_accepts_the_metrics_and_the_rules_that_use_them(service):
    await service.apply(schedule={"cron": "0 0 1 1 *"})
    await service.sync()
    promtool("check", "metrics", text=(await service.http.get("/v1/metrics")).text)
    exposed = (await service.http.get("/metrics")).text
    promtool("check", "metrics", text=exposed)
    promtool("check", "rules", RULES / "alerts.yaml")
    promtool("test", "rules", RULES / "alerts_test.yaml")
    groups = yaml.safe_load((RULES / "alerts.yaml").read_text())["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        for name in re.findall(r"offtake_\w+", rule["expr"]):
            assert f"# TYPE {name} " in exposed
        # increase() sees no rise in a counter that first appears as 1.
        for series in re.findall(r'offtake_\w+\{\w+="[^"]*"\}', rule["expr"]):
            assert series in exposed


async def test_a_captured_source_shows_its_log_and_is_not_stale_while_idle(service, shop):
    shop.delete("t", 1)
    await service.sync()
    held = await gauge(service.http, "offtake_table_log_held_bytes")
    assert held.keys() == {"t", "u"}
    assert max(held.values()) == shop.manifests()[-1]["logHeldBytes"]

    before = await gauge(service.http, DUE)
    await Scheduler(service.pipeline.platform, lambda: time.time() + 3601).tick(TENANT)
    assert len((await service.http.call(200, "GET", "/v1/jobs"))["jobs"]) == 2
    assert (await gauge(service.http, DUE))["shop"] > before["shop"]
