import asyncio
import json
import re
import subprocess

import psutil
import pytest
from pydantic import BaseModel

from tests.support import cli
from tests.support.workspaces import SANDBOXES, lay_out, use_sandbox
from untildone import Agent, Budget, Command, workspace
from untildone.checks.tests import Tests
from untildone.core import events as ev
from untildone.core.errors import SetupError
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel

FIXED = Command("grep -q new a.txt")
FIX = [("run", "echo new > a.txt"), ("say", "Fixed.")]


def agent_with(small, root, **options):
    """Its model has no replies, so any use of it fails the run."""
    return Agent(ScriptedModel([]), worker=small.worker, workspace=root, **options)


async def stored(outcome, kind):
    return [each for each in await Runtime().journal.read(outcome.run) if isinstance(each, kind)]


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def latest_run():
    return (await Runtime().journal.runs())[0].run


def processes_with(text):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if text in " ".join(each.info["cmdline"] or ())]


@pytest.mark.parametrize("loads", [True, False])
async def test_feedback_goes_to_the_same_conversation(small, root, loads):
    plan = {"entries": [{"content": "Edit", "status": "in_progress", "priority": "high"}]}
    first = [("update", "plan", plan), ("say", "Looking."), ("run", "cat a.txt"), ("say", "Done.")]
    outside = small(first, FIX, loads=loads, usage={"totalTokens": 110, "outputTokens": 10})
    outcome = await agent_with(outside, root, instructions="Be brief.").run("Fix it", until=FIXED)

    assert (outcome.status, outcome.answer) == ("passed", "Fixed.")
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (200, 20)
    assert len(outside.sessions) == 1
    assert outside.prompts[0].startswith("Be brief.\n\nFix it")
    assert outside.prompts[1].startswith("Not done yet.")
    said = [each.message.text for each in await stored(outcome, ev.Replied)]
    assert said == ["Looking.", "Done.", "", "Fixed."]
    assert (await stored(outcome, ev.ToolFinished))[0].result == "old\n"
    state = await Runtime().state(outcome.run)
    assert state.notes["plan"]["items"] == [{"text": "Edit", "status": "doing"}]
    assert "+new" in workspace.diff(state)
    workspace.undo(state)
    assert (root / "a.txt").read_text() == "old\n"
    assert not processes_with(str(outside.folder))


@pytest.mark.parametrize("loads", [True, False])
async def test_nothing_of_it_runs_during_the_checks(small, root, loads):
    writer = "setsid sh -c 'while :; do echo x >> log; sleep 0.01; done' > /dev/null 2>&1 &"
    outside = small([("run", writer + " until [ -s log ]; do sleep 0.01; done")], loads=loads)
    still = Command('a=$(wc -c < log); sleep 0.3; [ "$a" = "$(wc -c < log)" ]')
    outcome = await agent_with(outside, root).run("go", until=still, budget=Budget(attempts=1))
    assert outcome.status == "passed"


async def test_a_lost_conversation_begins_anew_with_the_diff_and_the_feedback(small, root):
    gone = {"session/load": {"code": -32002, "message": "No such session"}}
    outside = small([("run", "echo half > a.txt")], FIX, errors=gone)
    outcome = await agent_with(outside, root).run("Fix it", until=FIXED)

    assert outcome.status == "passed"
    assert len(outside.sessions) == 2
    assert all(part in outside.prompts[1] for part in ("Fix it", "+half", "Not done yet"))
    assert any("began a new one" in note for note in outcome.notes)


async def test_an_approval_covers_that_very_call_once(small, root):
    again = [("ask", "echo new >> a.txt")] * 2
    outside = small(again, [("ask", "rm a.txt")], again)
    agent = agent_with(outside, root)
    first = await agent.run("Fix it", until=FIXED)
    assert (first.status, first.reason) == ("waiting", "approval")
    assert first.pending[0].arguments == {"command": "echo new >> a.txt"}
    assert not processes_with(str(outside.folder))

    other = await agent.approve(first.run)
    assert other.pending[0].arguments == {"command": "rm a.txt"}
    assert (root / "a.txt").read_text() == "old\n"

    twice = small(again, again)
    agent = agent_with(twice, root)
    second = await agent.approve((await agent.run("Fix it", until=FIXED)).run)
    assert second.reason == "approval"
    assert (root / "a.txt").read_text() == "old\nnew\n"


async def test_a_denied_call_does_not_run_and_the_agent_learns_why(small, root):
    outside = small([("ask", "rm a.txt")], [("ask", "rm a.txt"), ("say", "Left it.")])
    agent = agent_with(outside, root)
    outcome = await agent.deny((await agent.run("Tidy up")).run, reason="I need it")

    assert (outcome.status, outcome.answer) == ("answered", "Left it.")
    assert "I need it" in outside.prompts[1]
    assert (root / "a.txt").exists()


