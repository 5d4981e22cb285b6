import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.needs import need
from tests.web.serving import HoldingModel, on_a_thread
from untildone import tool
from untildone.agents.live import LiveAgent, as_tools
from untildone.core.permissions import Permissions

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @tool(ask=True)
    def send(text: str) -> str:
        """Send a mail."""
        sent.append(text)
        return "It is sent."

    return send


@pytest.fixture
def serve():
    """Starts a server whose model follows a script, and gives a client for it."""
    with contextlib.ExitStack() as stack:

        def start(script=(), tools=(), *, workspace=None, names=(), **parts):
            model = HoldingModel(script, tokens=(100, 10))
            parts.setdefault("permissions", Permissions(workspace=workspace and str(workspace)))
            agent = LiveAgent(model, tools=as_tools(tools), **parts)
            client = stack.enter_context(on_a_thread(agent, names=names))
            client.model = model
            return client

        yield start


# Not for the session: while Playwright is open, its event loop is in the way of async tests.
@pytest.fixture(scope="module")
def browser():
    found = need(next(filter(None, map(shutil.which, NAMES)), None), "Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture
def page(browser):
    """A tab. A script error or anything that the content security policy blocks fails the test."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(30_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []
