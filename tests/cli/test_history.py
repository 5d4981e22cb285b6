import json

import pytest

from tests.support.cli import events, spawn, untildone, wait_until
from tests.support.server import Say
from untildone import Agent, tool
from untildone.testing import ScriptedModel, call


@pytest.mark.parametrize("protocol", ["native", "react"])
def test_show_prints_the_exact_request_of_each_step(scripted, protocol):
    action = call("add", a=2, b=3) if protocol == "native" else "Action: add\nAction Input: 2, 3"
    flags = [*scripted(action, "5"), "--protocol", protocol]
    run = events(untildone("run", "2+3?", "--json", *flags))[-1]["run"]
    shown = [json.loads(untildone("show", run, "--request", step).stdout) for step in (1, 2)]
    assert shown == scripted.server.requests
    assert "no step 3" in untildone("show", run, "--request", 3).stderr


def test_library_runs_are_listed_filtered_shown_and_deleted():
    pay = tool(lambda: "paid", name="pay", ask=True)
    agent = Agent(ScriptedModel(["Hello there.", call("pay")]), [pay])
    ended, waiting = agent.run_sync("Greet me").run, agent.run_sync("Pay up").run

    def listed(*flags):
        return [row["run"] for row in events(untildone("runs", "--json", *flags))]

    assert (listed(), listed("--search", "GREET")) == ([waiting, ended], [ended])
    assert "Hello there." in untildone("show", ended).stdout
    assert untildone("delete", "--older-than", 0).stdout == "Deleted 1 run.\n"
    assert "waiting (approval)" in untildone("runs").stdout
    gone = untildone("show", ended)
    assert gone.returncode == 2 and "no run" in gone.stderr


def test_killed_run_is_listed_as_crashed(scripted):
    with spawn("run", "go", *scripted(Say("hi", delay=600))) as process:
        wait_until(lambda: scripted.server.count)
        assert "running" in untildone("runs").stdout
        process.kill()
    assert "crashed (resume)" in untildone("runs").stdout
