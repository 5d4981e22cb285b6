"""The agents, workflows and checks in the Python files that a worker was started with."""

import contextlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from untildone.agent import Agent
from untildone.blueprint import Blueprint
from untildone.checks.function import FunctionCheck
from untildone.core.errors import SetupError
from untildone.core.protocols import Check
from untildone.core.tool import Tool
from untildone.tools.pyfile import PythonFile, import_file
from untildone.workflow import Workflow
from untildone.world import World, is_created


@dataclass(frozen=True)
class Served:
    blueprint: Blueprint
    checks: Sequence[Check] = ()  # those that its caller adds
    only_as_child: bool = False
    named_by_instructions: bool = False  # all that tells two programs' functions apart


class Library:
    def __init__(self) -> None:
        self.agents: list[Served] = []
        self.workflows: list[Workflow[Any]] = []
        self.functions: list[Check] = []
        self.files: list[str] = []

    def load(self, file: str) -> None:
        _refuse_created_agent(file)
        module, source = import_file(file)
        self.files.append(source["file"])
        before = len(self.agents) + len(self.workflows) + len(self.functions)
        for found in list(vars(module).values()):
            if isinstance(found, Agent):
                self.add(Served(found._blueprint, named_by_instructions=True))
            elif isinstance(found, World):
                blueprint, until = found._agent._blueprint, found._plan.until
                self.add(Served(blueprint, tuple(until), named_by_instructions=True))
            elif isinstance(found, Workflow):
                self._add_workflow(found)
            elif inspect.isfunction(found) and found.__module__ == module.__name__:
                self.functions.append(FunctionCheck(found))
        if len(self.agents) + len(self.workflows) + len(self.functions) == before:
            raise SetupError(
                f"{file} has no Agent, Workflow, World or check at its top level. Put them there, "
                "or name a file of tools with --tools."
            )

    def add(self, served: Served) -> None:
        """An agent, and all that its tools can start."""
        if served in self.agents:
            return
        self.agents.append(served)
        self.files += served.blueprint.recipe["sources"]
        for tool in functions_of(served.blueprint):
            if agent := getattr(tool.function, "agent", None):
                self._add_child(*agent)
            if workflow := getattr(tool.function, "workflow", None):
                self._add_workflow(workflow)

    def _add_workflow(self, workflow: Workflow[Any]) -> None:
        if workflow not in self.workflows:
            self.workflows.append(workflow)
            self.files += workflow._sources
            for agent in workflow._agents:
                self._add_child(*agent)

    def _add_child(self, blueprint: Blueprint, checks: Sequence[Check]) -> None:
        self.add(Served(blueprint, tuple(checks), only_as_child=True, named_by_instructions=True))


def _refuse_created_agent(file: str) -> None:
    """`run --agent` takes such a file, but a model wrote it, so it must never be imported."""
    with contextlib.suppress(OSError):  # the import will report it
        if is_created(Path(file).expanduser().read_text("utf-8-sig", "replace")):
            raise SetupError(
                f"{file} is a created agent. Its source travels with each run, so the worker "
                "needs only its --model."
            )


def functions_of(blueprint: Blueprint) -> list[Tool]:
    """The tools that are Python functions, given one by one or as a file."""
    filed = [
        tool for each in blueprint.tools if isinstance(each, PythonFile) for tool in each.tools
    ]
    return [*filed, *(each for each in blueprint.tools if isinstance(each, Tool))]
