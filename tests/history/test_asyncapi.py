import json
import re
from functools import reduce
from pathlib import Path

import jsonschema_rs
import yaml

from offtake.bus.port import Topic
from offtake.pipeline import asyncapi
from tests.pipeline.harness import job, open_pipeline, sqlite_connection
from tests.waiting import eventually

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docs/reference/asyncapi.yaml").read_text(encoding="utf-8")
DOCUMENT = yaml.safe_load(TEXT)


def matching(channel, value):
    """The names of the channel's messages whose schema the value fits."""
    components = DOCUMENT["components"]
    return [
        name
        for name in DOCUMENT["channels"][channel]["messages"]
        if jsonschema_rs.is_valid(
            components["messages"][name]["payload"] | {"components": components}, json.loads(value)
        )
    ]


def test_the_document_is_current():
    advice = "Run `python -m offtake.pipeline.asyncapi > docs/reference/asyncapi.yaml`."
    assert asyncapi.render() == TEXT, advice


def test_every_reference_leads_somewhere():
    references = re.findall(r"\$ref: '#/(.*)'", TEXT)
    assert len(references) == TEXT.count("$ref")
    for reference in references:
        assert reduce(dict.get, reference.split("/"), DOCUMENT), reference


def test_the_manual_lists_every_event():
    page = (ROOT / "docs/reference/events.md").read_text(encoding="utf-8")
    for payload in asyncapi.event_types():
        assert f"`{payload.type.removeprefix('offtake.')}`" in page


async def test_real_messages_fit_exactly_one_schema(tmp_path):
    assert matching("jobs", (ROOT / "examples/kafka/job.json").read_bytes()) == ["JobRequest"]
    assert matching("jobs", b'{"dataRequest": {}}') == []
    async with open_pipeline(tmp_path) as pipeline, pipeline.roles():
        await pipeline.connect(sqlite_connection(tmp_path, "CREATE TABLE t (id INTEGER)"))
        for request in (job(["t"]), job(["t"]), job(["absent"])):
            await pipeline.run(request)
        await pipeline.publish(b"{}")
        await pipeline.publish(b"garbage")
        [letter] = await eventually(lambda: pipeline.messages(Topic.DEAD_LETTERS), 30)
        events = await pipeline.messages(Topic.OUTCOMES)
    assert matching("dead-letters", letter.value) == ["DeadLetter"]
    for event in events:
        [name] = matching("outcomes", event.value)
        assert DOCUMENT["components"]["messages"][name]["name"] == json.loads(event.value)["type"]
    assert len({json.loads(event.value)["type"] for event in events}) == 8
