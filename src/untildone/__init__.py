"""Give an agent a task and say what "done" means. It works until that is shown to hold."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from untildone.agent import Agent
    from untildone.agents.steps import Step
    from untildone.checks.command import Command
    from untildone.checks.function import Score
    from untildone.checks.judge import Judge
    from untildone.checks.tests import Tests
    from untildone.core.budget import Budget
    from untildone.core.checks import Attempt
    from untildone.core.context import RunContext
    from untildone.core.errors import (
        FatalToolError,
        RunConflict,
        RunNotFound,
        SetupError,
        ToolError,
        UntildoneError,
    )
    from untildone.core.events import Outcome
    from untildone.core.ledger import RunSummary
    from untildone.core.messages import File, Image
    from untildone.core.protocols import Model
    from untildone.core.tool import Tool, ToolContext, tool
    from untildone.workflow import Workflow

__all__ = [
    "Agent",
    "Attempt",
    "Budget",
    "Command",
    "FatalToolError",
    "File",
    "Image",
    "Judge",
    "Model",
    "Outcome",
    "RunConflict",
    "RunContext",
    "RunNotFound",
    "RunSummary",
    "Score",
    "SetupError",
    "Step",
    "Tests",
    "Tool",
    "ToolContext",
    "ToolError",
    "UntildoneError",
    "Workflow",
    "tool",
]

# Imported on first use, so that `untildone --help` and the model's child process start quickly.
_HOMES = {
    "agent": ["Agent"],
    "agents.steps": ["Step"],
    "checks.command": ["Command"],
    "checks.function": ["Score"],
    "checks.judge": ["Judge"],
    "checks.tests": ["Tests"],
    "core.budget": ["Budget"],
    "core.checks": ["Attempt"],
    "core.context": ["RunContext"],
    "core.errors": [
        "FatalToolError",
        "RunConflict",
        "RunNotFound",
        "SetupError",
        "ToolError",
        "UntildoneError",
    ],
    "core.events": ["Outcome"],
    "core.ledger": ["RunSummary"],
    "core.messages": ["File", "Image"],
    "core.protocols": ["Model"],
    "core.tool": ["Tool", "ToolContext", "tool"],
    "workflow": ["Workflow"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"untildone.{home}"), name)
        raise AttributeError(f"module 'untildone' has no attribute {name!r}")
