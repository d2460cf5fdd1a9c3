"""A source's page, and Add a source, in a browser."""

import re

import yaml
from playwright.async_api import expect

from offtake.sources.files import load_sources
from tests.cli.commandline import sqlite
from tests.console.harness import (
    SHARED_LOOP,
    check_archive,
    downloaded,
    fill,
    fits_a_phone,
    follow,
    press,
    shows,
    source,
)
from tests.intake.harness import ORDERS

pytestmark = SHARED_LOOP


async def newest(api):
    return (await api.http.call(200, "GET", "/v1/jobs"))["jobs"][0]["jobId"]


async def sync(api, page, button="Sync now"):
    """The roles must be running."""
    await press(page, button)
    job = await api.pipeline.outcome(await newest(api))
    await page.reload()
    return job.status


async def drift_is(page, *changes):
    patterns = [re.compile(rf"^\s*{fate} \w+: '{field}'") for fate, field in changes]
    await expect(page.locator("#drift li")).to_have_text(patterns)


async def test_a_source_syncs_once_and_its_files_verify(api, page, forms, tmp_path):
    await follow(page, "Sources")
    await shows(page, "No sources yet")
    sqlite(tmp_path / "db.sqlite", "CREATE TABLE refunds AS SELECT 7 AS id")
    keys = {"incremental": {"cursor": "id"}, "schedule": {"cron": "0 3 1 1 *"}}
    read = {"tables": ["orders", "refunds"]}
    await api.http.call(200, "POST", "/v1/sources", source("db", read=read, **keys))
    await page.goto("/sources/shop")
    await shows(page, "Never", "#fresh")
    await shows(page, "-01-01 03:00:00")
    async with page.expect_navigation():
        await page.get_by_role("button", name="Sync now").dblclick()
    await expect(page.get_by_role("button", name="Sync now")).to_be_disabled()
    assert (await forms.submit("/sources/shop/sync")).status_code == 303
    async with api.pipeline.roles():
        await shows(page, "id 9007199254740993")
    await shows(page, "Under a minute ago", "#fresh")
    await expect(page.get_by_role("img", name=re.compile(r"oldest first: 3\."))).to_be_visible()
    await fits_a_phone(page)

    await page.locator("#syncs a").click()
    names = {(await downloaded(page, f"/{table}/")).suggested_filename for table in read["tables"]}
    assert len(names) == 2
    folder = await check_archive(page, tmp_path / "downloads")
    assert [file.read_bytes() for file in folder.glob("**/orders/**/rows.ndjson")] == [ORDERS]


async def test_accept_takes_only_what_was_shown_and_the_panel_tells_each_fate(api, page, tmp_path):
    database = tmp_path / "db.sqlite"
    await api.http.call(200, "POST", "/v1/sources", source("db", drift="fail"))
    await page.goto("/sources/shop")
    async with api.pipeline.roles():
        await sync(api, page)
        sqlite(database, "ALTER TABLE orders ADD note TEXT")
        assert await sync(api, page) == "failed"
        await drift_is(page, ("Blocking", "note"))
        assert "--accept" not in await page.inner_text("main")

        sqlite(database, "ALTER TABLE orders DROP status")
        assert await sync(api, page, "Accept these changes") == "failed"
        await drift_is(page, ("Blocking", "status"), ("Blocking", "note"))
        sqlite(database, "ALTER TABLE orders DROP note")
        assert await sync(api, page) == "failed"
        await drift_is(page, ("Blocking", "status"), ("Undone", "note"))
        assert await sync(api, page, "Accept these changes") == "completed"
        await drift_is(page, ("Accepted", "status"), ("Undone", "note"))
        await expect(page.get_by_role("button", name="Accept")).to_have_count(0)

        sqlite(database, "ALTER TABLE orders ADD last TEXT")
        await sync(api, page)
        await page.locator("#syncs a").first.click()
        await shows(page, "choose “Accept these changes”")

        await api.http.call(200, "POST", "/v1/sources", {"retire": ["shop"]})
        for drift in ("fail", "evolve"):
            await api.http.call(200, "POST", "/v1/sources", source("db", drift=drift))
            for path in ("/sources", "/sources/shop"):
                await page.goto(path)
                await shows(page, "Never synced")
        await sync(api, page)
        await expect(page.locator("#syncs .badge")).to_have_text(["Completed"])


