"""From any stored run of a world back to its program."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from untildone.checks import restore_checks
from untildone.core.ending import Ending
from untildone.core.errors import SetupError
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.evals.case import Case
from untildone.restore import Policy
from untildone.runtime.runtime import Restored
from untildone.world import creator, folder, messages, program, questions, selection, standalone
from untildone.world.context import Program, RootSpec, WorldContext, WorldSpec

_SPECS: dict[str, type[WorldSpec]] = {
    program.KIND: RootSpec,
    selection.KIND: selection.TrialSpec,
    questions.KIND: questions.QuestionSpec,
    creator.KIND: creator.CreationSpec,
    messages.KIND: messages.MessageSpec,
    standalone.KIND: standalone.StandaloneSpec,
}
_PROGRAMS: dict[str, Program] = {
    questions.KIND: questions.answer,
    creator.KIND: creator.write,
    messages.KIND: messages.handle,
    standalone.KIND: standalone.serve,
}


def restore(state: RunState, policy: Policy) -> Restored:
    if (kind := state.started.kind) not in _SPECS:
        raise SetupError(f"Run {state.run} is of the unknown kind {kind!r}. Upgrade untildone.")
    spec = state.spec(_SPECS[kind])
    stored = spec.cases if isinstance(spec, RootSpec) else ()
    stored = (spec.case,) if isinstance(spec, selection.TrialSpec) else stored
    until = () if kind == creator.KIND else state.conversation.checks  # the creator brings its own
    checks = [*until, *(check for case in stored for check in case.until)]
    agent, known, permissions = policy.grant(state, spec.agent, checks)
    world = WorldContext(replace(agent, checks=()), spec.rules, restore_checks(until, known))
    cases = [Case.restore(each, known) for each in stored]
    work: Callable[[Run], Awaitable[Ending]]
    if isinstance(spec, RootSpec):
        out = Path(spec.out) if spec.out and policy.ceiling is None else None
        if out:
            folder.claim(out, state.run)
        work = partial(program.live, world, cases, out)
    elif cases:
        work = partial(selection.try_case, world, case=cases[0])
    else:
        work = partial(_PROGRAMS[kind], world)
    return Restored(work, structs.replace(spec, agent=agent.spec), permissions=permissions)