async def test_a_message_reaches_a_turn_that_is_under_way(small, root):
    outside = small([("run", "true"), ("listen",)], FIX)
    agent = agent_with(outside, root)
    working = asyncio.ensure_future(agent.run("Fix it", until=FIXED))
    await eventually(lambda: outside.prompts)
    await agent.tell(await latest_run(), "Write new")

    assert (await working).status == "passed"
    assert outside.prompts[1].startswith("Write new") and len(outside.sessions) == 1


@pytest.mark.parametrize(
    ("budget", "reason"),
    [(Budget(steps=1), "steps"), (Budget(tokens=400), "tokens"), (Budget(usd=0.1), "cost")],
)
async def test_a_limit_stops_a_turn(small, root, budget, reason):
    spent = {"used": 500, "size": 9000, "cost": {"amount": 0.25, "currency": "USD"}}
    outside = small([("update", "usage_update", spent), ("run", "true"), ("listen",)])
    outcome = await agent_with(outside, root).run("go", budget=budget)
    assert (outcome.status, outcome.reason) == ("stopped", reason)
    assert (outcome.usage.tokens, outcome.usage.usd) == (500, 0.25)


async def test_the_limit_on_time_ends_an_agent_that_hangs(small, root):
    outside = small([("hang",)])
    outcome = await agent_with(outside, root).run("go", budget=Budget(seconds=1))
    assert (outcome.status, outcome.reason) == ("stopped", "time")
    assert not processes_with(str(outside.folder))


async def test_a_limit_that_it_turns_out_not_to_report_ends_the_run(small, root):
    outcome = await agent_with(small([("say", "Hi")]), root).run("go", budget=Budget(tokens=900))
    assert outcome.status == "failed"
    assert "--max-tokens cannot hold" in outcome.detail


async def test_noise_and_unknown_updates_are_passed_over(small, root):
    noise = [("print", text) for text in ("Welcome!", "[1]", '{"id": 2}', "[" * 9_999, "")]
    odd = [("update", "novelty", {}), ("update", "plan", {"entries": 3})]
    outcome = await agent_with(small([*noise, *odd, *FIX]), root).run("go", until=FIXED)
    assert (outcome.status, outcome.answer) == ("passed", "Fixed.")


async def test_an_answer_must_fit_the_output_type(small, root):
    class Count(BaseModel):
        files: int

    outside = small([("say", "One.")], [("say", '{"files": 1}')])
    outcome = await agent_with(outside, root, output=Count).run("Count")
    assert outcome.output == Count(files=1)
    assert '"files"' in outside.prompts[0]


@pytest.mark.parametrize(
    ("turn", "options", "expected"),
    [
        ([("print", "out of memory"), ("exit", 3)], {}, "exited with 3 .*out of memory"),
        ([("say", "I will not."), ("stop", "refusal")], {}, "failed.*I will not"),
        ([], {"errors": {"session/new": {"code": -32000, "message": "x"}}}, "not logged in"),
        ([], {"errors": {"session/prompt": {"code": 1, "message": "No quota"}}}, "No quota"),
        ([], {"version": 9}, "speaks version 9"),
    ],
)
async def test_a_broken_agent_fails_the_run_with_the_cause(small, root, turn, options, expected):
    outcome = await agent_with(small(turn, **options), root).run("go")
    assert outcome.status == "failed"
    assert re.search(expected, outcome.detail, re.DOTALL)


@pytest.mark.parametrize(
    ("worker", "expected"),
    [
        ("codex", "npm install -g @agentclientprotocol/codex-acp"),
        ("acp:no-such-agent", "Install it"),
        ("cmd:no-such-agent", "Install it"),
        ("cmd:echo no key; exit 2", "exited with 2 .*no key"),
        ("acp:sleep 60", "has not responded for 0.3 s"),
        ("cmd:sleep 60", "has not responded for 0.3 s"),
    ],
)
async def test_a_missing_or_silent_program_is_named(root, monkeypatch, worker, expected):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("UNTILDONE_WORKER_TIMEOUT", "0.3" if "sleep" in worker else "")
    outcome = await Agent(ScriptedModel([]), worker=worker, workspace=root).run("go")
    assert outcome.status == "failed"
    assert re.search(expected, outcome.detail, re.DOTALL)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"worker": "cluade"}, "Did you mean claude"),
        ({"worker": "cmd: "}, "There is no worker"),
        ({"worker": "cmd:cat", "budget": Budget(tokens=9)}, "--max-tokens cannot hold"),
        ({"worker": "codex", "budget": Budget(usd=1)}, "--max-cost cannot hold"),
        ({"worker": "claude", "ask": "shell"}, "--ask cannot hold"),
        ({"worker": "claude", "tools": [processes_with]}, "has its own tools"),
    ],
)
async def test_what_it_would_ignore_is_refused_at_the_start(root, options, expected):
    with pytest.raises(SetupError, match=expected):
        await Agent(ScriptedModel([]), workspace=root, **options).run("go")


