"""Restoring an agent's run."""

from functools import partial

from untildone.agents.live import cannot_find, require_unchanged
from untildone.checks import functions_of
from untildone.core.errors import SetupError
from untildone.core.state import RunState
from untildone.restore.policy import Policy
from untildone.runtime.runtime import Restored
from untildone.spec import AgentSpec


def restore(state: RunState, policy: Policy) -> Restored:
    spec, stored = state.spec(AgentSpec), state.conversation.checks
    agent, checks, permissions = policy.grant(state, spec, stored if policy.until is None else ())
    if policy.ceiling is None:  # under one, each tool was matched by its content
        require_unchanged(spec.sources)
        if missing := [each for each in spec.tools if each not in agent.spec.tools]:
            raise cannot_find(
                state.run, (f"{'function' if t.function else 'tools'} {t.name}" for t in missing)
            )
    own = [check.spec for check in agent.checks]
    if policy.until is not None:
        checks = (*agent.checks, *policy.until)
    elif any(each not in stored for each in own):
        checks = (*agent.checks, *(check for check in checks if check.spec not in own))
    if permissions.workspace is None and any(check.spec.runs_commands for check in checks):
        raise SetupError(f"Run {state.run} has no workspace for a command to run in.")
    recheck = policy.until is not None and functions_of(policy.until) != functions_of(policy.checks)
    specs = tuple(check.spec for check in checks)
    return Restored(partial(agent.work, checks), agent.spec, specs, recheck, permissions)
