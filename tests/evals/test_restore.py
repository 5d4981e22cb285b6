import contextlib

from untildone import Agent
from untildone.core.errors import ModelError
from untildone.evals import Case
from untildone.evals.jobs import eval_job
from untildone.evals.view import read_results
from untildone.restore import Policy, restore
from untildone.restore.matches import Offer
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel


class Workers:
    """Like a cluster: a run advances only when it is woken, from its journal alone."""

    local = False

    def __init__(self):
        self.woken = {}
        self.most_trials = 0

    def lock(self, run):
        return contextlib.nullcontext()

    def prepare(self, started):
        return started

    async def dispatch(self, started, advance):
        self.woken[started.run] = started

    async def finish(self, model, cases):
        agent, runtime = Agent(model)._live, Runtime(dispatcher=self)
        handle = await runtime.start(eval_job(agent, cases, concurrency=3))
        await handle.dispatched()
        while self.woken:
            trials = sum(bool(started.lineage) for started in self.woken.values())
            self.most_trials = max(self.most_trials, trials)
            state = await runtime.state(self.woken.pop(next(reversed(self.woken))).run)
            rested = await runtime.driver.advance(
                state.run, restore(state, Policy([Offer(agent)])).program
            )
            if rested and state.started.lineage:
                self.woken[state.root] = (await runtime.state(state.root)).started
        return await read_results(runtime.journal, handle.run)


async def test_replayed_eval_runs_each_trial_once_and_keeps_its_concurrency():
    model, workers = ScriptedModel(lambda request: request.messages[0].text), Workers()
    results = await workers.finish(model, [Case(str(n), n or "zero") for n in range(7)])
    assert (results.status, results.summary.passed) == ("answered", 6)
    assert (len(model.requests), workers.most_trials) == (7, 3)


async def test_replayed_eval_gives_up_in_an_outage_and_leaves_no_trial_running():
    model = ScriptedModel(lambda _: ModelError("down"))
    results = await Workers().finish(model, [Case(str(n), n) for n in range(30)])
    assert (results.status, results.summary.errors, len(model.requests)) == ("failed", 12, 12)
