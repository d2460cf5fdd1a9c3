"""Sessions, other sites and tenants."""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager, suppress

from playwright.async_api import expect
from starlette.responses import HTMLResponse

from offtake.pipeline.runtime import running
from offtake.web.server import HttpService, listen, url_of
from offtake_intake.console import session
from tests.console.harness import (
    SHARED_LOOP,
    Forms,
    box,
    click,
    downloaded,
    fill,
    follow,
    press,
    shows,
    signed_in,
    source,
    started_job,
    text_of,
)
from tests.intake.harness import ORDERS, SHOP, TOKEN, Caller, open_api
from tests.intake.test_tenants import SECRET, token
from tests.pipeline.harness import job, sqlite_connection
from tests.servers.certificates import issue

pytestmark = SHARED_LOOP


def every_form(job_id):
    return {
        f"/jobs/{job_id}/cancel": {},
        f"/jobs/{job_id}/retry": {},
        "/connections/db": {},
        "/connections/db/edit": {},
        "/connections/db/tables": {"tick": '["orders", "id"]'},
        "/connections/db/remove": {},
        "/sources/shop/sync": {},
        "/add-connection": {"document": "configName: x"},
        "/add-source": {},
        "/sign-out": {},
        "/sign-in": {"token": TOKEN},
    }


@asynccontextmanager
async def other_site(content):
    """On another port of the same host, so that the browser does send the cookie."""
    with listen("127.0.0.1", 0) as listener:
        async with running([HttpService(HTMLResponse(content), listener, 1)]):
            yield url_of(listener)


async def test_another_site_cannot_submit_a_form_even_with_its_key(api, browser):
    job_id = await api.pipeline.submit(job(["orders"]))
    await api.http.call(200, "POST", "/v1/sources", source("db"))
    page = await signed_in(browser, api.url)
    key = await page.locator("[name=form_key]").input_value()
    forms = every_form(job_id)
    copies = "".join(
        f"<form method=post action='{api.url}{path}' target=f{n}>"
        + "".join(f"<input name={k} value='{v}'>" for k, v in {"form_key": key, **keys}.items())
        + f"</form><iframe name=f{n}></iframe>"
        for n, (path, keys) in enumerate(forms.items())
    )
    async with other_site(copies) as url:
        await page.goto(url)
        for n, path in enumerate(forms):
            async with page.expect_response(api.url + path) as answered:
                await page.evaluate(f"document.forms[{n}].submit()")
            assert (await answered.value).status == 403, path

    jobs = (await api.http.call(200, "GET", "/v1/jobs"))["jobs"]
    assert [(each["jobId"], each["status"]) for each in jobs] == [(job_id, "pending")]
    await page.goto("/connections/db")
    await shows(page, "Settings")


async def test_a_form_needs_both_its_sessions_key_and_its_origin(api, forms):
    async with Forms(api.url) as other:
        await other.sign_in()
        foreign_key = await other.key()
    for path, fields in every_form("x").items():
        key = await forms.key("/sign-in" if path == "/sign-in" else "/")
        for sent, headers in [
            ("", {}),
            (foreign_key, {}),
            ("é", {}),
            (key, {"Origin": "null"}),
            (key, {"Origin": ""}),
            (key, {"Origin": "http://127.0.0.1:1"}),
            (key, {"Sec-Fetch-Site": "same-site"}),
        ]:
            if path == "/sign-out" and not headers:
                continue  # it takes no key, so that an old tab can sign out
            reply = await forms.post(path, data={"form_key": sent, **fields}, headers=headers)
            assert reply.status_code == 403, (path, sent, headers)


async def test_signing_in(api, monkeypatch):
    async with Forms(api.url) as forms:
        for path in ("/jobs/x", "/jobs/x/result/a", "/connections", "/sources/x", "/add-source"):
            assert (await forms.get(path)).next_request.url.params["next"] == path
        refused = await forms.sign_in("hunter2")
        assert (refused.status_code, "hunter2" in refused.text) == (401, False)
        for elsewhere in ("//example.com", "/\\example.com", "https://example.com", "/\t/a"):
            assert (await forms.sign_in(next=elsewhere)).headers["location"] == "/"

        reply = await forms.sign_in(f" {TOKEN}\n", next="/sources?after=a")
        assert reply.headers["location"] == "/sources?after=a"
        cookie, *flags = reply.headers["set-cookie"].split("; ")
        assert set(flags) == {"HttpOnly", "Path=/", "SameSite=strict"}
        assert TOKEN.encode() not in base64.urlsafe_b64decode(cookie.partition(".")[2] + "==")
        policy = (await forms.get("/")).headers["content-security-policy"]
        assert policy.startswith("default-src 'none';")
        assert "unsafe" not in policy
        assert (await forms.get("/v1/jobs")).status_code == 401

        name = cookie.partition("=")[0]
        unsigned = forms.cookies[name.replace("offtake", "offtake-sign-in")]
        for value in (TOKEN, "1.", "9.AAAA", cookie.partition("=")[2][:-4], unsigned):
            reply = await forms.get("/", headers={"Cookie": f"{name}={value}"})
            assert reply.headers["location"] == "/sign-in?why=ended"

        assert (await forms.get("/")).status_code == 200
        monkeypatch.setattr(session, "LIFETIME_SECONDS", 0)
        assert (await forms.get("/")).status_code == 303


async def test_behind_a_tls_proxy_the_cookie_is_secure(forms):
    data = {"form_key": await forms.key("/sign-in"), "token": TOKEN}
    headers = {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}
    assert (
        "Secure" in (await forms.post("/sign-in", data=data, headers=headers)).headers["set-cookie"]
    )


