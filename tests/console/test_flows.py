"""The main flows, in a browser."""

import hashlib
import re

from playwright.async_api import expect

from offtake.sources.loading import load_sources
from tests.cli.commandline import sqlite
from tests.console.harness import fill, fits_a_phone, follow, press, shows, signed_in, source
from tests.intake.harness import ORDERS, TOKEN
from tests.pipeline.harness import job, sqlite_connection


async def downloaded(page, control):
    async with page.expect_download() as started:
        await control.click()
    return await started.value


async def test_from_a_new_connection_to_a_download(api, page, tmp_path):
    await shows(page, "No jobs yet")
    await follow(page, "Connections")
    await follow(page, "Add a connection")
    await follow(page, "SQLite")
    await fill(page, Name="shop", File="db.sqlite")
    await press(page, "Save connection")
    await shows(page, "Give an absolute path")
    await expect(page.get_by_label("File", exact=True)).to_have_attribute("aria-invalid", "true")
    await fill(page, File=str(tmp_path / "db.sqlite"))
    await press(page, "Save connection")
    await press(page, "Test")
    await shows(page, "Connected in")

    await follow(page, "Browse tables")
    await press(page, "Start job")
    await shows(page, "Nothing is ticked.")
    await page.get_by_role("checkbox", name="orders").check()
    await page.get_by_role("checkbox", name="é 100%").check()
    await press(page, "Start job")
    await shows(page, "Pending", "h1")
    async with api.pipeline.roles():
        await shows(page, "Completed", "h1")

    story = await page.locator("#timeline b").all_inner_texts()
    assert story[:2] + story[-1:] == ["Accepted", "Planned", "Completed"]
    assert sorted(story[2:-1]) == ["Started", "Started", "Stored", "Stored"]
    await expect(page.get_by_label("Progress of orders")).to_have_attribute("value", "1")
    await shows(page, hashlib.sha256(ORDERS).hexdigest(), "#result")
    file = await downloaded(page, page.get_by_role("link", name="shop/orders.ndjson"))
    assert (file.suggested_filename, (await file.path()).read_bytes()) == ("orders.ndjson", ORDERS)
    file = await downloaded(page, page.get_by_role("link", name="shop/é"))
    assert file.suggested_filename.startswith("é_100_")
    await fits_a_phone(page)

    await press(page, "Sign out")
    await page.goto("/connections")
    await shows(page, "Sign in", "h1")


async def test_by_keyboard_alone_and_without_scripts(api, browser):
    page = await browser.new_page(java_script_enabled=False)

    async def tab_to(role, name):
        focused = page.locator(":focus")
        wanted = page.locator("summary") if role == "summary" else page.get_by_role(role, name=name)
        for _ in range(20):
            await page.keyboard.press("Tab")
            if await wanted.and_(focused).count():
                await expect(focused).to_have_css("outline-style", "solid")
                return
        raise AssertionError(f"Tab never reaches {name}")

    async def enter():
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    await page.goto(f"{api.url}/connections")
    await expect(page.get_by_label("Token")).to_be_focused()
    await page.keyboard.insert_text(TOKEN)
    await enter()
    await tab_to("link", "Skip to the content")
    await page.keyboard.press("Enter")
    await tab_to("link", "Browse tables")
    await enter()
    await tab_to("summary", "the fields")
    await page.keyboard.press("Enter")
    await tab_to("checkbox", "status")
    await page.keyboard.press("Space")
    await tab_to("button", "Start job")
    await enter()
    await tab_to("button", "Cancel job")
    await enter()
    await shows(page, "Cancelled", "h1")
    *_, accepted, _ = await api.pipeline.events(until="job.cancelled")
    assert [(t["table"], t["fields"]) for t in accepted.data["tables"]] == [("orders", ["status"])]


async def test_the_list_updates_around_the_focus_and_says_when_it_cannot(api, page):
    first = await api.pipeline.submit(job(["orders"]))
    link = page.get_by_role("link", name=first[-8:])
    await link.focus()
    await link.evaluate("link => { link.onblur = () => { window.blurred = true } }")
    second = await api.pipeline.submit(job(["missing"]))
    await api.http.call(200, "POST", f"/v1/jobs/{first}/cancel")
    await expect(page.locator("tbody tr")).to_have_text(
        [re.compile(rf"{second[-8:]}\s+Pending\s+db missing"), re.compile("Cancelled")]
    )
    await expect(link).to_be_focused()
    assert await page.evaluate("window.blurred") is None

    await page.context.clear_cookies()
    await shows(page, "You are signed out.", "#stale")


