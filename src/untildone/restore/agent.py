"""Restoring an agent's run."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import takewhile
from types import MethodType

from untildone.agents.live import LiveAgent, cannot_find, require_unchanged
from untildone.checks import functions_of
from untildone.core.checks import Check, hidden_by
from untildone.core.ending import Ending
from untildone.core.errors import SetupError
from untildone.core.events import SUCCEEDED
from untildone.core.messages import AssistantMessage
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.restore.policy import Policy
from untildone.runtime.runtime import Restored
from untildone.spec import AgentSpec


def restore(
    state: RunState,
    policy: Policy,
    program: Callable[[LiveAgent, Sequence[Check], Run], Awaitable[Ending]] = LiveAgent.work,
) -> Restored:
    spec, stored = state.spec(AgentSpec), state.conversation.checks
    # The conversation's checks come first, and then the turn's. Each part may be replaced.
    split = len(stored) - state.turn_checks
    kept = stored[:split] if policy.until is None else ()
    kept_of_turn = stored[split:] if policy.turn_until is None else ()
    agent, found, permissions = policy.grant(state, spec, (*kept, *kept_of_turn))
    if policy.ceiling is None:  # under one, each tool was matched by its content
        _require_tools(state, spec, agent)
    lasting, turn = found[: len(kept)], (*found[len(kept) :], *(policy.turn_until or ()))
    own = [check.spec for check in agent.checks]
    if policy.until is not None:
        lasting = (*agent.checks, *policy.until)
    elif any(each not in stored for each in own):
        lasting = (*agent.checks, *(check for check in lasting if check.spec not in own))
    checks = (*lasting, *turn)
    if permissions.workspace is None and any(check.spec.runs_commands for check in checks):
        raise SetupError(f"Run {state.run} has no workspace for a command to run in.")
    permissions = permissions.tightened(hidden_by(checks))
    given = functions_of((*(policy.until or ()), *(policy.turn_until or ())))
    recheck = any(function not in functions_of(policy.checks) for function in given)
    specs = tuple(check.spec for check in checks)
    work = partial(MethodType(program, agent), checks)
    return Restored(
        work,
        agent.spec,
        specs,
        recheck,
        permissions,
        len(turn),
    )


def _require_tools(state: RunState, spec: AgentSpec, agent: LiveAgent) -> None:
    """A conversation outlives a tool, but a turn that has called one cannot finish without it."""
    require_unchanged({f: digest for f, digest in spec.sources.items() if f in agent.spec.sources})
    places = [(each.function, each.set, each.file, each.mcp) for each in agent.spec.tools]
    gone = [
        each for each in spec.tools if (each.function, each.set, each.file, each.mcp) not in places
    ]
    if not gone or (state.outcome and state.outcome.status in SUCCEEDED):
        return
    talk, functions = state.conversation, {each.function for each in spec.tools}
    turn = takewhile(lambda message: message is not talk.task, reversed(talk.history))
    called = {call.name for m in turn if isinstance(m, AssistantMessage) for call in m.calls}
    # Which set a tool belongs to shows only once the set is open.
    if needed := [t for t in gone if (t.function in called if t.function else called - functions)]:
        raise cannot_find(
            state.run, (f"{'function' if t.function else 'tools'} {t.name}" for t in needed)
        )
