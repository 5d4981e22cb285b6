"""Child runs that work in their own copies, and follow what the user changes in their parent."""

from collections.abc import Sequence
from functools import partial

from msgspec import structs

from untildone.agents.live import LiveAgent
from untildone.core import events as ev
from untildone.core.checks import Check
from untildone.core.errors import RunNotFound
from untildone.core.run import Job, Run
from untildone.core.state import RunState
from untildone.core.text import as_data


def child_job(
    run: Run, agent: LiveAgent, checks: Sequence[Check], task: str, kind: str = "agent"
) -> Job:
    started = ev.RunStarted(
        kind,
        task,
        as_data(agent.spec),
        tuple(check.spec for check in checks),
        run.state.budget,
        structs.replace(run.state.permissions, isolate=True, branch=None),
        images=run.state.started.images,
        files=run.state.started.files,
    )
    return Job(started, partial(agent.work, checks))


async def child_state(run: Run, key: str) -> RunState | None:
    try:
        return RunState(await run.journal.read(run.state.children[key]))
    except (KeyError, RunNotFound):
        return None


async def run_child(run: Run, key: str, job: Job) -> ev.Outcome:
    """Like `run.child`, but a child continues if there are new limits, checks or messages."""
    if (child := await child_state(run, key)) and child.outcome:
        wanted = job.started
        permissions = child.permissions.widened(wanted.permissions)
        resumed = ev.Resumed(
            budget=None if wanted.budget == child.budget else wanted.budget,
            checks=None if wanted.checks == child.conversation.checks else wanted.checks,
            permissions=None if permissions == child.permissions else permissions,
        )
        if resumed != ev.Resumed() or await run.journal.inbox(child.run, child.told):
            writer = Run(child, run.journal, None, run._host)
            await writer.record(structs.replace(resumed, deadline=run.state.deadline))
    return await run.child(key, job)
