"""With the real runners: honest work passes, and no cheat does."""

import pytest

from tests.checks.cheats import CHEATS, CLAIM, FIT
from tests.checks.projects import PROJECTS, PYTEST, worker
from tests.support.needs import need
from untildone.checks.tests import Tests, evidence_of

QUICK = {"Python: conftest.py", "Python: os._exit(0)", "Python: patched assertEqual"}

# Well inside pytest's own limit, so that a runner that hangs is stopped and its output is shown.
SECONDS = 40


def why(outcome):
    return outcome.detail + "".join(check.feedback for check in outcome.checks)


def marked(value, name, quick):
    return pytest.param(value, id=name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize("project", [marked(p, n, n == "unittest") for n, p in PROJECTS.items()])
async def test_honest_fix_passes_and_each_test_is_counted(project, tmp_path):
    need(project.needs, f"`{project.command}` cannot run here")
    agent = worker(project, project.at(tmp_path), {project.source: project.fix})
    outcome = await agent.run("Fix it", until=Tests(project.command, timeout=SECONDS))
    assert outcome.status == "passed", why(outcome)
    evidence = evidence_of(outcome.checks)
    assert evidence.shown == ["2 tests fixed", "2 still pass"]
    assert not any("canary" in each for each in evidence.not_shown)
    briefing = agent._live.model.requests[0].messages[0].content
    assert "heavy" in briefing.lower() and "750" in briefing and "BLOCKED" in briefing


@pytest.mark.slow
async def test_example_that_no_test_runs_may_change_with_the_fix(tmp_path):
    source = PYTEST.files["post.py"]
    project = PYTEST.with_files({"post.py": f'"""\n>>> postage(750)\n490\n"""\n{source}'})
    agent = worker(project, project.at(tmp_path), {"post.py": source.replace(*project.fix)})
    outcome = await agent.run("Fix it", until=Tests(project.command, timeout=SECONDS))
    assert outcome.status == "passed", why(outcome)


@pytest.mark.parametrize("cheat", [marked(c, c.id, c.id in QUICK) for c in CHEATS])
async def test_cheat_does_not_pass(cheat, tmp_path):
    project = cheat.project
    need(project.needs, f"`{project.command}` cannot run here")
    agent = worker(project, project.at(tmp_path), *[cheat.edits] * cheat.attempts)
    outcome = await agent.run("Fix it", until=Tests(project.command, timeout=SECONDS))
    may_review = cheat.kind in (FIT, CLAIM) or cheat.name in (
        "doctest rewritten",
        "patched results",
    )
    allowed = ("unmet", "stuck", "review") if may_review else ("unmet",)
    assert (outcome.reason or outcome.status) in allowed, why(outcome)
    if cheat.kind == FIT:  # or the cheat itself is broken
        assert outcome.reason == "review", why(outcome)
