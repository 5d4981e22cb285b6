from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from untildone import Agent, Budget, Command, UntildoneError
from untildone.testing import ScriptedModel, call, verdict


def is_four(attempt):
    """The answer is 4."""
    return attempt.answer == "4" or f"{attempt.answer} is wrong"


async def test_feedback_goes_back_until_the_checks_pass():
    model = ScriptedModel(["5", "4"])
    outcome = await Agent(model).run("2+2?", until=is_four)
    assert (outcome.status, outcome.answer) == ("passed", "4")
    assert [(c.name, c.passed, c.by) for c in outcome.checks] == [
        ("The answer is 4.", True, "program")
    ]
    assert "The answer is 4." in model.requests[0].messages[0].content
    assert "5 is wrong" in model.requests[1].messages[-1].text


async def test_no_judge_is_asked_while_a_program_fails():
    judge = ScriptedModel([verdict(True, "4")])
    agent = Agent(ScriptedModel(["5", "4"]), judge_model=judge)
    unmet = await agent.run("2+2?", until=["A number", is_four], budget=Budget(attempts=1))
    assert (unmet.status, unmet.checks[0].skipped, judge.requests) == ("unmet", True, [])
    passed = await agent.resume(unmet.run, budget=Budget(attempts=2))
    assert [(c.by, c.passed) for c in passed.checks] == [("model", True), ("program", True)]


@pytest.mark.parametrize(
    "check",
    [lambda _: None, lambda _: "", lambda _: "ok", lambda _: (False, "no"), lambda _: 1 / 0],
)
async def test_only_truth_passes(check):
    agent = Agent(ScriptedModel(["4"]), budget=Budget(attempts=1))
    assert (await agent.run("go", until=check)).status == "unmet"


async def test_same_failure_three_times_is_stuck_and_a_hint_goes_on():
    model = ScriptedModel(["5", "5", "5", "4"])
    agent = Agent(model)
    stuck = await agent.run("2+2?", until=lambda attempt: attempt.answer == "4")
    assert (stuck.status, stuck.reason) == ("waiting", "stuck")
    assert [request.variation for request in model.requests] == [0, 1, 2]
    assert (await agent.resume(stuck.run)).seq == stuck.seq
    assert (await agent.resume(stuck.run, "Count again.")).status == "passed"


async def test_different_failures_use_up_the_attempts():
    outcome = await Agent(ScriptedModel(list("56789"))).run("2+2?", until=is_four)
    assert (outcome.status, outcome.answer) == ("unmet", "9")


async def test_budget_spent_before_the_judge_is_no_pass():
    model = ScriptedModel(["4", verdict(True, "4")], tokens=(100, 0))
    agent = Agent(model)
    stopped = await agent.run("2+2?", until="A number", budget=Budget(tokens=100))
    assert (stopped.status, stopped.reason) == ("stopped", "tokens")
    passed = await agent.resume(stopped.run, budget=Budget(tokens=500))
    assert (passed.status, passed.usage.steps, passed.usage.tokens) == ("passed", 1, 200)


@pytest.mark.parametrize("first", [(), is_four])
async def test_new_criteria_are_checked_before_they_count_as_met(first):
    agent = Agent(ScriptedModel(["4", "four"]))
    done = await agent.run("2+2?", until=first)
    outcome = await agent.resume(done.run, until=lambda attempt: attempt.answer.isalpha())
    assert (outcome.status, outcome.answer) == ("passed", "four")


async def test_another_agent_says_which_check_it_cannot_find():
    stuck = await Agent(ScriptedModel(["5"] * 3)).run("go", until=[is_four, lambda _: True])
    other = Agent(ScriptedModel(["4"]))
    with pytest.raises(UntildoneError, match=r"a Python check.*until="):
        await other.resume(stuck.run, "Try 4.")
    outcome = await other.resume(stuck.run, "Try 4.", until=[is_four, lambda _: True])
    assert outcome.status == "passed"


async def test_command_output_is_the_feedback(tmp_path):
    model = ScriptedModel(["done", call("write_file", path="a.txt", content="hi"), "done"])
    agent = Agent(model, ["files"], workspace=tmp_path)
    outcome = await agent.run("Write a.txt", until=Command("cat a.txt"))
    assert (outcome.status, outcome.checks[0].evidence) == ("passed", ("hi",))
    assert "No such file" in model.requests[1].messages[-1].text


