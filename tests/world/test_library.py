"""A world and its agents from Python."""

import pytest

from tests.world.creator import Script, agent
from untildone import Agent, SetupError
from untildone.events import Outcome
from untildone.testing import ScriptedModel
from untildone.world import World


def scripted(**options):
    script = Script(default=agent())
    return ScriptedModel(lambda r: script.reply(r.system, [m.text for m in r.messages]), **options)


async def test_world_streams_and_its_agent_runs_alone(tmp_path):
    events = [event async for event in World(scripted()).stream("Go", agents=1, out=tmp_path)]
    assert [event for event in events if isinstance(event, Outcome)] == events[-1:]
    assert len({event.run for event in events}) > 1 and len(events[-1].output.ideas) == 1

    alone = Agent.from_file(tmp_path / "agent1.py", model=scripted())
    outcome = await alone.run("Hello", until=lambda attempt: "Hello" in attempt.answer)
    assert outcome.status == "passed", outcome.detail
    assert "Again" in (await alone.resume(outcome.run, "Again")).answer


async def test_cancelled_world_resumes():
    stream = World(scripted(delay=60)).stream("Go", agents=1)
    run = (await anext(stream)).run
    assert (await World(scripted()).cancel(run)).status == "interrupted"
    assert [event async for event in stream][-1].status == "interrupted"
    assert len((await World(scripted()).resume(run)).output.ideas) == 1


def test_other_python_file_is_refused_and_never_run(tmp_path):
    (tmp_path / "tools.py").write_text("raise SystemExit")
    with pytest.raises(SetupError, match="no agent of a world"):
        Agent.from_file(tmp_path / "tools.py")
