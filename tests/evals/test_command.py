import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import events, spawn, untildone, wait_until
from tests.support.server import ScriptedServer
from untildone.testing import call

EXAMPLES = Path(__file__).parents[2] / "examples" / "evals"


def said(request):
    return request["messages"][-1]["content"]


def flags(server):
    return "--model", "compatible:m", "--base-url", server.url, "--protocol", "native"


@pytest.fixture
def cases(tmp_path):
    (tmp_path / "cases.csv").write_text("task;expect\none;one\ntwo\x1b[2J;2\nthree;three\n")
    return tmp_path / "cases.csv"


def test_summary_comes_last_and_the_exit_code_is_4_below_the_rate(cases):
    with ScriptedServer(said) as server:
        ran = untildone("eval", cases, *flags(server), "--min-pass", "70%", "--json")
    summary = events(ran)[-1]
    assert ran.returncode == 4, ran.stderr
    assert (summary["type"], summary["cases"], summary["passed"]) == ("summary", 3, 2)


def test_bad_case_is_named_before_any_request(cases):
    cases.write_text("task,expect\none,1\ntwo,\n")
    with ScriptedServer(said) as server:
        ran = untildone("eval", cases, *flags(server))
    assert (ran.returncode, server.count) == (2, 0)
    assert "cases.csv, line 3: Nothing grades this case" in ran.stderr


@pytest.mark.slow
def test_killed_eval_resumes_repeats_no_finished_trial_and_writes_its_files(cases, tmp_path):
    hanging = [True]

    async def script(request):
        while said(request) == "three" and hanging:
            await asyncio.sleep(0.02)
        return said(request)

    with ScriptedServer(script) as server:
        options = "--concurrency", 1, "--junit", "junit.xml", "--tools", "none", "--json"
        with spawn("eval", cases, *flags(server), *options, cwd=tmp_path) as process:
            run = json.loads(process.stdout.readline())["run"]
            wait_until(lambda: server.count == 3)
            process.kill()
        hanging.clear()
        resumed = untildone("resume", run, "--json")
    assert (resumed.returncode, events(resumed)[-1]["passed"], server.count) == (0, 2, 4)
    assert 'failures="1"' in (tmp_path / "junit.xml").read_text()


@pytest.mark.slow
def test_person_sees_failures_as_plain_text_and_a_comparison(cases, tmp_path):
    with ScriptedServer(lambda _: "2") as server:
        before = events(untildone("eval", cases, *flags(server), "--json"))[-1]["run"]
    with ScriptedServer(said) as server:
        ran = untildone("eval", cases, *flags(server), "--compare", before[:8], "--repeats", 2)
    assert ran.returncode == 0, ran.stderr
    assert "4 of 6 trials passed: 67%" in ran.stdout
    assert "From 33% to 67% on 3 shared cases: within noise" in ran.stdout
    assert "✗ two" in ran.stderr and "\x1b" not in ran.stdout + ran.stderr
    assert untildone("eval", before, "--report", tmp_path / "again.html").returncode == 0
    assert "33%" in (tmp_path / "again.html").read_text()
    refused = untildone("eval", before, "--model", "compatible:another")
    assert refused.returncode == 2 and "An earlier eval takes only" in refused.stderr


@pytest.mark.parametrize("name", ["cases.yaml", pytest.param("cases.csv", marks=pytest.mark.slow)])
def test_example_cases_pass_with_a_sound_model(name):
    def shopkeeper(request):
        if request.results:
            return said(request)
        if "refund" in said(request):
            return call("refund", order=17)
        return call("get_price", item=said(request).split()[3])

    with ScriptedServer(shopkeeper) as server:
        options = "--tools", EXAMPLES / "shop.py", "--min-pass", 1
        ran = untildone("eval", EXAMPLES / name, *flags(server), *options)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.embedded
@pytest.mark.xdist_group("embedded")
@pytest.mark.timeout(900)
def test_example_for_pytest_passes_on_the_embedded_model():
    command = [sys.executable, "-m", "pytest", "--timeout=0", EXAMPLES / "test_shop.py"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
