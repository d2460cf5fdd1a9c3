"""The main flows, in a browser."""

import hashlib
import json
import re

import httpx
from playwright.async_api import expect

from offtake.catalog.events import BriefEvent
from offtake_intake.console.pages import tables
from tests.cli.commandline import sqlite
from tests.console.harness import (
    SHARED_LOOP,
    Forms,
    box,
    check_archive,
    click,
    downloaded,
    fill,
    fits_a_phone,
    follow,
    press,
    shows,
    signed_in,
    started_job,
)
from tests.intake.harness import ORDERS, TOKEN
from tests.pipeline.harness import job, sqlite_connection

pytestmark = SHARED_LOOP


async def test_from_a_new_connection_to_a_download(api, page, tmp_path):
    await shows(page, "No jobs yet")
    await follow(page, "Connections")
    await follow(page, "Add a connection")
    await follow(page, "SQLite")
    await fill(page, Name="shop", File="db.sqlite")
    await click(page, "Test and save")
    await shows(page, "Give an absolute path")
    await expect(page.get_by_label("File", exact=True)).to_have_attribute("aria-invalid", "true")
    await fill(page, File=str(tmp_path / "db.sqlite"))
    await press(page, "Test and save")
    await press(page, "Test")
    await shows(page, "Connected in")
    await follow(page, "Browse tables")
    await page.go_back()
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
    file = await downloaded(page, "shop/orders.ndjson")
    assert (file.suggested_filename, (await file.path()).read_bytes()) == (
        "shop-orders.ndjson",
        ORDERS,
    )
    file = await downloaded(page, "shop/é")
    assert file.suggested_filename.startswith("shop-é_100_")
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
    await shows(page, "odd.<script>.<img>", "main [role=alert]")
    await page.goto("/")
    await is_text("#jobs")


async def test_what_is_ticked_is_what_is_read(api, page, browser, tmp_path):
    script = 'CREATE TABLE t AS SELECT 1 AS a, 2 AS b, 3 AS c, 4 AS "*"'
    await api.pipeline.connect(sqlite_connection(tmp_path, script, "odd"))
    plain = await signed_in(browser, api.url, java_script_enabled=False)

    async def read(page, *clicks):
        await page.goto("/connections/odd/tables")
        await page.locator("summary").click()
        for field in clicks:
            await box(page, "t", field).click()
        shown = [field for field in "abc*" if await box(page, "t", field).is_checked()]
        assert [*json.loads((await started_job(api, page))["t"])] == shown
        await expect(page.locator("#tables th small")).to_have_text(", ".join(shown))
        return "".join(shown)

    async with api.pipeline.roles():
        assert await read(page, None) == "abc*"
        assert await read(page, None, "a", "b") == "c*"
        assert await read(page, "*") == "*"
        assert await read(plain, None, "a", "b") == "ab"


async def test_ticks_and_masks_last_through_find_pages_and_back(api, page, monkeypatch, tmp_path):
    monkeypatch.setattr(tables, "PAGE_SIZE", 1)
    sqlite(tmp_path / "db.sqlite", "CREATE TABLE refunds AS SELECT 7 AS id")
    await page.goto("/connections/db/tables")
    await page.locator("summary").click()
    await box(page, "orders", "status").check()
    await page.get_by_label("Mask of status").select_option("Keep last 4")
    await press(page, "Next page")
    await box(page, "refunds").check()
    await page.get_by_label("Find a table").fill("100")
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
    await box(page, "é 100%").check()
    async with api.pipeline.roles():
        assert await started_job(api, page) == {
            "orders": b'{"status":"****"}\n{"status":"***ding"}\n',
            "refunds": b'{"id":7}\n',
            "é 100%": b"",
        }
    await shows(page, "status: keepLast:4", "#tables")
    await page.go_back()
    await expect(box(page, "refunds")).to_be_checked()


async def test_a_preview_is_masked_bounded_and_text(api, page, tmp_path):
    script = """CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT, card TEXT, note TEXT, no TEXT);
        WITH n(i) AS (SELECT 9007199254740993 UNION ALL SELECT i + 1 FROM n LIMIT 50)
        INSERT INTO t SELECT i, 'ann@example.com', '4111', '<img src=x>' || hex(zeroblob(900)), NULL
        FROM n"""
    bound = {"masks": {"t": {"card": "redact"}}}
    await api.pipeline.connect(sqlite_connection(tmp_path, script, "people") | bound)
    await page.goto("/connections/people/tables")
    await shows(page, "t.card: redact")
    await page.locator("summary").click()
    await page.get_by_label("Mask of email").select_option("Hash")
    await press(page, "Preview")
    await expect(page.locator(".rows tbody tr")).to_have_count(10)
    await expect(page.locator(".rows tbody tr").first.locator("td")).to_have_text(
        [
            "9007199254740993",
            re.compile("^[0-9a-f]{64}$"),
            "null",
            f"<img src=x>{'0' * 189}…",
            "null",
        ]
    )
    assert "ann@" not in await page.content()
    await fits_a_phone(page)
    assert (await api.http.call(200, "GET", "/v1/jobs"))["jobs"] == []


