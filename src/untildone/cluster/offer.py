"""From a stored run to a program that is made only of what this worker was started with."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec

from untildone.blueprint import Blueprint
from untildone.cluster import matching, permitting
from untildone.cluster.library import Library, Served
from untildone.core.errors import SetupError
from untildone.core.events import CheckSpec
from untildone.core.messages import Json
from untildone.core.permissions import Permissions
from untildone.core.run import Program
from untildone.core.state import RunState
from untildone.core.tool import Tool
from untildone.evals import folders


class _Fit(NamedTuple):
    blueprint: Blueprint  # with the run's own checks
    permissions: Permissions


@dataclass(frozen=True)
class Offer:
    library: Library
    permissions: Permissions
    commands: Collection[str] = ()

    def adopt(self, state: RunState) -> tuple[Program, Permissions]:
        """Raises a `SetupError` that says why this worker cannot serve the run."""
        family = state.started.kind.partition(".")[0]
        if family == "workflow":
            return self._workflow(state), state.permissions
        if family == "agent":
            agent, permissions = self._best_fit(state, state.recipe)
            return partial(agent._work, agent.checks), permissions
        if family == "eval":
            from untildone.evals.reviving import revive_with
        elif family == "world":
            from untildone.world.reviving import revive_with
        else:
            raise SetupError(f"It does not know runs of the kind {family!r}. Upgrade it.")
        agent, permissions = self._best_fit(state, state.recipe["agent"])
        return revive_with(state, agent).program, permissions

    def _workflow(self, state: RunState) -> Program:
        name, hashes = state.recipe["name"], list(state.recipe["sources"].values())
        named = [each for each in self.library.workflows if each.name == name]
        same = [each for each in named if list(each._sources.values()) == hashes]
        if len(same) > 1:
            raise SetupError(f"It has {len(same)} workflows named {name}. Give each its own name=.")
        if not same:
            what = f"this version of the workflow {name}" if named else f"the workflow {name}"
            raise SetupError(f"It does not serve {what}. Start one with --agent FILE.py.")
        if folder := state.permissions.workspace:
            self._require_folder(state, folder, self.permissions)
        return same[0]._revive(state).program

    def _best_fit(self, state: RunState, recipe: Json) -> _Fit:
        """Of the agents that are most like the run's, all must do the same with it."""
        specs = list(_checks_of(state))
        ranked: dict[tuple[bool, ...], list[Served]] = {}
        for served in self.library.agents:
            if state.started.lineage or not served.only_as_child:
                ranked.setdefault(_likeness(served, recipe, specs), []).append(served)
        refusals: list[SetupError] = []
        for likeness in sorted(ranked, reverse=True):
            fits = []
            for served in ranked[likeness]:
                try:
                    fits.append(self._fit(served, state, recipe, specs))
                except SetupError as refusal:
                    refusals.append(refusal)
            if any(_code(fit.blueprint) != _code(fits[0].blueprint) for fit in fits):
                raise SetupError(_AMBIGUOUS)
            if fits:
                self._require_one_origin(state, recipe, specs)
                return fits[0]
        raise refusals[0] if refusals else SetupError("It serves no agent. Start one with --model.")

    def _require_one_origin(self, state: RunState, recipe: Json, specs: list[CheckSpec]) -> None:
        """A lambda given to one agent's run must not be taken for the lambda of its twin."""
        if not state.started.lineage and any("<" in s.options.get("name", "") for s in specs):
            roots = (each.blueprint for each in self.library.agents if not each.only_as_child)
            twins = [each for each in roots if each.recipe == recipe]
            if len({len(each.checks) for each in twins}) > 1:
                raise SetupError(_AMBIGUOUS)

    def _fit(self, served: Served, state: RunState, recipe: Json, specs: list[CheckSpec]) -> _Fit:
        own = served.blueprint
        models = [model for model in (own.model, own.judge) if model]
        has_shell = {"set": "shell"} in own.recipe["tools"]
        agent = replace(
            own,
            model=matching.own_model(recipe["model"], [own.model]),
            judge=recipe["judge"] and matching.own_model(recipe["judge"], models[::-1]),
            instructions=recipe["instructions"],
            tools=matching.own_tools(recipe["tools"], own),
            checks=matching.own_checks(
                specs,
                (*own.checks, *served.checks),
                functions=self.library.functions,
                judges=models,
                commands=[matching.ANY_COMMAND] if has_shell else self.commands,
            ),
            output=own.output if recipe["output"] else None,
        )
        if recipe["output"] and recipe["output"] != own.recipe["output"]:
            raise SetupError(
                f"It has no agent whose output is {recipe['output']}. "
                "Start one with --agent FILE.py."
            )
        has_code = agent.output or any(isinstance(each, Tool) for each in agent.tools)
        if served.named_by_instructions and has_code and agent.instructions != own.instructions:
            raise SetupError("Its agent with these tools has other instructions. Restart it.")

        given = permitting.combined(own.permissions, self.permissions)
        if not state.started.lineage:
            permitting.require_approvals(state.permissions, given)
        for folder in filter(None, (state.permissions.workspace, state.recipe.get("template"))):
            self._require_folder(state, folder, given)
        return _Fit(agent, permitting.permitted(state.permissions, given))

    def _require_folder(self, state: RunState, folder: str, given: Permissions) -> None:
        # A trial's folder is made by the worker that starts it.
        if not (state.started.lineage and folders.is_trial_folder(folder)):
            permitting.require_workspace(folder, state.permissions, given)


_AMBIGUOUS = (
    "It has two agents that look alike but have different code. "
    "Give each its own instructions, and its checks their own names."
)


def _checks_of(state: RunState) -> Iterator[CheckSpec]:
    """An eval keeps its checks in its recipe, and so do the cases of an eval or a world."""
    recipe = state.recipe
    if state.started.kind.partition(".")[0] == "eval":
        yield from msgspec.convert(recipe["checks"] + recipe["until"], list[CheckSpec])
    else:  # a world brings its own check of each new agent
        yield from (spec for spec in state.conversation.checks if spec.kind != "world")
    for case in [recipe["case"]] if "case" in recipe else recipe.get("cases", []):
        yield from msgspec.convert(case.get("until", []), list[CheckSpec])


def _likeness(served: Served, recipe: Json, specs: Sequence[CheckSpec]) -> tuple[bool, ...]:
    own = served.blueprint
    checks = [matching.identity(check.spec) for check in (*own.checks, *served.checks)]
    return (
        own.model.settings.spec == recipe["model"]["spec"],
        own.instructions == recipe["instructions"],
        own.recipe["tools"] == recipe["tools"],
        own.recipe["output"] == recipe["output"],
        checks == [matching.identity(spec) for spec in specs],
    )


def _code(agent: Blueprint) -> list[object]:
    """What the journal knows only by its name."""
    functions = [each.function for each in agent.tools if isinstance(each, Tool)]
    custom_model = not type(agent.model).__module__.startswith("untildone.models")
    return [
        agent.model if custom_model else None,
        *(getattr(each, "agent", None) or getattr(each, "workflow", each) for each in functions),
        *(getattr(check, "function", None) for check in agent.checks),
    ]
