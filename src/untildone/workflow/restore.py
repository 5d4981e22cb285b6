"""From a stored workflow run back to its program."""

from typing import Any

from untildone.agents.live import require_unchanged
from untildone.core.errors import SetupError
from untildone.core.state import RunState
from untildone.restore import Policy
from untildone.runtime.runtime import Restored
from untildone.tools.pyfile import import_file
from untildone.workflow.plan import WorkflowSpec
from untildone.workflow.workflow import Workflow


def restore(state: RunState, policy: Policy) -> Restored:
    spec = state.spec(WorkflowSpec)
    if policy.model:
        raise SetupError("A workflow's models are set in its code. Resume it without model flags.")
    workflow = _offered(spec, policy) if policy.ceiling else _loaded(spec)
    policy.require_folder(state, state.permissions.home)
    return workflow._restore(state)


def _offered(spec: WorkflowSpec, policy: Policy) -> Workflow[Any]:
    named = [w for w in policy.workflows if isinstance(w, Workflow) and w.name == spec.name]
    same = [each for each in named if list(each._sources.values()) == list(spec.sources.values())]
    if len(same) > 1:
        raise SetupError(
            f"It has {len(same)} workflows named {spec.name}. Give each its own name=."
        )
    if not same:
        what = f"{'this version of ' if named else ''}the workflow {spec.name}"
        raise SetupError(f"It does not serve {what}. Start one with --agent FILE.py.")
    return same[0]


def _loaded(spec: WorkflowSpec) -> Workflow[Any]:
    require_unchanged(spec.sources)
    for file in spec.sources:
        for found in vars(import_file(file)[0]).values():
            if isinstance(found, Workflow) and found.name == spec.name:
                return found
    raise SetupError(
        f"The workflow {spec.name} is not at the top level of a file, so it cannot be found from "
        "here. Go on with it from the program that started it."
    )
