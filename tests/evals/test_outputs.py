from xml.etree import ElementTree

from bs4 import BeautifulSoup

from untildone import Agent, Budget
from untildone.evals import Case, evaluate
from untildone.evals.view import fragment
from untildone.journal import open_journal
from untildone.testing import ScriptedModel, call

HOSTILE = '"><script>alert(1)</script><img src=//example.org/x onerror=alert(2)>]]>&\x1b\x00'


async def hostile_eval(**outputs):
    def lookup(key: str) -> str:
        return f"found {HOSTILE}"

    script = [call("lookup", key=HOSTILE), f"{HOSTILE} ![x](http://example.org/x)", "fine"]
    cases = [Case(HOSTILE, f"{HOSTILE} not", name=HOSTILE), Case("good", "fine"), Case("late", 1)]
    agent = Agent(ScriptedModel(script, tokens=(10, 0)), [lookup])
    return await evaluate(agent, cases, budget=Budget(tokens=30), **outputs)


def assert_inert(html):
    page = BeautifulSoup(html, "html.parser")
    assert not page.select("script, img, link, iframe, [onerror], [src]")
    assert "<script>alert(1)</script>" in page.get_text()
    return page


async def test_junit_is_well_formed_and_counts_a_trial_that_never_ran(tmp_path):
    await hostile_eval(junit=tmp_path / "new" / "junit.xml")
    suite = ElementTree.parse(tmp_path / "new" / "junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    bad, good, late = suite.findall("testcase")
    assert bad.get("name").startswith('1. "><script>')
    assert "]]>&\\x1b\\x00" in bad.find("failure").text
    assert (good.find("failure"), late.find("error") is None) == (None, False)


async def test_report_shows_each_failures_transcript_as_text_and_loads_nothing(tmp_path):
    await hostile_eval(report=tmp_path / "report.html")
    page = assert_inert((tmp_path / "report.html").read_text())
    [transcript] = page.select(".transcript")
    assert 'found "><script>' in transcript.get_text()


async def test_live_page_links_each_trial_to_its_run():
    results = await hostile_eval()
    page = assert_inert(await fragment(open_journal(None), results.run))
    runs = [trial.run for case in results.cases for trial in case.trials]
    assert [link["href"] for link in page.select("a")] == [f"/runs/{run}" for run in runs]
