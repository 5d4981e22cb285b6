"""An agent as another agent's tool."""

from dataclasses import dataclass, replace
from typing import Any

from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget
from untildone.core.checks import Check
from untildone.core.errors import ToolError
from untildone.core.events import SUCCEEDED, Outcome
from untildone.core.run import Job
from untildone.core.text import as_json
from untildone.core.tool import Ask, Inventory, Tool, ToolContext, tool

DEEPEST_DELEGATION = 5


@dataclass(frozen=True)
class ChildAgent:
    """An agent that a tool or a workflow's node runs, with the checks that its caller adds."""

    agent: LiveAgent
    checks: tuple[Check, ...] = ()

    @property
    def _agents(self) -> list["ChildAgent"]:
        return [self]

    def _inventory(self) -> Inventory:
        return self.agent.inventory(self.checks)


def agent_tool(
    child: ChildAgent,
    name: str,
    description: str | None,
    budget: Budget | None,
    ask: Ask,
    input_type: Any = None,
) -> Tool:
    async def delegate(task: str, context: ToolContext) -> str | None:
        """Give a task to another agent, and get its answer.

        Args:
            task: All that it needs to know. It does not see this conversation.
        """
        job = child.agent.current().job(
            task, child.checks, budget, within=context._run.state.permissions
        )
        return (await child_of_call(context, job)).answer

    # Safe to repeat, because a repeat finds the same child run and goes on with it.
    made = tool(delegate, name=name, safe_to_repeat=True, ask=ask)
    made = replace(made, description=description or made.description, _delegate=child)
    if input_type is None:
        return made
    from pydantic_core import to_jsonable_python

    from untildone.core.signature import read_fields

    schema, validate = read_fields(input_type)

    async def delegate_fields(_context: ToolContext, **fields: Any) -> str | None:
        return await delegate(as_json(to_jsonable_python(fields)), _context)

    description = description or schema.get("description") or made.description
    return replace(
        made,
        description=description,
        parameters=schema,
        function=delegate_fields,
        _validate=validate,
    )


async def child_of_call(context: ToolContext, job: Job) -> Outcome:
    """Run a job as the child of a tool call. Anything short of success is a tool error."""
    if len(context._run.state.started.lineage) >= DEEPEST_DELEGATION:
        raise ToolError(f"Agents cannot be nested over {DEEPEST_DELEGATION} deep. Do it yourself.")
    outcome = await context._run.child(context.call, job)
    if outcome.status not in SUCCEEDED:
        failed = "".join(
            f"\nFailed: {c.name}. {c.feedback}" for c in outcome.checks if not c.passed
        )
        last = f"\nIts last answer: {outcome.answer}" if outcome.answer else ""
        why = f" ({outcome.reason})" if outcome.reason else ""
        cause = f" {outcome.detail}" if outcome.status == "failed" else ""
        if outcome.reason == "time":
            cause = " A call that it had under way may or may not have taken effect."
        raise ToolError(f"It did not finish: {outcome.status}{why}.{cause}{failed}{last}")
    return outcome
