import pytest

from tests.support.workspaces import lay_out, write
from untildone import Agent, Budget
from untildone.checks.tests import Tests, evidence_of
from untildone.testing import ScriptedModel

TESTS = Tests("pytest -q")
START = "def add(a, b):\n    return a + b\n"
SOLVED = START + "\n\ndef sub(a, b):\n    return a - b\n"
DRAFT = "import calc\n\n\ndef test_sub():\n    assert calc.sub(7, 3) == 4\n"


@pytest.fixture
def root(tmp_path):
    old = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
    return lay_out(tmp_path / "project", {"calc.py": START, "test_add.py": old})


def agent_with(root, *lines, **options):
    model = ScriptedModel(lines)
    return Agent(model, ["files"], workspace=root, draft_tests=True, **options), model


@pytest.mark.slow
async def test_approved_drafts_are_frozen_and_must_pass(root):
    drafting = [write("test_sub.py", DRAFT), write("calc.py", SOLVED)], "Drafted."
    cheating = write("test_sub.py", "def test_sub():\n    pass\n"), "Done."
    solving = [write("test_sub.py", DRAFT), write("calc.py", SOLVED)], "Done."
    agent, _ = agent_with(root, *drafting, *cheating, *solving)

    waiting = await agent.run("Add sub", until=TESTS)
    assert (waiting.status, waiting.pending[0].arguments["files"]) == ("waiting", ["test_sub.py"])
    assert "+def test_sub" in waiting.pending[0].preview
    assert not (root / "test_sub.py").exists() and (root / "calc.py").read_text() == START

    unmet = await agent.approve(waiting.run, budget=Budget(attempts=1))
    assert unmet.status == "unmet"
    outcome = await agent.resume(waiting.run, budget=Budget(attempts=2))
    assert outcome.status == "passed"
    assert [test.rpartition("::")[2] for test in evidence_of(outcome.checks).drafted] == [
        "test_sub"
    ]
    assert "model-written" in outcome.notes[0]


@pytest.mark.slow
async def test_a_draft_that_passes_or_does_not_run_is_not_kept(root):
    idle = write("test_sub.py", "def test_sub():\n    assert True\n"), "Drafted."
    broken = write("test_sub.py", "def test_sub(:\n"), "Drafted."
    agent, model = agent_with(root, *idle, *broken, "BLOCKED: no idea")
    outcome = await agent.run("Add sub", until=TESTS, budget=Budget(attempts=2))

    assert "runs and then fails" in model.requests[2].messages[-1].text
    assert outcome.reason == "blocked"
    assert "No drafted tests were kept" in outcome.notes[0]
    assert not (root / "test_sub.py").exists()


@pytest.mark.slow
async def test_a_reason_sends_the_draft_back_and_the_worker_may_dispute_it(root):
    second = DRAFT.replace("== 4", "== 5")
    lines = write("test_sub.py", DRAFT), "One.", write("test_sub.py", second), "Two."
    agent, model = agent_with(root, *lines, "BLOCKED: 7 - 3 is not 5", "BLOCKED: still not")
    first = await agent.run("Add sub", until=TESTS)
    again = await agent.deny(first.run, reason="Expect 5")
    assert "Expect 5" in model.requests[2].messages[-1].text

    disputed = await agent.approve(first.run, again.pending[0].id)
    assert (disputed.reason, (root / "test_sub.py").read_text()) == ("blocked", second)
    assert (await agent.resume(first.run, "Try again")).answer == "BLOCKED: still not"


@pytest.mark.slow
async def test_every_candidate_is_held_to_the_drafts(root):
    wrong = write("calc.py", SOLVED.replace("a - b", "b - a")), "Done."
    lines = write("test_sub.py", DRAFT), "Drafted.", *wrong, write("calc.py", SOLVED), "Done."
    agent, _ = agent_with(root, *lines, best_of=2, at_once=1)
    waiting = await agent.run("Add sub", until=TESTS, budget=Budget(attempts=1))
    outcome = await agent.approve(waiting.run)

    assert outcome.status == "passed"
    assert [(root / name).read_text() for name in ("calc.py", "test_sub.py")] == [SOLVED, DRAFT]


@pytest.mark.slow
@pytest.mark.parametrize(("imports", "kept"), [("", False), ("from calc import *\n", True)])
async def test_a_draft_that_lacks_an_import_is_not_kept(root, imports, kept):
    draft = write("test_sub.py", f"{imports}def test_sub():\n    assert sub(7, 3) == 4\n")
    agent, _ = agent_with(root, draft, "Done.", "BLOCKED: no idea")
    outcome = await agent.run("Add sub", until=TESTS, budget=Budget(attempts=1))
    assert outcome.reason == ("approval" if kept else "blocked")
