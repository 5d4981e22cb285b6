import pytest

from tests.support.workspaces import Worked, shell, use_sandbox
from untildone import Command


async def test_result_tells_success_from_failure(tmp_path):
    worked = await Worked(
        tmp_path, shell("echo hi"), shell("true"), shell("echo no; exit 2"), shell(" ")
    )
    assert worked.results == [
        "hi",
        "It succeeded, and printed nothing.",
        "no\n(failed with exit code 2)",
        "Error: The command is empty. Give one, such as: ls",
    ]
    (spec,) = [each for each in worked.model.requests[0].tools if each.name == "shell"]
    assert spec.parameters["required"] == ["command"]


@pytest.mark.slow
async def test_time_out_is_an_error_that_the_model_can_mend(tmp_path):
    worked = await Worked(tmp_path, shell("sleep 90", timeout=1), shell("ls", timeout=10**6))
    assert "stopped after 1 s" in worked.results[0] and "from 1 to 3600" in worked.results[1]


async def test_without_a_sandbox_each_call_waits_for_approval_and_says_why(tmp_path, monkeypatch):
    use_sandbox("none", monkeypatch)
    worked = await Worked(tmp_path, shell("touch a"), shell("touch b"), until=Command("ls a b"))
    outcome = worked.outcome
    for name in "ab":
        (pending,) = outcome.pending
        assert "no sandbox" in pending.preview and not (tmp_path / name).exists()
        outcome = await worked.agent.approve(outcome.run, pending.id)
    assert outcome.status == "passed" and "no sandbox" in outcome.notes[0]
