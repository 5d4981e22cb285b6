import re

import pytest

from tests.support.cli import events, untildone
from tests.world.creator import Script, agent
from untildone.core import events as ev
from untildone.world.view import read_results

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster"), pytest.mark.timeout(240)]
THERE_AND_BACK = agent("""
    if message == "back":
        return "back home"
    if not ctx.peers():
        return await ctx.ask(message)
    return await ctx.send(ctx.peers()[0], "back" if message == "there" else "there")
""")


def run_world(cluster, *flags):
    out = ["--out", cluster.folder / "out", "--seed", 1, "--json"]
    result = untildone("world", "A business idea", *out, *cluster.model_flags, *flags, timeout=220)
    assert result.returncode == 0, result.stderr
    return events(result)[-1]["run"]


async def messages_below(journal, run):
    for child in await journal.runs(parent=run, kind="world.message", limit=1_000):
        yield child
        async for below in messages_below(journal, child.run):
            yield below


@pytest.mark.parametrize("script", [Script()])
async def test_world_of_50_agents_spreads_over_two_workers_and_messages_cross(cluster):
    workers = cluster.workers(2, *cluster.model_flags, "--verbose", slots=10)
    run = run_world(cluster, "--agents", 50)
    results = await read_results(cluster.journal, run)
    assert len(results.agents) == 50 and all(idea.text for idea in results.ideas)
    assert len(list((cluster.folder / "out").rglob("agent*.py"))) == 50

    turns = {
        (found[1], int(found[2])): place
        for place, worker in enumerate(workers)
        for found in re.finditer(r"Run (\w+) goes on here, from event (\d+)", worker.log())
    }

    def worker_at(run, seq):
        return turns[max(turn for turn in turns if turn[0] == run and turn[1] < seq)]

    routes = []
    async for message in messages_below(cluster.journal, run):
        if (sender := message.lineage[-1]) != run:
            started = (
                e for e in await cluster.journal.read(sender) if isinstance(e, ev.ChildStarted)
            )
            sent = next(event for event in started if event.child == message.run)
            routes.append((worker_at(sender, sent.seq), worker_at(message.run, 2)))
    print(f"{len(routes)} messages, {sum(a != b for a, b in routes)} of them between the workers")
    assert len(routes) == len(results.messages)
    assert {(0, 1), (1, 0)} <= set(routes)


@pytest.mark.parametrize("script", [Script(default=THERE_AND_BACK)])
async def test_message_there_and_back_and_a_created_agent_need_only_one_slot(cluster):
    cluster.workers(1, *cluster.model_flags, slots=1)
    results = await read_results(cluster.journal, run_world(cluster, "--agents", 2))
    assert [idea.text for idea in results.ideas] == ["back home"] * 2

    [file] = (cluster.folder / "out").rglob("agent1.py")
    alone = untildone("run", "back", "--agent", file, *cluster.model_flags)
    assert alone.stdout == "back home\n"


@pytest.mark.parametrize("script", [Script(answer=lambda name, prompt: name)])
async def test_agents_are_scored_and_bred_on_a_worker(cluster):
    cluster.workers(1, *cluster.model_flags, slots=2)
    cases = cluster.folder / "cases.jsonl"
    cases.write_text("".join(f'{{"task": "Who {n}?", "expect": "agent3"}}\n' for n in range(3)))
    run = run_world(cluster, "--agents", 2, "--generations", 2, "--cases", cases)
    winner = (await read_results(cluster.journal, run)).selection.winner
    assert (winner.agent, winner.passed, winner.of) == ("agent3", 1, 1)
