"""From a stored eval or trial back to its program."""

from dataclasses import replace
from functools import partial

import msgspec

from untildone.blueprint import Blueprint
from untildone.checks import revive_checks
from untildone.core.budget import Budget
from untildone.core.events import CheckSpec
from untildone.core.protocols import Check, Model
from untildone.core.state import RunState
from untildone.evals import trial
from untildone.evals.case import Case
from untildone.evals.running import Eval
from untildone.runtime.runtime import Revival


def revive(state: RunState, model: Model | None = None) -> Revival:
    return revive_with(state, Blueprint.from_recipe(state.run, state.recipe["agent"], model))


def revive_with(state: RunState, blueprint: Blueprint) -> Revival:
    """With this blueprint's models and tools. It loads no file."""
    recipe = state.recipe

    def checks(field: str) -> tuple[Check, ...]:
        return revive_checks(msgspec.convert(recipe[field], list[CheckSpec]), blueprint.checks)

    budget = msgspec.convert(recipe["budget"], Budget)
    agent = replace(blueprint, checks=checks("checks"), budget=budget)
    subject = trial.Subject(agent, checks("until"), recipe["template"], recipe["left_out"])
    if state.started.kind == trial.KIND:
        return Revival(
            partial(subject.try_case, Case.from_recipe(recipe["case"], blueprint.checks))
        )
    cases = [Case.from_recipe(each, blueprint.checks) for each in recipe["cases"]]
    numbers = (recipe["repeats"], recipe["concurrency"], recipe["min_pass"])
    revived = Eval(state.started.task, subject, cases, *numbers)
    return Revival(revived.advance, {**recipe, "agent": blueprint.recipe})
