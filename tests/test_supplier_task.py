"""The example assistant, from the command line, with every part real but the model and the web."""

import json
import re
from pathlib import Path

import pytest

from tests.support.cli import events, untildone
from tests.support.needs import need
from tests.support.server import ScriptedServer
from tests.support.site import Site, page
from tests.support.tooling import ref_of
from untildone.testing import call, verdict
from untildone.tools.browser.chromium import find_chromium

ASSISTANT = Path(__file__).parents[1] / "examples/assistant.toml"
TASK = "Find three suppliers of M8 bolts, write the comparison to report.md and notify me"
PAGES = {
    "/acme": "<h1>Acme</h1><p>M8 bolt: $0.12</p>",
    "/boltco": "<table><tr><th>Size<th>Price<tr><td>M8<td>$0.15</table>",
    "/corex": """<label>Size <input id="size"></label><button id="ask">Get price</button>
        <p id="price"></p><script>ask.onclick = async () =>
        price.textContent = await (await fetch("/price?size=" + size.value)).text()</script>""",
    "/price": lambda request: "$0.09" if request.query == {"size": "M8"} else "No such size",
    "/phone": "ok",
}


def worker():
    """It knows no address and no price. Each `yield` gives it the tool results so far."""

    def row(result):
        return re.search(r"\$\d\.\d\d", result)[0], re.search(r"Source: (\S+)", result)[1]

    def report(rows):
        return call("write_file", path="report.md", content="".join(f"- {r}\n" for r in rows))

    yield call("update_plan", items=[{"text": "Compare", "status": "doing"}, {"text": "Notify"}])
    results = yield call("web_search", query="M8 bolt suppliers")
    *plain, scripted = re.findall(r"http://\S+", results[-1])
    results = yield [call("fetch_page", url=url) for url in plain]
    rows = [row(result) for result in results[-2:]]
    results = yield call("browser_open", url=scripted)
    results = yield call("browser_type", ref=ref_of("Size", results[-1]), text="M8")
    results = yield call("browser_click", ref=ref_of("Get price", results[-1]))
    while "$" not in results[-1]:  # a busy machine draws late
        results = yield call("browser_read")
    rows.append(row(results[-1]))
    yield call("browser_screenshot")
    yield report(price for price, _ in rows)
    yield "The comparison is in report.md."
    yield report(f"{price} from {source}" for price, source in rows)
    yield call("notify", message=f"The best price is {min(rows)[0]}.")
    yield "Every price in report.md now has its source."


def judge(request):
    """It passes only when it is shown three prices with sources."""
    sourced = set(re.findall(r"\$\d\.\d\d from http://[\w.:/]+", request.text))
    if len(sourced) < 3:
        return verdict(False, feedback="The prices have no sources.")
    return verdict(True, *sourced)


def as_text(result):
    return result if isinstance(result, str) else "".join(p.get("text", "") for p in result)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("provider", "wire"),
    [("compatible", "chat"), ("openai", "responses"), ("anthropic", "messages")],
)
def test_supplier_task_passes_after_one_rejection_and_one_approval(tmp_path, provider, wire):
    need(find_chromium(), "Chromium is not installed")
    steps = worker()

    def model(request):
        if request.is_judge:
            return judge(request)
        return steps.send(list(map(as_text, request.results)) or None)

    with Site(dict(PAGES)) as site, ScriptedServer(model) as server:
        hits = [
            {"title": name, "link": f"{site.url}/{name}"} for name in ("acme", "boltco", "corex")
        ]
        site.pages["/search"] = page(json.dumps({"organic": hits}), "application/json")
        env = {
            "OPENAI_API_KEY": "key-of-openai",
            "ANTHROPIC_API_KEY": "key-of-anthropic",
            "SERPER_API_KEY": "key-of-serper",
            "UNTILDONE_SERPER_URL": f"{site.url}/search",
            "UNTILDONE_NOTIFY": f"json://{site.host}/phone",
        }
        first = untildone(
            *("run", TASK, "--agent", ASSISTANT, "--until", "Every price has a source", "--json"),
            *("--model", f"{provider}:test", "--base-url", server.url, "--allow-host", site.host),
            cwd=tmp_path,
            env=env,
            timeout=200,
        )
        assert first.returncode == 3, first.stdout[-2000:] + first.stderr
        waiting = events(first)[-1]
        assert [(p["reason"], p["tool"]) for p in waiting["pending"]] == [("approval", "notify")]
        assert not site.asked("/phone")
        second = untildone("approve", waiting["run"], "--json", env=env)

    assert (second.returncode, events(second)[-1]["status"]) == (0, "passed")
    assert (tmp_path / "report.md").read_text() == (
        f"- $0.12 from {site.url}/acme\n- $0.15 from {site.url}/boltco\n"
        f"- $0.09 from {site.url}/corex\n"
    )
    assert [json.loads(r.body)["message"] for r in site.asked("/phone")] == [
        "The best price is $0.09."
    ]
    everything = events(first) + events(second)
    assert [e["result"]["passed"] for e in everything if e["type"] == "checked"] == [False, True]
    assert not [e for e in everything if e["type"] == "tool_finished" and "status" in e]
    assert {request.wire for request in server.requests} == {wire}
    last_step = [request for request in server.requests if not request.is_judge][-1]
    assert "The prices have no sources." in last_step.text
    assert "image/jpeg" in last_step.text
    assert "cannot be found" not in first.stdout  # Chromium asked for no host of its own
    assert "key-of-" not in first.stdout + second.stdout