@asynccontextmanager
async def tls_proxy(url, folder):
    """Ends TLS and passes the bytes on, so the service is told nothing of HTTPS."""
    files, context = issue(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.certificate, files.key)
    relays = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        back, forth = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        await asyncio.gather(copy(reader, forth), copy(back, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as server:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    await asyncio.gather(*relays)


async def test_from_sign_in_to_a_download_behind_an_https_proxy(api, browser, tmp_path):
    async with tls_proxy(api.url, tmp_path) as url, api.pipeline.roles():
        page = await signed_in(browser, url, ignore_https_errors=True)
        assert all(
            cookie["secure"]
            for cookie in await page.context.cookies()
            if "sign" not in cookie["name"]
        )
        await page.goto("/connections/db/edit")
        await press(page, "Test and save")
        await follow(page, "Browse tables")
        await box(page, "orders").check()
        await started_job(api, page)
        file = await downloaded(page, "db/orders.ndjson")
        assert (file.url.startswith(url), (await file.path()).read_bytes()) == (True, ORDERS)
        await press(page, "Sign out")
        await page.goto("/connections")
        assert page.url.startswith(f"{url}/sign-in")
        await page.context.close()


async def test_an_old_tab_keeps_what_was_typed_and_can_sign_out(api, browser):
    context = await browser.new_context(base_url=api.url)
    old = await signed_in(context)
    forgotten, copied = await context.new_page(), await context.cookies()
    await forgotten.goto("/connections")
    other = await context.new_page()
    await other.goto("/connections")
    await old.goto("/add-source?from=connection")
    await fill(old, Name="typed", Connection="db", Tables="orders")
    await press(other, "Sign out")

    await click(old, "Write the file")
    await expect(old.get_by_text("Your session has ended, so nothing was sent.")).to_be_visible()
    await signed_in(context)
    await press(old, "Write the file")
    await shows(old, "name: typed", "#yaml")

    await press(forgotten, "Sign out")
    await old.goto("/")
    await shows(old, "Sign in", "h1")
    await context.add_cookies(copied)
    await old.goto("/")
    await shows(old, "Your session has ended.")


async def test_without_scripts_an_unsent_form_is_explained(api, browser):
    page = await signed_in(browser, api.url, java_script_enabled=False)
    await page.goto("/connections/db")
    await page.context.clear_cookies()
    await press(page, "Test")
    await shows(page, "Your session had ended, so nothing was done.")
    await fill(page, Token=TOKEN)
    await press(page, "Sign in")
    assert page.url == f"{api.url}/connections/db"


async def test_forms_are_capped_and_bad_ones_get_a_page(forms):
    async def endless():
        yield b"a=b"

    reply = await forms.submit("/add-connection", document="x" * 600_000)
    assert (reply.status_code, "larger than the limit" in text_of(reply)) == (413, True)
    for body in (endless(), b"a=\xff", b"a=%ff"):
        assert (await forms.post("/add-connection", content=body)).status_code == 400
    for tick in ("[", "[1, 2]", '["\\ud800", "a"]', '["orders", "\\u0000"]'):
        assert (
            await forms.submit("/connections/db/tables", tick=tick, start="1")
        ).status_code == 400
    for value in ("\0", "²", "a\x85b", "[" * 99):
        fields = dict.fromkeys(("name", "tables", "port", "host", "schedule", "timeZone"), value)
        for kind in ("mysql", "connection"):
            reply = await forms.submit("/add-source", **fields, **{"from": kind})
            assert (reply.status_code, "Error on line" in reply.text) == (200, True)


async def test_two_tenants_see_nothing_of_each_other(browser, tmp_path):
    async with open_api(tmp_path, multi_tenant=True, jwt_key=SECRET) as api:
        async with api.pipeline.wiring.open_tenants() as tenants:
            for name in ("acme", "bolt"):
                await tenants.add(name, f"sqlite:///{tmp_path}/home/{name}.db")
        (tmp_path / "acme").mkdir()
        async with Caller(api.url, token("acme")) as http, api.pipeline.roles():
            connection = sqlite_connection(tmp_path / "acme", SHOP)
            await http.call(201, "POST", "/v1/connections", connection)
            await http.call(200, "POST", "/v1/sources", source("db"))
            job_id = (await http.finish(job(["orders"])))["jobId"]

        acme, bolt = [await signed_in(browser, api.url, token(name)) for name in ("acme", "bolt")]
        await shows(bolt, "Tenant bolt", "header")
        for section, mine in (("Jobs", job_id[-8:]), ("Connections", "db"), ("Sources", "shop")):
            await follow(acme, section)
            await shows(acme, mine, "tbody")
            await follow(bolt, section)
            await shows(bolt, f"No {section.lower()} yet")
        result = f"/jobs/{job_id}/result/db/orders.ndjson"
        pages = ("/connections/db/tables", "/connections/db/edit", "/sources/shop")
        for path in (f"/jobs/{job_id}", f"/jobs/{job_id}/archive", result, *pages):
            assert (await acme.request.get(path)).status == 200
            assert (await bolt.request.get(path)).status == 404

        # A page of one tenant's never sends its form as another.
        await acme.goto("/connections/db")
        await acme.context.add_cookies(await bolt.context.cookies())
        await click(acme, "Test")
        await expect(acme.locator("#ended")).to_be_visible()

        async with Forms(api.url) as forms:
            assert (await forms.sign_in(token("nobody"))).status_code == 403
            assert "has expired" in text_of(await forms.sign_in(token("bolt", exp=1)))
            assert "too long" in text_of(await forms.sign_in(token("bolt", more="x" * 3000)))
            await forms.sign_in(token("bolt"))
            for path, fields in list(every_form(job_id).items())[:7]:
                assert (await forms.submit(path, **fields)).status_code == 404, path
