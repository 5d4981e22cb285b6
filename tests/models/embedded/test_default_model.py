"""The default model, for real.

Even at temperature 0, a reply can change with the processor or with a date in a tool's result. So
before you rely on a pass after a change of prompt, try each task in other words too.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.models.react.toolbox import get_text_length
from tests.support.tooling import TIME_SERVER
from untildone import Agent, Budget
from untildone.checks.tests import Tests
from untildone.events import ToolStarted
from untildone.models.embedded import engine
from untildone.tools import DEFAULT_SETS

pytestmark = [pytest.mark.embedded, pytest.mark.xdist_group("embedded")]
ROOT = Path(__file__).parents[3]
DOG = "What is the length in characters of the text DOG?"
FEW_STEPS = Budget(steps=4)


async def test_the_length_of_dog_takes_one_action_and_one_finish():
    events = [event async for event in Agent(tools=[get_text_length]).stream(DOG, budget=FEW_STEPS)]
    calls = [(event.name, event.arguments) for event in events if isinstance(event, ToolStarted)]
    assert calls == [("get_text_length", {"text": "DOG"})]
    assert (events[-1].status, events[-1].usage.steps) == ("answered", 2)
    assert "3" in events[-1].answer


async def test_a_typed_answer_follows_a_tool_call():
    class Length(BaseModel):
        characters: int

    outcome = await Agent(tools=[get_text_length], output=Length).run(DOG, budget=FEW_STEPS)
    assert outcome.output == Length(characters=3)


async def test_it_answers_a_question_through_the_reference_time_server(tmp_path):
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {"time": TIME_SERVER | {"auto_approve": True}}}))
    task = "When it is 03:00 in UTC, what time is it in Asia/Kathmandu?"
    events = [event async for event in Agent(tools=[config]).stream(task, budget=FEW_STEPS)]
    assert [event.name for event in events if isinstance(event, ToolStarted)] == ["convert_time"]
    assert events[-1].status == "answered"
    assert "8:45" in events[-1].answer


async def test_it_writes_a_source_file_in_one_step(tmp_path):
    (tmp_path / "test_area.py").write_text(
        "from area import area\n\n\ndef test_it():\n    assert area(2, 3) == 6\n"
    )
    agent = Agent(tools=[*DEFAULT_SETS, "ask_user"], workspace=tmp_path, max_output=300)
    check = Tests(f"{sys.executable} -m pytest -q")
    run = agent.stream("Write area.py, with area(w, h).", until=check, budget=Budget(steps=1))
    assert [event.name async for event in run if isinstance(event, ToolStarted)] == ["write_file"]
    assert "w * h" in (tmp_path / "area.py").read_text()


def test_the_demo_ends_passed_with_the_file_changed(tmp_path):
    engine.stop_all()  # the command starts its own
    clone = tmp_path / "clone"  # whose environment is the one that runs these tests
    (clone / "scripts").mkdir(parents=True)
    (clone / ".venv").symlink_to(sys.prefix)
    (clone / "examples").symlink_to(ROOT / "examples")
    (clone / "scripts" / "demo").symlink_to(ROOT / "scripts" / "demo")
    (clone / "scripts" / "venv").symlink_to("/usr/bin/true")
    command = [clone / "scripts" / "demo", "--max-steps", "8"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    ran = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stderr.splitlines()[-1].startswith("passed")
    (shop,) = tmp_path.glob("untildone-demo.*/shop.py")
    assert shop.read_text() == (ROOT / "examples/demo/shop.py").read_text().replace("19", "21")
