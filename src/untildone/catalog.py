"""From a stored run, of any kind, back to its program."""

from importlib import import_module

from untildone.blueprint import Blueprint
from untildone.core.errors import SetupError
from untildone.core.protocols import Model
from untildone.core.state import RunState
from untildone.runtime.runtime import Revival

# Each has `revive(state, model)`, for the kinds that start with its key.
_HOMES = {
    "workflow": "untildone.workflow.reviving",
    "world": "untildone.world.reviving",
    "eval": "untildone.evals.reviving",
}


def revive(state: RunState, model: Model | None = None) -> Revival:
    """This loads the files that the run names, so it is for the user's own journal alone."""
    kind = state.started.kind
    if kind == "agent":
        return Blueprint.from_recipe(state.run, state.recipe, model).revive(state)
    if (home := _HOMES.get(kind.partition(".")[0])) is None:
        raise SetupError(f"Run {state.run} is of the unknown kind {kind!r}. Upgrade untildone.")
    revival: Revival = import_module(home).revive(state, model)
    return revival
