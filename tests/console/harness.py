"""A person at the console, in headless Chromium or with only its forms."""

import html
import os
import re
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
from playwright.async_api import async_playwright, expect

from tests.cli.commandline import offtake
from tests.intake.harness import TOKEN

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]

SHARED_LOOP = pytest.mark.asyncio(loop_scope="module")

expect.set_options(timeout=30_000)


@asynccontextmanager
async def open_browser(program):
    async with async_playwright() as playwright:
        # Chromium's sandbox does not start as root.
        browser = await playwright.chromium.launch(
            executable_path=program, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        try:
            yield browser
        finally:
            await browser.close()


async def signed_in(browser, url=None, token=TOKEN, **options):
    """With no `url`, `browser` is a context, and the page is one more of its tabs."""
    page = await (browser.new_page(base_url=url, **options) if url else browser.new_page())
    await page.goto("/")
    await page.get_by_label("Token").fill(token)
    await press(page, "Sign in")
    return page


async def press(page, button):
    async with page.expect_navigation():
        await page.get_by_role("button", name=button, exact=True).click()


async def click(page, button):
    """For a form that stays in its page."""
    await page.get_by_role("button", name=button, exact=True).click()


async def downloaded(page, link):
    async with page.expect_download() as started:
        await page.get_by_role("link", name=link).click()
    return await started.value


async def check_archive(page, folder):
    """Download a job's files and the key, and run the commands that its page gives."""
    for link in ("Download all", "public key"):
        file = await downloaded(page, link)
        await file.save_as(folder / file.suggested_filename)
    *script, verify = (await page.inner_text("#verify")).splitlines()
    await anyio.run_process(["sh", "-ec", "\n".join(script)], cwd=folder)
    _, command, result, flag, key = verify.split()
    await anyio.to_thread.run_sync(offtake, command, folder / result, flag, folder / key)
    return folder / result


def row_of(page, table):
    return page.get_by_role("group", name=table, exact=True)


def box(page, table, field=None):
    name = re.compile(f"^{re.escape(field)} ") if field else table
    return row_of(page, table).get_by_role("checkbox", name=name, exact=True)


async def started_job(api, page, button="Start job"):
    """Each table's bytes. The roles must be running."""
    await press(page, button)
    await shows(page, "Job ", "h1")
    job_id = page.url.partition("#")[0].rpartition("/")[2]
    await api.pipeline.outcome(job_id)
    await page.reload()
    return await api.pipeline.objects(job_id)


async def follow(page, link):
    async with page.expect_navigation():
        await page.get_by_role("link", name=link, exact=True).first.click()


async def fill(page, **fields):
    """By the start of each field's label."""
    for label, value in fields.items():
        await page.get_by_label(re.compile(f"^{label}")).fill(value)


async def shows(page, text, within="main"):
    await expect(page.locator(within)).to_contain_text(text)


async def fits_a_phone(page):
    await page.set_viewport_size({"width": 375, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 375


class Forms(httpx.AsyncClient):
    """Sends what a browser would, for what needs no browser to see."""

    def __init__(self, url):
        super().__init__(
            base_url=url, headers={"Origin": url}, trust_env=False, verify=False, timeout=90
        )

    async def key(self, path="/"):
        return re.search(r'name="form_key" value="(.*?)"', (await self.get(path)).text)[1]

    async def sign_in(self, token=TOKEN, **fields):
        data = {"form_key": await self.key("/sign-in"), "token": token, **fields}
        return await self.post("/sign-in", data=data)

    async def submit(self, path, /, **fields):
        return await self.post(path, data={"form_key": await self.key(), **fields})


def text_of(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def source(connection, name="shop", **spec):
    """As the body that applies it."""
    spec = {"type": "connection", "connection": connection, "read": {"tables": ["orders"]}} | spec
    file = {"apiVersion": "offtake/v1", "kind": "Source", "metadata": {"name": name}, "spec": spec}
    return {"sources": [{"source": file}]}
