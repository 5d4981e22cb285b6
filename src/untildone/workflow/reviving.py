"""Finding workflows in a user's Python file."""

from untildone.blueprint import require_unchanged
from untildone.core.errors import SetupError
from untildone.core.protocols import Model
from untildone.core.state import RunState
from untildone.runtime.runtime import Revival
from untildone.tools.pyfile import import_file
from untildone.workflow.workflow import Workflow


def revive(state: RunState, model: Model | None) -> Revival:
    name, sources = state.recipe["name"], state.recipe["sources"]
    if model is not None:
        raise SetupError("A workflow's models are set in its code. Resume it without model flags.")
    require_unchanged(sources)
    for file in sources:
        for found in vars(import_file(file)[0]).values():
            if isinstance(found, Workflow) and found.name == name:
                return found._revive(state)
    raise SetupError(
        f"The workflow {name} is not at the top level of a file, so it cannot be found from "
        "here. Go on with it from the program that started it."
    )
