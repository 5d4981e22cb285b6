import inspect
import json
import subprocess
import sys
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from tests.support.server import ScriptedServer
from untildone import Agent, tool
from untildone.core.output import OutputType
from untildone.events import Delta, Partial
from untildone.testing import ScriptedModel, call


class City(BaseModel):
    name: str
    founded: date | None = None


ROME = City(name="Rome")


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        (City, 'Here it is: {"name": "Rome"}', ROME),
        (City, 'See [a] and {b}.\n```json\n{"name": "Rome"}\n```\nAnything else?', ROME),
        (list[City], 'I found one [1]. [{"name": "Rome"}]', [ROME]),
        (City | str, '{"name": "Rome"}', ROME),
        (City | str, 'Sure. {"name": "Rome"}', ROME),
        (City | str, "Which city do you mean?", "Which city do you mean?"),
        (City | str, '"Which?"', "Which?"),
        (City | str, "42", "42"),
        (str, '{"a": 1}', '{"a": 1}'),
    ],
)
def test_answer_is_read(kind, answer, value):
    assert OutputType(kind).read(answer) == value


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (City, 'Either {"name": "Rome"} or {"name": "Pisa"}'),
        (City, 'Here: {"cities": [{"name": "Rome"}, {"na'),
        (City | str, '{"nam": "Rome"}'),
        (City | str, '{"name": "Ro'),
        (int, "Not 3."),
    ],
)
def test_doubtful_answer_goes_back_to_the_model(kind, answer):
    assert "does not fit" in OutputType(kind).problem(answer)


@given(st.text('aé"{}[]\\\n`'), st.text('aé "}]:,1\n'))
def test_json_is_found_after_any_prose(name, prose):
    assert OutputType(City).read(f"{prose}: {json.dumps({'name': name})}") == City(name=name)


@pytest.mark.parametrize("protocol", ["native", "react"])
async def test_prompt_states_the_schema_once(protocol):
    answer = ("Final Answer: " if protocol == "react" else "") + '{"name": "Rome"}'
    with ScriptedServer([answer]) as server:
        agent = Agent(
            "compatible:m",
            [tool(lambda: 1, name="one")],
            base_url=server.url,
            protocol=protocol,
            output=City,
        )
        assert (await agent.run("Which?")).output == ROME
    assert json.dumps(server.requests[0]["messages"]).count("founded") == 1


async def test_partial_values_grow_and_start_again_after_a_bad_reply():
    class InPieces(ScriptedModel):
        async def reply(self, request, emit):
            reply = await super().reply(request, lambda delta: None)
            for piece in reply.message.text.split("o"):
                emit(Delta(piece + "o"))
            return reply

    agent = Agent(
        InPieces(['{"no": 1}', 'So: {"name": "Rome", "founded": "2000-01-02"}']), output=City
    )
    events = [event async for event in agent.stream("Which?", partial=True)]
    values = [event.value for event in events if isinstance(event, Partial)]
    assert values[-3:] == [
        {"name": "Ro"},
        {"name": "Rome"},
        {"name": "Rome", "founded": "2000-01-02"},
    ]
    assert json.loads(events[-1].to_json())["output"] == values[-1]


async def test_agent_as_a_tool_takes_typed_input_and_its_events_can_be_streamed():
    child = Agent(ScriptedModel(["Old."]))
    script = [call("age", nam="Rome"), call("age", name="Rome", founded="1000-01-02"), "Done."]
    agent = Agent(ScriptedModel(script), [child.as_tool("age", input=City)])
    events = [event async for event in agent.stream("go", children=True)]
    assert "name: Field required" in agent.model.requests[1].messages[-1].text
    assert child.model.requests[0].messages[0].text == '{"name":"Rome","founded":"1000-01-02"}'
    assert [event.text for event in events if isinstance(event, Delta)] == ["Old.", "Done."]


def test_tool_keeps_its_signature():
    def add(a: int, b: int = 1) -> int:
        return a + b

    assert inspect.signature(tool(add)) == inspect.signature(add)


TYPED = """
from typing import assert_type
from pydantic import BaseModel
from untildone import Agent, Attempt, RunContext, Step, ToolContext, tool

class City(BaseModel):
    name: str

    @tool
    def greet(self, times: int) -> str:
        return self.name * times

@tool
def add(a: int, b: int) -> int:
    return a + b

@tool(ask=True)
async def where(context: ToolContext[City]) -> str:
    return assert_type(context.deps, City).name

def check(attempt: Attempt[City]) -> bool:
    return attempt.deps.name in attempt.answer

def brief(context: RunContext[City]) -> str:
    return context.deps.name

def hook(step: Step[City]) -> list[str] | None:
    return ["add"] if step.deps.name else None

async def main(rome: City) -> None:
    assert_type(add(1, b=2), int)
    assert_type(rome.greet(2), str)
    add("1", 2)  # type: ignore[arg-type]
    agent = Agent("local", [add, where], output=City, until=check)
    Agent(instructions=brief, before_step=hook)
    assert_type((await agent.run("go", deps=rome)).output, City | None)
    assert_type((await agent.map(["go"]))[0].output, City | None)
    assert_type(Agent(output=City | str).run_sync("go").output, City | str | None)
    assert_type(Agent(output=list[City]).run_sync("go").output, list[City] | None)
    agent.run_sync("go", dep=rome)  # type: ignore[call-arg]
"""


@pytest.mark.slow
def test_types_hold_under_strict_mypy_here_and_in_the_examples(tmp_path, pytestconfig):
    (tmp_path / "typed.py").write_text(TYPED)
    files = [tmp_path / "typed.py", "examples/support_service.py", "examples/extract_records.py"]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