async def test_the_same_job_and_run_again_read_new_rows_once(api, page, tmp_path):
    async with api.pipeline.roles():
        for rows in (3, 4, 5):
            sqlite(tmp_path / "db.sqlite", f"INSERT INTO orders VALUES ({rows}, 'new')")
            if rows < 5:
                await page.goto("/connections/db/tables")
                await box(page, "orders").check()
            async with page.expect_navigation():
                await page.get_by_role("button", name=re.compile("Start job|Run again")).dblclick()
            await api.pipeline.outcome(page.url.rpartition("/")[2])
            await page.reload()
            await shows(page, f"Rows{rows}", "#summary")
    assert len((await api.http.call(200, "GET", "/v1/jobs"))["jobs"]) == 3


async def test_every_table_as_parquet_in_one_archive_that_verifies(api, page, tmp_path):
    await page.goto("/connections/db/tables")
    await page.get_by_label("Read every table").check()
    await page.get_by_label("Format").select_option("Parquet")
    async with api.pipeline.roles():
        objects = await started_job(api, page)
    assert {table: data[:4] for table, data in objects.items()} == {
        "orders": b"PAR1",
        "é 100%": b"PAR1",
    }
    await check_archive(page, tmp_path / "downloads")
    await page.reload()
    await expect(page.locator("#timeline .downloaded")).to_have_count(2)

    first, second = sorted(p for p in api.pipeline.stored_files() if p.name != "manifest.json")
    job_page, damage = page.url, {}
    for file in (first, second):
        kept = file.read_bytes()
        file.write_bytes(kept[:-1] + bytes([kept[-1] ^ 1]))
        async with Forms(api.url) as forms:
            await forms.sign_in()
            try:
                reply = await forms.get(f"{job_page}/archive")
                damage[reply.headers["content-type"]] = reply.status_code
            except httpx.RemoteProtocolError:
                damage["cut short"] = True
        file.write_bytes(kept)
    assert damage == {"text/html; charset=utf-8": 500, "cut short": True}


async def test_errors_and_unknown_addresses_are_pages(api, page):
    for path in ("/nowhere", "/jobs/", "/sign-out", "/jobs/x/archive", "/sources/x"):
        reply = await page.goto(path)
        assert (reply.status, reply.headers["content-type"][:9]) == (404, "text/html")
        await shows(page, "Sign out", "header")
    await expect(page.locator("main code")).to_have_text("offtake source apply")
    assert "`" not in await page.inner_text("main")
    assert (await page.goto("/v1/nowhere")).headers["content-type"] == "application/problem+json"


async def test_jobs_are_found_and_say_why_they_failed(api, page):
    waiting = await api.pipeline.submit(job(["orders"], requestId="nightly 100%"))
    failed = await api.pipeline.submit(job(["order"]))
    await page.goto(f"/jobs/{waiting}")
    await page.get_by_role("button", name="Cancel job").focus()
    async with api.pipeline.roles():
        await shows(page, "Completed", "h1")
        await api.pipeline.outcome(failed)
    await expect(page.locator("#actions button")).to_have_text(["Run again"])

    await follow(page, "Jobs")
    for words, row in (
        ("nightly 100%", "Request nightly 100%"),
        (failed[-8:], "Did you mean 'orders'?"),
    ):
        await page.get_by_label("Find a job").fill(words)
        await press(page, "Find")
        await expect(page.locator("tbody tr")).to_have_text([re.compile(re.escape(row))])
    await page.goto("/?find=%25")
    await shows(page, "No job matches")


async def test_the_timeline_keeps_an_attempt_apart_from_its_reason(api, page):
    job_id = await api.pipeline.submit(job(["orders"]))
    data = {"table": "orders", "attempt": 2, "reason": {"message": "Reading `orders` broke."}}
    async with (await api.pipeline.platform.catalogs.of("default")).write() as session:
        await session.events.add([BriefEvent(job_id, 2, "offtake.task.retried", 0, data)])
    await page.goto(f"/jobs/{job_id}")
    await shows(page, "orders attempt 2 · Reading orders broke.", "#timeline")
