"""The program of a workflow run. It is replayed from the start, and finished nodes cost nothing."""

import itertools
import math
from functools import partial
from typing import Any, TypeAlias

from untildone.core.context import call_for_run
from untildone.core.ending import Ending, together
from untildone.core.errors import SetupError
from untildone.core.events import Noted
from untildone.core.run import Run
from untildone.diagram.graph import END, START
from untildone.workflow.nodes import Visit
from untildone.workflow.plan import Plan, WorkflowSpec, clash

# For each field without a reducer, how many of its writes a branch comes after.
Seen: TypeAlias = dict[str, int]


async def walk(plan: Plan, run: Run) -> Ending:
    """Round by round: the ready nodes run together, and their updates apply in a fixed order."""
    state = plan.fields.read(run.state.spec(WorkflowSpec).input)
    writers: dict[str, list[str]] = {}
    reached: dict[str, Seen] = {node: {} for node in await _next(plan, run, START, START, state)}
    visits = 0
    for number in itertools.count(1):
        if not (ready := plan.ready(reached)):
            break
        run.between_steps()
        visits += len(ready)
        if visits > (run.state.budget.steps or math.inf):
            return Ending.at_limit("steps")
        if str(number) not in run.state.notes.get("node", {}):
            await run.record(Noted("node", str(number), ready))
        updates = await together(
            plan.nodes[node].visit(Visit(run, f"{node}-{number}", state, plan.fields))
            for node in ready
        )
        branches = {node: reached.pop(node) for node in ready}
        for node, update in zip(ready, updates, strict=True):
            for field in update.keys() - plan.fields.reducers.keys():
                _claim(field, node, branches[node], writers.setdefault(field, []))
            state = plan.fields.apply(state, update)
        for node, seen in branches.items():
            for target in await _next(plan, run, node, f"{node}-{number}", state):
                joined = reached.setdefault(target, {})
                joined.update({field: max(n, joined.get(field, 0)) for field, n in seen.items()})
    return Ending("answered", answer=state.model_dump_json(), output=plan.fields.dump(state))


def _claim(field: str, node: str, seen: Seen, writers: list[str]) -> None:
    if seen.get(field, 0) < len(writers):
        raise clash(field, writers[-1], node)
    writers.append(node)
    seen[field] = len(writers)


async def _next(plan: Plan, run: Run, node: str, key: str, state: Any) -> list[str]:
    targets = plan.successors(node)
    if node in plan.branches:
        # Journalled, since a condition may look at the clock or roll dice.
        targets += await run.once("branch", key, partial(_choose, plan, run, node, key, state))
    return [target for target in targets if target != END]


async def _choose(plan: Plan, run: Run, node: str, key: str, state: Any) -> list[str]:
    branch = plan.branches[node]
    chosen = await call_for_run(run, f"branch-{key}", branch.choose, state.model_copy(deep=True))
    choices = chosen if isinstance(chosen, list) else [chosen]
    for choice in choices:
        if choice not in branch.targets:
            known = ", ".join(map(repr, branch.targets))
            raise SetupError(f"The branch after {node} chose {choice!r}. It can choose: {known}.")
    return [branch.targets[choice] for choice in choices]
