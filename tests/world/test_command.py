import asyncio
import json
import re
import runpy
import signal
from pathlib import Path

import pytest

from tests.support.cli import events, spawn, untildone, wait_until
from tests.support.server import ScriptedServer
from tests.world.creator import Script, agent
from untildone import Budget
from untildone.agents.live import LiveAgent
from untildone.checks import as_checks
from untildone.core.errors import SetupError
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel
from untildone.world import World, created_agent_job
from untildone.world.source import shipped_template

EXAMPLE = Path(__file__).parents[2] / "examples" / "world.py"


def on(server):
    return "--model", "compatible:test", "--base-url", server.url


def test_a_world_is_made_at_once_and_an_agent_of_it_is_used_again(tmp_path):
    script = Script({"agent3": "No code."})

    async def only_in_company(request):
        while server.most_in_flight < 3:
            await asyncio.sleep(0.01)
        return script(request)

    with ScriptedServer(only_in_company) as server:
        made = untildone("world", "Clinics", "--agents", 3, "--seed", 1, *on(server), cwd=tmp_path)
        assert made.returncode == 0, made.stderr
        assert made.stdout.startswith("3 agents (2 as free code and 1 as a spec), 3 ideas")
        assert re.search(r"agent\d → agent\d", made.stderr)
        temperatures = {("You are" in r.text[:60], r["temperature"]) for r in server.requests}
        assert temperatures == {(False, 1.0), (True, 0.7)}

        used = untildone("run", "Boats", "--agent", "world/agent3.py", *on(server), cwd=tmp_path)
    assert used.returncode == 0, used.stderr
    assert used.stdout.startswith("agent3 on <Boats")


@pytest.mark.parametrize(
    "end", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_killed_world_resumes_and_pays_for_no_finished_request_again(tmp_path, end):
    twice = agent('return await ctx.ask("second " + await ctx.ask("first"))')
    sender = agent('return await ctx.send("agent2", await ctx.ask("draft"))')
    script, hanging = Script({"agent1": sender}, twice), [True]

    async def reply(request):
        if hanging and "second" in request.text:
            await asyncio.Event().wait()
        return script(request)

    with ScriptedServer(reply) as server:
        process = spawn("world", "Go", "--agents", 2, "--out", tmp_path, "--json", *on(server))
        run = json.loads(process.stdout.readline())["run"]
        wait_until(lambda: sum("second" in each.text for each in server.requests) == 2)
        process.send_signal(end)
        process.communicate()
        assert (tmp_path / "agent1.py").exists()
        hanging.clear()
        before = server.count
        resumed = untildone("resume", run, "--json")
        assert [("second" in each.text) for each in server.requests[before:]] == [True, True]
    assert events(resumed)[-1]["status"] == "answered", resumed.stderr
    assert (tmp_path / "idea1.md").read_text() == "agent2 on <second agent2 on <first>>\n"
    assert "Who wrote to whom" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_cases_from_a_file_choose_a_winner_at_the_temperatures_given(tmp_path):
    lines = [json.dumps({"task": f"Say {n}", "expect": str(n)}) for n in range(6)]
    (tmp_path / "cases.jsonl").write_text("\n".join(lines))
    flags = ("--cases", "cases.jsonl", "--temperature", 0.2, "--creator-temperature", 0.9)
    with ScriptedServer(Script({"agent1": agent('return "no"')}, agent())) as server:
        result = untildone("world", "Go", "--agents", 2, *flags, *on(server), cwd=tmp_path)
    assert "The winner, agent2, passed 2 of 2 held-out cases" in result.stdout
    assert {request["temperature"] for request in server.requests} == {0.2, 0.9}


@pytest.mark.parametrize(
    ("options", "run", "why"),
    [
        ({}, {"agents": 0}, "number of agents is a whole number from 1 to 10,000"),
        ({}, {"generations": 2}, "need a score"),
        ({}, {"brief": " "}, "brief is empty"),
        ({}, {"out": "bad.py"}, "cannot be written"),
        ({"max_agents": 3}, {}, "limit on agents is a whole number from 20"),
        ({"max_hops": -1}, {}, "limit on hops"),
        ({"template": "absent.py"}, {}, "No such file"),
        ({"template": "bad.py"}, {}, "class named Agent"),
        ({"template": "broken.py"}, {}, "template does not work.*NameError"),
        ({"template": "wide.py"}, {}, "not UTF-8"),
    ],
)
async def test_a_wrong_setting_is_refused_before_anything_is_spent(
    options, run, why, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("bad.py").write_text("x = 1")
    Path("broken.py").write_text(agent("return nope"))
    Path("wide.py").write_text(agent(), encoding="utf-16")
    with pytest.raises(SetupError, match=why):
        await World(ScriptedModel([]), **options).run(**{"brief": "Go", **run})
    assert not await Runtime().journal.runs()


async def reused(tmp_path, source, model, until=()):
    (file := tmp_path / "agent7.py").write_text(source)
    job = created_agent_job(str(file), "Go", LiveAgent(model), as_checks(until), Budget())
    return await (await Runtime().start(job)).outcome()


@pytest.fixture
def connected(monkeypatch):
    """A created agent's model is connected to anew, for its temperature."""

    def connect(model):
        monkeypatch.setattr("untildone.models.connect", lambda *_: model)
        return model

    return connect


async def test_the_template_copes_with_having_no_peers(tmp_path, connected):
    eager = shipped_template().replace("0.5", "1.0")
    outcome = await reused(tmp_path, eager, connected(ScriptedModel(["An idea."])))
    assert (outcome.status, outcome.answer, outcome.usage.steps) == ("answered", "An idea.", 1)


async def test_an_agent_used_again_gets_its_checks_feedback(tmp_path, connected):
    model = connected(ScriptedModel(["Boats", "Ships"]))
    outcome = await reused(tmp_path, agent(), model, lambda a: a.answer == "Ships" or "Bigger.")
    assert (outcome.status, outcome.answer) == ("passed", "Ships")
    assert re.search("Go.*Boats.*Bigger", model.requests[1].messages[0].text, re.DOTALL)


async def test_an_agent_used_again_is_still_in_the_sandbox(tmp_path):
    source = agent(top=f"open({str(tmp_path / 'escaped')!r}, 'w').write('x')")
    outcome = await reused(tmp_path, source, ScriptedModel([]))
    assert (outcome.status, (tmp_path / "escaped").exists()) == ("failed", False)
    assert "PermissionError" in outcome.detail


def test_the_example_runs(tmp_path, monkeypatch, capsys, connected):
    monkeypatch.chdir(tmp_path)
    connected(Script().model())
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "3 agents (3 as free code), 3 ideas" in capsys.readouterr().out


@pytest.mark.embedded
@pytest.mark.xdist_group("embedded")
@pytest.mark.timeout(900)
async def test_the_embedded_model_makes_different_agents_by_spec_and_each_gives_an_idea():
    outcome = await World("local", max_hops=1).run("Business ideas for farms", agents=2, seed=1)
    assert outcome.status == "answered", outcome.detail
    assert [each.way for each in outcome.output.agents] == ["spec", "spec"]
    assert len({each.system_message for each in outcome.output.agents}) == 2
    assert [bool(idea.text) for idea in outcome.output.ideas] == [True, True]
