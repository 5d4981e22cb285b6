import itertools
import math
import random

import pytest
from bs4 import BeautifulSoup

from tests.world.creator import Script, agent, lived
from untildone.core.errors import ModelError, SetupError
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel
from untildone.world import World, view
from untildone.world.graph import MOST_NODES, Graph
from untildone.world.registry import Message

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


async def test_the_folder_holds_each_agent_each_idea_and_the_report(tmp_path):
    maker = agent('return await ctx.send(await ctx.create("Help"), await ctx.ask(message))')
    outcome, _ = await lived(Script({"agent1": maker}, agent()), agents=1, run={"out": tmp_path})
    written = files(tmp_path)
    assert sorted(written) == ["agent1.py", "agent2.py", "idea1.md", "idea2.md", "report.html"]
    assert written["agent2.py"] == outcome.output.agents[1].source
    assert written["idea1.md"] == "agent2 on <agent1 on <Go>>\n"

    page = BeautifulSoup(written["report.html"], "html.parser")
    before, after = (" ".join(each.text.split()) for each in page.select(".versions > div"))
    assert (before, after) == (
        "Beforeagent1 on <Go>",
        "Refined by agent2 agent2 on <agent1 on <Go>>",
    )
    assert "template → agent1 → agent2" in page.select_one("#world-agent2").text
    assert [each.text for each in page.select(".arrow title")] == ["agent1 to agent2: 1"]


async def test_all_generated_text_stays_text(tmp_path):
    sender = agent(f'return await ctx.send("agent2", "{MARKUP}")', f"{MARKUP} PERSONA")
    raiser = agent(f'if message == "boom":\n    raise ValueError("{MARKUP}")\nreturn message + "!"')
    trigger = agent('return await ctx.send("agent4", "boom")')
    script = Script({"agent1": sender, "agent3": trigger, "agent5": f"({MARKUP}"}, raiser)
    outcome = await World(script.model(), make="code").run(MARKUP, agents=5, out=tmp_path)
    assert outcome.output.stopped
    assert outcome.output.unmade
    for html in (
        files(tmp_path)["report.html"],
        await view.fragment(Runtime().journal, outcome.run),
    ):
        page = BeautifulSoup(html, "html.parser")
        assert not page.select("script, img, link, [style], [src]")
        assert page.text.count(MARKUP) >= 6


@pytest.mark.parametrize("name", ["agent7.py", "idea1.md", "report.html"])
async def test_an_earlier_worlds_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(SetupError, match="never overwritten"):
        await World(ScriptedModel([])).run("Go", out=tmp_path)
    assert files(tmp_path) == {name: "earlier"}


async def test_a_world_that_made_nothing_frees_its_folder_and_cannot_take_it_back(tmp_path):
    broken = World(ScriptedModel(lambda _: ModelError("Wrong key.")))
    failed = await broken.run("Go", agents=2, out=tmp_path)
    assert (failed.status, files(tmp_path)) == ("failed", {})
    await lived(Script(), run={"out": tmp_path})
    later = files(tmp_path)
    with pytest.raises(SetupError, match="never overwritten"):
        await broken.resume(failed.run)
    assert files(tmp_path) == later


async def test_a_resume_brings_back_lost_files_and_keeps_edited_ones(tmp_path):
    world = World(Script().model())
    outcome = await world.run("Go", agents=2, out=tmp_path)
    written = files(tmp_path)
    (tmp_path / "idea1.md").unlink()
    (tmp_path / "agent2.py").write_text("edited")
    await world.resume(outcome.run)
    assert files(tmp_path) == {**written, "agent2.py": "edited"}


@pytest.mark.parametrize("agents", [2, 20, 200, 1000])
@pytest.mark.parametrize("hub", [False, True])
def test_no_agent_in_the_graph_covers_another(agents, hub):
    names, draws = [f"agent{n}" for n in range(1, agents + 1)], random.Random(1)
    pairs = [
        (name, "agent1" if hub else draws.choice(names[:n] or names))
        for n, name in enumerate(names)
    ]
    messages = [Message(a, b, a) for a, b in [*pairs, ("agent2", "agent1")] if a != b]
    graph = Graph.of(messages)
    assert len(graph.nodes) == min(agents, MOST_NODES)
    assert sum(arrow.messages for arrow in graph.arrows) + graph.left_out == len(messages)
    places = [(node.x, node.y) for node in graph.nodes]
    assert min(math.dist(a, b) for a, b in itertools.combinations(places, 2)) >= 2 * graph.radius
