import asyncio
import json
import subprocess

import pytest

from tests.support import cli
from tests.support.server import ScriptedServer
from tests.support.workspaces import contents, lay_out, write
from untildone import Agent, Budget, Command, workspace
from untildone.checks.tests import Tests
from untildone.core.errors import SetupError
from untildone.core.messages import ToolMessage
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel

FIXED = Command("grep -q new a.txt")
RIGHT, WRONG = "cmd:echo new > a.txt; echo Right.", "cmd:echo no > a.txt; echo x > b.txt"
ONCE = Budget(attempts=1)


@pytest.fixture
def root(tmp_path):
    return lay_out(tmp_path / "project", {"a.txt": "old\n"})


def agent_with(root, *workers, **options):
    return Agent(ScriptedModel([]), worker=workers, workspace=root, **options)


async def candidates(outcome):
    children = (await Runtime().state(outcome.run)).children
    return [await Runtime().state(children[key]) for key in sorted(children)]


async def statuses(outcome):
    return [each.outcome.status for each in await candidates(outcome)]


async def appears(path):
    async with asyncio.timeout(60):
        while not path.exists():
            await asyncio.sleep(0.02)


def waiting_for(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


async def test_the_first_to_pass_wins_and_the_rest_are_stopped(root, tmp_path):
    slow = f"cmd:echo x > b.txt; touch {tmp_path}/began; sleep 600"
    right = f"cmd:{waiting_for(tmp_path / 'began')}; {RIGHT[4:]}"
    outcome = await agent_with(root, slow, right).run("go", until=FIXED)

    assert (outcome.status, outcome.answer) == ("passed", "Right.")
    assert [check.passed for check in outcome.checks] == [True]
    assert await statuses(outcome) == ["interrupted", "passed"]
    assert {path.name: path.read_text() for path in root.iterdir()} == {"a.txt": "new\n"}
    state = await Runtime().state(outcome.run)
    assert [file.path for file in workspace.changed_files(state)] == ["a.txt"]
    workspace.undo(state)
    assert (root / "a.txt").read_text() == "old\n"


async def test_one_at_a_time_starts_no_more_than_it_needs(root):
    agent = agent_with(root, WRONG, RIGHT, best_of=4, at_once=1)
    outcome = await agent.run("go", until=FIXED, budget=ONCE)
    assert await statuses(outcome) == ["unmet", "passed"]
    assert outcome.usage.steps == 2


async def test_when_none_passes_nothing_changes_and_the_closest_is_named(root):
    before = contents(root)
    agent = agent_with(root, WRONG, RIGHT)
    outcome = await agent.run("go", until=[FIXED, Command("false")], budget=ONCE)

    closest = (await candidates(outcome))[1]
    assert (outcome.status, contents(root)) == ("unmet", before)
    assert f"untildone apply {closest.run}" in outcome.detail
    await agent.apply(closest.run)
    assert (root / "a.txt").read_text() == "new\n"


async def test_a_hint_reaches_candidates_that_have_ended(root):
    agent = agent_with(root, WRONG, "cmd:grep -q please && echo new > a.txt; true")
    first = await agent.run("go", until=FIXED, budget=ONCE)
    assert first.status == "unmet"
    assert (await agent.resume(first.run, "please")).status == "passed"


async def test_tell_is_passed_on(root, tmp_path):
    go, began = tmp_path / "go", tmp_path / "began"
    waits = f"cmd:touch {began}; {waiting_for(go)}; grep -q please && echo new > a.txt; true"
    agent = agent_with(root, waits, best_of=2, at_once=1)
    working = asyncio.ensure_future(agent.run("go", until=FIXED, budget=ONCE))
    await appears(began)
    await agent.tell((await Runtime().journal.runs())[0].run, "please")
    go.touch()
    assert (await working).status == "passed"


async def test_finish_all_takes_the_smallest_diff_among_equals(root):
    large = "cmd:echo new > a.txt; seq 9 > b.txt"
    outcome = await agent_with(root, large, RIGHT, finish_all=True).run("go", until=FIXED)
    assert (await statuses(outcome), outcome.answer) == (["passed", "passed"], "Right.")
    assert not (root / "b.txt").exists()


@pytest.mark.slow
async def test_finish_all_puts_evidence_before_size(root):
    test = "from calc import add\\ndef test_%s():\\n    assert add(%d, 3) == %d\\n"
    old = (test % ("a", 2, 5)).replace("\\n", "\n")
    lay_out(root, {"calc.py": "def add(a, b):\n    return a - b\n", "test_a.py": old})
    plain = "cmd:sed -i 's/a - b/a + b/' calc.py"
    tested = f"{plain}; printf '{test % ('b', 4, 7)}' > test_b.py"
    agent = agent_with(root, plain, tested, finish_all=True)
    outcome = await agent.run("go", until=Tests("pytest -q"))
    assert (outcome.status, await statuses(outcome)) == ("passed", ["passed", "passed"])
    assert (root / "test_b.py").exists()


async def test_all_candidates_share_one_budget_and_continue_when_it_is_raised(root):
    def script(request):
        done = isinstance(request.messages[-1], ToolMessage)
        return "Done." if done else write("a.txt", "new\n")

    agent = Agent(ScriptedModel(script), ["files"], workspace=root, best_of=3)
    stopped = await agent.run("go", until=FIXED, budget=Budget(steps=1))
    assert (stopped.status, stopped.reason, stopped.usage.steps) == ("stopped", "steps", 1)
    assert (await agent.resume(stopped.run, budget=Budget(steps=9))).status == "passed"


async def test_a_candidates_approval_is_asked_at_the_root(root):
    def script(request):
        done = isinstance(request.messages[-1], ToolMessage)
        return "Done." if done else write("a.txt", "new\n")

    agent = Agent(ScriptedModel(script), ["files"], workspace=root, best_of=2, ask="write_file")
    waiting = await agent.run("go", until=FIXED)
    assert [each.reason for each in waiting.pending] == ["approval"] * 2
    outcome = await agent.approve(waiting.run, waiting.pending[1].id)
    assert (outcome.status, await statuses(outcome)) == ("passed", ["interrupted", "passed"])


async def test_candidates_are_spread_over_models(root):
    def script(request):
        right = request["model"] == "second" and not request.results
        return write("a.txt", "new\n") if right else "Done."

    with ScriptedServer(script) as server:
        models = ["compatible:first", "compatible:second"]
        agent = Agent(models[0], ["files"], base_url=server.url, workspace=root, worker=models)
        outcome = await agent.run("go", until=FIXED, budget=ONCE)
    assert outcome.status == "passed"
    assert "compatible:second" in outcome.notes[0]


async def test_at_temperature_0_later_candidates_sample_more_freely(root):
    with ScriptedServer(lambda _: "Done.") as server:
        options = {"base_url": server.url, "temperature": 0, "workspace": root}
        agent = Agent("compatible:m", best_of=2, at_once=1, **options)
        await agent.run("go", until=FIXED, budget=ONCE)
    assert [request["temperature"] > 0 for request in server.requests] == [False, True]


@pytest.mark.parametrize(
    ("edited", "status"), [("c.txt", "passed"), ("veto", "unmet"), ("a.txt", "failed")]
)
async def test_the_users_edits_meanwhile_are_kept_and_checked(root, tmp_path, edited, status):
    go, began = tmp_path / "go", tmp_path / "began"
    agent = agent_with(
        root, f"cmd:touch {began}; {waiting_for(go)}; {RIGHT[4:]}", best_of=2, at_once=1
    )
    checks = [FIXED, Command("test ! -e veto")]
    working = asyncio.ensure_future(agent.run("go", until=checks, budget=ONCE))
    await appears(began)
    (root / edited).write_text("mine\n")
    go.touch()
    assert (await working).status == status
    assert (root / edited).read_text() == "mine\n"


async def test_only_the_winner_reaches_the_branch(root):
    def git(line):
        ran = subprocess.run(f"git {line}", shell=True, cwd=root, capture_output=True, text=True)
        return ran.stdout

    git("init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm start")
    agent = agent_with(root, WRONG, RIGHT, at_once=1, branch="fix")
    assert (await agent.run("go", until=FIXED, budget=ONCE)).status == "passed"
    assert (git("diff --name-only HEAD fix"), git("show fix:a.txt")) == ("a.txt\n", "new\n")
    assert git("status --short") == ""


@pytest.mark.slow
def test_it_resumes_after_kill_9_without_repeating_a_candidate(root, tmp_path):
    go, began, count = tmp_path / "go", tmp_path / "began", tmp_path / "count"
    workers = [f"cmd:echo x >> {count}", f"cmd:touch {began}; {waiting_for(go)}; {RIGHT[4:]}"]
    flags = [word for worker in workers for word in ("--worker", worker)]
    flags += ["--at-once", "1", "--max-attempts", "1", "--check", "grep -q new a.txt", "--json"]
    process = cli.spawn("run", "go", *flags, cwd=root)
    run = json.loads(process.stdout.readline())["run"]
    cli.wait_until(began.exists)
    process.kill()
    process.communicate()
    go.touch()

    resumed = cli.untildone("resume", run)
    assert resumed.returncode == 0, resumed.stderr
    assert (count.read_text(), (root / "a.txt").read_text()) == ("x\n", "new\n")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"best_of": 2, "until": ()}, "needs a check"),
        ({"best_of": 0}, "from 1 to 100"),
        ({"best_of": 1, "worker": [RIGHT, WRONG]}, "--best-of 2 or more"),
        ({"finish_all": True}, "need --best-of"),
        ({"draft_tests": True}, "needs --tests"),
        ({"worker": [RIGHT, "nobody"]}, "no worker"),
    ],
)
async def test_a_strategy_that_makes_no_sense_is_refused(root, options, expected):
    with pytest.raises(SetupError, match=expected):
        await Agent(ScriptedModel([]), workspace=root, **{"until": FIXED, **options}).run("go")


def test_a_strategy_is_refused_where_it_cannot_be_kept(root):
    with pytest.raises(SetupError, match="run of their own"):
        agent_with(root, best_of=2).as_tool()