async def test_names_stay_text(api, page, tmp_path):
    table, field = "<script>", "\"'><img src=x onerror=alert(1)>\n&amp;"
    quoted = field.replace('"', '""')
    script = f'CREATE TABLE "{table}" AS SELECT 1 AS "{quoted}", 2 AS other'
    await api.pipeline.connect(sqlite_connection(tmp_path, script, "odd"))

    async def is_text(*parts):
        for part in parts:
            await shows(page, table, part)
        assert await page.locator("body script, main img").count() == 0

    await page.goto("/connections/odd/tables?find=<script>")
    await is_text("main")
    await page.locator("summary").click()
    await page.get_by_role("checkbox", name="onerror").check()
    async with api.pipeline.roles():
        await press(page, "Start job")
        job_id = page.url.rpartition("/")[2]
        await api.pipeline.outcome(job_id)
        failed = await api.pipeline.run(job({table: ["<img>"]}, "odd", metadata={"a": table}))
    assert await api.pipeline.objects(job_id) == {
        table: b'{"\\"\'><img src=x onerror=alert(1)>\\n&amp;":1}\n'
    }
    await page.reload()
    await is_text("#tables", "#timeline")
    await page.goto(f"/jobs/{failed.job_id}")
    await is_text("#summary", "#result")
    await shows(page, "odd.<script>.<img>", "[role=alert]")
    await page.goto("/")
    await is_text("#jobs")


async def test_a_source_syncs_drifts_and_is_charted(api, page, tmp_path):
    await follow(page, "Sources")
    await shows(page, "No sources yet")
    keys = {"incremental": {"cursor": "id"}, "schedule": {"cron": "0 3 1 1 *"}, "drift": "fail"}
    await api.http.call(200, "POST", "/v1/sources", source("db", **keys))
    await page.goto("/sources/shop")
    await shows(page, "No syncs yet")
    await shows(page, "-01-01 03:00:00")

    async def sync(button):
        await press(page, button)
        await expect(page.get_by_role("button", name="Sync now")).to_be_disabled()
        async with api.pipeline.roles():
            newest = (await api.http.call(200, "GET", "/v1/jobs"))["jobs"][0]
            await api.pipeline.outcome(newest["jobId"])
        await page.reload()

    await sync("Sync now")
    await shows(page, "id 9007199254740993")
    await page.locator("#syncs a").click()
    file = await downloaded(page, page.get_by_role("link", name="rows.ndjson"))
    assert (await file.path()).read_bytes() == ORDERS
    await follow(page, "shop")
    sqlite(tmp_path / "db.sqlite", "ALTER TABLE orders ADD note TEXT")
    await sync("Sync now")
    await shows(page, "The last sync failed.")
    await shows(page, "orders: 'note' was added.")
    await sync("Accept the drift and sync")
    await expect(page.locator("#syncs .badge:first-child")).to_have_text(
        ["Completed", "Failed", "Completed"]
    )
    await expect(page.get_by_role("img", name=re.compile(r"oldest first: 2, \d\."))).to_be_visible()
    await fits_a_phone(page)
    await follow(page, "Sources")
    await shows(page, "bronze.shop")


async def test_add_a_source_gives_a_file_that_lints(api, browser, tmp_path):
    page = await signed_in(browser, api.url)
    await page.goto("/add-source")
    await fill(page, Name="sales", Host="db.example.com", Database="${no}", User="reader")
    await fill(page, Secret="hunter2!", Tables="public.*\n", Cursor="updated_at", Lookback="soon")
    await page.get_by_role("button", name="Write the file").click()
    for finding in ("Error on line 16: Patterns are refused.", "secret-ref", "Warning on line 19"):
        await shows(page, finding, "#file")
    assert "hunter2" not in await page.content()
    assert await page.get_by_role("button", name="Download").count() == 0

    await fill(page, Secret="sales-reader", Tables="public.orders\n\n a.b ", Lookback="10m")
    await fill(page, Schedule="0 * * * *")
    await page.get_by_role("button", name="Write the file").click()
    await shows(page, "Lint found nothing.")
    await shows(page, 'GRANT SELECT ON "public"."orders" TO "reader";')
    await fits_a_phone(page)
    file = await downloaded(page, page.get_by_role("button", name="Download sales.yaml"))
    await file.save_as(tmp_path / "sales.yaml")
    assert (tmp_path / "sales.yaml").read_text() == await page.locator("#yaml").text_content()
    loaded = load_sources(tmp_path / "sales.yaml", {})
    assert loaded.findings == []
    written = loaded.declared[0].source
    assert written.tables == ("public.orders", "a.b")
    assert (written.connection["databaseName"], written.schedule.cron) == ("${no}", "0 * * * *")
    assert await api.http.call(200, "GET", "/v1/sources") == {"sources": []}
