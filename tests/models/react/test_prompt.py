import sys
import tomllib
from pathlib import Path

import pytest

from tests.models.react.toolbox import SPECS
from untildone import Agent
from untildone.checks.tests import Tests
from untildone.core.messages import AssistantMessage, Request, ToolCall, ToolMessage, UserMessage
from untildone.models.react import Action, Finish, parse, rewritten
from untildone.models.react.examples import INVENTED, lessons_for
from untildone.testing import ScriptedModel

TASK_SETS = Path(__file__).parents[3] / "benchmarks" / "tasks"
PYTEST = Tests(f"{sys.executable} -m pytest -q")


async def specs_of(sets, workspace):
    model = ScriptedModel(["Done."])
    await Agent(model, sets, workspace=workspace).run("Go")
    return model.requests[0].tools


def called(lessons):
    said = (m for lesson in lessons for m in lesson.messages if isinstance(m, AssistantMessage))
    return {call.name for message in said for call in message.calls}


async def test_the_examples_use_only_built_in_tools_that_the_agent_has(tmp_path):
    files = {"read_file", "write_file", "edit_file", "search_files"}
    assert called(lessons_for(await specs_of(["files"], tmp_path))) == files
    both = await specs_of(["files", "python"], tmp_path)
    assert called(lessons_for(both)) == {*files, "run_python"}
    assert lessons_for(await specs_of(["python"], tmp_path)) == INVENTED
    assert called(lessons_for(SPECS)) == {"postage", "find_book", "due_date"}


@pytest.mark.parametrize("sets", [["files", "python"], ["python"], ["python", "plan"]])
async def test_every_example_is_a_valid_reply_and_no_benchmark_task(sets, tmp_path):
    tools = await specs_of(sets, tmp_path)
    known = [tool for lesson in lessons_for(tools) for tool in lesson.tools]
    turns = rewritten(Request("", (UserMessage("Go"),), tools), "grammar")[0].messages
    assert {type(parse(turn.text, known)) for turn in turns[1::2]} == {Action, Finish}
    prompt = "\n".join(turn.text for turn in turns)
    cases = [tomllib.loads(path.read_text()).values() for path in TASK_SETS.glob("*.toml")]
    assert cases and not [case for each in cases for case in each if case["task"] in prompt]


@pytest.mark.slow
async def test_a_task_that_tests_judge_gets_valid_examples_of_fixes(tmp_path):
    (tmp_path / "test_a.py").write_text("def test_a():\n    assert False\n")
    model = ScriptedModel(["BLOCKED: it cannot pass."], context=8192)
    await Agent(model, ["files"], workspace=tmp_path).run("Fix it", until=PYTEST)
    [request] = model.requests
    turns = rewritten(request, "grammar")[0].messages
    replies = [parse(turn.text, request.tools) for turn in turns[1::2]]
    used = [reply.tool for reply in replies if isinstance(reply, Action)]
    assert used == ["read_file", "edit_file", "write_file", "edit_file"]
    assert "test_a.py::test_a fails" in turns[-1].text
    openings = '("Thought: The code is wrong, because " | "Thought: The task says ")'
    assert openings in rewritten(request, "grammar")[1]["grammar"]


@pytest.mark.parametrize(
    ("said", "tools", "held"),
    [(3, SPECS, True), (1, SPECS, False), (5, SPECS, False), (3, SPECS[:1], False)],
    ids=["a result", "a task", "an error", "one tool"],
)
def test_with_several_tools_the_thought_after_a_result_must_say_what_it_gives(said, tools, held):
    called = AssistantMessage(calls=(ToolCall("1", tools[0].name, {}),))
    results = ToolMessage("1", tools[0].name, "noon"), ToolMessage("1", tools[0].name, "No.", True)
    messages = UserMessage("Go"), called, results[0], called, results[1]
    plain, extra = rewritten(Request("", messages[:said], tools), "grammar")
    opening = "Thought: The result gives "
    assert (f'root ::= ("{opening}")' in extra["grammar"]) == held
    assert not held or any(turn.text.startswith(opening) for turn in plain.messages)


@pytest.mark.parametrize(("times", "offered"), [(1, True), (2, False)])
def test_the_grammar_leaves_out_a_tool_that_the_model_is_stuck_on(times, offered):
    step = AssistantMessage(calls=(ToolCall("1", "now", {}),)), ToolMessage("1", "now", "noon")
    request = Request("", (UserMessage("Go"), *step * times), SPECS, variation=times - 1)
    grammar = rewritten(request, "grammar")[1]["grammar"]
    assert ("Action: now" in grammar, "Action: add" in grammar) == (offered, True)
