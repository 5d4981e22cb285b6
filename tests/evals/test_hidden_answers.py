import json

import pytest

from untildone import Agent
from untildone.core.errors import SetupError
from untildone.core.messages import ToolMessage
from untildone.evals import Case, evaluate
from untildone.testing import ScriptedModel, call, verdict


def tool_results(model):
    return [m.text for m in model.requests[-1].messages if isinstance(m, ToolMessage)]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "notes.txt").write_text("Dear diary")
    (tmp_path / "cases.jsonl").write_text(json.dumps({"task": "Guess.", "expect": "xyzzy"}))
    return tmp_path


async def test_nothing_that_grades_a_case_reaches_the_worker():
    def mentions(attempt):
        """It says plugh."""
        return "Say plugh."

    worker = ScriptedModel(["No idea.", "No idea."])
    judge = ScriptedModel([verdict(False, feedback="Be rhyming.")])
    cases = [
        Case("Guess.", "xyzzy", calls="frob", until=mentions),
        Case("Sing.", until="It rhymes"),
    ]
    results = await evaluate(Agent(worker, judge_model=judge), cases)
    assert (results.pass_rate, len(worker.requests)) == (0, 2)
    assert not [word for word in ("xyzzy", "plugh", "frob", "rhym") if word in str(worker.requests)]


async def test_each_trial_has_a_copy_of_the_workspace_with_its_own_files(project):
    def holds(name):
        wanted = {"cases.jsonl", "notes.txt", "out.txt", name}
        return lambda attempt: {file.name for file in attempt.workspace.iterdir()} == wanted

    def script(request):
        return "ok" if len(request.messages) > 1 else call("write_file", path="out.txt", content="")

    def wrote_one_file(attempt):
        return [(file.path, file.change) for file in attempt.files] == [("out.txt", "added")]

    cases = [Case("t", files={name: ""}, until=[holds(name), wrote_one_file]) for name in "ab"]
    agent = Agent(ScriptedModel(script), ["files"], workspace=project)
    results = await evaluate(agent, cases, concurrency=2)
    assert results.pass_rate == 1, results
    assert not (project / "out.txt").exists()


async def test_copy_leaves_out_the_cases_their_history_the_journal_and_reports(project):
    (project / ".git").mkdir()
    (project / "report.html").write_text("xyzzy")
    seen = []
    await evaluate(
        Agent(ScriptedModel(["?"]), workspace=project, journal=project / "runs.db"),
        project / "cases.jsonl",
        until=lambda attempt: seen.extend(file.name for file in attempt.workspace.iterdir()),
        report=project / "report.html",
    )
    assert [name for name in seen if not name.endswith(".locks")] == ["notes.txt"]


async def test_tools_cannot_reach_the_cases_or_the_journal(project, home):
    (project / "link").symlink_to(project / "cases.jsonl")
    search = f"cat notes.txt link {project}/cases.jsonl; grep -rah expect {home}"
    model = ScriptedModel([[call("read_file", path="link"), call("shell", command=search)], "?"])
    await evaluate(Agent(model, ["files", "shell"], workspace=project), project / "cases.jsonl")
    assert "Dear diary" in tool_results(model)[1]
    assert "xyzzy" not in str(tool_results(model))


async def test_permission_that_would_expose_the_cases_is_refused(project):
    with pytest.raises(SetupError, match="how the cases are graded"):
        await evaluate(Agent(ScriptedModel([]), allow_read=[project]), project / "cases.jsonl")


async def test_command_grades_the_workspace_with_protected_files_as_they_were():
    files = {"check.sh": "grep -q 42 out.txt"}
    case = Case("t", check="sh check.sh", files=files, protect="check.sh")
    script = [call("shell", command="echo 42 > out.txt"), "ok"]
    script += [call("shell", command="echo true > check.sh"), "ok"]
    results = await evaluate(Agent(ScriptedModel(script), ["shell"]), [case], repeats=2)
    assert [trial.verdict for trial in results.cases[0].trials] == ["passed", "failed"]
