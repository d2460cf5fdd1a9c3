"""A module's tests share one browser, and so one event loop: each has the mark `SHARED_LOOP`."""

import pytest_asyncio

from tests.console.harness import Forms, open_browser, signed_in
from tests.intake.harness import SHOP, open_api
from tests.pipeline.harness import in_background, sqlite_connection
from tests.servers.programs import or_skip, system_program

fixture = pytest_asyncio.fixture(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def chromium():
    with or_skip():
        program = system_program("chromium")
    async with open_browser(program) as browser:
        yield browser


@fixture
async def browser(chromium):
    yield chromium
    for context in chromium.contexts:
        await context.close()


@fixture
async def api(tmp_path):
    """Intake alone, with the connection `db`. Jobs stay pending until the test starts the roles."""
    async with in_background(open_api(tmp_path, mask_key="a-mask-key-for-tests")) as api:
        await api.http.call(201, "POST", "/v1/connections", sqlite_connection(tmp_path, SHOP))
        yield api


@fixture
async def page(api, browser):
    """Signed in. A script's error, a breach of the page's policy or a dialog fails the test."""
    page, faults = await signed_in(browser, api.url), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    yield page
    assert faults == []


@fixture
async def forms(api):
    async with Forms(api.url) as forms:
        await forms.sign_in()
        yield forms
