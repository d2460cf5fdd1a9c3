"""Adding and editing connections of each kind, in a browser."""

import asyncio
import json

import yaml
from playwright.async_api import expect

from tests.console.harness import (
    SHARED_LOOP,
    box,
    click,
    fill,
    follow,
    press,
    row_of,
    shows,
    started_job,
    text_of,
)
from tests.rest.api import Answer, Api, connection

pytestmark = SHARED_LOOP


async def fill_in(page, kind, database, **others):
    server = database.server
    await page.goto(f"/add-connection?type={kind}")
    fields = {"Name": "shop", "Host": server.host, "Port": str(server.port), "User": server.user}
    await fill(page, **fields | {"Database": database.name, "Password": server.password} | others)


async def stored(api, name="shop"):
    return (await api.pipeline.platform.engine.connections.get("default", name)).reveal()


async def test_mysql_is_tested_before_it_is_saved_and_can_be_edited(api, page, mysql_db):
    mysql_db.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, pay DECIMAL(5,2)); INSERT INTO t VALUES (1, 2.5)"
    )
    password = mysql_db.server.password
    await fill_in(page, "MYSQL", mysql_db, Password="wrong")
    await click(page, "Test and save")
    await shows(page, "The test failed, so nothing was saved.")
    await api.http.call(404, "GET", "/v1/connections/shop")
    await expect(page.get_by_label("Password")).to_have_value("wrong")
    await press(page, "Save without testing")
    await shows(page, "saved, but was not tested")

    masks = {"t": {"id": "redact"}}
    await api.http.call(200, "PATCH", "/v1/connections/shop", {"masks": masks})
    await follow(page, "Edit")
    await fill(page, Password=password)
    async with page.expect_navigation():
        await page.get_by_role("button", name="Test and save").dblclick()
    await shows(page, "The connection works, and is saved.")

    await follow(page, "Edit")
    assert password not in await page.content()
    await fill(page, Host="inside.test")
    await click(page, "Test and save")
    await shows(page, "Give this secret again.")
    await expect(page.get_by_label("Password")).to_have_attribute("aria-invalid", "true")
    await fill(page, Host=mysql_db.server.host)
    await press(page, "Test and save")
    assert await stored(api) == mysql_db.connection("shop") | {"masks": masks}

    await follow(page, "Browse tables")
    await box(page, "t").check()
    async with api.pipeline.roles():
        assert await started_job(api, page) == {"t": b'{"id":null,"pay":2.50}\n'}


async def test_mongodb_reads_no_member_that_shows_as_unticked(api, page, mongodb_db):
    with mongodb_db.server.client() as client:
        home = {"city": "Oslo", "street": "Storgata"}
        client[mongodb_db.name].people.insert_many(
            [{"_id": 1, "home": home}, {"_id": 2, "home": "none"}]
        )
    await fill_in(page, "MONGODB", mongodb_db)
    await press(page, "Test and save")
    await follow(page, "Browse tables")
    await box(page, "people").check()
    await press(page, "Preview")
    await shows(page, '{"city":"Oslo","street":"Storgata"}', ".rows")
    await row_of(page, "people").locator("summary").click()
    await box(page, "people", "home.street").uncheck()
    await press(page, "Start job")
    await shows(page, "home is ticked, and holds home.street, which is not.")
    await box(page, "people", "home").uncheck()
    async with api.pipeline.roles():
        rows = (await started_job(api, page))["people"]
    assert (b"Oslo" in rows, b"Storgata" in rows) == (True, False)


async def test_rest_keeps_its_text_its_secret_and_its_masks(api, page):
    def answer(asked):
        known = asked.headers["Authorization"] == "Bearer hunter2"
        return {"items": [{"id": 1, "email": "a@b", "pin": 5}]} if known else Answer(status=401)

    with Api() as crm, Api() as elsewhere:
        crm.answer = answer
        masks = {"items": {"email": "redact", "pin": "drop"}}
        text = json.dumps(
            connection(
                crm.url, configName="shop", auth={"type": "bearer", "token": "hunter1"}, masks=masks
            )
        )
        await page.goto("/add-connection?type=REST")
        editor = page.get_by_label("The connection, as")
        await editor.fill(text)
        await click(page, "Test and save")
        await shows(page, "The test failed")
        await editor.fill((await editor.input_value()).replace("hunter1", "hunter2"))
        await press(page, "Test and save")

        await follow(page, "Edit")
        assert "hunter2" not in await page.content()
        shown = json.loads(await editor.input_value())
        await editor.fill(json.dumps(shown | {"defaults": {"baseUrl": elsewhere.url}}))
        await click(page, "Test and save")
        await shows(page, "Give this secret again.")
        assert elsewhere.asked == []

        del shown["masks"], shown["resources"][0]["fetch"]["extract"]["idPath"]
        for typed, left in (
            ({}, masks),
            ({"masks": {"items": {"pin": None}}}, {"items": {"email": "redact"}}),
        ):
            await page.goto("/connections/shop/edit")
            await editor.fill(json.dumps(shown | typed))
            await press(page, "Test and save")
            assert (await stored(api))["masks"] == left
        assert "idPath" not in await page.inner_text("main")

        await follow(page, "Browse tables")
        await box(page, "items").check()
        async with api.pipeline.roles():
            assert await started_job(api, page) == {"items": b'{"id":1,"email":null,"pin":5}\n'}


async def test_an_edit_removes_what_was_taken_out_and_nothing_else(api, forms, postgres_db):
    keys = postgres_db.connection("shop") | {"allowQueries": True, "ssl": {"mode": "prefer"}}
    await api.pipeline.connect(keys)
    shown = await api.http.call(200, "GET", "/v1/connections/shop")
    del shown["ssl"], keys["ssl"]
    await forms.submit("/connections/shop/edit", document=json.dumps(shown))
    assert await stored(api) == keys

    masks = {"masks": {"t": {"email": "redact"}}}
    await api.http.call(200, "PATCH", "/v1/connections/shop", masks)
    for cut in ("masks:", "masks: {}", "masks:\n  t:", "masks: {t: {}}"):
        reply = await forms.submit("/connections/shop/edit", document=yaml.safe_dump(shown) + cut)
        assert (reply.status_code, await stored(api)) == (303, keys | masks), cut

    postgres_db.sql("CREATE TABLE t AS SELECT 1.50 AS pay, 'a@b' AS email, 'x' AS unticked")
    ticks = ['["t", "pay"]', '["t", "email"]', '["t", "unticked", "hash"]']
    preview = await forms.submit("/connections/shop/tables", tick=ticks, preview='"t"')
    assert "pay email 1.50 null The first 1 row" in text_of(preview)


async def test_a_save_that_is_sent_twice_is_no_error(api, forms, tmp_path):
    fields = {"type": "SQLITE", "configName": "shop", "path": str(tmp_path / "db.sqlite")}
    for path in ("/add-connection", "/connections/shop/edit"):
        replies = await asyncio.gather(*(forms.submit(path, **fields) for _ in range(2)))
        assert [reply.status_code for reply in replies] == [303, 303]
    other = fields | {"path": str(tmp_path / "other.sqlite"), "untested": "1"}
    assert (await forms.submit("/add-connection", **other)).status_code == 409
