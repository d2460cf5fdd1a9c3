"""What pages say, where no browser is needed to see it."""

import html
import re

import pytest

from offtake_intake.console.pages import jobs
from tests.cli.commandline import sqlite
from tests.console.harness import SHARED_LOOP, Forms, text_of
from tests.intake.harness import SHOP, open_api
from tests.pipeline.harness import job, sqlite_connection

pytestmark = SHARED_LOOP


def onward(reply):
    found = re.search(r'id="onward"[^>]* href="(.*?)"', reply.text)
    return found and html.unescape(found[1])


async def test_jobs_are_paged_within_their_filter(api, forms, monkeypatch):
    monkeypatch.setattr(jobs, "PAGE_SIZE", 2)
    ids = [await api.pipeline.submit(job([f"t{n}", *"uvwx"])) for n in range(4)]
    await api.http.call(200, "POST", f"/v1/jobs/{ids[1]}/cancel")
    first = await forms.get("/?status=pending")
    second = await forms.get(onward(first))
    listed = [re.findall('id="job-(.*?)"', reply.text) for reply in (first, second)]
    assert (listed, onward(second)) == ([[ids[3], ids[2]], [ids[0]]], None)
    assert "db t0, u, v and 2 more" in text_of(second)
    assert "No failed jobs" in text_of(await forms.get("/?status=failed"))


@pytest.mark.parametrize("catalog", ["sqlite", "postgresql"])
async def test_the_timeline_is_the_topics_events_without_the_topic(
    tmp_path, catalog, request, monkeypatch
):
    url = request.getfixturevalue("postgres_db").url if catalog == "postgresql" else None
    async with open_api(tmp_path, catalog=url) as api, Forms(api.url) as forms:
        await forms.sign_in()
        await api.pipeline.connect(sqlite_connection(tmp_path, SHOP))
        async with api.pipeline.roles():
            job_id = (await api.pipeline.run(job(["orders"]))).job_id
        await api.pipeline.submit(job(["orders"]))
        assert len(await api.pipeline.story(job_id, "job.duplicate")) == 6

        monkeypatch.setattr(api.pipeline.platform.bus, "replay", None)
        monkeypatch.setattr(jobs, "TIMELINE_SIZE", 4)
        latest = await forms.get(f"/jobs/{job_id}")
        earlier = await forms.get(onward(latest))
        assert [re.findall("<b>(.*?)</b>", reply.text) for reply in (earlier, latest)] == [
            ["Accepted", "Planned"],
            ["Started", "Stored", "Completed", "Requested again"],
        ]
        assert onward(earlier) is None


async def test_progress_while_a_table_is_read(api, forms):
    job_id = await api.pipeline.submit(job(["orders"]))
    async with api.pipeline.roles("planner"):
        await api.pipeline.reaches(job_id, "queued")
    catalog = await api.pipeline.platform.catalogs.of("default")
    # The estimate may be right, too low, or missing.
    for estimate, bar in ((4000, ' value="0.25"'), (10, ' value="0.98"'), (None, "")):
        async with catalog.write() as session:
            (task,) = await session.tasks.of_job(job_id)
            task.state, task.row_count, task.estimated_rows = "reading", 1000, estimate
            await session.tasks.save(task)
        assert f'"Progress of orders"{bar}>' in (await forms.get(f"/jobs/{job_id}")).text


async def test_a_direct_result_and_then_a_damaged_one(api, forms):
    async with api.pipeline.roles():
        job_id = (await api.pipeline.run(job(["orders"], mode="direct"))).job_id
    here = f"/jobs/{job_id}"
    link = re.search('href="([^"]*)">Download the document', (await forms.get(here)).text)[1]
    assert (await forms.get(link)).json()["db"]["orders"][1]["id"] == 9007199254740993
    late = await forms.submit(f"{here}/cancel")
    assert "too late to cancel" in text_of(await forms.get(late.headers["location"]))

    next(path for path in api.pipeline.stored_files() if path.name == "manifest.json").unlink()
    shown = text_of(await forms.get(here))
    assert "manifest is missing" in shown
    assert "Stored orders 2 rows" in shown


async def test_tables_are_refreshed_and_a_refused_job_keeps_its_ticks(forms, tmp_path):
    here = "/connections/db/tables"
    await forms.get(here)
    sqlite(tmp_path / "db.sqlite", "CREATE TABLE Refunds (id)")
    assert "No table matches" in text_of(await forms.get(f"{here}?find=refund"))
    assert "<b>Refunds</b>" in (await forms.submit(here, find="refund", refresh="1")).text

    many = ['["orders", "id"]', *(f'["t{n}"]' for n in range(20))]
    refused = await forms.submit(here, tick=many, start="1")
    assert (refused.status_code, "ENGINE_MAX_TABLES" in refused.text) == (422, True)
    assert len(re.findall('name="tick"[^>]* checked', refused.text)) == 1

    (tmp_path / "db.sqlite").unlink()
    assert "The tables could not be read" in text_of(await forms.submit(here, refresh="1"))
    assert "The test failed (database)." in text_of(await forms.submit("/connections/db"))
    await forms.submit("/connections/db/remove")
    assert "No connections yet" in text_of(await forms.get("/connections"))


async def test_a_database_by_its_form_and_no_secret_comes_back(api, forms, postgres_db):
    keys = postgres_db.connection("pg")
    fields = {key: value for key, value in keys.items() if key != "ssl"} | {"ssl.mode": "prefer"}
    replies = [
        await forms.submit("/add-connection", **fields | {"host": "pg://a:hunter2@b"}),
        await forms.submit("/add-connection", document="password: hunter2\nhost: [\n"),
        await forms.submit("/add-connection", document="type: SQLITE\npasword: hunter2"),
        await forms.submit("/add-connection", document='{"password": hunter2}'),
        await forms.submit("/add-connection", document="hunter2"),
    ]
    assert {reply.status_code for reply in replies} == {400}
    assert f'value="{keys["databaseName"]}"' in replies[0].text
    assert "Line 2: pasword Unknown key." in text_of(replies[2])

    await forms.submit("/add-connection", **fields)
    replies += [await forms.submit("/connections/pg"), await forms.get("/connections")]
    assert "Connected in" in replies[-2].text
    assert "password ********" in text_of(replies[-2])
    assert not any("hunter2" in each.text or keys["password"] in each.text for each in replies)


@pytest.mark.parametrize("kind", ["REST", "S3", "AZURE_BLOB", "FILES"])
async def test_each_example_is_a_valid_connection(forms, kind, tmp_path):
    page = (await forms.get(f"/add-connection?type={kind}")).text
    example = html.unescape(re.search("<textarea.*?>(.*)</textarea>", page, re.DOTALL)[1])
    example = example.replace("/data/exports", str(tmp_path / "exports"))
    saved = await forms.submit("/add-connection", type=kind, document=example, untested="1")
    assert saved.status_code == 303, text_of(saved)
    for path in (saved.headers["location"], "/connections"):
        shown = text_of(await forms.get(path))
        assert kind in shown
        assert "YOUR_TOKEN" not in shown
        assert not re.search(r"YOUR_KEY\b", shown)


async def test_a_source_on_a_connection_that_is_not_there(forms):
    fields = {"from": "connection", "name": "a", "connection": "dbb", "tables": "orders"}
    shown = text_of(await forms.submit("/add-source", **fields))
    assert "There is no connection named 'dbb'. Did you mean 'db'?" in shown
    assert "offtake source apply a.yaml" in shown