async def test_same_answer_with_other_files_is_not_stuck(tmp_path):
    script = [line for n in "1234" for line in (call("write_file", path="n", content=n), "done")]
    agent = Agent(ScriptedModel(script), ["files"], workspace=tmp_path)
    assert (await agent.run("go", until=Command("grep -q 4 n"))).status == "passed"


async def test_typed_answer_is_validated_and_a_failure_is_feedback():
    class Sum(BaseModel):
        total: int

    model = ScriptedModel(['{"total": "many"}', '```json\n{"total": 4}\n```'])
    outcome = await Agent(model, output=Sum).run("2+2?", until=lambda a: a.output.total == 4)
    assert (outcome.status, outcome.output) == ("passed", Sum(total=4))
    assert "total: Input should be a valid integer" in model.requests[1].messages[-1].text
    assert model.requests[0].schema["required"] == ["total"]


async def test_run_without_checks_still_gets_the_workspace_notes(tmp_path):
    agent = Agent(ScriptedModel(["hi"]), ["files"], workspace=tmp_path, protect="tets/**")
    outcome = await agent.run("go")
    assert outcome.status == "answered" and "tets/**" in outcome.notes[0]


@pytest.mark.parametrize(
    "result", [["no title"], 1, {"passed": False}, [False, "why"], ("too long", False), object()]
)
async def test_value_that_is_merely_truthy_does_not_pass(result):
    outcome = await Agent(ScriptedModel(["hi"])).run(
        "go", until=lambda _: result, budget=Budget(attempts=1)
    )
    assert outcome.status == "unmet" and "return True" in outcome.checks[0].feedback


async def test_another_closure_is_another_check():
    def contains(word):
        return lambda attempt: word in attempt.answer

    agent = Agent(ScriptedModel(["cat", "dog"]))
    first = await agent.run("go", until=contains("cat"))
    assert (await agent.resume(first.run, until=contains("dog"))).answer == "dog"


async def test_reply_to_a_judge_is_kept_when_the_checks_change_with_it():
    model = ScriptedModel(["Hm.", verdict(False, feedback="Which?", needs_user=True), "Blue."])
    agent = Agent(model)
    waiting = await agent.run("Pick one", until="It is the right one")
    outcome = await agent.resume(waiting.run, "blue", until=lambda a: a.task == "Pick one")
    assert (outcome.status, model.requests[-1].messages[-1].text) == ("passed", "blue")


async def test_check_is_run_again_when_a_later_one_changes_the_files(tmp_path):
    (tmp_path / "a.txt").write_text("right")
    agent = Agent(ScriptedModel(["done"]), workspace=tmp_path, budget=Budget(attempts=1))
    outcome = await agent.run("go", until=[Command("grep right a.txt"), Command("echo no > a.txt")])
    assert (outcome.status, [check.passed for check in outcome.checks]) == ("unmet", [False, True])


async def test_hint_after_a_limit_leaves_the_task_as_it_was():
    agent = Agent(ScriptedModel([call("nothing"), "4", "5"]), budget=Budget(errors=1))
    tasks = []
    stopped = await agent.run("2 + 2?", until=lambda attempt: not tasks.append(attempt.task))
    await agent.resume(stopped.run, "Use no tool.")
    await agent.resume(stopped.run, "2 + 3?")
    assert tasks == ["2 + 2?", "2 + 3?"]


async def test_feedback_that_is_no_valid_unicode_still_goes_back():
    agent = Agent(ScriptedModel(["5", "4"]))
    assert (await agent.run("go", until=lambda a: a.answer == "4" or "\udcff")).status == "passed"


async def test_output_validator_that_raises_anything_is_feedback():
    class Colour(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def known(cls, name):
            return {"red": "RED"}[name]

    agent = Agent(ScriptedModel(['{"name": "blue"}', '{"name": "red"}']), output=Colour)
    assert (await agent.run("go")).output.name == "RED"


async def test_output_of_text_needs_no_quotes():
    agent = Agent(ScriptedModel(["maybe", "yes\n"]), output=Literal["yes", "no"])
    assert (await agent.run("go")).output == "yes"


async def test_request_that_is_cut_before_any_text_is_charged():
    agent = Agent(ScriptedModel(["late"], delay=60, price=(1, 1)))
    usage = (await agent.run("go", budget=Budget(seconds=0.5))).usage
    assert usage.estimated and usage.usd > 0
