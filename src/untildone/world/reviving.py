"""From any stored run of a world back to its program."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import convert

from untildone.blueprint import Blueprint
from untildone.checks import revive_checks
from untildone.core.errors import SetupError
from untildone.core.protocols import Model
from untildone.core.state import RunState
from untildone.evals.case import Case
from untildone.runtime.runtime import Revival
from untildone.world import asking, folder, living, making, messaging, reusing, selection
from untildone.world.society import Program, Rules, Society

_PROGRAMS: dict[str, Program] = {
    asking.KIND: asking.answer,
    making.KIND: making.write,
    messaging.KIND: messaging.handle,
    reusing.KIND: reusing.serve,
}


def revive(state: RunState, model: Model | None = None) -> Revival:
    blueprint = Blueprint.from_recipe(state.run, state.recipe["agent"], model)
    return revive_with(state, blueprint, write_files=True)


def revive_with(state: RunState, blueprint: Blueprint, *, write_files: bool = False) -> Revival:
    """With this blueprint's models, tools and checks. By default it touches no file."""
    kind, recipe, known = state.started.kind, state.recipe, blueprint.checks
    specs = () if kind == making.KIND else state.conversation.checks
    rules, until = convert(recipe["rules"], Rules), revive_checks(specs, known)
    society = Society(replace(blueprint, checks=()), rules, until)
    renewed = {**recipe, "agent": blueprint.recipe}
    if kind == living.KIND:
        out = Path(recipe["out"]) if write_files and recipe["out"] else None
        if out:
            folder.claim(out, state.run)
        cases = [Case.from_recipe(each, known) for each in recipe["cases"]]
        return Revival(partial(living.live, society, cases, out), renewed)
    if kind == selection.KIND:
        case = Case.from_recipe(recipe["case"], known)
        return Revival(partial(selection.try_case, society, case=case))
    if kind not in _PROGRAMS:
        raise SetupError(
            f"Run {state.run} is of the kind {kind!r}, which a world cannot go on with."
        )
    return Revival(partial(_PROGRAMS[kind], society), renewed)
