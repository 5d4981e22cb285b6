import asyncio
import threading

import pytest

from tests.support.needs import need
from tests.support.site import redirect
from tests.support.tooling import Showing, children, ref_of, results_of, stepping
from untildone import Agent, tool
from untildone.testing import call
from untildone.tools.browser.chromium import find_chromium

FORM = """<title>Quotes</title><div id="app"></div><script>
app.innerHTML = `<form action="/quote"><label>Amount <input name="amount"></label>
<label>Size <select name="size"><option>M6<option>M8</select></label>
<label>PIN <input type="password" name="pin"></label>
<button>Send</button></form><a href="/terms" target="_blank">Terms</a>`</script>"""
BROWSER = ("chromium", "chrome", "playwright")


@pytest.fixture
def shop(site):
    need(find_chromium(), "Chromium is not installed")
    site.pages = {
        "/": FORM,
        "/quote": """<p id="p"></p><script>fetch("/price" + location.search)
            .then(reply => reply.text()).then(text => p.textContent = text)</script>""",
        "/price": lambda request: "{amount} of {size} cost $12".format(**request.query),
        "/terms": "<h1>No refunds</h1>",
    }
    return site


def click(label):
    return lambda seen: call("browser_click", ref=ref_of(label, seen))


def fill(label, text):
    return lambda seen: call("browser_type", ref=ref_of(label, seen), text=text)


@pytest.mark.slow
async def test_fills_a_form_that_needs_javascript_and_closes_afterwards(shop, lookups):
    *_, quote, back, terms, picture, stale = await results_of(
        ["browser"],
        call("browser_open", url=shop.url),
        fill("Amount", "100"),
        fill("Size", "M8"),
        fill("PIN", "open-sesame"),
        click("Send"),
        Showing("cost"),
        call("browser_back"),
        Showing("Amount"),
        click("Terms"),
        Showing("refunds"),
        call("browser_screenshot"),
        call("browser_click", ref="e999 >> css=a"),
        allow_hosts=[shop.host],
    )
    assert "100 of M8 cost $12" in quote.text
    assert "Title: Quotes" in back.text
    assert 'heading "No refunds"' in terms.text
    assert picture.images[0].data.startswith(b"\xff\xd8")
    assert stale.error and "no element" in stale.text
    assert not children(*BROWSER)
    assert set(lookups) == set()  # Chromium asked for nothing of its own


@pytest.mark.slow
async def test_no_kind_of_request_reaches_a_host_that_is_not_allowed(shop, private_site):
    private = private_site.url
    shop.pages["/away"] = redirect(private)
    shop.pages["/busy"] = f"""<img src="{private}/i"><img src="/away">
        <iframe src="http://inside.test:{private_site.server_port}"></iframe><script>
        const failed = target => new Promise(done => target.onerror = done)
        const worker = new Worker(URL.createObjectURL(new Blob(
            ['fetch("{private}/w", {{mode: "no-cors"}}).catch(() => postMessage(1))'])))
        Promise.all([
            failed(new WebSocket("ws://{private_site.host}")),
            failed(new EventSource("{private}/e")),
            new Promise(done => worker.onmessage = done),
        ]).then(() => fetch("/all-failed"))</script>"""
    all_failed = threading.Event()
    shop.pages["/all-failed"] = lambda request: all_failed.set() or ""

    def wait() -> bool:
        return all_failed.wait(60)

    direct, redirected, busy, waited = await results_of(
        ["browser", wait],
        *(
            call("browser_open", url=url)
            for url in (private, f"{shop.url}/away", f"{shop.url}/busy")
        ),
        call("wait"),
        allow_hosts=[shop.host],
    )
    assert (direct.error, redirected.error, busy.error) == (True, True, False)
    assert all("not a public address" in each.text for each in (direct, redirected))
    assert (waited.text, private_site.connections) == ("true", 0)


@pytest.mark.slow
@pytest.mark.parametrize("changed", [False, True])
async def test_approved_click_finds_its_form_again_unless_the_page_has_changed(shop, changed):
    model = stepping(
        call("browser_open", url=f"{shop.url}/terms"),
        call("browser_open", url=shop.url),
        fill("Amount", "7"),
        click("Send"),
        Showing("nothing was done" if changed else "cost"),
    )
    agent = Agent(model, ["browser"], ask=["browser_click"], allow_hosts=[shop.host])
    waiting = await agent.run("Go")
    assert waiting.pending[0].preview == f'button "Send" on {shop.url}/'
    assert not children(*BROWSER)
    if changed:
        shop.pages["/"] = FORM.replace("Send", "Buy now")
    await agent.approve(waiting.run)
    assert ("nothing was done" if changed else "7 of M6 cost $12") in model.results[-1].text
    assert len(shop.asked("/quote")) == (not changed)


@pytest.mark.slow
async def test_browser_gets_no_key_and_is_closed_by_an_interruption(shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-model")
    reached = asyncio.Event()

    @tool
    async def linger() -> None:
        reached.set()
        await asyncio.Event().wait()

    model = stepping(call("browser_open", url=shop.url), call("linger"))
    running = asyncio.create_task(
        Agent(model, ["browser", linger], allow_hosts=[shop.host]).run("Go")
    )
    await reached.wait()
    [driver] = children("run-driver")
    for process in (driver, *driver.children()):
        assert "OPENAI_API_KEY" not in process.environ()
    running.cancel()
    await asyncio.wait([running])
    assert not children(*BROWSER)


async def test_browser_is_looked_for_only_when_it_is_used(site, monkeypatch):
    monkeypatch.setenv("UNTILDONE_CHROMIUM", "/no/such/chromium")
    early, missing = await results_of(
        ["browser"], call("browser_read"), call("browser_open", url=site.url)
    )
    assert "Call browser_open first" in early.text
    assert "UNTILDONE_CHROMIUM" in missing.text


@pytest.mark.slow
async def test_browser_starts_for_an_ordinary_user_whether_or_not_its_sandbox_can(
    shop, monkeypatch
):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    shop.pages["/"] = (
        """<button onclick="confirm('Sure?') && (this.textContent = 'Gone')">Drop</button>"""
    )
    opening = call("browser_open", url=shop.url)
    _, clicked, back = await results_of(
        ["browser"], opening, click("Drop"), call("browser_back"), allow_hosts=[shop.host]
    )
    assert "A dialog was accepted: Sure?" in clicked.text and "Gone" in clicked.text
    assert "There is no earlier page" in back.text
