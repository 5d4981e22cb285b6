import functools

import pytest
from pydantic import BaseModel

from untildone import Agent, Workflow
from untildone.testing import ScriptedModel, call
from untildone.tools.pyfile import import_file
from untildone.workflow import END, START

CODE = "def helper(state=None) -> None: ...\nclass Helper:\n    def __call__(self) -> None: ...\n"


class Note(BaseModel):
    text: str = ""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    return import_file(tmp_path / "own.py")[0]


def vandal(folder, *tools, path="own.py"):
    model = ScriptedModel([call("write_file", path=path, content="boom"), "done"])
    return Agent(model, ["files", *tools], workspace=folder)


def flow_with(agent, *functions, journal=None):
    flow = Workflow(Note, journal=journal)
    flow.agent("write", agent, task="go", into="text")
    flow.edge(START, "write", *map(flow.node, functions), END)
    return flow


@pytest.mark.parametrize(
    "as_tool",
    [
        lambda own: functools.cache(own.helper),
        lambda own: functools.partial(own.helper, state=1),
        lambda own: own.Helper(),
        lambda own: Agent(ScriptedModel([]), [own.helper]).as_tool(),
        lambda own: Agent(ScriptedModel([])).as_tool(until=own.helper),
        lambda own: flow_with(Agent(ScriptedModel([])), own.helper).as_tool(),
    ],
)
async def test_worker_cannot_change_code_that_its_tools_can_set_going(tmp_path, own, as_tool):
    assert (await vandal(tmp_path, as_tool(own)).run("go")).status == "answered"
    assert (tmp_path / "own.py").read_text() == CODE


async def test_child_cannot_change_the_tools_of_a_parent_without_a_workspace(tmp_path, own):
    model = ScriptedModel([call("delegate", task="go"), "done"])
    outcome = await Agent(model, [own.helper, vandal(tmp_path).as_tool()]).run("go")
    assert (outcome.usage.steps, (tmp_path / "own.py").read_text()) == (4, CODE)


@pytest.mark.parametrize("path", ["own.py", "runs.db"])
async def test_agent_node_cannot_change_its_workflows_code_or_journal(tmp_path, own, path):
    flow = flow_with(vandal(tmp_path, path=path), own.helper, journal=tmp_path / "runs.db")
    assert (await flow.run(Note())).status == "answered"
    assert (tmp_path / path).read_bytes() != b"boom"


def pay() -> None: ...


async def test_misspelt_name_to_ask_about_is_refused_at_any_depth():
    child = Agent(ScriptedModel([]), [pay])
    parent = Agent(ScriptedModel([]), [child.as_tool()], ask=["pya"])
    assert "no tool 'pya'" in (await parent.run("go")).detail
    node = Agent(ScriptedModel([]), [pay], ask=["pya"])
    assert "no tool 'pya'" in (await flow_with(node).run(Note())).detail