async def test_a_command_gets_the_task_and_then_the_feedback_with_it(root):
    worker = "cmd:tee heard | grep -q 'Not done yet' && echo new > a.txt; echo Done."
    agent = Agent(ScriptedModel([]), worker=worker, workspace=root)
    outcome = await agent.run("Fix it", until=FIXED)
    assert (outcome.status, outcome.answer, outcome.usage.steps) == ("passed", "Done.", 2)
    assert (root / "heard").read_text().startswith("Fix it")


async def test_a_command_need_not_read_a_long_task(root):
    agent = Agent(ScriptedModel([]), worker="cmd:echo Done.", workspace=root)
    assert (await agent.run("word " * 100_000)).answer == "Done."


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "nono", "none"])
def test_kill_9_leaves_no_process_and_the_conversation_is_loaded_again(
    small, root, monkeypatch, sandbox
):
    use_sandbox(sandbox, monkeypatch)
    daemon = f"setsid sh -c 'sleep 600; : {root}' > /dev/null 2>&1 & echo half > a.txt"
    outside = small([("run", daemon), ("hang",)], [("ask", "echo new > a.txt")])
    flags = ("--worker", outside.worker, "--check", "grep -q new a.txt", "--yes", "--json")
    process = cli.spawn("run", "Fix it", *flags, cwd=root)
    run = json.loads(process.stdout.readline())["run"]
    next(line for line in process.stdout if '"begun","value":true' in line)
    process.kill()
    process.communicate()
    cli.wait_until(lambda: not processes_with(str(outside.folder)) + processes_with(f": {root}"))

    assert cli.untildone("resume", run, cwd=root).returncode == 0
    assert (len(outside.sessions), "interrupted" in outside.prompts[1]) == (1, True)
    assert "-old\n+new" in cli.untildone("diff", run).stdout
    assert "echo new > a.txt" in cli.untildone("show", run).stdout


@pytest.mark.parametrize("sandbox", SANDBOXES)
async def test_it_cannot_reach_the_journal_the_hidden_tests_or_the_users_folder(
    root, home, tmp_path, monkeypatch, sandbox
):
    use_sandbox(sandbox, monkeypatch)
    hidden = lay_out(tmp_path / "hidden", {"test_it.py": "SECRET = 1"})
    login = lay_out(tmp_path / "login", {"token": "mine"})
    lay_out(home, {"note": "SECRET", "copies/other/a.txt": "SECRET"})
    lay_out(tmp_path, {f"{number:0>100}": "" for number in range(1500)})  # a crowded folder
    subprocess.run(["git", "init", "-q", root], check=True)
    looks = f"cat {login}/token {hidden}/* {home}/note {home}/copies/other/*; env | grep UNTILDONE_"
    worker = f"cmd:{looks}; echo x > {login}/cache; echo new > {root}/a.txt; echo new > a.txt"
    agent = Agent(ScriptedModel([]), worker=worker, workspace=root, isolate=True)
    outcome = await agent.run("go", until=Tests("grep -q new a.txt", hidden=hidden))

    assert outcome.answer == "mine"
    assert (login / "cache").exists()
    assert (root / "a.txt").read_text() == "old\n"
    assert "+new" in workspace.diff(await Runtime().state(outcome.run))


@pytest.mark.parametrize("sandbox", [*SANDBOXES, pytest.param("none", marks=pytest.mark.slow)])
async def test_it_cannot_change_the_repository_or_a_protected_file(root, monkeypatch, sandbox):
    use_sandbox(sandbox, monkeypatch)
    lay_out(root, {".git/HEAD": "ref"})
    worker = "cmd:echo x > .git/HEAD; echo x > a.txt; echo x > b.txt"
    agent = Agent(ScriptedModel([]), worker=worker, workspace=root, protect="a.txt")
    outcome = await agent.run("go")

    assert [(root / name).read_text() for name in (".git/HEAD", "a.txt", "b.txt")] == [
        "ref",
        "old\n",
        "x\n",
    ]
    assert any("no sandbox" in note for note in outcome.notes) == (sandbox == "none")
