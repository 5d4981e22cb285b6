"""What the server was started with. No request gets more than this."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from msgspec import structs

from untildone.blueprint import Blueprint
from untildone.checks import Judge
from untildone.core.budget import Budget
from untildone.core.errors import UntildoneError
from untildone.core.events import CheckSpec
from untildone.core.messages import Json
from untildone.core.permissions import Permissions
from untildone.core.run import Job
from untildone.core.state import RunState
from untildone.runtime.runtime import Revival

# In the recipe of a run while it is the server's. A resume from the terminal drops it.
_SERVED = {"served": True}


class BeyondCharter(UntildoneError):
    """The request would widen what the server was started with."""


class Charter:
    """`blueprint` holds the checks and the budget that every run gets."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        widest = blueprint.job("").started
        self.budget = widest.budget
        self.permissions = widest.permissions
        self.checks = widest.checks

    @property
    def tool_names(self) -> list[str]:
        recipes = self.blueprint.recipe["tools"]
        return [
            each.get("set") or each.get("function") or PurePath(each.get("file", "MCP")).name
            for each in recipes
        ]

    def job(self, task: str, until: Sequence[str], budget: Budget) -> Job:
        self.require_budget(budget)
        job = self.blueprint.job(task, [Judge(criterion) for criterion in until], budget)
        return replace(job, started=structs.replace(job.started, recipe=self._recipe))

    def revive(self, state: RunState, until: Sequence[str] | None = None) -> Revival:
        """A run's program, made of the server's own parts: no file that a run names is loaded."""
        if obstacle := self.obstacle(state):
            raise BeyondCharter(f"{obstacle} Use: untildone resume {state.run}")
        offered = zip(self.blueprint.tools, self.blueprint.recipe["tools"], strict=True)
        agent = replace(
            self.blueprint,
            instructions=state.recipe["instructions"],
            tools=tuple(tool for tool, recipe in offered if recipe in state.recipe["tools"]),
        )
        revival = agent.revive(state, None if until is None else list(map(Judge, until)))
        return replace(revival, recipe=agent.recipe | _SERVED)

    def started_this(self, state: RunState) -> bool:
        """Whether the run was last in the hands of a server like this one."""
        same = all(state.recipe.get(key) == self._recipe[key] for key in ("served", "model"))
        return same and not self.obstacle(state)

    def obstacle(self, state: RunState) -> str | None:
        """Why this server will not go on with a run."""
        if state.started.lineage:
            return "This run is part of another, and goes on with it."
        if state.started.kind != "agent":
            return f"This {state.started.kind} goes on from a terminal, and shows here."
        if wider := list(self._wider_parts(state)):
            return f"This server was not started with this run's {', '.join(wider)}."
        return None

    def require_budget(self, asked: Budget) -> None:
        if wider := _wider_limits(self.budget.updated(asked), self.budget):
            allowed = ", ".join(f"{name}: {getattr(self.budget, name)}" for name in wider)
            raise BeyondCharter(
                f"The budget is above this server's ({allowed}). "
                "Ask for less, or start the server with higher limits."
            )

    def criteria(self, state: RunState) -> list[str]:
        """Those of a run's criteria that a request may give."""
        checks = state.conversation.checks
        return [spec.name for spec in checks if _is_criterion(spec) and spec not in self.checks]

    @property
    def _recipe(self) -> Json:
        return self.blueprint.recipe | _SERVED

    def _wider_parts(self, state: RunState) -> Iterator[str]:
        theirs, ours = state.recipe, self.blueprint.recipe
        # The run goes on with our model. Only a run from the page is moved to it unasked.
        if "served" not in theirs and _addresses(theirs) != _addresses(ours):
            yield "model"
        if any(tool not in ours["tools"] for tool in theirs["tools"]):
            yield "tools"
        if theirs["output"] != ours["output"]:
            yield "output type"
        if not all(s in self.checks or _is_criterion(s) for s in state.conversation.checks):
            yield "checks"
        if _wider_limits(state.budget, self.budget):
            yield "budget"
        if state.permissions.workspace not in (None, self.permissions.workspace):
            yield "workspace"
        elif not _permits(self.permissions, state.permissions):
            yield "permissions"


def _is_criterion(spec: CheckSpec) -> bool:
    return spec.kind == "judge" and not spec.options


def _addresses(recipe: Json) -> list[tuple[str, str | None]]:
    models = (recipe["model"], recipe["judge"] or recipe["model"])
    return [(settings["spec"], settings.get("base_url")) for settings in models]


def _wider_limits(budget: Budget, ceiling: Budget) -> list[str]:
    limits = structs.asdict(budget)
    return [
        name
        for name, most in structs.asdict(ceiling).items()
        if most is not None and (limits[name] is None or limits[name] > most)
    ]


def _permits(ours: Permissions, theirs: Permissions) -> bool:
    if theirs.approve_all and not ours.approve_all:
        return False
    narrowed = theirs.within(ours)
    compared = ["ask", "network", "readable", "writable", "environment", "hosts"]
    if theirs.workspace:
        compared += ["protect", "frozen"]
    return all(_same(getattr(narrowed, name), getattr(theirs, name)) for name in compared)


def _same(first: bool | tuple[str, ...], second: bool | tuple[str, ...]) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return set(first) == set(second)
    return first == second
