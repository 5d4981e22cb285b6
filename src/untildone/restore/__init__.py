"""From a stored run, of any kind, back to its program."""

from importlib import import_module

from untildone.core.errors import SetupError
from untildone.core.state import RunState
from untildone.restore.policy import Policy
from untildone.runtime.runtime import Restored

__all__ = ["Policy", "restore"]

# Each has `restore(state, policy)`, for the kinds that start with its key.
KINDS = {
    "agent": "untildone.restore.agent",
    "best_of": "untildone.best_of",
    "workflow": "untildone.workflow.restore",
    "world": "untildone.world.restore",
    "eval": "untildone.evals.restore",
}


def restore(state: RunState, policy: Policy) -> Restored:
    """Raises a `SetupError` that says what is missing here, or what the policy does not allow."""
    kind = state.started.kind
    if kind == "map":
        raise SetupError(f"Run {state.run} is a map. To continue it, call agent.map again.")
    if (home := KINDS.get(kind.partition(".")[0])) is None:
        raise SetupError(f"Run {state.run} is of the unknown kind {kind!r}. Upgrade untildone.")
    if policy.until is not None and kind not in ("agent", "best_of"):
        raise SetupError(f"The checks of a {kind} run cannot be replaced. Start a new one.")
    restored: Restored = import_module(home).restore(state, policy)
    return restored
