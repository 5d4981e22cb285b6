"""The commands that start a run, continue one, or stop it."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

from untildone.cli.options import (
    PROSE,
    AccessOptions,
    AgentOptions,
    Criteria,
    Flag,
    JsonFlag,
    Limits,
    ModelOptions,
    Several,
)
from untildone.core.errors import SetupError
from untildone.spec.settings import Access

if TYPE_CHECKING:
    from untildone.cli.watch import Begin
    from untildone.core.events import Event
    from untildone.core.run import Job
    from untildone.restore import Policy
    from untildone.runtime import Runtime
    from untildone.runtime.runtime import Restore


def run(
    task: Annotated[str, PROSE],
    /,
    *,
    criteria: Criteria | None = None,
    options: AgentOptions | None = None,
    limits: Limits | None = None,
    attach: Several | None = None,
    json: JsonFlag = False,
    detach: Flag = False,
) -> int:
    """Work on a task until its checks pass.

    Args:
        task: What to do, or - to read it from standard input.
        attach: A picture or a PDF to give with the task. Repeat it for more.
        detach: Hand the run to the cluster's workers, print its id and return.
    """
    from untildone.agents.attachments import read_attachments
    from untildone.best_of import job_for
    from untildone.cli.watch import exit_code, watch
    from untildone.runtime import Runtime
    from untildone.runtime.runtime import Restored

    options, task = options or AgentOptions(), sys.stdin.read() if task == "-" else task
    checks, budget = (criteria or Criteria()).checks(), (limits or Limits()).budget()
    if options.created_agent:
        from untildone.world import created_agent_job

        agent = options.live(default_tools=False)
        job = created_agent_job(options.created_agent, task, agent, checks, budget)
    else:
        job = job_for(options.live(), task, checks, budget, read_attachments(attach or ()))
    runtime = Runtime()
    if detach:
        return _submit(runtime, job, json=json)
    return exit_code(
        watch(runtime, lambda: runtime.start(job), lambda _: Restored(job.program), json=json)
    )


def resume(
    run: str,
    message: Annotated[str | None, PROSE] = None,
    /,
    *,
    criteria: Criteria | None = None,
    models: ModelOptions | None = None,
    access: AccessOptions | None = None,
    limits: Limits | None = None,
    yes: Flag = False,
    json: JsonFlag = False,
) -> int:
    """Continue a run after a crash, Ctrl-C, a failure, a limit or a question.

    Checks that are given here replace the run's own.

    Args:
        run: Its id, or a unique start of it.
        message: The reply to its question, a hint, or a follow-up task.
        yes: From now on, approve every call that asks.
    """
    from untildone.restore import Policy
    from untildone.runtime import Runtime

    runtime, budget = Runtime(), (limits or Limits()).budget()
    policy = Policy(
        model=models.settings if models and models != ModelOptions() else None,
        until=(criteria or Criteria()).checks() or None,
        allowed=(access or AccessOptions()).table(Access).permissions(),
    )
    restore = restorer(runtime, policy)
    begin = partial(runtime.resume, run, restore, message, budget=budget, approve_all=yes)
    return _watch_again(runtime, run, begin, restore, json)


def approve(
    run: str,
    call: str | None = None,
    /,
    *,
    always: Flag = False,
    limits: Limits | None = None,
    json: JsonFlag = False,
) -> int:
    """Let a waiting call run, or accept a review, and continue.

    Args:
        run: Its id, or a unique start of it.
        call: The id that the run showed. Only its first decision can do without.
        always: Also allow this tool for the rest of the run.
    """
    return _decide(run, call, limits, json, allow=True, always=always)


def deny(
    run: str,
    call: str | None = None,
    /,
    *,
    reason: str = "",
    limits: Limits | None = None,
    json: JsonFlag = False,
) -> int:
    """Refuse a waiting call, or send the worker back from a review.

    Args:
        run: Its id, or a unique start of it.
        call: The id that the run showed. Only its first decision can do without.
        reason: What the model is told.
    """
    return _decide(run, call, limits, json, allow=False, reason=reason)


def tell(run: str, message: Annotated[str, PROSE], /) -> int:
    """Send a message to a working run. It reads it at its next step.

    Args:
        run: Its id, or a unique start of it.
        message: A hint, a correction or more to do.
    """
    import asyncio

    from untildone.runtime import Runtime

    runtime = Runtime()
    run = asyncio.run(runtime.tell(run, message))
    root = asyncio.run(runtime.state(run)).root
    if runtime.is_abandoned(root):
        print(f"Its process is gone. It will read this after: untildone resume {root}")
    else:
        print(f"Run {run} will read this at its next step.")
    return 0


def cancel(run: str, /, *, json: JsonFlag = False) -> int:
    """Interrupt a run, wherever it is running. It can be resumed.

    Args:
        run: Its id, or a unique start of it.
    """
    import asyncio

    from untildone.cli.watch import json_lines
    from untildone.runtime import Runtime

    outcome = asyncio.run(Runtime().cancel(run))
    if json:
        json_lines(sys.stdout)(outcome)
    elif outcome.status == "interrupted":
        print(f"Run {outcome.run} is interrupted.")
    else:
        print(f"Run {outcome.run} had already ended: {outcome.status}.")
    return 0


def restorer(runtime: "Runtime", policy: "Policy | None" = None) -> "Restore":
    """Finds a stored run's program again, with whatever the policy changes."""
    from untildone.restore import Policy, restore
    from untildone.runtime.runtime import Restored, elsewhere

    if runtime.dispatcher.local or policy not in (None, Policy()):
        return partial(restore, policy=policy or Policy())
    return lambda _: Restored(elsewhere)


def _decide(
    run: str,
    call: str | None,
    limits: Limits | None,
    json: bool,
    *,
    allow: bool,
    always: bool = False,
    reason: str = "",
) -> int:
    from untildone.runtime import Handle, Runtime

    runtime, budget = Runtime(), (limits or Limits()).budget()
    restore = restorer(runtime)

    async def begin() -> Handle:
        return await runtime.decide(
            run, restore, call, allow=allow, reason=reason, always=always, budget=budget
        )

    return _watch_again(runtime, run, begin, restore, json)


def _watch_again(
    runtime: "Runtime", run: str, begin: "Begin", restore: "Restore", json: bool
) -> int:
    """Show a run that goes on as the command that started it would."""
    import asyncio

    from untildone.cli.watch import exit_code, watch

    async def kind() -> str:
        return (await runtime.journal.summary(await runtime.journal.find(run))).kind

    match asyncio.run(kind()):
        case "eval":
            from untildone.cli.evals import watch_eval

            return watch_eval(runtime, begin, restore, json=json)
        case "world":
            from untildone.cli.world import watch_world

            return watch_world(runtime, begin, restore, json=json)
    return exit_code(watch(runtime, begin, restore, json=json))


def _submit(runtime: "Runtime", job: "Job", *, json: bool) -> int:
    """Hand a run to the cluster without following it."""
    import asyncio

    from untildone.cli.watch import json_lines

    if runtime.dispatcher.local:
        raise SetupError(
            "--detach needs workers to do the work. Set UNTILDONE_DATABASE_URL and "
            "UNTILDONE_TEMPORAL_ADDRESS, and start `untildone worker`."
        )

    async def first_event() -> "Event":
        handle = await runtime.start(job)
        await handle.dispatched()
        return (await runtime.journal.read(handle.run))[0]

    started = asyncio.run(first_event())
    if json:
        json_lines(sys.stdout)(started)
    else:
        print(started.run)
    return 0
