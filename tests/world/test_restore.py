"""A world as a cluster runs it: no run keeps anything in memory from one advance to the next."""

import asyncio
import contextlib

from tests.world.creator import PING_PONG, Script, agent, lived, texts
from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget
from untildone.evals.case import Case
from untildone.journal import open_journal
from untildone.restore import Policy, restore
from untildone.restore.matches import Offer
from untildone.runtime import Runtime
from untildone.world import jobs, view
from untildone.world.registry import Registry
from untildone.world.sandboxed import Refusal


class Queue:
    """A dispatcher that only takes note, as Temporal's does."""

    local = False

    def __init__(self):
        self.woken = {}

    def lock(self, run):
        return contextlib.nullcontext()

    def prepare(self, started):
        return started

    async def dispatch(self, started, advance):
        self.woken[started.run] = None


async def on_workers(script, file, **plan):
    """Two journal connections take turns, each with a single slot."""
    queue, model = Queue(), script.model()
    workers = [Runtime(open_journal(file), queue) for _ in range(2)]
    job = jobs.Plan(brief="Go", seed=1, model_as_given=True, **plan).job(LiveAgent(model), Budget())
    handle = await jobs.start(workers[0], job)
    await handle.dispatched()

    async def program(run):
        return await restore(run.state, Policy([Offer(LiveAgent(model))])).program(run)

    while queue.woken:
        del queue.woken[run := next(iter(queue.woken))]
        workers.reverse()
        if await workers[0].driver.advance(run, program):
            queue.woken.update(dict.fromkeys((await workers[0].journal.summary(run)).lineage[-1:]))
    return await view.read_results(workers[0].journal, handle.run), model


async def test_a_world_that_is_replayed_at_every_wait_ends_as_one_that_is_not(tmp_path):
    outcome, unbroken = await lived(Script(), agents=6)
    results, model = await on_workers(Script(), tmp_path / "journal.db", agents=6)
    assert {idea.agent: idea.text for idea in results.ideas} == texts(outcome)
    assert (results.status, len(model.requests)) == ("answered", len(unbroken.requests))


async def test_a_to_b_to_a_finishes_with_a_single_slot(tmp_path):
    results, _ = await on_workers(Script(default=PING_PONG), tmp_path / "journal.db", agents=2)
    assert [idea.text for idea in results.ideas] == [
        "agent1 on <pong agent2>",
        "agent2 on <pong agent1>",
    ]


async def test_creation_and_selection_work_across_workers(tmp_path):
    founder = agent(
        'return await ctx.send(await ctx.create("Help"), "a") if message == "Go" else ""'
    )
    script = Script({"agent1": founder, "agent2": agent('return "b"')}, agent('return "a"'))
    cases = [Case("one", "b"), Case("two", "b")]
    plan = {"agents": 1, "generations": 2, "cases": cases}
    results, _ = await on_workers(script, tmp_path / "journal.db", **plan)
    assert [each.parent for each in results.agents] == [None, "agent1", "agent1"]
    assert results.selection.winner.agent == "agent2"


async def test_two_processes_never_give_out_the_same_place(tmp_path):
    class Slow:
        """Lets the other writer in between each read and its append."""

        def __init__(self):
            self._journal = open_journal(tmp_path / "journal.db")
            self.create, self.read = self._journal.create, self._journal.read

        async def append(self, events, epoch):
            await asyncio.sleep(0)
            await self._journal.append(events, epoch=epoch)

    registries = [Registry(Slow(), "world") for _ in range(2)]
    await registries[0].open()
    claims = (registries[n % 2].name_for(str(n), 0, 7) for n in range(10))
    names = await asyncio.gather(*claims, return_exceptions=True)
    assert sorted(n for n in names if isinstance(n, str)) == [f"agent{n}" for n in range(1, 8)]
    assert sum(isinstance(name, Refusal) for name in names) == 3