async def test_a_lifted_mask_and_a_field_that_only_the_rows_show_are_each_accepted(
    api, page, tmp_path
):
    file = tmp_path / "drop/orders.ndjson"
    file.parent.mkdir()
    file.write_text('{"id":1,"email":"a@b"}\n')
    tables = {"orders": {"match": "*.ndjson"}}
    await api.pipeline.connect(
        {"configName": "drop", "type": "FILES", "path": str(file.parent), "tables": tables}
    )
    read = {"tables": [{"name": "orders", "masks": {"email": "hash"}}]}
    await api.http.call(200, "POST", "/v1/sources", source("drop", drift="fail", read=read))
    await page.goto("/sources/shop")
    async with api.pipeline.roles():
        assert await sync(api, page) == "completed"
        await api.http.call(200, "POST", "/v1/sources", source("drop", drift="fail"))
        assert await sync(api, page) == "failed"
        assert await sync(api, page, "Accept these changes") == "completed"
        await drift_is(page, ("Accepted", "email"))

        file.with_name("b.ndjson").write_text('{"id":2,"note":"x"}\n')
        assert await sync(api, page) == "failed"
        file.with_name("c.ndjson").write_text('{"id":3,"pin":5}\n')
        assert await sync(api, page, "Accept these changes") == "failed"
        assert await sync(api, page, "Accept these changes") == "completed"


async def test_add_a_source_checks_its_connection_and_gives_the_file_on_screen(api, page, tmp_path):
    await api.http.call(200, "POST", "/v1/sources", source("db"))
    await page.goto("/add-source?from=connection")
    await fill(page, Name="shop", Connection="db", Tables="order\norders", Cursor="updated")
    await press(page, "Write the file")
    for finding in ("A source named shop exists", "has no table 'order'", "has no field 'updated'"):
        await shows(page, finding, "#file")
    assert "can be read" not in await page.inner_text("#file")

    await fill(page, Name="fresh", Tables="*", Cursor="id", Schedule="0 * * * *")
    await press(page, "Write the file")
    await shows(page, "2 tables can be read.")
    await follow(page, "Jobs")
    await page.go_back()
    await fill(page, Name="edited")
    file = await downloaded(page, "Download fresh.yaml")
    await file.save_as(tmp_path / file.suggested_filename)
    assert (tmp_path / "fresh.yaml").read_text() == await page.locator("#yaml").text_content()
    written = load_sources(tmp_path / "fresh.yaml", {}).declared[0].source
    assert (written.schemas, written.schedule.cron) == (("*",), "0 * * * *")
    await api.http.call(404, "GET", "/v1/sources/fresh")


async def test_add_a_source_lints_and_shows_no_password(page, tmp_path):
    await page.goto("/add-source")
    await fill(page, Name="sales", Host="inside.test", Database="${no}", User="reader")
    await fill(page, Secret="hunter2!", Tables="public.a*\n", Cursor="updated_at", Lookback="soon")
    await press(page, "Write the file")
    for finding in ("Error on line 16: Patterns are refused.", "secret-ref", "Warning on line"):
        await shows(page, finding, "#file")
    assert "hunter2" not in await page.content()
    await expect(page.get_by_role("link", name="Download")).to_have_count(0)

    await fill(page, Secret="sales-reader", Tables="public.orders\n\n a.b ", Lookback="10m")
    await press(page, "Write the file")
    await shows(page, "Not checked against the database.")
    await shows(page, 'GRANT SELECT ON "public"."orders" TO "reader";')
    await shows(page, "set OFFTAKE_SECRET_SALES_READER")
    await fits_a_phone(page)
    await (await downloaded(page, "Download sales.yaml")).save_as(tmp_path / "sales.yaml")
    loaded = load_sources(tmp_path / "sales.yaml", {})
    written = loaded.declared[0].source
    assert (loaded.findings, written.tables) == ([], ("public.orders", "a.b"))
    assert written.connection["databaseName"] == "${no}"


async def test_a_mirror_with_change_capture_from_the_form_to_its_held_log(
    api, page, postgres_db, monkeypatch
):
    server = postgres_db.server
    monkeypatch.setenv("OFFTAKE_SECRET_SALES", server.password)
    postgres_db.sql("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2)")
    await page.goto("/add-source")
    await fill(page, Name="sales", Host=server.host, Port=str(server.port), User=server.user)
    await fill(page, Database=postgres_db.name, Secret="sales", Tables="public.*", Password="no")
    await page.get_by_label("Finds changes by").select_option("Change capture")
    await press(page, "Write the file")
    await shows(page, "Login: failed.")  # the stored secret, which is right, was not sent
    await fill(page, Password=server.password)
    await press(page, "Write the file")
    await shows(page, "publication", "#file .notice.bad >> nth=0")
    assert server.password not in await page.content()

    postgres_db.sql(await page.locator(".steps pre", has_text="CREATE PUBLICATION").inner_text())
    await fill(page, Password=server.password)
    await press(page, "Write the file")
    await shows(page, "1 table can be read.")
    file = yaml.safe_load(await page.locator("#yaml").text_content())
    assert (file["spec"]["land"]["format"], file["spec"]["incremental"]) == (
        "iceberg",
        {"method": "cdc"},
    )
    await api.http.call(200, "POST", "/v1/sources", {"sources": [{"source": file}]})
    await page.goto("/sources/sales")
    async with api.pipeline.roles():
        assert await sync(api, page) == "completed"
    await shows(page, "Change capture")
    await shows(page, re.compile(r"\d.*(Bytes|B) at the last sync"), "#log")
    await api.http.call(200, "POST", "/v1/sources", {"retire": ["sales"]})
